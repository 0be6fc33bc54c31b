/* A first layer on binned numbers and categories, at a cost in proportion to the columns.
 *
 * The piecewise-linear features of a number at the fraction f of bin j are 1 before j, f at j, and
 * 0 after it. With a row of weights W_k for each bin, their product is therefore
 *
 *     (1 - f) T_j + f T_(j+1) + (the sum of all W_k),   where T_j = -(W_j + W_(j+1) + ...).
 *
 * The table holds the rows T_j, with the features' factors multiplied in. Its last row collects
 * all that is the same for every example: those sums, and the features' shifts.
 *
 * W remains the parameter. Training T itself would let each knot learn alone, and Adam, weight
 * decay and the lasso would lose their pull towards a smooth, flat curve. */

enum { LOOKUP_TILE = 8, LOOKUP_PREFETCH_ROWS = 4 };

/* Call `tile` on as many SIMD vectors of the units at a time as fit the registers. */
#define EACH_LOOKUP_TILE(n_units, tile, ...)                                            \
    for (ptrdiff_t first = 0, left = vectors_in(n_units), width; left;                  \
         first += width * LANES, left -= width) {                                       \
        if (left >= LOOKUP_TILE)                                                        \
            tile(LOOKUP_TILE, first, __VA_ARGS__), width = LOOKUP_TILE;                 \
        else if (left >= 4)                                                             \
            tile(4, first, __VA_ARGS__), width = 4;                                     \
        else if (left >= 2)                                                             \
            tile(2, first, __VA_ARGS__), width = 2;                                     \
        else                                                                            \
            tile(1, first, __VA_ARGS__), width = 1;                                     \
    }

INLINE void prefetch_lookups(const Lookup *x, const Selection *selection, ptrdiff_t i)
{
    if (selection->order && selection->first + i < selection->end) {
        const ptrdiff_t row = selected(selection, i);
        for (ptrdiff_t c = 0; c < x->n_indices; c += 32)
            __builtin_prefetch(x->indices + row * x->n_indices + c);
        for (ptrdiff_t c = 0; c < x->n_binned; c += 16)
            __builtin_prefetch(x->fractions + row * x->n_binned + c);
    }
}

INLINE void lookup_forward_tile(const int width, ptrdiff_t first, const Lookup *x,
                                const Selection *selection, const Matrix table, const Matrix out,
                                int relu)
{
    const char *constant = at(&table, table.rows - 1, first);
    for (ptrdiff_t i = 0; i < out.rows; i++) {
        const uint16_t *indices = x->indices + selected(selection, i) * x->n_indices;
        const float *fractions = x->fractions + selected(selection, i) * x->n_binned;
        char *units = at(&out, i, first);
        prefetch_lookups(x, selection, i + LOOKUP_PREFETCH_ROWS);
        vec sums[LOOKUP_TILE];
        UNROLL for (int j = 0; j < width; j++)
            sums[j] = v_load(units + j * VECTOR_BYTES) + v_load(constant + j * VECTOR_BYTES);
        ptrdiff_t c = 0;
        for (; c < x->n_binned; c++) {
            const char *low = at(&table, x->first_rows[c] + indices[c], first);
            const char *high = low + table.row_step;
            const vec f = v_set(fractions[c]);
            /* In this form a flat bin is exactly flat, as a monotonic constraint needs. */
            UNROLL for (int j = 0; j < width; j++) {
                const vec start = v_load(low + j * VECTOR_BYTES);
                sums[j] = v_fma(f, v_load(high + j * VECTOR_BYTES) - start, sums[j] + start);
            }
        }
        for (; c < x->n_indices; c++) {
            const char *row = at(&table, x->first_rows[c] + indices[c], first);
            UNROLL for (int j = 0; j < width; j++)
                sums[j] += v_load(row + j * VECTOR_BYTES);
        }
        UNROLL for (int j = 0; j < width; j++)
            v_store(units + j * VECTOR_BYTES, relu ? v_max(v_zero(), sums[j]) : sums[j]);
    }
}

KERNEL void lookup_forward(const Lookup *lookup, const Selection *selection,
                           const LookupTable *table, const Matrix *out, int relu)
{
    const Lookup x = *lookup;
    EACH_LOOKUP_TILE(out->columns, lookup_forward_tile, &x, selection, table->values, *out, relu)
}

INLINE void add_to_row(const int width, char *row, vec factor, const vec *values)
{
    UNROLL for (int j = 0; j < width; j++, row += VECTOR_BYTES)
        v_store(row, v_fma(factor, values[j], v_load(row)));
}

INLINE void lookup_gradient_tile(const int width, ptrdiff_t first, const Lookup *x,
                                 const Selection *selection, const Matrix errors,
                                 const Matrix gradient, unsigned char *is_touched)
{
    for (ptrdiff_t i = 0; i < errors.rows; i++) {
        const uint16_t *indices = x->indices + selected(selection, i) * x->n_indices;
        const float *fractions = x->fractions + selected(selection, i) * x->n_binned;
        vec e[LOOKUP_TILE];
        UNROLL for (int j = 0; j < width; j++)
            e[j] = v_load(at(&errors, i, first) + j * VECTOR_BYTES);
        add_to_row(width, at(&gradient, gradient.rows - 1, first), v_set(1), e);
        ptrdiff_t c = 0;
        for (; c < x->n_binned; c++) {
            char *low = at(&gradient, x->first_rows[c] + indices[c], first);
            const real f = fractions[c];
            add_to_row(width, low, v_set(1 - f), e);
            add_to_row(width, low + gradient.row_step, v_set(f), e);
        }
        for (; c < x->n_indices; c++) {
            const ptrdiff_t row = x->first_rows[c] + indices[c];
            is_touched[row] = 1;
            add_to_row(width, at(&gradient, row, first), v_set(1), e);
        }
    }
}

