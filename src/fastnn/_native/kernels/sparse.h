/* A first layer on CSR rows, at a cost in proportion to their stored entries. The weights are
 * column-major only in a network with no hidden layer, and are then used one element at a time.
 *
 * Standardised rows are not sparse. But each is a sparse row plus the standardised row of zeros,
 * which is the same for all of them and so is handled once for each call. */

INLINE ptrdiff_t index_at(const Source *source, const void *indices, ptrdiff_t i)
{
    return source->wide_indices ? (ptrdiff_t)((const int64_t *)indices)[i]
                                : ((const int32_t *)indices)[i];
}

INLINE ptrdiff_t row_begin(const Source *s, ptrdiff_t row) { return index_at(s, s->indptr, row); }
INLINE ptrdiff_t entry_column(const Source *s, ptrdiff_t n) { return index_at(s, s->indices, n); }

INLINE real stored_value(const Source *s, ptrdiff_t n)
{
    return s->storage == FLOAT32 ? (real)((const float *)s->values.data)[n]
                                 : (real)((const double *)s->values.data)[n];
}

INLINE real entry_value(const Source *s, ptrdiff_t n)
{
    const real x = stored_value(s, n);
    return s->shift ? (real)(x * s->factor[entry_column(s, n)]) : x;
}

INLINE real scaled_zero(const Source *s, ptrdiff_t feature)
{
    return (real)(-s->shift[feature] * s->factor[feature]);
}

/* Start every row of `out` from the bias plus (the standardised row of zeros) . weights. */
INLINE void start_from_scaled_zeros(const Source *x, const Matrix *w, const real *bias,
                                    const Matrix *out)
{
    for (ptrdiff_t j = 0; j < w->columns; j += is_row_major(w) ? LANES : 1) {
        vec sum = is_row_major(w) ? v_load(bias + j) : v_set(bias[j]);
        for (ptrdiff_t f = 0; f < w->rows; f++) {
            const vec weights = is_row_major(w) ? v_load(at(w, f, j)) : v_broadcast(at(w, f, j));
            sum = v_fma(v_set(scaled_zero(x, f)), weights, sum);
        }
        for (ptrdiff_t i = 0; i < out->rows; i++)
            memcpy(at(out, i, j), &sum, is_row_major(w) ? VECTOR_BYTES : REAL_BYTES);
    }
}

/* Add the outer product of the standardised row of zeros with the column sums of the errors. */
INLINE void add_scaled_zeros(const Source *x, const Matrix *e, const Matrix *g,
                             ptrdiff_t first_feature)
{
    for (ptrdiff_t j = 0; j < g->columns; j += is_row_major(g) ? LANES : 1) {
        vec sum = v_zero();
        for (ptrdiff_t i = 0; i < e->rows; i++)
            sum += is_row_major(g) ? v_load(at(e, i, j)) : v_broadcast(at(e, i, j));
        for (ptrdiff_t f = 0; f < g->rows; f++) {
            const vec term = scaled_zero(x, first_feature + f) * sum;
            if (is_row_major(g))
                v_store(at(g, f, j), v_load(at(g, f, j)) + term);
            else
                *(real *)at(g, f, j) += term[0];
        }
    }
}

KERNEL void expand(const Source *x, const Selection *selection, const Matrix *out)
{
    for (ptrdiff_t i = 0; i < out->rows; i++) {
        const ptrdiff_t row = selected(selection, i);
        real *values = (real *)at(out, i, 0);
        for (ptrdiff_t j = 0; j < out->columns; j++)
            values[j] = x->shift ? scaled_zero(x, j) : 0;
        for (ptrdiff_t n = row_begin(x, row); n < row_begin(x, row + 1); n++)
            values[entry_column(x, n)] += entry_value(x, n);
    }
}

