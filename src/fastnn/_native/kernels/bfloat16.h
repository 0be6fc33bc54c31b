/* A layer's three products, with bfloat16 operands and float32 sums, and their table.
 *
 * A bfloat16 is the upper half of a float32. Two neighbours along the summed dimension are packed
 * into the room of one float32, the earlier in the lower half. The tiles then work on those pairs
 * as they do on floats, through the target's `v_multiply_add`. */
#include "vector.h"

#include "tiles.h"

/* The operands are packed on the stack, BAND rows of the left one and PAIRS pairs at a time. */
enum { BAND = 132, PAIRS = 128, PANEL_STEP = TILE_WIDTH < 3 ? 3 : TILE_WIDTH };
enum { BAND_STEP = 144 * REAL_BYTES }; /* has room for BAND or PAIRS, in whole vectors */

/* To the nearest, and from a tie to the even one. */
INLINE bits rounded(vec x) { return ((bits)x + 0x7fff + ((bits)x >> 16 & 1)) & 0xffff0000; }
INLINE vec v_pairs(vec first, vec second) { return (vec)(rounded(first) >> 16 | rounded(second)); }

/* A vector of a row-major matrix, with zeros for whatever lies outside it. */
INLINE vec v_within(const Matrix *m, ptrdiff_t i, ptrdiff_t j)
{
    vec x = v_zero();
    if (i < m->rows && j + LANES <= m->columns)
        return v_load(at(m, i, j));
    if (i < m->rows && j < m->columns)
        memcpy(&x, at(m, i, j), (size_t)(m->columns - j) * REAL_BYTES);
    return x;
}

/* Pack the columns of `m` in pairs. The result has its orientation, with `step` as the long one. */
KERNEL Matrix pair_columns(Matrix m, char *to, ptrdiff_t step)
{
    const ptrdiff_t pairs = (m.columns + 1) / 2;
    if (is_row_major(&m)) {
        for (ptrdiff_t i = 0; i < m.rows; i++)
            for (ptrdiff_t j = 0; j < pairs; j += LANES) {
                const vec a = v_within(&m, i, 2 * j), b = v_within(&m, i, 2 * j + LANES);
                v_store(to + i * step + j * REAL_BYTES,
                        v_pairs(EVERY_OTHER(a, b, 0), EVERY_OTHER(a, b, 1)));
            }
        return (Matrix){to, m.rows, pairs, step, REAL_BYTES};
    }
    const Matrix stored = transposed(&m);
    for (ptrdiff_t j = 0; j < pairs; j++)
        for (ptrdiff_t i = 0; i < m.rows; i += LANES)
            v_store(to + j * step + i * REAL_BYTES,
                    v_pairs(v_within(&stored, 2 * j, i), v_within(&stored, 2 * j + 1, i)));
    return (Matrix){to, m.rows, pairs, REAL_BYTES, step};
}

INLINE Matrix block_of(const Matrix *m, ptrdiff_t top, ptrdiff_t rows, ptrdiff_t first,
                       ptrdiff_t columns)
{
    return (Matrix){at(m, top, first), smaller(rows, m->rows - top),
                    smaller(columns, m->columns - first), m->row_step, m->column_step};
}

/* Pack some columns of the right operand, given transposed, into a row-major panel. */
INLINE void pack_panel(const Matrix *columns, char *panel, ptrdiff_t step)
{
    if (!is_row_major(columns)) {
        pair_columns(*columns, panel, step);
        return;
    }
    for (ptrdiff_t top = 0; top < columns->rows; top += LANES) {
        _Alignas(64) char strip[LANES * BAND_STEP];
        if (top + LANES > columns->rows)
            memset(strip, 0, sizeof strip);
        const Matrix paired =
            pair_columns(block_of(columns, top, LANES, 0, 2 * PAIRS), strip, BAND_STEP);
        pack_transposed(&paired, 0, panel + top * REAL_BYTES, step);
    }
}

KERNEL void multiply(const Product *whole)
{
    _Alignas(64) char band[BAND * BAND_STEP], panel[PAIRS * PANEL_STEP * VECTOR_BYTES];
    const Matrix right = transposed(&whole->right);
    const ptrdiff_t depth = whole->left.columns, vectors = vectors_in(whole->out.columns);
    for (ptrdiff_t top = 0; top < whole->out.rows; top += BAND)
        for (ptrdiff_t first = 0; first < depth; first += 2 * PAIRS) {
            Product p = *whole;
            p.left = pair_columns(block_of(&p.left, top, BAND, first, 2 * PAIRS), band, BAND_STEP);
            p.out = block_of(&p.out, top, BAND, 0, p.out.columns);
            p.start = p.start ? p.start + top * p.start_step : NULL;
            p.gate = p.gate ? p.gate + top * p.out.row_step : NULL;
            as_stretch(&p, first == 0, first + 2 * PAIRS >= depth);
            for (ptrdiff_t done = 0; done < vectors; done += panel_width(vectors - done)) {
                const int width = panel_width(vectors - done);
                const Matrix some = block_of(&right, done * LANES, width * LANES, first, 2 * PAIRS);
                p.right = (Matrix){.row_step = width * VECTOR_BYTES};
                pack_panel(&some, panel, p.right.row_step);
                multiply_panel(width, &p, panel, done * VECTOR_BYTES);
            }
        }
}

KERNEL void forward(const Matrix *inputs, const Matrix *weights, const void *bias,
                    const Matrix *out, int rectify)
{
    multiply(&(Product){.left = *inputs, .right = *weights, .out = *out, .start = bias,
                        .rectify = rectify});
}

KERNEL void backward(const Matrix *errors, const Matrix *weights, const Matrix *out,
                     Gating gating, const void *gate, void *panel __attribute__((unused)))
{
    multiply(&(Product){.left = *errors, .right = transposed(weights), .out = *out,
                        .gating = gating, .gate = gate});
}

KERNEL void gradient(const Matrix *inputs, const Matrix *errors, const Matrix *out,
                     Writing writing)
{
    multiply(&(Product){.left = transposed(inputs), .right = *errors, .out = *out,
                        .start = writing == ACCUMULATE ? out->data : NULL,
                        .start_step = out->row_step, .stream = writing == STREAM});
}

const Kernels TABLE = {
    .itemsize = REAL_BYTES,
    .lanes = LANES,
    .forward = forward,
    .backward = backward,
    .gradient = gradient,
};
