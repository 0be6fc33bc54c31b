/* The GEMM microkernel. A register tile broadcasts one value of the left operand, and multiplies
 * it by a few vectors of one row of the right operand. */

/* The widest tile, in vectors, and the tallest that fits the registers at each width. */
#define TILE_WIDTH (REGISTERS == 32 ? 4 : 2)
#define TILE_HEIGHT(width) \
    (REGISTERS == 32 ? (width == 4 ? 6 : 8) : (width == 3 ? 4 : width == 2 ? 6 : 8))

/* Compute the tile of `out` at row `top`, `offset` bytes along the row. With `prefetches`, each
 * step of the sum prefetches the operands of a later step, and the cache line that is `ahead`
 * bytes after its right operand. */
INLINE void tile(const int height, const int width, const Product *p, const char *right,
                 ptrdiff_t top, ptrdiff_t offset, const int prefetches, ptrdiff_t ahead)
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
        EACH_SUM sums[i][j] = v_fma(v_broadcast(left + i * down), row[j], sums[i][j]);
        if (prefetches) {
            UNROLL for (int j = 0; j < width; j++)
                __builtin_prefetch(right + 6 * right_step + j * VECTOR_BYTES);
            __builtin_prefetch(left + 8 * along + (height - 1) * REAL_BYTES);
            __builtin_prefetch(right + ahead, 0, 2);
        }
        left += along;
        right += right_step;
    } while (--depth);

    const ptrdiff_t step = p->out.row_step;
    char *out = p->out.data + top * step + offset;
    if (p->relu) {
        EACH_SUM v_store(out + i * step + j * VECTOR_BYTES, v_max(v_zero(), sums[i][j]));
    } else if (p->stream) {
        EACH_SUM v_stream(out + i * step + j * VECTOR_BYTES, sums[i][j]);
    } else if (p->epilogue == NO_EPILOGUE) {
        EACH_SUM v_store(out + i * step + j * VECTOR_BYTES, sums[i][j]);
    } else {
        const char *slopes = p->slopes + top * step + offset;
        if (p->epilogue == RELU_MASK) {
            EACH_SUM {
                const ptrdiff_t n = i * step + j * VECTOR_BYTES;
                v_store(out + n, apply_epilogue(RELU_MASK, sums[i][j], slopes + n));
            }
        } else {
            EACH_SUM {
                const ptrdiff_t n = i * step + j * VECTOR_BYTES;
                v_store(out + n, apply_epilogue(TIMES_SLOPES, sums[i][j], slopes + n));
            }
        }
    }
}

/* Compute all the tiles that use one panel of the right operand, which stays in cache meanwhile. */
INLINE void tiles_down(const int width, const Product *p, const char *right, ptrdiff_t offset)
{
    const ptrdiff_t rows = p->out.rows;
    ptrdiff_t top = 0;
    /* Each tile prefetches a part of the next panel. With 64-byte vectors there is time to do
     * that inside the sum. With narrower ones, it is done before the tile. */
    const int prefetches = p->large && p->right.data && rows >= TILE_HEIGHT(width);
    if (prefetches && VECTOR_BYTES == 64)
        for (int n = 0; top + TILE_HEIGHT(width) <= rows; top += TILE_HEIGHT(width), n++)
            tile(TILE_HEIGHT(width), width, p, right, top, offset, 1,
                 n % 2 && n < 2 * width ? (width + n / 2) * VECTOR_BYTES : 0);
    const char *ahead = right + width * VECTOR_BYTES;
    const ptrdiff_t part = prefetches ? 1 + p->left.columns / (rows / TILE_HEIGHT(width)) : 0;
    for (; top + TILE_HEIGHT(width) <= rows; top += TILE_HEIGHT(width)) {
        for (ptrdiff_t k = 0; k < part; k++, ahead += p->right.row_step)
            UNROLL for (int line = 0; line < width * VECTOR_BYTES; line += 64)
                __builtin_prefetch(ahead + line, 0, 2);
        tile(TILE_HEIGHT(width), width, p, right, top, offset, 0, 0);
    }
    if (TILE_HEIGHT(width) > 4 && (rows - top) & 4)
        tile(4, width, p, right, top, offset, 0, 0), top += 4;
    if ((rows - top) & 2)
        tile(2, width, p, right, top, offset, 0, 0), top += 2;
    if (top < rows)
        tile(1, width, p, right, top, offset, 0, 0);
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

/* A tile that is one vector wide is limited by its loads, so avoid leaving a single vector for
 * last. */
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