/* `width` vectors of one row of the result, from unit `first` on. */
INLINE void sparse_tile(const int width, const Source *x, ptrdiff_t row, const Matrix *weights,
                        ptrdiff_t first, const real *start, real *out, int relu)
{
    vec sums[4];
    UNROLL for (int j = 0; j < width; j++)
        sums[j] = v_load(start + first + j * LANES);
    for (ptrdiff_t n = row_begin(x, row), end = row_begin(x, row + 1); n < end; n++) {
        const char *w = at(weights, entry_column(x, n), first);
        UNROLL for (int j = 0; j < width; j++)
            sums[j] = v_fma(v_set(entry_value(x, n)), v_load(w + j * VECTOR_BYTES), sums[j]);
    }
    UNROLL for (int j = 0; j < width; j++)
        v_store(out + first + j * LANES, relu ? v_max(v_zero(), sums[j]) : sums[j]);
}

KERNEL void sparse_forward(const Source *source, const Selection *selection,
                           const Matrix *weights, const void *bias, const Matrix *out,
                           int relu)
{
    const Source x = *source;
    const Matrix w = *weights;
    if (x.shift && bias) {
        start_from_scaled_zeros(&x, &w, bias, out);
        bias = NULL;
    }
    for (ptrdiff_t i = 0; i < out->rows; i++) {
        const ptrdiff_t row = selected(selection, i);
        if (is_row_major(&w)) {
            real *units = (real *)at(out, i, 0);
            const real *start = bias ? bias : units;
            ptrdiff_t j = 0;
            for (; j + 3 * LANES < w.columns; j += 4 * LANES)
                sparse_tile(4, &x, row, &w, j, start, units, relu);
            for (; j + LANES < w.columns; j += 2 * LANES)
                sparse_tile(2, &x, row, &w, j, start, units, relu);
            if (j < w.columns)
                sparse_tile(1, &x, row, &w, j, start, units, relu);
        } else {
            for (ptrdiff_t j = 0; j < w.columns; j++) {
                real *unit = (real *)at(out, i, j);
                real sum = bias ? ((const real *)bias)[j] : *unit;
                for (ptrdiff_t n = row_begin(&x, row); n < row_begin(&x, row + 1); n++)
                    sum += entry_value(&x, n) * *(const real *)at(&w, entry_column(&x, n), j);
                *unit = sum;
            }
        }
    }
}

KERNEL void sparse_gradient(const Source *source, const Selection *selection,
                            const void *row_weights, const Matrix *errors, const Matrix *out,
                            ptrdiff_t first_feature, WriteMode write_mode, TouchedRows *touched)
{
    const Source x = *source;
    const Matrix e = *errors, g = *out, stored = is_row_major(out) ? g : transposed(out);
    if (write_mode != ACCUMULATE)
        memset(stored.data, 0, (size_t)(stored.rows * stored.row_step));
    if (x.shift)
        add_scaled_zeros(&x, &e, &g, first_feature);
    for (ptrdiff_t i = 0; i < e.rows; i++) {
        if (row_weights && ((const real *)row_weights)[i] == 0)
            continue;
        const ptrdiff_t row = selected(selection, i);
        for (ptrdiff_t n = row_begin(&x, row), end = row_begin(&x, row + 1); n < end; n++) {
            const ptrdiff_t feature = entry_column(&x, n) - first_feature;
            if (feature < 0 || feature >= g.rows)
                continue;
            if (touched) {
                /* The list has a spare element, so this can be written without a branch. */
                touched->rows[touched->count] = feature;
                touched->count += !touched->is_listed[feature];
                touched->is_listed[feature] = 1;
            }
            const real value = entry_value(&x, n);
            if (is_row_major(&g)) {
                for (ptrdiff_t j = 0; j < g.columns; j += LANES) {
                    char *sum = at(&g, feature, j);
                    v_store(sum, v_fma(v_set(value), v_load(at(&e, i, j)), v_load(sum)));
                }
            } else {
                for (ptrdiff_t j = 0; j < g.columns; j++)
                    *(real *)at(&g, feature, j) += value * *(const real *)at(&e, i, j);
            }
        }
    }
}
