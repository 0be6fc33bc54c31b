/* Whole products, made of the panels of tiles.h. */

/* A right operand of more than LARGE_BYTES is taken at most BLOCK_DEPTH rows at a time. */
enum { LARGE_BYTES = 1 << 16, BLOCK_DEPTH = 256 };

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

/* Cache blocking: a long sum is done in blocks, so that the part of each operand stays in cache. */
KERNEL void multiply_large(const Product *whole, char *panel)
{
    const ptrdiff_t skipped = multiply_skipping(whole);
    if (skipped >= whole->out.columns)
        return;
    const Product rest = submatrix(whole, 0, skipped);
    const ptrdiff_t depth = rest.left.columns, n_blocks = (depth + BLOCK_DEPTH - 1) / BLOCK_DEPTH;
    const ptrdiff_t length = vectors_in((depth + n_blocks - 1) / n_blocks) * LANES;
    for (ptrdiff_t first = 0; first < depth; first += length) {
        Product p = depth_block(&rest, first, length);
        p.large = 1;
        multiply_panels(&p, panel);
    }
}

/* A column-major right operand needs a `panel`, into which it is packed. */
INLINE void multiply(Product *p, char *panel)
{
    if (p->left.columns * p->out.columns * REAL_BYTES > LARGE_BYTES)
        multiply_large(p, panel);
    else
        multiply_panels(p, panel);
}
