/* The update rules. */

/* A step's constants, ready in registers. */
typedef struct {
    vec penalty, scale, shrink, rate, decay, gain, second_decay, second_gain, epsilon;
    ptrdiff_t first_moment, second_moment;
    Writing writing;
} Mover;

INLINE Mover mover_for(const Step *s, int are_biases, Writing writing)
{
    return (Mover){
        .penalty = v_all(are_biases ? 0 : (real)s->penalty),
        .scale = v_all((real)s->scale),
        .shrink = v_all(are_biases ? 1 : (real)s->shrink),
        .rate = v_all((real)-s->rate),
        .decay = v_all((real)s->first_decay),
        .gain = v_all((real)(1 - s->first_decay)),
        .second_decay = v_all((real)s->second_decay),
        .second_gain = v_all((real)(1 - s->second_decay)),
        /* The floor keeps 0 / 0 out of the padding when epsilon rounds to zero. */
        .epsilon = v_at_least(v_all(BY_TYPE(FLT_MIN, DBL_MIN)), v_all((real)s->epsilon)),
        .first_moment = s->first_moment,
        .second_moment = s->second_moment,
        .writing = writing,
    };
}

/* Step one vector of weights by its summed gradient, and return it as it was. */
INLINE vec move(const Rule rule, const Mover *m, char *weights, vec sum)
{
    char *first = weights + m->first_moment, *second = weights + m->second_moment;
    const vec w = v_load(weights), g = v_fma(m->penalty, w, sum) * m->scale;
    vec change = v_zero();
    switch (rule) {
    case KEEP_GRADIENT:
        v_store(first, g);
        return w;
    case MOMENTUM:
    case NESTEROV: {
        const vec descent = m->rate * g, velocity = v_fma(m->decay, v_load(first), descent);
        v_store(first, velocity);
        change = rule == NESTEROV ? v_fma(m->decay, velocity, descent) : velocity;
        break;
    }
    case ADAM: { /* the rate carries both bias corrections */
        const vec mean = v_fma(m->decay, v_load(first), m->gain * g);
        const vec square = v_fma(m->second_decay, v_load(second), m->second_gain * g * g);
        v_store(first, mean);
        v_store(second, square);
        change = m->rate * mean / (v_sqrt(square) + m->epsilon);
        break;
    }
    }
    if (m->writing == STREAM)
        v_stream(weights, v_fma(m->shrink, w, change));
    else
        v_store(weights, v_fma(m->shrink, w, change));
    return w;
}

INLINE double update_by(const Rule rule, const Step *step, char *weights, ptrdiff_t count,
                        int are_biases)
{
    const Mover mover = mover_for(step, are_biases, step->writing);
    const ptrdiff_t gradient = step->gradient, part_step = step->part_step, parts = step->parts;
    vec squares = v_zero();
    for (char *end = weights + count * REAL_BYTES; weights < end; weights += VECTOR_BYTES) {
        vec sum = v_load(weights + gradient);
        for (ptrdiff_t part = 1; part < parts; part++)
            sum += v_load(weights + gradient + part * part_step);
        const vec w = move(rule, &mover, weights, sum);
        squares = v_fma(w, w, squares);
    }
    return step->penalty && !are_biases ? v_sum(squares) : 0;
}

KERNEL double update(const Step *step, void *weights, ptrdiff_t count, int are_biases)
{
#define CALL(rule, ...) case rule: return update_by(rule, step, weights, count, are_biases);
    switch (step->rule) { EACH_RULE(CALL) }
#undef CALL
    __builtin_unreachable();
}
