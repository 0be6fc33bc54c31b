/* A layer and one row. A step is then so short that its cost is all latency and set-up, so
 * these build no descriptions of products, and update the weights without storing a gradient. */

/* Two sets of sums halve the wait of each for the one before it. */
INLINE void row_tile(const int width, const real *inputs, const Matrix *weights, ptrdiff_t first,
                     const real *bias, real *out, int rectify)
{
    vec even[4], odd[4];
    UNROLL for (int j = 0; j < width; j++)
        even[j] = v_load(bias + first + j * LANES), odd[j] = v_zero();
    const char *w = weights->data + first * REAL_BYTES;
    const ptrdiff_t step = weights->row_step, count = weights->rows;
    ptrdiff_t i = 0;
    for (; i + 1 < count; i += 2, w += 2 * step)
        UNROLL for (int j = 0; j < width; j++) {
            even[j] = v_fma(v_all(inputs[i]), v_load(w + j * VECTOR_BYTES), even[j]);
            odd[j] = v_fma(v_all(inputs[i + 1]), v_load(w + step + j * VECTOR_BYTES), odd[j]);
        }
    UNROLL for (int j = 0; j < width; j++) {
        if (i < count)
            even[j] = v_fma(v_all(inputs[i]), v_load(w + j * VECTOR_BYTES), even[j]);
        const vec sum = even[j] + odd[j];
        v_store(out + first + j * LANES, rectify ? v_at_least(v_zero(), sum) : sum);
    }
}

KERNEL void forward_row(const void *given, const Matrix *weights, const void *bias,
                        const Matrix *out, int rectify)
{
    const real *inputs = given;
    ptrdiff_t j = 0;
    if (is_row_major(weights)) {
        for (; j + 3 * LANES < weights->columns; j += 4 * LANES)
            row_tile(4, inputs, weights, j, bias, (real *)out->data, rectify);
        for (; j + LANES < weights->columns; j += 2 * LANES)
            row_tile(2, inputs, weights, j, bias, (real *)out->data, rectify);
        if (j < weights->columns)
            row_tile(1, inputs, weights, j, bias, (real *)out->data, rectify);
        return;
    }
    for (; j < weights->columns; j++) {
        const real *w = (const real *)at(weights, 0, j);
        vec sum = v_zero();
        for (ptrdiff_t i = 0; i < weights->rows; i += LANES)
            sum = v_fma(v_load(inputs + i), v_load(w + i), sum);
        /* A whole vector, since one read from a narrower store has to wait for the cache. */
        v_store(at(out, 0, j), v_all(v_sum(sum) + ((const real *)bias)[j]));
    }
}

KERNEL void backward_row(const Matrix *errors, const Matrix *weights, const Matrix *out,
                         Gating gating, const void *gate)
{
    if (is_row_major(weights)) {
        backward(errors, weights, out, gating, gate, NULL);
        return;
    }
    for (ptrdiff_t i = 0; i < weights->rows; i += LANES) {
        vec sum = v_zero();
        for (ptrdiff_t j = 0; j < weights->columns; j++)
            sum = v_fma(v_spread(at(errors, 0, j)), v_load(at(weights, i, j)), sum);
        v_store(at(out, 0, i),
                gating == OPEN ? sum : gated(gating, sum, (const char *)gate + i * REAL_BYTES));
    }
}

/* Step `width` vectors of every stored row, whose gradient is left[i] times `right`. */
INLINE vec learn_strip(const int width, const Rule rule, const Mover *mover, Matrix stored,
                       Matrix left, const char *right, ptrdiff_t offset)
{
    vec scaled[2], squares[2];
    UNROLL for (int j = 0; j < width; j++)
        scaled[j] = mover->scale * v_load(right + offset + j * VECTOR_BYTES), squares[j] = v_zero();
    char *row = stored.data + offset;
    for (ptrdiff_t i = 0; i < stored.rows; i++, row += stored.row_step) {
        const vec x = v_spread(at(&left, 0, i));
        UNROLL for (int j = 0; j < width; j++) {
            const vec w = move(rule, mover, row + j * VECTOR_BYTES, x * scaled[j]);
            squares[j] = v_fma(w, w, squares[j]);
        }
    }
    UNROLL for (int j = 1; j < width; j++)
        squares[0] += squares[j];
    return squares[0];
}

INLINE double learn_row_by(const Rule rule, const Step *step, const Matrix *weights, char *bias,
                           const Matrix *inputs, const Matrix *errors)
{
    const int upright = is_row_major(weights);
    const Matrix stored = upright ? *weights : transposed(weights);
    const Matrix left = upright ? *inputs : *errors;
    const char *right = upright ? errors->data : inputs->data;
    Mover mover = mover_for(rule, step, 0, OVERWRITE);
    vec squares = v_zero();
    /* Strips suit weights in the first cache. Many go a row at a time, in the order of memory. */
    const ptrdiff_t band = stored.rows * stored.row_step <= 8192 ? stored.rows : 1;
    const ptrdiff_t bytes = vectors_in(stored.columns) * VECTOR_BYTES;
    for (ptrdiff_t top = 0; top < stored.rows; top += band) {
        const Matrix w = {at(&stored, top, 0), band, stored.columns, stored.row_step, REAL_BYTES};
        const Matrix x = {at(&left, 0, top), 1, band, 0, left.column_step};
        ptrdiff_t offset = 0;
        for (; offset + VECTOR_BYTES < bytes; offset += 2 * VECTOR_BYTES)
            squares += learn_strip(2, rule, &mover, w, x, right, offset);
        if (offset < bytes)
            squares += learn_strip(1, rule, &mover, w, x, right, offset);
    }

    mover.penalty = v_zero(), mover.shrink = v_all(1);
    for (ptrdiff_t j = 0, count = weights->columns; j < count; j += LANES) {
        vec g = upright ? v_load(right + j * REAL_BYTES) : v_zero();
        for (ptrdiff_t k = j; !upright && k < smaller(count, j + LANES); k++)
            g += v_only((vec){EACH_LANE(1, 0)} == (real)(k - j), v_spread(at(errors, 0, k)));
        move(rule, &mover, bias + j * REAL_BYTES, g * mover.scale);
    }
    return step->penalty ? v_sum(squares) : 0;
}

KERNEL double learn_row(const Step *step, const Matrix *weights, void *bias, const Matrix *inputs,
                        const Matrix *errors)
{
#define CALL(rule, ...) case rule: return learn_row_by(rule, step, weights, bias, inputs, errors);
    switch (step->rule) { EACH_RULE(CALL) }
#undef CALL
    __builtin_unreachable();
}
