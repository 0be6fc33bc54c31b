/* Output functions. Logits are column-major, so the lanes hold different rows and none is
 * wasted on a network with few outputs. */

/* Write exp(a - max a) for LANES rows. Return the maximum, and the sum in `sum`. */
INLINE vec shifted_exponentials(const Matrix *logits, const Matrix *out, ptrdiff_t i, vec *sum)
{
    vec top = v_load(at(logits, i, 0));
    for (ptrdiff_t k = 1; k < logits->columns; k++)
        top = v_at_least(top, v_load(at(logits, i, k)));
    *sum = v_zero();
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec e = v_exp_negative(v_load(at(logits, i, k)) - top);
        v_store(at(out, i, k), e);
        *sum += e;
    }
    return top;
}

INLINE void answer_softmax(Answer kind, const Matrix *logits, ptrdiff_t i)
{
    vec sum, best = v_all(-1), winner = v_zero();
    shifted_exponentials(logits, logits, i, &sum);
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec y = v_load(at(logits, i, k)) / sum; /* PRML 5.25 */
        v_store(at(logits, i, k), y);
        winner = v_select(y > best, v_all((real)k), winner);
        best = v_at_least(best, y);
    }
    if (kind == DECISIONS)
        v_store(at(logits, i, 0), winner);
}

INLINE void answer_each(const Activation function, Answer kind, const Matrix *logits, ptrdiff_t i)
{
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        vec y = evaluate(function, v_load(at(logits, i, k))).value;
        if (kind == DECISIONS) {
            y = v_only(y > (real)0.5, v_all(1));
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

/* Sorting estimates of quantiles can only bring them nearer (Chernozhukov et al., 2010). */
INLINE void sort_columns(const Matrix *logits, ptrdiff_t i)
{
    for (ptrdiff_t k = 1; k < logits->columns; k++)
        for (ptrdiff_t j = k; j > 0; j--) {
            const vec left = v_load(at(logits, i, j - 1)), right = v_load(at(logits, i, j));
            v_store(at(logits, i, j - 1), v_select(left > right, right, left));
            v_store(at(logits, i, j), v_select(left > right, left, right));
        }
}

INLINE void answer_rows(Output output, Answer kind, const Matrix *logits, ptrdiff_t i)
{
    switch (output) {
    case LINEAR_OUTPUT: break;
    case LOGISTIC_OUTPUT: answer_each(LOGISTIC, kind, logits, i); break;
    case STEP_OUTPUT: answer_each(STEP, kind, logits, i); break;
    case SOFTMAX_OUTPUT: answer_softmax(kind, logits, i); break;
    case EXP_OUTPUT: exponentiate(logits, i, 0); break;
    case GAUSSIAN_OUTPUT: exponentiate(logits, i, logits->columns / 2); break;
    case SORTED_OUTPUT: sort_columns(logits, i); break;
    }
}

KERNEL void answer(Output output, Answer kind, const Matrix *given)
{
    const Matrix logits = *given;
    for (ptrdiff_t i = 0; kind != LOGITS && i < logits.rows; i += LANES)
        answer_rows(output, kind, &logits, i);
}
