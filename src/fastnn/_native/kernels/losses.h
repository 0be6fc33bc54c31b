/* Error functions (PRML 5.2), computed from the logits. */

/* One output's loss, the first and second derivatives by its logit, the part of the second that
 * the Gauss-Newton matrix keeps, and the mixed one by its logit and its partner's. What a caller
 * ignores costs nothing. */
typedef struct {
    vec loss, error, curvature, gauss_newton, coupling;
} Miss;

INLINE Miss simple_miss(vec loss, vec error, vec curvature)
{
    return (Miss){loss, error, curvature, curvature, v_zero()};
}

/* Gaussian outputs are the means, and then the logarithms of their deviations. */
INLINE ptrdiff_t partner(const Matrix *logits, ptrdiff_t k)
{
    return k + (k < logits->columns / 2 ? 1 : -1) * (logits->columns / 2);
}

/* (r^2 / s + s) / 2, for a residual r and a deviation s. Like the negative log-likelihood, it is
 * least at the true mean and deviation. But it pulls on the mean by r / s, and not by r / s^2,
 * which would neglect the noisy rows (Seitzer et al., 2022). Gauss-Newton takes r^2 to be s^2. */
INLINE Miss gaussian_miss(int is_mean, vec r, vec log_s)
{
    const vec s = v_exp(log_s), pull = r / s, half = v_all((real)0.5);
    if (is_mean)
        return (Miss){half * pull * r, pull, 1 / s, 1 / s, -pull};
    return (Miss){half * s, half * (s - pull * r), half * (s + pull * r), s, -pull};
}

/* Half the deviance of a mean y = exp(a) whose variance goes as y^p, with 0 log 0 = 0. At p = 1
 * and 2 the formula divides by zero, so those take its limits. Gauss-Newton takes t to be y. */
INLINE Miss tweedie_miss(const double power, vec a, vec t)
{
    if (power == 1) {
        const vec y = v_exp(a);
        return simple_miss(v_only(t > 0, t * (v_log(t) - a)) + (y - t), y - t, y);
    }
    const real u = (real)(1 - power), v = (real)(2 - power);
    const vec pull = v_only(t > 0, t * v_exp(u * a)), push = power == 2 ? v_all(1) : v_exp(v * a);
    const vec loss = power == 2 ? pull - 1 - (v_log(t) - a)
                                : v_only(t > 0, v_exp(v * v_log(t))) / (u * v) - pull / u + push / v;
    return (Miss){loss, push - pull, v * push - u * pull, push, v_zero()};
}

