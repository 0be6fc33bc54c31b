/* The activations of hidden units. */

typedef struct {
    vec value, slope, curvature; /* h(a), h'(a) and h''(a); what a caller ignores costs nothing */
} Unit;

INLINE Unit evaluate(const Activation activation, vec a)
{
    vec h, slope;
    switch (activation) {
    case LOGISTIC:
        h = v_logistic(a);
        slope = h * (1 - h);
        return (Unit){h, slope, slope * (1 - 2 * h)};
    case TANH:
        h = v_tanh(a);
        slope = v_fma(-h, h, v_all(1)); /* PRML 5.60 */
        return (Unit){h, slope, -2 * h * slope};
    case RELU:
        return (Unit){v_at_least(v_zero(), a), v_only(a > 0, v_all(1)), v_zero()};
    default:
        return (Unit){a, v_all(1), v_zero()};
    }
}

/* Call an inline loop with the activation as a constant, so that each gets its own copy. */
#define FOR_THE_ACTIVATION(activation, loop, ...)     \
    switch (activation) {                             \
    case IDENTITY: loop(IDENTITY, __VA_ARGS__); break; \
    case LOGISTIC: loop(LOGISTIC, __VA_ARGS__); break; \
    case TANH: loop(TANH, __VA_ARGS__); break;         \
    case RELU: loop(RELU, __VA_ARGS__); break;         \
    }

INLINE void activate_as(const Activation activation, const Matrix *units, char *slopes)
{
    const Matrix m = *units;
    for (ptrdiff_t j = 0; j < m.columns; j += LANES) {
        const mask present = first_lanes(m.columns - j); /* the padding must stay zero */
        for (ptrdiff_t i = 0; i < m.rows; i++) {
            const ptrdiff_t offset = i * m.row_step + j * REAL_BYTES;
            const Unit unit = evaluate(activation, v_load(m.data + offset));
            v_store(m.data + offset, v_only(present, unit.value));
            if (slopes)
                v_store(slopes + offset, unit.slope);
        }
    }
}

KERNEL void activate(Activation activation, const Matrix *units, void *slopes)
{
    FOR_THE_ACTIVATION(activation, activate_as, units, slopes)
}
