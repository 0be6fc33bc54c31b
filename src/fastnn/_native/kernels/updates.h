/* The update rules. */

/* A step's constants, broadcast to SIMD vectors. */
typedef struct {
    vec penalty, scale, shrink, rate, decay, gain, second_decay, second_gain, epsilon;
    ptrdiff_t vector_step;
    WriteMode write_mode;
    int is_bounded;
} StepVectors;

/* The momentum rules are linear in the gradient, so minus the rate is folded into its scale. */
INLINE StepVectors broadcast_step(const Rule rule, const Step *s, int are_biases,
                                  WriteMode write_mode)
{
    const double scale = rule == MOMENTUM || rule == NESTEROV ? -s->rate * s->scale : s->scale;
    return (StepVectors){
        .penalty = v_set(are_biases ? 0 : (real)(s->penalty * scale)),
        .scale = v_set((real)scale),
        .shrink = v_set(are_biases ? 1 : (real)s->shrink),
        .rate = v_set((real)-s->rate),
        .decay = v_set((real)s->first_decay),
        .gain = v_set((real)(1 - s->first_decay)),
        .second_decay = v_set((real)s->second_decay),
        .second_gain = v_set((real)(1 - s->second_decay)),
        /* The floor keeps 0 / 0 out of the padding when epsilon rounds to zero. */
        .epsilon = v_max(v_set(BY_TYPE(FLT_MIN, DBL_MIN)), v_set((real)s->epsilon)),
        .vector_step = s->vector_step,
        .write_mode = write_mode,
        .is_bounded = s->is_bounded,
    };
}

/* Where the rule's state vector `i` has the values that belong to these weights. */
INLINE char *state(const StepVectors *c, char *weights, int i)
{
    return weights + (1 + i) * c->vector_step;
}

/* Update one SIMD vector of weights, given its summed gradient times `c->scale`. Return the
 * weights as they were. */
INLINE vec apply_rule(const Rule rule, const StepVectors *c, char *weights, vec scaled)
{
    const vec w = v_load(weights), g = v_fma(c->penalty, w, scaled);
    vec change = v_zero();
    switch (rule) {
    case KEEP_GRADIENT:
        v_store(state(c, weights, 0), g);
        return w;
    case MOMENTUM:
    case NESTEROV: {
        const vec velocity = v_fma(c->decay, v_load(state(c, weights, 0)), g);
        v_store(state(c, weights, 0), velocity);
        change = rule == NESTEROV ? v_fma(c->decay, velocity, g) : velocity;
        break;
    }
    case ADAM: { /* The rate includes both bias corrections. */
        char *first = state(c, weights, 0), *second = state(c, weights, 1);
        const vec mean = v_fma(c->decay, v_load(first), c->gain * g);
        const vec square = v_fma(c->second_decay, v_load(second), c->second_gain * g * g);
        v_store(first, mean);
        v_store(second, square);
        change = c->rate * mean / (v_quick_sqrt(square) + c->epsilon);
        break;
    }
    }
    vec next = v_fma(c->shrink, w, change);
    if (c->is_bounded) { /* Clipping keeps a NaN, so that divergence is still noticed. */
        const int lower = RULE_RECORDS[rule].n_states, upper = lower + 1;
        next = v_max(v_load(state(c, weights, lower)), next);
        next = v_min(v_load(state(c, weights, upper)), next);
    }
    if (c->write_mode == STREAM)
        v_stream(weights, next);
    else
        v_store(weights, next);
    return w;
}

INLINE double update_by(const Rule rule, const int is_bounded, const Step *step, char *weights,
                        ptrdiff_t count, int are_biases)
{
    StepVectors constants = broadcast_step(rule, step, are_biases, step->write_mode);
    constants.is_bounded = is_bounded; /* As a constant, it costs the loop no branch. */
    const ptrdiff_t gradient = step->gradient, vector_step = step->vector_step,
                    n_gradients = step->n_gradients;
    vec squares = v_zero();
    for (char *end = weights + count * REAL_BYTES; weights < end; weights += VECTOR_BYTES) {
        vec sum = v_load(weights + gradient);
        for (ptrdiff_t chunk = 1; chunk < n_gradients; chunk++)
            sum += v_load(weights + gradient + chunk * vector_step);
        const vec w = apply_rule(rule, &constants, weights, sum * constants.scale);
        squares = v_fma(w, w, squares);
    }
    return step->penalty && !are_biases ? v_sum(squares) : 0;
}

