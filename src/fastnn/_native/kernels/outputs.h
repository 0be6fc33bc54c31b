/* Output functions. Logits are column-major, so the lanes hold different rows and none is
 * wasted on a network with few outputs. */

/* Write exp(a - max a) for LANES rows. Return the maximum, and the sum in `sum`. */
INLINE vec shifted_exponentials(const Matrix *logits, const Matrix *out, ptrdiff_t i, vec *sum)
{
    vec top = v_load(at(logits, i, 0));
    for (ptrdiff_t k = 1; k < logits->columns; k++)
        top = v_max(top, v_load(at(logits, i, k)));
    *sum = v_zero();
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec e = v_exp_negative(v_load(at(logits, i, k)) - top);
        v_store(at(out, i, k), e);
        *sum += e;
    }
    return top;
}

INLINE void apply_softmax(OutputKind kind, const Matrix *logits, ptrdiff_t i)
{
    vec sum, best = v_set(-1), winner = v_zero();
    shifted_exponentials(logits, logits, i, &sum);
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec y = v_load(at(logits, i, k)) / sum; /* PRML 5.25 */
        v_store(at(logits, i, k), y);
        winner = v_select(y > best, v_set((real)k), winner);
        best = v_max(best, y);
    }
    if (kind == DECISIONS)
        v_store(at(logits, i, 0), winner);
}

INLINE void apply_elementwise(const Activation function, OutputKind kind, const Matrix *logits,
                              ptrdiff_t i)
{
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        vec y = evaluate(function, v_load(at(logits, i, k))).value;
        if (kind == DECISIONS) {
            y = v_masked(y > (real)0.5, v_set(1));
        } else if (kind == BOTH_CLASSES) {
            v_store(at(logits, i, 1), y);
            y = 1 - y;
        }
        v_store(at(logits, i, k), y);
    }
}

INLINE void exponentiate(const Matrix *logits, ptrdiff_t i, ptrdiff_t first_column)
{
    for (ptrdiff_t k = first_column; k < logits->columns; k++)
        v_store(at(logits, i, k), v_exp(v_load(at(logits, i, k))));
}

/* Sorting estimates of quantiles never takes them further from the true ones (Chernozhukov et
 * al., 2010). */
INLINE void sort_columns(const Matrix *logits, ptrdiff_t i)
{
    for (ptrdiff_t k = 1; k < logits->columns; k++)
        for (ptrdiff_t j = k; j > 0; j--) {
            const vec left = v_load(at(logits, i, j - 1)), right = v_load(at(logits, i, j));
            v_store(at(logits, i, j - 1), v_select(left > right, right, left));
            v_store(at(logits, i, j), v_select(left > right, left, right));
        }
}

INLINE void apply_output_to_rows(Output output, OutputKind kind, const Matrix *logits, ptrdiff_t i)
{
    switch (output) {
    case LINEAR_OUTPUT: break;
    case LOGISTIC_OUTPUT: apply_elementwise(LOGISTIC, kind, logits, i); break;
    case STEP_OUTPUT: apply_elementwise(STEP, kind, logits, i); break;
    case SOFTMAX_OUTPUT: apply_softmax(kind, logits, i); break;
    case EXP_OUTPUT: exponentiate(logits, i, 0); break;
    case GAUSSIAN_OUTPUT: exponentiate(logits, i, logits->columns / 2); break;
    case SORTED_OUTPUT: sort_columns(logits, i); break;
    }
}

KERNEL void apply_output(Output output, OutputKind kind, const Matrix *given)
{
    const Matrix logits = *given;
    for (ptrdiff_t i = 0; kind != LOGITS && i < logits.rows; i += LANES)
        apply_output_to_rows(output, kind, &logits, i);
}
