/* Threshold units meeting one row at a time, at a cost in proportion to its stored entries. */

/* Into the second cache, which can have more misses under way than the first. */
INLINE void prefetch_far(const char *data) { __builtin_prefetch(data, 0, 2); }

KERNEL void read_row(const Source *source, const Selection *selection, void *buffer, Row *row)
{
    const Matrix *in = &source->values;
    const ptrdiff_t i = selected(selection, 0), last = selection->end - selection->first - 1;
    row->source = source;
    if (source->indptr) {
        /* Where a row begins must be in the cache before its entries can be asked for. */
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
    /* The rows that follow serve as padding, so the last few cannot be read in place. */
    if (source->storage == BY_TYPE(FLOAT32, FLOAT64) && is_row_major(in) &&
        (in->rows - 1 - i) * in->row_step >= VECTOR_BYTES) {
        /* Short rows are too brief for their own misses to overlap, so they come in bursts. */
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
    return __builtin_expect(j + LANES <= row->end, 1) ? x : v_only(first_lanes(row->end - j), x);
}

/* Prefetching in step with the arithmetic keeps the memory busy without ever waiting for it. */
INLINE void score_tile(const int count, const Row *row, Neuron *const *units)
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
                            Neuron *unit)
{
    const Source x = {.values.data = row->source->values.data, .indices = row->source->indices,
                      .wide_indices = wide_indices, .storage = storage};
    const real *weights = unit->weights;
    real even = 0, odd = 0; /* two sums halve the wait for the verdict */
    ptrdiff_t n = row->begin;
    for (; n + 1 < row->end; n += 2) {
        even += stored_value(&x, n) * weights[entry_column(&x, n)];
        odd += stored_value(&x, n + 1) * weights[entry_column(&x, n + 1)];
        __asm__(""); /* keeps the loop scalar: on short rows, vectors only add mispredictions */
    }
    if (n < row->end)
        even += stored_value(&x, n) * weights[entry_column(&x, n)];
    unit->score = unit->scale * (even + odd) + unit->bias;
}

INLINE void score_sparse(const Row *row, Neuron *unit)
{
    const Storage usual = BY_TYPE(FLOAT32, FLOAT64);
    if (!row->source->wide_indices && row->source->storage == usual)
        score_sparse_as(0, usual, row, unit);
    else
        score_sparse_as(row->source->wide_indices, row->source->storage, row, unit);
}

KERNEL void score_row(const Row *row, Neuron *const *units, ptrdiff_t count)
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

/* Change one weight, and all that depends on it. */
INLINE void move_weight(Neuron *unit, ptrdiff_t j, real to)
{
    real *weight = (real *)unit->weights + j;
    const double from = *weight;
    *weight = to;
    if (unit->total)
        ((real *)unit->total)[j] -= (real)(unit->dwell * (to - from));
    if (unit->penalized) {
        unit->squares += (to - from) * (to + from);
        unit->absolutes += __builtin_fabs(to) - __builtin_fabs(from);
    }
}

/* Change a vector of weights. `find_norms` must follow. */
INLINE void move_weights(const Neuron *unit, ptrdiff_t j, vec change)
{
    real *weights = (real *)unit->weights + j;
    v_store(weights, v_load(weights) + change);
    if (unit->total) {
        real *total = (real *)unit->total + j;
        v_store(total, v_fma(v_all((real)-unit->dwell), change, v_load(total)));
    }
}

INLINE void find_norms(Neuron *unit, ptrdiff_t count)
{
    if (!unit->penalized)
        return;
    vec squares = v_zero(), absolutes = v_zero();
    for (ptrdiff_t j = 0; j < count; j += LANES) {
        const vec w = v_load((real *)unit->weights + j);
        squares = v_fma(w, w, squares);
        absolutes += v_abs(w);
    }
    unit->squares = v_sum(squares), unit->absolutes = v_sum(absolutes);
}

KERNEL void add_row(const Row *given, Neuron *unit, double step)
{
    const Row row = *given;
    const real factor = (real)(step / unit->scale);
    const Neuron fixed = *unit; /* a copy that the stores cannot alias */
    if (row.values) {
        for (ptrdiff_t j = 0; j < row.end; j += LANES)
            move_weights(&fixed, j, factor * row_vector(&row, j));
        find_norms(unit, row.end);
    } else {
        const Source x = *row.source;
        for (ptrdiff_t n = row.begin; n < row.end; n++) {
            const ptrdiff_t j = entry_column(&x, n);
            real *weight = (real *)fixed.weights + j;
            if (fixed.total || fixed.penalized)
                move_weight(unit, j, *weight + factor * stored_value(&x, n));
            else
                *weight += factor * stored_value(&x, n);
        }
    }
}

/* The change that takes weights towards zero by what they still owe, but never past it. */
INLINE vec repayment(const Neuron *unit, vec w, vec paid)
{
    const real due = (real)unit->due, unscale = (real)(1 / unit->scale);
    return v_only(w > 0, v_at_least(-w, (-due - paid) * unscale)) +
           v_only(w < 0, v_at_most(-w, (due - paid) * unscale));
}

KERNEL void truncate_weights(const Row *row, Neuron *unit)
{
    const Neuron fixed = *unit;
    real *weights = fixed.weights, *paid = fixed.paid;
    if (row->values) {
        for (ptrdiff_t j = 0; j < row->end; j += LANES) {
            const vec change = repayment(&fixed, v_load(weights + j), v_load(paid + j));
            move_weights(&fixed, j, change);
            v_store(paid + j, v_load(paid + j) + (real)fixed.scale * change);
        }
        find_norms(unit, row->end);
    } else {
        for (ptrdiff_t n = row->begin; n < row->end; n++) {
            const ptrdiff_t j = entry_column(row->source, n);
            const real change = repayment(&fixed, v_all(weights[j]), v_all(paid[j]))[0];
            move_weight(unit, j, weights[j] + change);
            paid[j] += (real)fixed.scale * change;
        }
    }
}

KERNEL void settle(Neuron *unit, ptrdiff_t count)
{
    real *weights = unit->weights, *total = unit->total;
    for (ptrdiff_t j = 0; j < count; j += LANES) {
        const vec w = v_load(weights + j);
        if (total)
            v_store(total + j, v_fma(v_all((real)unit->dwell), w, v_load(total + j)));
        v_store(weights + j, (real)unit->scale * w);
    }
    unit->scale = 1, unit->dwell = 0;
    find_norms(unit, count);
}
