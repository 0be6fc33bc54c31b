/* Output functions and their error functions (PRML 5.2). Logits are column-major, so the
 * lanes hold different rows and none is wasted on a network with few outputs. */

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

KERNEL void answer(Loss loss, Answer kind, const Matrix *given)
{
    const Matrix logits = *given;
    if (kind == LOGITS || loss == SQUARED_ERROR)
        return;
    for (ptrdiff_t i = 0; i < logits.rows; i += LANES) {
        if (loss == CROSS_ENTROPY) {
            answer_softmax(kind, &logits, i);
            continue;
        }
        for (ptrdiff_t k = 0; k < logits.columns; k++) {
            const vec a = v_load(at(&logits, i, k));
            vec y = loss == POISSON ? v_exp(a) : v_logistic(a);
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

typedef struct {
    vec loss, error;
} Miss;

/* The loss of one output with logit `a` and target `t`. The error is y - t (PRML 5.18). */
INLINE Miss compare(const Loss loss, vec a, vec t)
{
    switch (loss) {
    case BINARY_CROSS_ENTROPY: { /* PRML 5.21, as log(1 + exp(a)) - t a */
        const vec decay = v_exp_negative(-v_abs(a));
        return (Miss){v_at_least(v_zero(), a) - t * a + v_log1p(decay),
                      logistic_from(a, decay) - t};
    }
    case POISSON: { /* half the deviance, with 0 log 0 = 0 */
        const vec error = v_exp(a) - t;
        return (Miss){v_only(t > 0, t * (v_log(t) - a)) + error, error};
    }
    default: /* PRML 5.14 */
        return (Miss){(a - t) * (a - t) * (real)0.5, a - t};
    }
}

INLINE vec measure_each(const Loss loss, const Matrix *logits, const Matrix *targets, vec weight,
                        const Matrix *errors, ptrdiff_t i)
{
    vec sum = v_zero();
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const Miss miss = compare(loss, v_load(at(logits, i, k)), v_load(at(targets, i, k)));
        v_store(at(errors, i, k), weight * miss.error);
        sum += miss.loss;
    }
    return sum;
}

/* PRML 5.24, as log(sum of exp(a)) minus the logit of the right class. */
INLINE vec measure_softmax(const Matrix *logits, const Matrix *targets, vec weight,
                           const Matrix *errors, ptrdiff_t i)
{
    vec sum, right_logit = v_zero();
    const vec top = shifted_exponentials(logits, errors, i, &sum), share = 1 / sum;
    const vec label = v_load(at(targets, i, 0));
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const mask right = label == (real)k;
        right_logit += v_only(right, v_load(at(logits, i, k)));
        const vec error = v_load(at(errors, i, k)) * share - v_only(right, v_all(1));
        v_store(at(errors, i, k), weight * error);
    }
    return top - right_logit + v_log(sum);
}

KERNEL void measure(Loss loss, const Matrix *logits, const Matrix *targets,
                    const void *row_weights, const Matrix *errors, void *row_losses)
{
    const Matrix a = *logits, t = *targets, e = *errors;
    for (ptrdiff_t i = 0; i < a.rows; i += LANES) {
        const vec s = row_weights ? v_load((const real *)row_weights + i) : v_all(1);
        vec sum;
        switch (loss) {
        case CROSS_ENTROPY: sum = measure_softmax(&a, &t, s, &e, i); break;
        case BINARY_CROSS_ENTROPY: sum = measure_each(BINARY_CROSS_ENTROPY, &a, &t, s, &e, i); break;
        case POISSON: sum = measure_each(POISSON, &a, &t, s, &e, i); break;
        default: sum = measure_each(SQUARED_ERROR, &a, &t, s, &e, i);
        }
        v_store((real *)row_losses + i, s * sum);
    }
}
