/* The activations of hidden units. */

typedef struct {
    vec value, slope;
} Unit;

INLINE Unit evaluate(const Activation activation, vec a)
{
    vec h;
    switch (activation) {
    case LOGISTIC:
        h = v_logistic(a);
        return (Unit){h, h * (1 - h)};
    case TANH:
        h = v_tanh(a);
        return (Unit){h, v_fma(-h, h, v_all(1))}; /* PRML 5.60 */
    case RELU:
        return (Unit){v_at_least(v_zero(), a), v_only(a > 0, v_all(1))};
    default:
        return (Unit){a, v_all(1)};
    }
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
    switch (activation) {
    case IDENTITY: activate_as(IDENTITY, units, slopes); break;
    case LOGISTIC: activate_as(LOGISTIC, units, slopes); break;
    case TANH: activate_as(TANH, units, slopes); break;
    case RELU: activate_as(RELU, units, slopes); break;
    }
}
