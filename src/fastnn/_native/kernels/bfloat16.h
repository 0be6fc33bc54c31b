/* A layer's three products, with bfloat16 operands and float32 sums, and their table.
 *
 * A bfloat16 is the upper half of a float32, so a pair of them fits in one lane. A pair holds
 * two terms that are LANES apart in the sum. Both operands are packed into squares of LANES by
 * LANES pairs. In the left operand, each vector of a square belongs to a row of the result. In
 * the right operand, each lane belongs to a column. A strip covers SIDE rows or columns, with
 * two squares for every SIDE terms.
 *
 * A target defines `v_pairs`, and either `v_add_pairs` or all of `multiply_strips`. */
#include "vector.h"

#include "operands.h"

enum { SIDE = 2 * LANES };
/* The left operand is packed on the stack, in blocks of this size. */
enum { BLOCK_ROWS = 128, BLOCK_DEPTH = 512 };

#ifndef OWN_STRIPS
INLINE void begin_strips(void) {}
INLINE void end_strips(void) {}

/* The SIDE by SIDE sums of two strips, row by row. A fast target prefetches a quarter of a strip
 * meanwhile, from `ahead` on. */
INLINE void multiply_strips(const vec *left, const vec *right, ptrdiff_t steps, vec *out,
                            const vec *ahead __attribute__((unused)))
{
    enum { height = LANES / 2, width = 2 };
    for (int top = 0; top < SIDE; top += height) {
        vec sums[height][width];
        EACH_SUM sums[i][j] = v_zero();
        for (ptrdiff_t first = 0; first < steps * SIDE; first += SIDE)
            for (int k = 0; k < LANES; k++)
                EACH_SUM sums[i][j] = v_add_pairs((const real *)(left + first + top + i) + k,
                                                  right[first + j * LANES + k], sums[i][j]);
        EACH_SUM out[2 * (top + i) + j] = sums[i][j];
    }
}
#endif

/* Pack one square of an operand whose columns are the terms of the sum. With `whole`, the square
 * lies inside the matrix and needs no bounds checks. */
INLINE void pack_square(const int whole, const Matrix *m, ptrdiff_t top, ptrdiff_t term,
                        int is_right, vec *to)
{
    const int row_major = is_row_major(m);
    const Matrix stored = row_major ? *m : transposed(m);
    const ptrdiff_t i = row_major ? top : term, j = row_major ? term : top;
    const ptrdiff_t down = row_major ? 0 : LANES, across = LANES - down;
    const char *first = at(&stored, i, j), *second = at(&stored, i + down, j + across);
    vec square[LANES];
    UNROLL for (int n = 0; n < LANES; n++)
        square[n] = whole ? v_pairs(v_load(first + n * stored.row_step),
                                    v_load(second + n * stored.row_step))
                          : v_pairs(v_load_padded(&stored, i + n, j),
                                    v_load_padded(&stored, i + n + down, j + across));
    if (row_major == is_right)
        v_transpose(square);
    UNROLL for (int n = 0; n < LANES; n++)
        to[n] = square[n];
}

KERNEL void pack_strip(const Matrix *given, ptrdiff_t top, int is_right, vec *to)
{
    const Matrix m = *given;
    for (ptrdiff_t term = 0; term < m.columns; term += SIDE)
        for (ptrdiff_t i = top; i < top + SIDE; i += LANES, to += LANES)
            if (i + LANES <= m.rows && term + SIDE <= m.columns)
                pack_square(1, &m, i, term, is_right, to);
            else
                pack_square(0, &m, i, term, is_right, to);
}

KERNEL void round_copy(const Matrix *values, const Matrix *copy)
{
    const Matrix columns = transposed(values);
    for (ptrdiff_t j = 0; j < values->columns; j += SIDE)
        pack_strip(&columns, j, 1, (vec *)at(copy, 0, j));
}

/* Add the start to the sums of two strips, and write them from row `top` and `column` on. */
INLINE void finish(const Product *p, const vec *sums, ptrdiff_t top, ptrdiff_t column)
{
    const ptrdiff_t height = smaller(SIDE, p->out.rows - top);
    const ptrdiff_t width = smaller(2, vectors_in(p->out.columns - column));
    for (ptrdiff_t j = 0; j < width; j++)
        for (ptrdiff_t i = 0; i < height; i++) {
            const ptrdiff_t along = column * REAL_BYTES + j * VECTOR_BYTES;
            vec sum = sums[2 * i + j];
            if (p->start)
                sum += v_load(p->start + (top + i) * p->start_step + along);
            write_sum(p, (top + i) * p->out.row_step + along, sum);
        }
}

KERNEL void multiply(const Product *whole)
{
    vec packed[BLOCK_ROWS / SIDE][BLOCK_DEPTH], sums[2 * SIDE];
    begin_strips();
    for (ptrdiff_t top = 0; top < whole->out.rows; top += BLOCK_ROWS)
        for (ptrdiff_t first = 0; first < whole->left.columns; first += BLOCK_DEPTH) {
            const Product some = row_block(whole, top, BLOCK_ROWS),
                          p = depth_block(&some, first, BLOCK_DEPTH);
            const ptrdiff_t strips = (p.out.rows + SIDE - 1) / SIDE;
            const ptrdiff_t steps = (p.left.columns + SIDE - 1) / SIDE;
            for (ptrdiff_t n = 0; n < strips; n++)
                pack_strip(&p.left, n * SIDE, 0, packed[n]);
            for (ptrdiff_t column = 0; column < p.out.columns; column += SIDE) {
                const vec *right = (vec *)at(&p.right, 0, column);
                const vec *next = (vec *)at(&p.right, 0, column + SIDE);
                for (ptrdiff_t n = 0; n < strips; n++) {
                    multiply_strips(packed[n], right, steps, sums, next + n * steps * SIDE / 4);
                    finish(&p, sums, n * SIDE, column);
                }
            }
        }
    end_strips();
}

KERNEL void forward(const Matrix *inputs, const Matrix *weights, const void *bias,
                    const Matrix *out, int relu)
{
    multiply(&(Product){.left = *inputs, .right = *weights, .out = *out, .start = bias,
                        .relu = relu});
}

KERNEL void backward(const Matrix *errors, const Matrix *transposed_weights, const Matrix *out,
                     Epilogue epilogue, const void *slopes)
{
    multiply(&(Product){.left = *errors, .right = *transposed_weights, .out = *out,
                        .epilogue = epilogue, .slopes = slopes});
}

KERNEL void gradient(const Matrix *inputs, const Matrix *errors, const Matrix *out,
                     WriteMode write_mode)
{
    multiply(&(Product){.left = transposed(inputs), .right = *errors, .out = *out,
                        .start = write_mode == ACCUMULATE ? out->data : NULL,
                        .start_step = out->row_step});
}

const Bfloat16 TABLE = {LANES, round_copy, forward, backward, gradient};
