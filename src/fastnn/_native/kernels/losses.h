/* Error functions (PRML 5.2), computed from the logits. */

/* One output's loss, and its first and second derivatives by its logit. `gauss_newton` is the
 * part of the second derivative that the Gauss-Newton matrix keeps, and `mixed` is the second
 * derivative by this logit and the paired one. The compiler drops the fields that a caller
 * ignores. */
typedef struct {
    vec loss, error, curvature, gauss_newton, mixed;
} LossTerms;

INLINE LossTerms convex_terms(vec loss, vec error, vec curvature)
{
    return (LossTerms){loss, error, curvature, curvature, v_zero()};
}

/* Gaussian outputs are the means, and then the logarithms of their deviations. */
INLINE ptrdiff_t paired_output(const Matrix *logits, ptrdiff_t k)
{
    return k + (k < logits->columns / 2 ? 1 : -1) * (logits->columns / 2);
}

/* The loss is (r^2 / s + s) / 2, for a residual r and a deviation s. Like the negative log-
 * likelihood, it is least at the true mean and deviation. But its gradient by the mean is r / s,
 * and not r / s^2, which would neglect the noisy rows (Seitzer et al., 2022). Gauss-Newton
 * replaces r^2 by s^2. */
INLINE LossTerms gaussian_terms(int is_mean, vec r, vec log_s)
{
    const vec s = v_exp(log_s), ratio = r / s, half = v_set((real)0.5);
    if (is_mean)
        return (LossTerms){half * ratio * r, ratio, 1 / s, 1 / s, -ratio};
    return (LossTerms){half * s, half * (s - ratio * r), half * (s + ratio * r), s, -ratio};
}

/* Half the deviance of a mean y = exp(a) whose variance is proportional to y^p, with 0 log 0 =
 * 0. At p = 1 and p = 2 the formula divides by zero, so its limits are used. Gauss-Newton
 * replaces t by y. */
INLINE LossTerms tweedie_terms(const double power, vec a, vec t)
{
    if (power == 1) {
        const vec y = v_exp(a);
        return convex_terms(v_masked(t > 0, t * (v_log(t) - a)) + (y - t), y - t, y);
    }
    const real u = (real)(1 - power), v = (real)(2 - power);
    const vec ratio = v_masked(t > 0, t * v_exp(u * a)),
              mean_term = power == 2 ? v_set(1) : v_exp(v * a);
    const vec loss =
        power == 2 ? ratio - 1 - (v_log(t) - a)
                   : v_masked(t > 0, v_exp(v * v_log(t))) / (u * v) - ratio / u + mean_term / v;
    return (LossTerms){loss, mean_term - ratio, v * mean_term - u * ratio, mean_term, v_zero()};
}

/* The terms of output k, for LANES rows. For a loss that matches its output function, the error
 * is y - t (PRML 5.18). */
INLINE LossTerms loss_terms(const LossKind kind, const Loss *loss, const Matrix *logits,
                            const Matrix *targets, ptrdiff_t i, ptrdiff_t k)
{
    const vec parameter = v_set((real)loss->parameters[k]), one = v_set(1);
    vec a = v_load(at(logits, i, k)), t = v_load(at(targets, i, k));
    if (LOSS_RECORDS[kind].output == LOGISTIC_OUTPUT)
        t = v_fma(t, v_set((real)(1 - loss->smoothing)), v_set((real)(loss->smoothing / 2)));

    switch (kind) {
    case BINARY_CROSS_ENTROPY: { /* PRML 5.21, as log(1 + exp(a)) - t a */
        const vec decay = v_exp_negative(-v_abs(a)), slope = decay / ((1 + decay) * (1 + decay));
        return convex_terms(v_max(v_zero(), a) - t * a + v_log1p(decay),
                            logistic_from(a, decay) - t, slope);
    }
    case LOGISTIC_SQUARES: {
        const ActivationTerms y = evaluate(LOGISTIC, a);
        const vec r = y.value - t, kept = y.slope * y.slope;
        return (LossTerms){r * r * (real)0.5, r * y.slope, kept + r * y.curvature, kept, v_zero()};
    }
    case POISSON:
    case GAMMA:
    case TWEEDIE:
        return tweedie_terms(kind == POISSON ? 1 : kind == GAMMA ? 2 : loss->parameters[k], a, t);
    case GAUSSIAN: { /* The target is in the mean's column. */
        const ptrdiff_t mean = smaller(k, paired_output(logits, k));
        const vec r = v_load(at(logits, i, mean)) - v_load(at(targets, i, mean));
        return gaussian_terms(k == mean, r, v_load(at(logits, i, paired_output(logits, mean))));
    }
    case ABSOLUTE_ERROR: {
        const vec error = v_masked(a > t, one) - v_masked(a < t, one);
        return convex_terms(error * (a - t), error, v_zero());
    }
    case QUANTILE:
    case QUANTILES: {
        const vec error = v_masked(a > t, 1 - parameter) - v_masked(a < t, parameter);
        return convex_terms(error * (a - t), error, v_zero());
    }
    case HUBER: {
        const vec error = v_min(parameter, v_max(-parameter, a - t));
        return convex_terms(error * (a - t - error * (real)0.5), error,
                            v_masked(error == a - t, one));
    }
    case GIVEN_ERRORS:
        return convex_terms(t * a, t, v_zero());
    case SQUARED_ERROR: /* PRML 5.14 */
    case STEP_SQUARES:  /* A step output is scored, but never trained. */
        return convex_terms((a - t) * (a - t) * (real)0.5, a - t, one);
    EACH_SOFTMAX_LOSS(AS_CASE) break;
    }
    __builtin_unreachable();
}

