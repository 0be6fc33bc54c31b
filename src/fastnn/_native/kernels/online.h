/* A layer's kernels for a single row. Latency and set-up dominate so short a step, so these
 * bypass the matrix products, and update the weights without storing a gradient. */

/* Even and odd inputs have separate accumulators, which halves the chain of dependent additions. */
INLINE void row_tile(const int width, const real *inputs, const Matrix *weights, ptrdiff_t first,
                     const real *bias, real *out, int relu)
{
    vec even[4], odd[4];
    UNROLL for (int j = 0; j < width; j++)
        even[j] = v_load(bias + first + j * LANES), odd[j] = v_zero();
    const char *w = weights->data + first * REAL_BYTES;
    const ptrdiff_t step = weights->row_step, count = weights->rows;
    ptrdiff_t i = 0;
    for (; i + 1 < count; i += 2, w += 2 * step)
        UNROLL for (int j = 0; j < width; j++) {
            even[j] = v_fma(v_set(inputs[i]), v_load(w + j * VECTOR_BYTES), even[j]);
            odd[j] = v_fma(v_set(inputs[i + 1]), v_load(w + step + j * VECTOR_BYTES), odd[j]);
        }
    UNROLL for (int j = 0; j < width; j++) {
        if (i < count)
            even[j] = v_fma(v_set(inputs[i]), v_load(w + j * VECTOR_BYTES), even[j]);
        const vec sum = even[j] + odd[j];
        v_store(out + first + j * LANES, relu ? v_max(v_zero(), sum) : sum);
    }
}

KERNEL void forward_row(const void *given, const Matrix *weights, const void *bias,
                        const Matrix *out, int relu)
{
    const real *inputs = given;
    ptrdiff_t j = 0;
    if (is_row_major(weights)) {
        for (; j + 3 * LANES < weights->columns; j += 4 * LANES)
            row_tile(4, inputs, weights, j, bias, (real *)out->data, relu);
        for (; j + LANES < weights->columns; j += 2 * LANES)
            row_tile(2, inputs, weights, j, bias, (real *)out->data, relu);
        if (j < weights->columns)
            row_tile(1, inputs, weights, j, bias, (real *)out->data, relu);
        return;
    }
    for (; j < weights->columns; j++) {
        const real *w = (const real *)at(weights, 0, j);
        vec sum = v_zero();
        for (ptrdiff_t i = 0; i < weights->rows; i += LANES)
            sum = v_fma(v_load(inputs + i), v_load(w + i), sum);
        /* Store a whole vector, because the later vector load could not be forwarded from a
         * scalar store. */
        v_store(at(out, 0, j), v_set(v_sum(sum) + ((const real *)bias)[j]));
    }
}

KERNEL void backward_row(const Matrix *errors, const Matrix *weights, const Matrix *out,
                         Epilogue epilogue, const void *slopes)
{
    if (is_row_major(weights)) {
        backward(errors, weights, out, epilogue, slopes, NULL);
        return;
    }
    for (ptrdiff_t i = 0; i < weights->rows; i += LANES) {
        vec sum = v_zero();
        for (ptrdiff_t j = 0; j < weights->columns; j++)
            sum = v_fma(v_broadcast(at(errors, 0, j)), v_load(at(weights, i, j)), sum);
        v_store(at(out, 0, i),
                epilogue == NO_EPILOGUE
                    ? sum
                    : apply_epilogue(epilogue, sum, (const char *)slopes + i * REAL_BYTES));
    }
}

/* Update `width` vectors of every stored row. The gradient of row i is left[i] times `right`. */
INLINE vec update_strip(const int width, const Rule rule, const StepVectors *constants,
                        Matrix stored, Matrix left, const char *right, ptrdiff_t offset)
{
    vec scaled[2], squares[2];
    UNROLL for (int j = 0; j < width; j++) {
        scaled[j] = constants->scale * v_load(right + offset + j * VECTOR_BYTES);
        squares[j] = v_zero();
    }
    char *row = stored.data + offset;
    for (ptrdiff_t i = 0; i < stored.rows; i++, row += stored.row_step) {
        const vec x = v_broadcast(at(&left, 0, i));
        UNROLL for (int j = 0; j < width; j++) {
            const vec w = apply_rule(rule, constants, row + j * VECTOR_BYTES, x * scaled[j]);
            squares[j] = v_fma(w, w, squares[j]);
        }
    }
    UNROLL for (int j = 1; j < width; j++)
        squares[0] += squares[j];
    return squares[0];
}

INLINE double update_from_row_by(const Rule rule, const int is_bounded, const Step *step,
                                 const Matrix *weights, char *bias, const Matrix *inputs,
                                 const Matrix *errors)
{
    const int row_major = is_row_major(weights);
    const Matrix stored = row_major ? *weights : transposed(weights);
    const Matrix left = row_major ? *inputs : *errors;
    const char *right = row_major ? errors->data : inputs->data;
    StepVectors constants = broadcast_step(rule, step, 0, OVERWRITE);
    constants.is_bounded = is_bounded; /* As a constant, it costs the loops no branch. */
    vec squares = v_zero();
    /* Weights that fit the L1 cache go in vertical strips. Larger matrices go row by row, in the
     * order of memory. */
    const ptrdiff_t height = stored.rows * stored.row_step <= 8192 ? stored.rows : 1;
    const ptrdiff_t bytes = vectors_in(stored.columns) * VECTOR_BYTES;
    for (ptrdiff_t top = 0; top < stored.rows; top += height) {
        const Matrix w = {at(&stored, top, 0), height, stored.columns, stored.row_step, REAL_BYTES};
        const Matrix x = {at(&left, 0, top), 1, height, 0, left.column_step};
        ptrdiff_t offset = 0;
        for (; offset + VECTOR_BYTES < bytes; offset += 2 * VECTOR_BYTES)
            squares += update_strip(2, rule, &constants, w, x, right, offset);
        if (offset < bytes)
            squares += update_strip(1, rule, &constants, w, x, right, offset);
    }

    constants.penalty = v_zero(), constants.shrink = v_set(1);
    for (ptrdiff_t j = 0, count = weights->columns; j < count; j += LANES) {
        vec g = row_major ? v_load(right + j * REAL_BYTES) : v_zero();
        for (ptrdiff_t k = j; !row_major && k < smaller(count, j + LANES); k++)
            g += v_masked((vec){EACH_LANE(1, 0)} == (real)(k - j), v_broadcast(at(errors, 0, k)));
        apply_rule(rule, &constants, bias + j * REAL_BYTES, g * constants.scale);
    }
    return step->penalty ? v_sum(squares) : 0;
}

KERNEL double update_from_row(const Step *step, const Matrix *weights, void *bias,
                              const Matrix *inputs, const Matrix *errors)
{
#define CALL(rule, ...)                                                                            \
    case rule:                                                                                     \
        return step->is_bounded ? update_from_row_by(rule, 1, step, weights, bias, inputs, errors) \
                                : update_from_row_by(rule, 0, step, weights, bias, inputs, errors);
    switch (step->rule) { EACH_RULE(CALL) }
#undef CALL
    __builtin_unreachable();
}