/* Output k of LANES rows. For a loss that matches its output, the error is y - t (PRML 5.18). */
INLINE Miss compare(const LossKind kind, const Loss *loss, const Matrix *logits,
                    const Matrix *targets, ptrdiff_t i, ptrdiff_t k)
{
    const vec parameter = v_all((real)loss->parameters[k]), one = v_all(1);
    vec a = v_load(at(logits, i, k)), t = v_load(at(targets, i, k));
    if (LOSS_RECORDS[kind].output == LOGISTIC_OUTPUT)
        t = v_fma(t, v_all((real)(1 - loss->smoothing)), v_all((real)(loss->smoothing / 2)));

    switch (kind) {
    case BINARY_CROSS_ENTROPY: { /* PRML 5.21, as log(1 + exp(a)) - t a */
        const vec decay = v_exp_negative(-v_abs(a)), slope = decay / ((1 + decay) * (1 + decay));
        return simple_miss(v_at_least(v_zero(), a) - t * a + v_log1p(decay),
                           logistic_from(a, decay) - t, slope);
    }
    case LOGISTIC_SQUARES: {
        const Unit y = evaluate(LOGISTIC, a);
        const vec r = y.value - t, kept = y.slope * y.slope;
        return (Miss){r * r * (real)0.5, r * y.slope, kept + r * y.curvature, kept, v_zero()};
    }
    case POISSON:
    case GAMMA:
    case TWEEDIE:
        return tweedie_miss(kind == POISSON ? 1 : kind == GAMMA ? 2 : loss->parameters[k], a, t);
    case GAUSSIAN: { /* the target is in the mean's column */
        const ptrdiff_t mean = smaller(k, partner(logits, k));
        const vec r = v_load(at(logits, i, mean)) - v_load(at(targets, i, mean));
        return gaussian_miss(k == mean, r, v_load(at(logits, i, partner(logits, mean))));
    }
    case ABSOLUTE_ERROR: {
        const vec error = v_only(a > t, one) - v_only(a < t, one);
        return simple_miss(error * (a - t), error, v_zero());
    }
    case QUANTILE:
    case QUANTILES: {
        const vec error = v_only(a > t, 1 - parameter) - v_only(a < t, parameter);
        return simple_miss(error * (a - t), error, v_zero());
    }
    case HUBER: {
        const vec error = v_at_most(parameter, v_at_least(-parameter, a - t));
        return simple_miss(error * (a - t - error * (real)0.5), error, v_only(error == a - t, one));
    }
    case GIVEN_ERRORS:
        return simple_miss(t * a, t, v_zero());
    case SQUARED_ERROR: /* PRML 5.14 */
    case STEP_SQUARES:  /* which is never trained */
        return simple_miss((a - t) * (a - t) * (real)0.5, a - t, one);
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
                                       : v_only(v_load(at(targets, i, 0)) == (real)k, v_all(1));
    return t * (real)(1 - loss->smoothing) + (real)(loss->smoothing / (double)logits->columns);
}

INLINE vec weights_at(const Targets *t, ptrdiff_t i)
{
    return t->row_weights ? v_load((const real *)t->row_weights + i) : v_all(1);
}

INLINE vec times_share(const Targets *t, ptrdiff_t i, ptrdiff_t k, vec x)
{
    if (!t->shares)
        return x;
    const vec share = v_load(t->shares + (at(&t->values, i, k) - t->values.data));
    return v_only(share > 0, share * x);
}

/* The functions below take LANES rows from row i on, and return their losses without the rows'
 * weights. */

INLINE vec measure_each(const Loss *loss, const Matrix *logits, const Targets *targets, vec weight,
                        const Matrix *errors, ptrdiff_t i)
{
    vec sum = v_zero();
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const Miss miss = compare(loss->kind, loss, logits, &targets->values, i, k);
        v_store(at(errors, i, k), weight * times_share(targets, i, k, miss.error));
        sum += times_share(targets, i, k, miss.loss);
    }
    return sum;
}

/* PRML 5.24, as log(sum of exp(a)) minus the logit of the right class. */
INLINE vec measure_cross_entropy(const Loss *loss, const Matrix *logits, const Matrix *targets,
                                 vec weight, const Matrix *errors, ptrdiff_t i)
{
    vec sum, shortfall = v_zero();
    const vec top = shifted_exponentials(logits, errors, i, &sum), share = 1 / sum;
    for (ptrdiff_t k = 0; k < logits->columns; k++) {
        const vec t = class_target(loss, logits, targets, i, k);
        shortfall = v_fma(t, top - v_load(at(logits, i, k)), shortfall);
        v_store(at(errors, i, k), weight * (v_load(at(errors, i, k)) * share - t));
    }
    return shortfall + v_log(sum);
}

/* With r = y - t, the errors are y (r - y . r), by the softmax's derivative (PRML 4.106). */
INLINE vec measure_softmax_squares(const Loss *loss, const Matrix *logits, const Matrix *targets,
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

INLINE vec measure_rows(const Loss *loss, const Matrix *logits, const Targets *targets, vec weight,
                        const Matrix *errors, ptrdiff_t i)
{
    switch (loss->kind) {
    case CROSS_ENTROPY:
        return measure_cross_entropy(loss, logits, &targets->values, weight, errors, i);
    case SOFTMAX_SQUARES:
        return measure_softmax_squares(loss, logits, &targets->values, weight, errors, i);
    EACH_SEPARABLE_LOSS(AS_CASE) break;
    }
    return measure_each(loss, logits, targets, weight, errors, i);
}

KERNEL void measure(const Loss *given, const Matrix *logits, const Targets *targets,
                    const Matrix *errors, void *row_losses)
{
    const Loss loss = *given; /* copies, which no store can change */
    const Matrix a = *logits, e = *errors;
    const Targets t = *targets;
    for (ptrdiff_t i = 0; i < a.rows; i += LANES) {
        const vec s = weights_at(&t, i);
        v_store((real *)row_losses + i, s * measure_rows(&loss, &a, &t, s, &e, i));
    }
}
