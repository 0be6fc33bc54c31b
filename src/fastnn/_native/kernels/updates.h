/* The update rules. */

/* A step's constants, ready in registers. */
typedef struct {
    vec penalty, scale, shrink, rate, decay, gain, second_decay, second_gain, epsilon;
    ptrdiff_t first_moment, second_moment;
    Writing writing;
} Mover;

/* A rule that is linear in the gradient takes it already multiplied by minus the rate. */
INLINE Mover mover_for(const Rule rule, const Step *s, int are_biases, Writing writing)
{
    const double scale = rule == MOMENTUM || rule == NESTEROV ? -s->rate * s->scale : s->scale;
    return (Mover){
        .penalty = v_all(are_biases ? 0 : (real)(s->penalty * scale)),
        .scale = v_all((real)scale),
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

/* Step one vector of weights by its summed gradient times `m->scale`. Return it as it was. */
INLINE vec move(const Rule rule, const Mover *m, char *weights, vec scaled)
{
    char *first = weights + m->first_moment, *second = weights + m->second_moment;
    const vec w = v_load(weights), g = v_fma(m->penalty, w, scaled);
    vec change = v_zero();
    switch (rule) {
    case KEEP_GRADIENT:
        v_store(first, g);
        return w;
    case MOMENTUM:
    case NESTEROV: {
        const vec velocity = v_fma(m->decay, v_load(first), g);
        v_store(first, velocity);
        change = rule == NESTEROV ? v_fma(m->decay, velocity, g) : velocity;
        break;
    }
    case ADAM: { /* the rate carries both bias corrections */
        const vec mean = v_fma(m->decay, v_load(first), m->gain * g);
        const vec square = v_fma(m->second_decay, v_load(second), m->second_gain * g * g);
        v_store(first, mean);
        v_store(second, square);
        change = m->rate * mean / (v_quick_sqrt(square) + m->epsilon);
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
    const Mover mover = mover_for(rule, step, are_biases, step->writing);
    const ptrdiff_t gradient = step->gradient, part_step = step->part_step, parts = step->parts;
    vec squares = v_zero();
    for (char *end = weights + count * REAL_BYTES; weights < end; weights += VECTOR_BYTES) {
        vec sum = v_load(weights + gradient);
        for (ptrdiff_t part = 1; part < parts; part++)
            sum += v_load(weights + gradient + part * part_step);
        const vec w = move(rule, &mover, weights, sum * mover.scale);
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

/* Column-major weights have no vectors along a row, so LANES visited ones go through a copy. */
INLINE vec move_scattered(const Rule rule, const Step *step, char *column, const ptrdiff_t *rows,
                          ptrdiff_t count)
{
    const ptrdiff_t offsets[] = {0, step->first_moment, step->second_moment};
    const int n_vectors = 1 + RULE_RECORDS[rule].moments;
    vec copies[3] = {{0}}, sum = v_zero();
    Mover mover = mover_for(rule, step, 0, OVERWRITE);
    mover.first_moment = sizeof(vec), mover.second_moment = 2 * sizeof(vec);
    for (ptrdiff_t n = 0; n < count; n++) {
        real *gradient = (real *)(column + step->gradient) + rows[n];
        sum[n] = *gradient, *gradient = 0;
        for (int v = 0; v < n_vectors; v++)
            copies[v][n] = ((real *)(column + offsets[v]))[rows[n]];
    }
    const vec w = move(rule, &mover, (char *)copies, sum * mover.scale);
    for (ptrdiff_t n = 0; n < count; n++)
        for (int v = 0; v < n_vectors; v++)
            ((real *)(column + offsets[v]))[rows[n]] = copies[v][n];
    return w;
}

INLINE vec move_visited(const Rule rule, const Step *step, const Matrix w, const Visits visits)
{
    const Mover mover = mover_for(rule, step, 0, OVERWRITE);
    const ptrdiff_t gradient = step->gradient;
    vec squares = v_zero(), old;
    for (ptrdiff_t n = 0; n < visits.count; n += is_row_major(&w) ? 1 : LANES)
        for (ptrdiff_t j = 0; j < w.columns; j += is_row_major(&w) ? LANES : 1) {
            if (is_row_major(&w)) {
                char *weights = at(&w, visits.rows[n], j);
                old = move(rule, &mover, weights, v_load(weights + gradient) * mover.scale);
                v_store(weights + gradient, v_zero());
            } else {
                old = move_scattered(rule, step, at(&w, 0, j), visits.rows + n,
                                     smaller(LANES, visits.count - n));
            }
            squares = v_fma(old, old, squares);
        }
    return squares;
}

KERNEL double update_visited(const Step *step, const Matrix *weights, Visits *visits)
{
    const vec squares = move_visited(step->rule, step, *weights, *visits);
    while (visits->count)
        visits->is_listed[visits->rows[--visits->count]] = 0;
    return step->penalty ? v_sum(squares) : 0;
}

KERNEL void sparsify(void *weights, ptrdiff_t count, double cut)
{
    const vec most = v_all((real)cut);
    for (char *w = weights, *end = w + count * REAL_BYTES; w < end; w += VECTOR_BYTES)
        v_store(w, v_load(w) - v_at_least(-most, v_at_most(most, v_load(w))));
}
