/* Matrix products as register tiles: spread one value of the left operand over the lanes,
 * and multiply it into a few vectors of one row of the right operand. */

/* out = finish(start + left . right), where `right` and `out` are row-major and padded. */
typedef struct {
    Matrix left, right, out;
    const char *start; /* NULL for zero; a step of 0 repeats one row, such as a bias */
    ptrdiff_t start_step;
    int rectify;
    Gating gating;
    const char *gate;
    int stream;
    int large; /* too large for the near caches, and so worth prefetching */
} Product;

/* The widest tile, in vectors, and the tallest that fits the registers at each width. */
#define TILE_WIDTH (REGISTERS == 32 ? 4 : 2)
#define TILE_HEIGHT(width) \
    (REGISTERS == 32 ? (width == 4 ? 6 : 8) : (width == 3 ? 4 : width == 2 ? 6 : 8))

/* A right operand of more bytes than this is taken at most STRETCH rows at a time. */
enum { LARGE_BYTES = 1 << 16, STRETCH = 256 };

INLINE vec gated(Gating gating, vec error, const char *gate)
{
    return gating == WHERE_POSITIVE ? v_only(v_load(gate) > 0, error) : error * v_load(gate);
}

#define EACH_SUM UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < width; j++)

/* One tile at row `top`, `offset` bytes along the rows of `out`. */
INLINE void tile(const int height, const int width, const Product *p, const char *right,
                 ptrdiff_t top, ptrdiff_t offset)
{
    vec sums[8][4];
    if (p->start) {
        const char *start = p->start + top * p->start_step + offset;
        EACH_SUM sums[i][j] = v_load(start + i * p->start_step + j * VECTOR_BYTES);
    } else {
        EACH_SUM sums[i][j] = v_zero();
    }

    if (p->large && !p->stream)
        EACH_SUM if (j * VECTOR_BYTES % 64 == 0)
            __builtin_prefetch(at(&p->out, top + i, 0) + offset + j * VECTOR_BYTES, 1);

    const char *left = at(&p->left, top, 0);
    const ptrdiff_t down = p->left.row_step, along = p->left.column_step;
    const ptrdiff_t right_step = p->right.row_step;
    ptrdiff_t depth = p->left.columns;
    do {
        vec row[4];
        UNROLL for (int j = 0; j < width; j++)
            row[j] = v_load(right + j * VECTOR_BYTES);
        EACH_SUM sums[i][j] = v_fma(v_spread(left + i * down), row[j], sums[i][j]);
        left += along;
        right += right_step;
    } while (--depth);

    const ptrdiff_t step = p->out.row_step;
    char *out = p->out.data + top * step + offset;
    if (p->rectify) {
        EACH_SUM v_store(out + i * step + j * VECTOR_BYTES, v_at_least(v_zero(), sums[i][j]));
    } else if (p->stream) {
        EACH_SUM v_stream(out + i * step + j * VECTOR_BYTES, sums[i][j]);
    } else if (p->gating == OPEN) {
        EACH_SUM v_store(out + i * step + j * VECTOR_BYTES, sums[i][j]);
    } else {
        const char *gate = p->gate + top * step + offset;
        if (p->gating == WHERE_POSITIVE) {
            EACH_SUM v_store(out + i * step + j * VECTOR_BYTES,
                             gated(WHERE_POSITIVE, sums[i][j], gate + i * step + j * VECTOR_BYTES));
        } else {
            EACH_SUM v_store(out + i * step + j * VECTOR_BYTES,
                             gated(TIMES_SLOPE, sums[i][j], gate + i * step + j * VECTOR_BYTES));
        }
    }
}

/* All the tiles under one panel of the right operand, which stays in cache meanwhile. */
INLINE void tiles_down(const int width, const Product *p, const char *right, ptrdiff_t offset)
{
    const ptrdiff_t rows = p->out.rows;
    ptrdiff_t top = 0;
    /* Each tile asks for its part of the next panel. */
    const char *ahead = right + width * VECTOR_BYTES;
    const int fetches = p->large && p->right.data && rows >= TILE_HEIGHT(width);
    const ptrdiff_t part = fetches ? 1 + p->left.columns / (rows / TILE_HEIGHT(width)) : 0;
    for (; top + TILE_HEIGHT(width) <= rows; top += TILE_HEIGHT(width)) {
        for (ptrdiff_t k = 0; k < part; k++, ahead += p->right.row_step)
            UNROLL for (int line = 0; line < width * VECTOR_BYTES; line += 64)
                __builtin_prefetch(ahead + line, 0, 2);
        tile(TILE_HEIGHT(width), width, p, right, top, offset);
    }
    if (TILE_HEIGHT(width) > 4 && (rows - top) & 4)
        tile(4, width, p, right, top, offset), top += 4;
    if ((rows - top) & 2)
        tile(2, width, p, right, top, offset), top += 2;
    if (top < rows)
        tile(1, width, p, right, top, offset);
}

KERNEL void multiply_panel(int width, const Product *p, const char *right, ptrdiff_t offset)
{
    if (width == 1)
        tiles_down(1, p, right, offset);
    else if (width == 2)
        tiles_down(2, p, right, offset);
    else if (width == 3 || TILE_WIDTH < 4)
        tiles_down(3, p, right, offset);
    else
        tiles_down(4, p, right, offset);
}

/* A tile one vector wide is limited by its loads, so avoid leaving one over. */
INLINE int panel_width(ptrdiff_t vectors_left)
{
    return vectors_left == TILE_WIDTH + 1 ? 3 : (int)smaller(vectors_left, TILE_WIDTH);
}

/* Transpose LANES rows of `m` into one vector's width of a panel. */
KERNEL void pack_transposed(const Matrix *m, ptrdiff_t top, char *panel, ptrdiff_t panel_step)
{
    const Matrix from = *m;
    for (ptrdiff_t column = 0; column < from.columns; column += LANES) {
        vec square[LANES];
        UNROLL for (int i = 0; i < LANES; i++)
            square[i] = v_load(at(&from, top + i, 0) + column * REAL_BYTES);
        v_transpose(square);
        UNROLL for (int i = 0; i < LANES; i++)
            v_store(panel + (column + i) * panel_step, square[i]);
    }
}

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
        if (first > 0)
            p.start = p.out.data, p.start_step = p.out.row_step;
        if (first + length < depth)
            p.rectify = p.stream = 0, p.gating = OPEN;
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