INLINE int is_softmax(const Loss *loss)
{
    return LOSS_RECORDS[loss->kind].output == SOFTMAX_OUTPUT;
}

/* The target of class k: its given probability, or whether it is the one given class. */
INLINE vec class_target(const Loss *loss, const Matrix *logits, const Matrix *targets, ptrdiff_t i,
                        ptrdiff_t k)
{
    const vec t = targets->columns > 1 ? v_load(at(targets, i, k))
                                       : v_masked(v_load(at(targets, i, 0)) == (real)k, v_set(1));
    return t * (real)(1 - loss->smoothing) + (real)(loss->smoothing / (double)logits->columns);
}

INLINE vec weights_at(const Targets *t, ptrdiff_t i)
{
    return t->row_weights ? v_load((const real *)t->row_weights + i) : v_set(1);
}

INLINE vec times_target_weight(const Targets *t, ptrdiff_t i, ptrdiff_t k, vec x)
{
    if (!t->target_weights)
        return x;
    const vec weight = v_load(t->target_weights + (at(&t->values, i, k) - t->values.data));
    return v_masked(weight > 0, weight * x);
}

/* The functions below take LANES rows from row i on, and return their losses without the rows'
 * weights. */

INLINE vec separable_loss(const Loss *loss, const Matrix *logits, const Targets *targets,
                          vec weight, const Matrix *errors, ptrdiff_t i)
{
    vec sum = v_zero();
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const LossTerms terms = loss_terms(loss->kind, loss, logits, &targets->values, i, k);
        v_store(at(errors, i, k), weight * times_target_weight(targets, i, k, terms.error));
        sum += times_target_weight(targets, i, k, terms.loss);
    }
    return sum;
}

/* PRML 5.24, as log(sum of exp(a)) minus the logit of the right class. */
INLINE vec cross_entropy_loss(const Loss *loss, const Matrix *logits, const Matrix *targets,
                              vec weight, const Matrix *errors, ptrdiff_t i)
{
    vec sum, distance_from_top = v_zero();
    const vec top = shifted_exponentials(logits, errors, i, &sum), inverse_sum = 1 / sum;
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec t = class_target(loss, logits, targets, i, k);
        distance_from_top = v_fma(t, top - v_load(at(logits, i, k)), distance_from_top);
        v_store(at(errors, i, k), weight * (v_load(at(errors, i, k)) * inverse_sum - t));
    }
    return distance_from_top + v_log(sum);
}

/* With r = y - t, the errors are y (r - y . r), by the softmax's derivative (PRML 4.106). */
INLINE vec softmax_squared_error(const Loss *loss, const Matrix *logits, const Matrix *targets,
                                 vec weight, const Matrix *errors, ptrdiff_t i)
{
    vec sum, squares = v_zero(), mean = v_zero();
    shifted_exponentials(logits, errors, i, &sum);
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec y = v_load(at(errors, i, k)) / sum;
        const vec r = y - class_target(loss, logits, targets, i, k);
        v_store(at(errors, i, k), y);
        squares += r * r;
        mean += y * r;
    }
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec y = v_load(at(errors, i, k));
        const vec r = y - class_target(loss, logits, targets, i, k);
        v_store(at(errors, i, k), weight * y * (r - mean));
    }
    return squares * (real)0.5;
}

INLINE vec loss_of_rows(const Loss *loss, const Matrix *logits, const Targets *targets, vec weight,
                        const Matrix *errors, ptrdiff_t i)
{
    switch (loss->kind) {
    case CROSS_ENTROPY:
        return cross_entropy_loss(loss, logits, &targets->values, weight, errors, i);
    case SOFTMAX_SQUARES:
        return softmax_squared_error(loss, logits, &targets->values, weight, errors, i);
    EACH_SEPARABLE_LOSS(AS_CASE) break;
    }
    return separable_loss(loss, logits, targets, weight, errors, i);
}

KERNEL void loss_and_errors(const Loss *given, const Matrix *logits, const Targets *targets,
                            const Matrix *errors, void *row_losses)
{
    const Loss loss = *given; /* Local copies stay in registers, because no store can alias them. */
    const Matrix a = *logits, e = *errors;
    const Targets t = *targets;
    for (ptrdiff_t i = 0; i < a.rows; i += LANES) {
        const vec s = weights_at(&t, i);
        v_store((real *)row_losses + i, s * loss_of_rows(&loss, &a, &t, s, &e, i));
    }
}
