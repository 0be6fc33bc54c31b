/* Whole products, made of the panels of tiles.h. */

/* A right operand of more bytes than this is taken at most STRETCH rows at a time. */
enum { LARGE_BYTES = 1 << 16, STRETCH = 256 };

INLINE void multiply_panels(Product *p, char *panel)
{
    const Matrix stored = transposed(&p->right);
    const ptrdiff_t vectors = vectors_in(p->out.columns);
    for (ptrdiff_t done = 0; done < vectors; done += panel_width(vectors - done)) {
        const int width = panel_width(vectors - done);
        const ptrdiff_t offset = done * VECTOR_BYTES;
        if (panel) {
            p->right = (Matrix){.row_step = width * VECTOR_BYTES};
            for (int j = 0; j < width; j++)
                pack_transposed(&stored, (done + j) * LANES, panel + j * VECTOR_BYTES,
                                p->right.row_step);
        }
        multiply_panel(width, p, panel ? panel : p->right.data + offset, offset);
    }
}

/* A long sum goes in stretches, so that each operand's part stays in cache. */
KERNEL void multiply_large(const Product *whole, char *panel)
{
    const ptrdiff_t skipped = multiply_skipping(whole);
    if (skipped >= whole->out.columns)
        return;
    const Product rest = corner_of(whole, 0, skipped);
    const ptrdiff_t depth = rest.left.columns, stretches = (depth + STRETCH - 1) / STRETCH;
    const ptrdiff_t length = vectors_in((depth + stretches - 1) / stretches) * LANES;
    for (ptrdiff_t first = 0; first < depth; first += length) {
        Product p = stretch_of(&rest, first, length);
        p.large = 1;
        multiply_panels(&p, panel);
    }
}

/* With a `panel`, the right operand is column-major, and is transposed through that. */
INLINE void multiply(Product *p, char *panel)
{
    if (p->left.columns * p->out.columns * REAL_BYTES > LARGE_BYTES)
        multiply_large(p, panel);
    else
        multiply_panels(p, panel);
}
