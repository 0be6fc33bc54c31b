/* Matrix products as dot products, vectorised along the sum. This wastes no lanes on a narrow
 * result, such as an output layer, and needs no transposed copy of either operand. */

/* out[j][i] = start + (row i of a) . (row j of b). All are row-major; `a` and `b` are padded. */
typedef struct {
    Matrix a, b, out;
    const real *bias; /* one for each j, or NULL */
    int accumulate;
} Dots;

INLINE void dot_tile(const int across, const int down, const Dots *d, ptrdiff_t i0, ptrdiff_t j0)
{
    vec sums[16];
    UNROLL for (int n = 0; n < across * down; n++)
        sums[n] = v_zero();

    const char *a = at(&d->a, i0, 0), *b = at(&d->b, j0, 0);
    const ptrdiff_t a_step = d->a.row_step, b_step = d->b.row_step;
    ptrdiff_t depth = vectors_in(d->a.columns);
    do {
        UNROLL for (int i = 0; i < across; i++) {
            const vec x = v_load(a + i * a_step);
            UNROLL for (int j = 0; j < down; j++)
                sums[j * across + i] = v_fma(x, v_load(b + j * b_step), sums[j * across + i]);
        }
        a += VECTOR_BYTES;
        b += VECTOR_BYTES;
    } while (--depth);
    v_sum_each(sums, across * down);

    real results[16 + LANES];
    UNROLL for (int n = 0; n < across * down; n += LANES)
        v_store(results + n, sums[n / LANES]);
    UNROLL for (int j = 0; j < down; j++) {
        real *out = (real *)at(&d->out, j0 + j, 0) + i0;
        const real bias = d->bias ? d->bias[j0 + j] : 0;
        if (d->accumulate) {
            UNROLL for (int i = 0; i < across; i++)
                out[i] += results[j * across + i];
        } else {
            UNROLL for (int i = 0; i < across; i++)
                out[i] = results[j * across + i] + bias;
        }
    }
}

INLINE void dots_across(const int across, const int down, const Dots *d, ptrdiff_t j)
{
    ptrdiff_t i = 0;
    for (; i + across <= d->a.rows; i += across)
        dot_tile(across, down, d, i, j);
    for (; i < d->a.rows; i++)
        dot_tile(1, down, d, i, j);
}

KERNEL void dots(const Dots *given)
{
    const Dots d = *given;
    ptrdiff_t j = 0;
    if (REGISTERS == 32)
        for (; j + 4 <= d.b.rows; j += 4)
            dots_across(4, 4, &d, j);
    for (; j + 2 <= d.b.rows; j += 2)
        dots_across(REGISTERS == 32 ? 8 : 4, 2, &d, j);
    if (j < d.b.rows)
        dots_across(8, 1, &d, j);
}
