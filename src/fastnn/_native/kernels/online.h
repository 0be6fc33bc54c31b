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

INLINE double learn_row_by(const Rule rule, const Step *step, const Matrix *weights, char *bias,
                           const Matrix *inputs, const Matrix *errors)
{
    /* The gradient's stored row i is left[i] times the vector `right`. */
    const int upright = is_row_major(weights);
    const char *left = upright ? inputs->data : errors->data;
    const char *right = upright ? errors->data : inputs->data;
    const ptrdiff_t left_step = upright ? REAL_BYTES : errors->column_step;
    const ptrdiff_t rows = upright ? weights->rows : weights->columns;
    const ptrdiff_t row_step = upright ? weights->row_step : weights->column_step;
    const ptrdiff_t bytes = (upright ? weights->columns : weights->rows) * REAL_BYTES;

    const Mover mover = mover_for(step, 0, OVERWRITE);
    vec squares = v_zero();
    char *row = weights->data;
    for (ptrdiff_t i = 0; i < rows; i++, row += row_step, left += left_step) {
        const vec x = v_spread(left);
        vec row_squares = v_zero();
        for (ptrdiff_t offset = 0; offset < bytes; offset += VECTOR_BYTES) {
            const vec w = move(rule, &mover, row + offset, x * v_load(right + offset));
            row_squares = v_fma(w, w, row_squares);
        }
        squares += row_squares;
    }

    const Mover bias_mover = mover_for(step, 1, OVERWRITE);
    for (ptrdiff_t j = 0, count = weights->columns; j < count; j += LANES) {
        vec g = upright ? v_load(right + j * REAL_BYTES) : v_zero();
        for (ptrdiff_t k = j; !upright && k < smaller(count, j + LANES); k++)
            g += v_only((vec){EACH_LANE(1, 0)} == (real)(k - j), v_spread(at(errors, 0, k)));
        move(rule, &bias_mover, bias + j * REAL_BYTES, g);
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
