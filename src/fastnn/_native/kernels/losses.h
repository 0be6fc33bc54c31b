/* Error functions (PRML 5.2), computed from the logits. */

/* One output's loss, its first and second derivatives by the logit, and the part of the
 * second that the Gauss-Newton matrix keeps. What a caller ignores costs nothing. */
typedef struct {
    vec loss, error, curvature, gauss_newton;
} Miss;

/* For a loss that matches its output, the error is y - t (PRML 5.18). */
INLINE Miss compare(const LossKind kind, const Loss *loss, vec a, vec t)
{
    const vec parameter = v_all((real)loss->parameter), one = v_all(1);
    if (LOSS_RECORDS[kind].output == LOGISTIC_OUTPUT)
        t = v_fma(t, v_all((real)(1 - loss->smoothing)), v_all((real)(loss->smoothing / 2)));

    switch (kind) {
    case BINARY_CROSS_ENTROPY: { /* PRML 5.21, as log(1 + exp(a)) - t a */
        const vec decay = v_exp_negative(-v_abs(a)), slope = decay / ((1 + decay) * (1 + decay));
        return (Miss){v_at_least(v_zero(), a) - t * a + v_log1p(decay),
                      logistic_from(a, decay) - t, slope, slope};
    }
    case LOGISTIC_SQUARES: {
        const Unit y = evaluate(LOGISTIC, a);
        const vec r = y.value - t, kept = y.slope * y.slope;
        return (Miss){r * r * (real)0.5, r * y.slope, kept + r * y.curvature, kept};
    }
    case POISSON: { /* half the deviance, with 0 log 0 = 0 */
        const vec y = v_exp(a);
        return (Miss){v_only(t > 0, t * (v_log(t) - a)) + (y - t), y - t, y, y};
    }
    case ABSOLUTE_ERROR: {
        const vec error = v_only(a > t, one) - v_only(a < t, one);
        return (Miss){error * (a - t), error, v_zero(), v_zero()};
    }
    case QUANTILE: {
        const vec error = v_only(a > t, 1 - parameter) - v_only(a < t, parameter);
        return (Miss){error * (a - t), error, v_zero(), v_zero()};
    }
    case HUBER: {
        const vec error = v_at_most(parameter, v_at_least(-parameter, a - t));
        const vec inside = v_only(error == a - t, one);
        return (Miss){error * (a - t - error * (real)0.5), error, inside, inside};
    }
    case SQUARED_ERROR: /* PRML 5.14 */
    case STEP_SQUARES:  /* which is never trained */
        return (Miss){(a - t) * (a - t) * (real)0.5, a - t, one, one};
    EACH_SOFTMAX_LOSS(AS_CASE) break;
    }
    __builtin_unreachable();
}

INLINE int is_softmax(const Loss *loss)
{
    return LOSS_RECORDS[loss->kind].output == SOFTMAX_OUTPUT;
}

/* The target of class k, for rows whose right class is `label`. */
INLINE vec class_target(const Loss *loss, ptrdiff_t classes, vec label, ptrdiff_t k)
{
    return v_only(label == (real)k, v_all((real)(1 - loss->smoothing))) +
           (real)(loss->smoothing / (double)classes);
}

INLINE vec weights_at(const void *row_weights, ptrdiff_t i)
{
    return row_weights ? v_load((const real *)row_weights + i) : v_all(1);
}

/* The functions below take LANES rows from row i on, and return their unweighted losses. */

INLINE vec measure_each(const LossKind kind, const Loss *loss, const Matrix *logits,
                        const Matrix *targets, vec weight, const Matrix *errors, ptrdiff_t i)
{
    vec sum = v_zero();
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const Miss miss = compare(kind, loss, v_load(at(logits, i, k)), v_load(at(targets, i, k)));
        v_store(at(errors, i, k), weight * miss.error);
        sum += miss.loss;
    }
    return sum;
}

/* PRML 5.24, as log(sum of exp(a)) minus the logit of the right class. */
INLINE vec measure_cross_entropy(const Loss *loss, const Matrix *logits, vec label, vec weight,
                                 const Matrix *errors, ptrdiff_t i)
{
    vec sum, shortfall = v_zero();
    const vec top = shifted_exponentials(logits, errors, i, &sum), share = 1 / sum;
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec t = class_target(loss, logits->columns, label, k);
        shortfall = v_fma(t, top - v_load(at(logits, i, k)), shortfall);
        v_store(at(errors, i, k), weight * (v_load(at(errors, i, k)) * share - t));
    }
    return shortfall + v_log(sum);
}

/* With r = y - t, the errors are y (r - y . r), by the softmax's derivative (PRML 4.106). */
INLINE vec measure_softmax_squares(const Loss *loss, const Matrix *logits, vec label, vec weight,
                                   const Matrix *errors, ptrdiff_t i)
{
    vec sum, squares = v_zero(), mean = v_zero();
    shifted_exponentials(logits, errors, i, &sum);
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec y = v_load(at(errors, i, k)) / sum;
        const vec r = y - class_target(loss, logits->columns, label, k);
        v_store(at(errors, i, k), y);
        squares += r * r;
        mean += y * r;
    }
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec y = v_load(at(errors, i, k));
        const vec r = y - class_target(loss, logits->columns, label, k);
        v_store(at(errors, i, k), weight * y * (r - mean));
    }
    return squares * (real)0.5;
}

INLINE vec measure_rows(const Loss *loss, const Matrix *logits, const Matrix *targets, vec weight,
                        const Matrix *errors, ptrdiff_t i)
{
    switch (loss->kind) {
    case CROSS_ENTROPY:
        return measure_cross_entropy(loss, logits, v_load(at(targets, i, 0)), weight, errors, i);
    case SOFTMAX_SQUARES:
        return measure_softmax_squares(loss, logits, v_load(at(targets, i, 0)), weight, errors, i);
    EACH_SEPARABLE_LOSS(AS_CASE) break;
    }
    return measure_each(loss->kind, loss, logits, targets, weight, errors, i);
}

KERNEL void measure(const Loss *given, const Matrix *logits, const Matrix *targets,
                    const void *row_weights, const Matrix *errors, void *row_losses)
{
    const Loss loss = *given;
    const Matrix a = *logits, t = *targets, e = *errors;
    for (ptrdiff_t i = 0; i < a.rows; i += LANES) {
        const vec s = weights_at(row_weights, i);
        v_store((real *)row_losses + i, s * measure_rows(&loss, &a, &t, s, &e, i));
    }
}
