/* The update rules, over a flat run of weights. */

INLINE double update_by(const Rule rule, const Step *step, char *weights, ptrdiff_t count,
                        int are_biases)
{
    const Step s = *step;
    const double penalty = are_biases ? 0 : s.penalty;
    const vec shrink = v_all(are_biases ? 1 : (real)s.shrink);
    const vec alpha = v_all((real)penalty), scale = v_all((real)s.scale);
    const vec rate = v_all((real)s.rate), decay = v_all((real)s.first_decay);
    vec squares = v_zero();

    for (char *end = weights + count * REAL_BYTES; weights < end; weights += VECTOR_BYTES) {
        char *first = weights + s.first_moment, *second = weights + s.second_moment;
        const vec w = v_load(weights);
        vec g = v_load(weights + s.gradient);
        for (ptrdiff_t part = 1; part < s.parts; part++)
            g += v_load(weights + s.gradient + part * s.part_step);
        g = v_fma(alpha, w, g) * scale;
        squares = v_fma(w, w, squares);

        if (rule == KEEP_GRADIENT) {
            v_store(first, g);
        } else if (rule == ADAM) { /* the rate carries both bias corrections */
            const vec m = v_fma(decay, v_load(first), (real)(1 - s.first_decay) * g);
            const vec v = v_fma(v_all((real)s.second_decay), v_load(second),
                                (real)(1 - s.second_decay) * g * g);
            v_store(first, m);
            v_store(second, v);
            /* The floor keeps 0 / 0 out of the padding when epsilon rounds to zero. */
            const vec epsilon = v_at_least(v_all(BY_TYPE(FLT_MIN, DBL_MIN)), v_all((real)s.epsilon));
            v_store(weights, v_fma(-rate, m / (v_sqrt(v) + epsilon), shrink * w));
        } else {
            const vec descent = -rate * g, velocity = v_fma(decay, v_load(first), descent);
            v_store(first, velocity);
            const vec move = rule == NESTEROV ? v_fma(decay, velocity, descent) : velocity;
            v_store(weights, v_fma(shrink, w, move));
        }
    }
    return penalty ? v_sum(squares) : 0;
}

KERNEL double update(const Step *step, void *weights, ptrdiff_t count, int are_biases)
{
    switch (step->rule) {
    case MOMENTUM: return update_by(MOMENTUM, step, weights, count, are_biases);
    case NESTEROV: return update_by(NESTEROV, step, weights, count, are_biases);
    case ADAM: return update_by(ADAM, step, weights, count, are_biases);
    default: return update_by(KEEP_GRADIENT, step, weights, count, are_biases);
    }
}
