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

INLINE vec output_value(Output output, vec a)
{
    switch (output) {
    case LINEAR_OUTPUT: return a;
    case LOGISTIC_OUTPUT: return v_logistic(a);
    case EXP_OUTPUT: return v_exp(a);
    case STEP_OUTPUT: return evaluate(STEP, a).value;
    case SOFTMAX_OUTPUT: break; /* no function of one logit */
    }
    __builtin_unreachable();
}

KERNEL void answer(Output output, Answer kind, const Matrix *given)
{
    const Matrix logits = *given;
    if (kind == LOGITS || output == LINEAR_OUTPUT)
        return;
    for (ptrdiff_t i = 0; i < logits.rows; i += LANES) {
        if (output == SOFTMAX_OUTPUT) {
            answer_softmax(kind, &logits, i);
            continue;
        }
        for (ptrdiff_t k = 0; k < logits.columns; k++) {
            vec y = output_value(output, v_load(at(&logits, i, k)));
            if (kind == DECISIONS) {
                y = v_only(y > (real)0.5, v_all(1));
            } else if (kind == BOTH_CLASSES) {
                v_store(at(&logits, i, 1), y);
                y = 1 - y;
            }
            v_store(at(&logits, i, k), y);
        }
    }
}
