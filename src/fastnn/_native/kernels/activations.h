/* The activations of hidden units. */

typedef struct {
    vec value, slope, curvature; /* h(a), h'(a) and h''(a) */
} ActivationTerms;

INLINE ActivationTerms evaluate(const Activation activation, vec a)
{
    vec h, slope;
    switch (activation) {
    case IDENTITY:
        return (ActivationTerms){a, v_set(1), v_zero()};
    case LOGISTIC:
        h = v_logistic(a);
        slope = h * (1 - h);
        return (ActivationTerms){h, slope, slope * (1 - 2 * h)};
    case TANH:
        h = v_tanh(a);
        slope = v_fma(-h, h, v_set(1)); /* PRML 5.60 */
        return (ActivationTerms){h, slope, -2 * h * slope};
    case RELU:
        return (ActivationTerms){v_max(v_zero(), a), v_masked(a > 0, v_set(1)), v_zero()};
    case LEAKY_RELU:
        slope = v_select(a > 0, v_set(1), v_set((real)0.01));
        return (ActivationTerms){slope * a, slope, v_zero()};
    case SELU: { /* the constants of Klambauer et al. (2017) */
        const real scale = (real)1.0507009873554805, depth = (real)1.7580993408473766;
        vec power, rest = reduced_expm1(v_min(v_zero(), v_max(v_set(-80), a)), 0, &power);
        slope = depth * (1 + rest) * power;
        h = v_select(a > 0, scale * a, depth * v_fma(rest, power, power - 1));
        return (ActivationTerms){h, v_select(a > 0, v_set(scale), slope), v_masked(a <= 0, slope)};
    }
    case GELU: { /* a times the normal distribution function, not its tanh approximation */
        const vec size = v_min(v_set(40), v_abs(a));
        const vec bell = v_exp_negative((real)-0.5 * size * size);
        const vec tail = bell * scaled_normal_tail(size), below = v_select(a > 0, 1 - tail, tail);
        const vec density = (real)0.3989422804014327 * bell;
        return (ActivationTerms){a * below, v_fma(a, density, below), density * (2 - size * size)};
    }
    case SILU:
        h = v_logistic(a);
        slope = h * (1 - h);
        return (ActivationTerms){a * h, v_fma(a, slope, h), slope * v_fma(a, 1 - 2 * h, v_set(2))};
    case SOFTPLUS: {
        const vec decay = v_exp_negative(-v_abs(a));
        slope = logistic_from(a, decay);
        return (ActivationTerms){v_max(v_zero(), a) + v_log1p(decay), slope, slope * (1 - slope)};
    }
    case STEP:
        return (ActivationTerms){v_masked(a >= 0, v_set(1)), v_zero(), v_zero()};
    }
    __builtin_unreachable();
}

INLINE void activate_as(const Activation activation, const Matrix *units, char *slopes)
{
    const Matrix m = *units;
    const ptrdiff_t last = (vectors_in(m.columns) - 1) * LANES;
    const mask present = first_lanes(m.columns - last); /* The padding must stay zero. */
    for (ptrdiff_t i = 0; i < m.rows; i++)
        for (ptrdiff_t j = 0; j <= last; j += LANES) {
            const ptrdiff_t offset = i * m.row_step + j * REAL_BYTES;
            const ActivationTerms unit = evaluate(activation, v_load(m.data + offset));
            v_store(m.data + offset, j < last ? unit.value : v_masked(present, unit.value));
            if (slopes)
                v_store(slopes + offset, unit.slope);
        }
}

/* Passing the activation as a constant gives each its own copy of the loop, without the switch. */
KERNEL void activate(Activation activation, const Matrix *units, void *slopes)
{
#define CALL(constant, ...) case constant: activate_as(constant, units, slopes); break;
    switch (activation) { EACH_ACTIVATION(CALL) }
#undef CALL
}

KERNEL void secants(const Matrix *preactivations, const void *units, const void *slopes,
                    ptrdiff_t row, const Matrix *given)
{
    const Matrix m = *preactivations, out = *given;
    const char *values = units;
    const real near = REAL_BYTES == 4 ? (real)1e-3 : (real)1e-7; /* a few times sqrt(epsilon) */
    for (ptrdiff_t j = 0; j < m.columns; j += LANES) {
        const ptrdiff_t own = at(&m, row, j) - m.data;
        const vec a = v_load(m.data + own), h = v_load(values + own);
        const vec slope = v_load((const char *)slopes + own), limit = near * (v_abs(a) + v_abs(h));
        for (ptrdiff_t i = 0; i < out.rows; i++) {
            const ptrdiff_t other = at(&m, m.rows - out.rows + i, j) - m.data;
            const vec run = a - v_load(m.data + other), rise = h - v_load(values + other);
            v_store(at(&out, i, j), v_select(v_abs(run) + v_abs(rise) <= limit, slope, rise / run));
        }
    }
}