KERNEL void lookup_gradient(const Lookup *lookup, const Selection *selection, const Matrix *errors,
                            const LookupTable *table)
{
    const Lookup x = *lookup;
    EACH_LOOKUP_TILE(errors->columns, lookup_gradient_tile, &x, selection, *errors,
                     table->gradient, table->is_touched)
}

/* One feature's row of weights, with its row of the table and of the table's gradient. */
typedef struct {
    char *weights, *value, *gradient;
    vec shift, factor;
} LookupRow;

/* Apply the rule and then the lasso's proximal step, which moves a weight towards zero but not
 * past it. The gradient of a bin's weights is that of all the table's rows above the bin. */
INLINE vec update_lookup_row(const Rule rule, const StepVectors *c, vec threshold, LookupRow row,
                             int is_bin, const LookupTable *table)
{
    const ptrdiff_t end = vectors_in(table->values.columns) * VECTOR_BYTES;
    const char *total = at(&table->gradient, table->gradient.rows - 1, 0);
    char *own = row.gradient + (is_bin ? table->gradient.row_step : 0);
    vec squares = v_zero();
    for (ptrdiff_t j = 0; j < end; j += VECTOR_BYTES) {
        const vec sum = v_load(own + j);
        v_store(own + j, v_zero());
        if (is_bin)
            v_store(row.gradient + j, v_load(row.gradient + j) + sum);
        const vec gradient = row.factor * v_fma(-row.shift, v_load(total + j), sum);
        const vec old = apply_rule(rule, c, row.weights + j, gradient * c->scale);
        const vec w = v_load(row.weights + j);
        v_store(row.weights + j, w - v_max(-threshold, v_min(threshold, w)));
        squares = v_fma(old, old, squares);
    }
    return squares;
}

INLINE void fill_lookup_row(LookupRow row, int is_bin, const Matrix table)
{
    const ptrdiff_t end = vectors_in(table.columns) * VECTOR_BYTES;
    char *constant = at(&table, table.rows - 1, 0);
    const vec in_constant = v_set(is_bin) - row.shift;
    for (ptrdiff_t j = 0; j < end; j += VECTOR_BYTES) {
        const vec w = row.factor * v_load(row.weights + j);
        v_store(row.value + j, is_bin ? v_load(row.value + table.row_step + j) - w : w);
        v_store(constant + j, v_fma(in_constant, w, v_load(constant + j)));
    }
}

INLINE void zero_row(const Matrix *m, ptrdiff_t row)
{
    memset(at(m, row, 0), 0, (size_t)vectors_in(m->columns) * VECTOR_BYTES);
}

/* Fill the table from the weights, after updating those if there is a step. Each segment is taken
 * from its end, so that one pass makes the running sums of both the gradient and the table. */
INLINE double refresh_table(const Rule rule, const Step *step, const Lookup x, const Matrix weights,
                            const LookupTable table)
{
    const StepVectors constants = step ? broadcast_step(rule, step, 0, OVERWRITE) : (StepVectors){0};
    const vec threshold = v_set(step ? (real)step->l1_threshold : 0);
    vec squares = v_zero();
    zero_row(&table.values, table.values.rows - 1);
    for (const Segment *s = x.segments; s < x.segments + x.n_segments; s++) {
        const int is_lazy = step && rule != KEEP_GRADIENT && s->kind == LAZY_CATEGORY;
        for (ptrdiff_t k = s->count - 1; k >= 0; k--) {
            if (is_lazy && !table.is_touched[s->row + k])
                continue;
            const LookupRow row = {
                at(&weights, s->feature + k, 0), at(&table.values, s->row + k, 0),
                step ? at(&table.gradient, s->row + k, 0) : NULL,
                v_set((real)x.shift[s->feature + k]), v_set((real)x.factor[s->feature + k])};
            if (step) {
                table.is_touched[s->row + k] = 0;
                squares += s->kind == BINS
                               ? update_lookup_row(rule, &constants, threshold, row, 1, &table)
                               : update_lookup_row(rule, &constants, threshold, row, 0, &table);
            }
            s->kind == BINS ? fill_lookup_row(row, 1, table.values)
                            : fill_lookup_row(row, 0, table.values);
        }
        /* Each segment that is looked up has one row of the gradient that no feature reads. */
        if (step && s->kind != DIRECT)
            zero_row(&table.gradient, s->kind == BINS ? s->row : s->row + s->count);
    }
    if (step)
        zero_row(&table.gradient, table.gradient.rows - 1);
    return step && step->penalty ? v_sum(squares) : 0;
}

KERNEL void fill_table(const Lookup *lookup, const Matrix *weights, const LookupTable *table)
{
    refresh_table(KEEP_GRADIENT, NULL, *lookup, *weights, *table);
}

KERNEL double lookup_update(const Step *step, const Lookup *lookup, const Matrix *weights,
                            const LookupTable *table)
{
#define CALL(rule, ...) case rule: return refresh_table(rule, step, *lookup, *weights, *table);
    switch (step->rule) { EACH_RULE(CALL) }
#undef CALL
    __builtin_unreachable();
}