KERNEL double update(const Step *step, void *weights, ptrdiff_t count, int are_biases)
{
#define CALL(rule, ...)                                                                \
    case rule:                                                                         \
        return step->is_bounded ? update_by(rule, 1, step, weights, count, are_biases) \
                                : update_by(rule, 0, step, weights, count, are_biases);
    switch (step->rule) { EACH_RULE(CALL) }
#undef CALL
    __builtin_unreachable();
}

/* A row of column-major weights is not contiguous, so up to LANES touched rows are gathered,
 * updated and scattered back. */
INLINE vec update_scattered(const Rule rule, const Step *step, char *column, const ptrdiff_t *rows,
                            ptrdiff_t count)
{
    const int n_vectors = 1 + RULE_RECORDS[rule].n_states;
    vec copies[1 + MAX_STATES + N_BOUNDS] = {{0}}, sum = v_zero();
    StepVectors constants = broadcast_step(rule, step, 0, OVERWRITE);
    constants.vector_step = sizeof(vec);
    for (ptrdiff_t n = 0; n < count; n++) {
        real *gradient = (real *)(column + step->gradient) + rows[n];
        sum[n] = *gradient, *gradient = 0;
        for (int v = 0; v < n_vectors; v++)
            copies[v][n] = ((real *)(column + v * step->vector_step))[rows[n]];
        for (int v = n_vectors; step->is_bounded && v < n_vectors + N_BOUNDS; v++)
            copies[v][n] = ((real *)(column + v * step->vector_step))[rows[n]];
    }
    const vec w = apply_rule(rule, &constants, (char *)copies, sum * constants.scale);
    for (ptrdiff_t n = 0; n < count; n++)
        for (int v = 0; v < n_vectors; v++)
            ((real *)(column + v * step->vector_step))[rows[n]] = copies[v][n];
    return w;
}

INLINE vec update_touched_rows_by(const Rule rule, const Step *step, const Matrix w,
                                  const TouchedRows touched)
{
    const StepVectors constants = broadcast_step(rule, step, 0, OVERWRITE);
    const ptrdiff_t gradient = step->gradient;
    vec squares = v_zero(), old;
    for (ptrdiff_t n = 0; n < touched.count; n += is_row_major(&w) ? 1 : LANES)
        for (ptrdiff_t j = 0; j < w.columns; j += is_row_major(&w) ? LANES : 1) {
            if (is_row_major(&w)) {
                char *weights = at(&w, touched.rows[n], j);
                old = apply_rule(rule, &constants, weights,
                                 v_load(weights + gradient) * constants.scale);
                v_store(weights + gradient, v_zero());
            } else {
                old = update_scattered(rule, step, at(&w, 0, j), touched.rows + n,
                                       smaller(LANES, touched.count - n));
            }
            squares = v_fma(old, old, squares);
        }
    return squares;
}

KERNEL double update_touched_rows(const Step *step, const Matrix *weights, TouchedRows *touched)
{
    const vec squares = update_touched_rows_by(step->rule, step, *weights, *touched);
    while (touched->count)
        touched->is_listed[touched->rows[--touched->count]] = 0;
    return step->penalty ? v_sum(squares) : 0;
}

KERNEL void tie_pairs(const Matrix *given_units, const Matrix *given_errors, ptrdiff_t n_pairs)
{
    const Matrix units = *given_units, errors = *given_errors;
    for (ptrdiff_t j = 0; j < 2 * n_pairs; j += LANES) {
        const mask is_paired = first_lanes(2 * n_pairs - j);
        for (ptrdiff_t i = 0; i < units.rows; i++) {
            const vec z = v_load(at(&units, i, j)), e = v_load(at(&errors, i, j));
            v_store(at(&units, i, j), v_select(is_paired, (z - v_swap_pairs(z)) / 2, z));
            v_store(at(&errors, i, j), v_select(is_paired, (e + v_swap_pairs(e)) / 2, e));
        }
    }
}
