/* Whole products, made of the panels of tiles.h. */

/* A right operand of more bytes than this is taken at most STRETCH rows at a time. */
enum { LARGE_BYTES = 1 << 16, STRETCH = 256 };

/* Every panel, with the transpose of `m` as the right operand if there is an `m`. */
INLINE void multiply_panels(Product *p, const Matrix *m, char *panel)
{
    const ptrdiff_t vectors = vectors_in(p->out.columns);
    for (ptrdiff_t done = 0; done < vectors; done += panel_width(vectors - done)) {
        const int width = panel_width(vectors - done);
        const ptrdiff_t offset = done * VECTOR_BYTES;
        if (m) {
            p->right = (Matrix){.row_step = width * VECTOR_BYTES};
            for (int j = 0; j < width; j++)
                pack_transposed(m, (done + j) * LANES, panel + j * VECTOR_BYTES, p->right.row_step);
        }
        multiply_panel(width, p, m ? panel : p->right.data + offset, offset);
    }
}

/* A long sum goes in stretches, so that each operand's part stays in cache. Every stretch
 * starts from the sums of the last, which leaves their bits as they would have been. */
KERNEL void multiply_large(const Product *whole, const Matrix *m, char *panel)
{
    const ptrdiff_t depth = whole->left.columns, stretches = (depth + STRETCH - 1) / STRETCH;
    const ptrdiff_t length = vectors_in((depth + stretches - 1) / stretches) * LANES;
    for (ptrdiff_t first = 0; first < depth; first += length) {
        Product p = *whole;
        p.large = 1;
        p.left.data = at(&p.left, 0, first), p.left.columns = smaller(length, depth - first);
        p.right.data = at(&p.right, first, 0), p.right.rows = p.left.columns;
        as_stretch(&p, first == 0, first + length >= depth);
        const Matrix stored = transposed(&p.right);
        multiply_panels(&p, m ? &stored : NULL, panel);
    }
}

/* With a `panel`, the right operand is column-major, and is transposed through that. */
INLINE void multiply(Product *p, char *panel)
{
    const Matrix stored = transposed(&p->right), *m = panel ? &stored : NULL;
    if (p->left.columns * p->out.columns * REAL_BYTES > LARGE_BYTES)
        multiply_large(p, m, panel);
    else
        multiply_panels(p, m, panel);
}
