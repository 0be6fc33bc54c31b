/* The vector and matrix operations of the batch solvers. Their vectors are padded with zeros. */

/* Four accumulators hide the latency of the additions. */
KERNEL double dot(const void *left, const void *right, ptrdiff_t count)
{
    const real *a = left, *b = right;
    vec sums[4] = {{0}};
    ptrdiff_t i = 0;
    for (; i + 3 * LANES < count; i += 4 * LANES)
        UNROLL for (int j = 0; j < 4; j++)
            sums[j] = v_fma(v_load(a + i + j * LANES), v_load(b + i + j * LANES), sums[j]);
    for (; i < count; i += LANES)
        sums[0] = v_fma(v_load(a + i), v_load(b + i), sums[0]);
    return v_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

KERNEL void axpy(double a, const void *from, void *to, ptrdiff_t count)
{
    const real *x = from;
    real *y = to;
    for (ptrdiff_t i = 0; i < count; i += LANES)
        v_store(y + i, v_fma(v_set((real)a), v_load(x + i), v_load(y + i)));
}

KERNEL double largest_magnitude(const void *values, ptrdiff_t count)
{
    vec largest = v_zero();
    for (ptrdiff_t i = 0; i < count; i += LANES)
        largest = v_max(largest, v_abs(v_load((const real *)values + i)));
    real result = 0;
    for (int lane = 0; lane < LANES; lane++)
        result = largest[lane] > result ? largest[lane] : result;
    return result;
}

/* H = scale H + s v' + v s', and then product = H x. kernels.h describes the triangle. An entry
 * below the diagonal blocks also stands for its mirror image above them. */
KERNEL void update_and_multiply(void *triangle, double scale, const void *left, const void *right,
                                const void *vector, void *product, ptrdiff_t size)
{
    enum { HEIGHT = 4 };
    const real *s = left, *v = right, *x = vector;
    real *rows = triangle, *out = product;
    memset(out, 0, (size_t)vectors_in(size) * VECTOR_BYTES);
    for (ptrdiff_t top = 0; top < size; top += HEIGHT) {
        const ptrdiff_t diagonal = top / TRIANGLE_BLOCK * TRIANGLE_BLOCK;
        const ptrdiff_t length = diagonal + TRIANGLE_BLOCK;
        vec s_i[HEIGHT], v_i[HEIGHT], x_i[HEIGHT], sums[HEIGHT];
        UNROLL for (int i = 0; i < HEIGHT; i++) {
            s_i[i] = v_set(s[top + i]), v_i[i] = v_set(v[top + i]);
            x_i[i] = v_set(x[top + i]), sums[i] = v_zero();
        }
        for (ptrdiff_t j = 0; j < length; j += LANES) {
            const vec s_j = v_load(s + j), v_j = v_load(v + j), x_j = v_load(x + j);
            vec mirrored = v_zero();
            UNROLL for (int i = 0; i < HEIGHT; i++) {
                /* The two products are rounded alike, which keeps a diagonal block exactly
                 * symmetric. Any asymmetry would grow with every scaling. */
                real *entries = rows + i * length + j;
                const vec h =
                    v_fma(v_set((real)scale), v_load(entries), s_i[i] * v_j + v_i[i] * s_j);
                v_store(entries, h);
                sums[i] = v_fma(h, x_j, sums[i]);
                mirrored = v_fma(h, x_i[i], mirrored);
            }
            if (j < diagonal)
                v_store(out + j, v_load(out + j) + mirrored);
        }
        UNROLL for (int i = 0; i < HEIGHT; i++)
            out[top + i] = v_sum(sums[i]);
        rows += HEIGHT * length;
    }
}
