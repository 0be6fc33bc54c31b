/* The perceptron's kernels. Each takes one row, at a cost in proportion to its stored entries. */

/* Prefetch into the L2 cache, which can have more misses in flight than L1. */
INLINE void prefetch_far(const char *data) { __builtin_prefetch(data, 0, 2); }

KERNEL void read_row(const Source *source, const Selection *selection, void *buffer, Row *row)
{
    const Matrix *in = &source->values;
    const ptrdiff_t i = selected(selection, 0), last = selection->end - selection->first - 1;
    row->source = source;
    if (source->indptr) {
        /* A row's entries can be prefetched only once its `indptr` is in cache, so that is
         * prefetched earlier. */
        const ptrdiff_t index_size = source->wide_indices ? 8 : 4;
        const ptrdiff_t later = selected(selection, smaller(16, last));
        const ptrdiff_t soon = row_begin(source, selected(selection, smaller(8, last)));
        __builtin_prefetch((const char *)source->indptr + later * index_size);
        prefetch((const char *)source->indices + soon * index_size, 64);
        prefetch(in->data + soon * in->column_step, 64);
        row->values = NULL, row->begin = row_begin(source, i), row->end = row_begin(source, i + 1);
        return;
    }
    row->begin = 0, row->end = in->columns;
    /* Reading in place uses the next rows as padding, so the last few rows must be copied. */
    if (source->storage == BY_TYPE(FLOAT32, FLOAT64) && is_row_major(in) &&
        (in->rows - 1 - i) * in->row_step >= VECTOR_BYTES) {
        /* A short row takes too little time to hide a cache miss, so eight are prefetched
         * together. */
        const ptrdiff_t bytes = in->columns * REAL_BYTES;
        if (bytes <= 1024 && selection->first % 8 == 0)
            for (ptrdiff_t n = 8; n < smaller(16, last); n++)
                for (ptrdiff_t offset = 0; offset < bytes + 63; offset += 64)
                    prefetch_far(at(in, selected(selection, n), 0) + offset);
        row->values = at(in, i, 0);
        row->upcoming = at(in, selected(selection, smaller(8, last)), 0);
    } else {
        gather(source, selection, &(Matrix){buffer, 1, in->columns, 0, REAL_BYTES});
        row->values = row->upcoming = buffer;
    }
}

INLINE vec row_vector(const Row *row, ptrdiff_t j)
{
    const vec x = v_load(row->values + j * REAL_BYTES);
    return __builtin_expect(j + LANES <= row->end, 1) ? x : v_masked(first_lanes(row->end - j), x);
}

/* Score a dense row with `count` units. Prefetching a later row inside the loop overlaps memory
 * with arithmetic. */
INLINE void score_tile(const int count, const Row *row, ThresholdUnit *const *units)
{
    vec sums[5];
    UNROLL for (int n = 0; n < count; n++)
        sums[n] = v_zero();
    for (ptrdiff_t j = 0; j < row->end; j += LANES) {
        const vec x = row_vector(row, j);
        prefetch_far(row->upcoming + j * REAL_BYTES);
        UNROLL for (int n = 0; n < count; n++)
            sums[n] = v_fma(x, v_load((real *)units[n]->weights + j), sums[n]);
    }
    prefetch_far(row->upcoming + row->end * REAL_BYTES - 1);
    v_sum_each(sums, count);
    UNROLL for (int n = 0; n < count; n++)
        units[n]->score = units[n]->scale * sums[n / LANES][n % LANES] + units[n]->bias;
}

INLINE void score_sparse_as(const int wide_indices, const Storage storage, const Row *row,
                            ThresholdUnit *unit)
{
    const Source x = {.values.data = row->source->values.data, .indices = row->source->indices,
                      .wide_indices = wide_indices, .storage = storage};
    const real *weights = unit->weights;
    real even = 0, odd = 0; /* Two accumulators halve the chain of dependent additions. */
    ptrdiff_t n = row->begin;
    for (; n + 1 < row->end; n += 2) {
        even += stored_value(&x, n) * weights[entry_column(&x, n)];
        odd += stored_value(&x, n + 1) * weights[entry_column(&x, n + 1)];
        /* This keeps the loop scalar. On short rows, vectorising it only adds mispredicted
         * branches. */
        __asm__("");
    }
    if (n < row->end)
        even += stored_value(&x, n) * weights[entry_column(&x, n)];
    unit->score = unit->scale * (even + odd) + unit->bias;
}

INLINE void score_sparse(const Row *row, ThresholdUnit *unit)
{
    const Storage usual = BY_TYPE(FLOAT32, FLOAT64);
    if (!row->source->wide_indices && row->source->storage == usual)
        score_sparse_as(0, usual, row, unit);
    else
        score_sparse_as(row->source->wide_indices, row->source->storage, row, unit);
}

KERNEL void score_row(const Row *row, ThresholdUnit *const *units, ptrdiff_t count)
{
    if (!row->values) {
        for (ptrdiff_t n = 0; n < count; n++)
            score_sparse(row, units[n]);
        return;
    }
    for (; count >= 5; count -= 5, units += 5)
        score_tile(5, row, units);
    switch (count) {
    case 4: score_tile(4, row, units); break;
    case 3: score_tile(3, row, units); break;
    case 2: score_tile(2, row, units); break;
    case 1: score_tile(1, row, units);
    }
}

/* Set one weight, and keep the sum for averaging and the norms consistent with it. */
INLINE void set_weight(ThresholdUnit *unit, ptrdiff_t j, real to)
{
    real *weight = (real *)unit->weights + j;
    const double from = *weight;
    *weight = to;
    if (unit->weight_sum)
        ((real *)unit->weight_sum)[j] -= (real)(unit->pending_sum * (to - from));
    if (unit->penalized) {
        unit->squares += (to - from) * (to + from);
        unit->l1_norm += __builtin_fabs(to) - __builtin_fabs(from);
    }
}

/* Add to a vector of weights. The caller must then call `compute_norms`. */
INLINE void add_to_weights(const ThresholdUnit *unit, ptrdiff_t j, vec change)
{
    real *weights = (real *)unit->weights + j;
    v_store(weights, v_load(weights) + change);
    if (unit->weight_sum) {
        real *weight_sum = (real *)unit->weight_sum + j;
        v_store(weight_sum, v_fma(v_set((real)-unit->pending_sum), change, v_load(weight_sum)));
    }
}

INLINE void compute_norms(ThresholdUnit *unit, ptrdiff_t count)
{
    if (!unit->penalized)
        return;
    vec squares = v_zero(), l1_norm = v_zero();
    for (ptrdiff_t j = 0; j < count; j += LANES) {
        const vec w = v_load((real *)unit->weights + j);
        squares = v_fma(w, w, squares);
        l1_norm += v_abs(w);
    }
    unit->squares = v_sum(squares), unit->l1_norm = v_sum(l1_norm);
}

KERNEL void add_row(const Row *given, ThresholdUnit *unit, double step)
{
    const Row row = *given;
    const real factor = (real)(step / unit->scale);
    const ThresholdUnit fixed = *unit; /* The stores cannot alias a local copy. */
    if (row.values) {
        for (ptrdiff_t j = 0; j < row.end; j += LANES)
            add_to_weights(&fixed, j, factor * row_vector(&row, j));
        compute_norms(unit, row.end);
    } else {
        const Source x = *row.source;
        for (ptrdiff_t n = row.begin; n < row.end; n++) {
            const ptrdiff_t j = entry_column(&x, n);
            real *weight = (real *)fixed.weights + j;
            if (fixed.weight_sum || fixed.penalized)
                set_weight(unit, j, *weight + factor * stored_value(&x, n));
            else
                *weight += factor * stored_value(&x, n);
        }
    }
}

/* The change that moves weights towards zero by the L1 penalty not yet applied to them, but
 * never past zero. */
INLINE vec l1_change(const ThresholdUnit *unit, vec w, vec l1_applied)
{
    const real l1_total = (real)unit->l1_total, unscale = (real)(1 / unit->scale);
    return v_masked(w > 0, v_max(-w, (-l1_total - l1_applied) * unscale)) +
           v_masked(w < 0, v_min(-w, (l1_total - l1_applied) * unscale));
}

KERNEL void truncate_weights(const Row *row, ThresholdUnit *unit)
{
    const ThresholdUnit fixed = *unit;
    real *weights = fixed.weights, *l1_applied = fixed.l1_applied;
    if (row->values) {
        for (ptrdiff_t j = 0; j < row->end; j += LANES) {
            const vec change = l1_change(&fixed, v_load(weights + j), v_load(l1_applied + j));
            add_to_weights(&fixed, j, change);
            v_store(l1_applied + j, v_load(l1_applied + j) + (real)fixed.scale * change);
        }
        compute_norms(unit, row->end);
    } else {
        for (ptrdiff_t n = row->begin; n < row->end; n++) {
            const ptrdiff_t j = entry_column(row->source, n);
            const real change = l1_change(&fixed, v_set(weights[j]), v_set(l1_applied[j]))[0];
            set_weight(unit, j, weights[j] + change);
            l1_applied[j] += (real)fixed.scale * change;
        }
    }
}

KERNEL void reset_scale(ThresholdUnit *unit, ptrdiff_t count)
{
    real *weights = unit->weights, *weight_sum = unit->weight_sum;
    for (ptrdiff_t j = 0; j < count; j += LANES) {
        const vec w = v_load(weights + j);
        if (weight_sum)
            v_store(weight_sum + j,
                    v_fma(v_set((real)unit->pending_sum), w, v_load(weight_sum + j)));
        v_store(weights + j, (real)unit->scale * w);
    }
    unit->scale = 1, unit->pending_sum = 0;
    compute_norms(unit, count);
}
