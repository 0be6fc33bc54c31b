/* Reading the user's rows, whatever their type and layout. */

INLINE ptrdiff_t selected(const Selection *selection, ptrdiff_t i)
{
    i += selection->first;
    return selection->order ? selection->order[i] : i;
}

INLINE void prefetch(const char *data, ptrdiff_t bytes)
{
    for (ptrdiff_t offset = 0; offset < bytes; offset += 64)
        __builtin_prefetch(data + offset);
    __builtin_prefetch(data + bytes - 1);
}

INLINE real from_half(uint16_t half)
{
    const int exponent = half >> 10 & 31, fraction = half & 1023;
    union { uint32_t bits; float value; } wide = {
        (uint32_t)(exponent == 31 ? 255 : exponent + 112) << 23 | (uint32_t)fraction << 13};
    const real size = exponent ? (real)wide.value : (real)fraction * (real)0x1p-24;
    return half >> 15 ? -size : size;
}

#define READ(type, from) \
    (((const struct __attribute__((packed, may_alias)) { type x; } *)(from))->x)

INLINE double element(Storage storage, const char *from)
{
    switch (storage) {
    case FLOAT32: return (double)READ(float, from);
    case FLOAT64: return (double)READ(double, from);
    case FLOAT16: return from_half(READ(uint16_t, from));
    case INT8: return (double)READ(int8_t, from);
    case INT16: return (double)READ(int16_t, from);
    case INT32: return (double)READ(int32_t, from);
    case INT64: return (double)READ(int64_t, from);
    case UINT8: return (double)READ(uint8_t, from);
    case UINT16: return (double)READ(uint16_t, from);
    case UINT32: return (double)READ(uint32_t, from);
    default: return (double)READ(uint64_t, from);
    }
}

/* Convert LANES neighbours. With `storage` a constant, the compiler makes this one load. */
INLINE void convert_vector(Storage storage, const char *from, ptrdiff_t step, char *to)
{
    vec x = v_zero();
    UNROLL for (int lane = 0; lane < LANES; lane++)
        x[lane] = (real)element(storage, from + lane * step);
    v_store(to, x);
}

/* This works in double precision, because a large shift must be subtracted before the value is
 * rounded to float32. */
INLINE void standardize(Storage storage, const char *from, ptrdiff_t from_step, const double *shift,
                        const double *factor, char *restrict to, ptrdiff_t to_step, ptrdiff_t count)
{
    for (ptrdiff_t j = 0; j < count; j++)
        *(real *)(to + j * to_step) =
            (real)((element(storage, from + j * from_step) - shift[j]) * factor[j]);
}

/* `size` is the size of an element if whole vectors can be converted, and otherwise 0. */
INLINE void gather_wide(Storage storage, ptrdiff_t size, const Source *source,
                        const Selection *selection, const Matrix *out)
{
    const Matrix in = source->values, to = *out;
    const Selection rows = {selection->order, selection->first, selection->end};
    const double *shift = source->shift, *factor = source->factor;
    const int by_vectors =
        size && in.column_step == size && is_row_major(&to) && to.columns >= LANES;
    /* A shuffled row misses the cache, so it is prefetched a few kilobytes early. */
    const ptrdiff_t bytes = size && in.column_step == size ? smaller(to.columns * size, 4096) : 1;
    const ptrdiff_t ahead = bytes <= 256 ? 16 : bytes <= 1024 ? 4 : 1;
    const ptrdiff_t last_prefetch = rows.order ? rows.end - rows.first - ahead : 0;

    for (ptrdiff_t i = 0; i < to.rows; i++) {
        if (i < last_prefetch)
            prefetch(at(&in, selected(&rows, i + ahead), 0), bytes);
        const char *from = at(&in, selected(&rows, i), 0);
        char *row = at(&to, i, 0);
        if (shift && by_vectors) {
            standardize(storage, from, size, shift, factor, row, REAL_BYTES, to.columns);
        } else if (shift) {
            standardize(storage, from, in.column_step, shift, factor, row, to.column_step,
                        to.columns);
        } else if (by_vectors) {
            /* The last vector may overlap the one before it. */
            const ptrdiff_t last = to.columns - LANES;
            for (ptrdiff_t j = 0; j < last; j += LANES)
                convert_vector(storage, from + j * size, size, row + j * REAL_BYTES);
            convert_vector(storage, from + last * size, size, row + last * REAL_BYTES);
        } else {
            for (ptrdiff_t j = 0; j < to.columns; j++)
                *(real *)(row + j * to.column_step) =
                    (real)element(storage, from + j * in.column_step);
        }
    }
}

/* Rows of a few values are copied column by column, in a loop so short that its cache misses
 * overlap. */
INLINE void gather_narrow(Storage storage, const Source *source, const Selection *selection,
                          const Matrix *out)
{
    const ptrdiff_t count = out->rows, step = out->row_step, row_step = source->values.row_step;
    const ptrdiff_t *order = selection->order, first = selection->first;
    const char *data = source->values.data;
    /* So few misses cannot overlap, so prefetch the rows of a later call. */
    if (order && count < 8)
        for (ptrdiff_t i = first + 8; i < smaller(first + 8 + count, selection->end); i++)
            __builtin_prefetch(data + order[i] * row_step);
    for (ptrdiff_t j = 0; j < out->columns; j++, data += source->values.column_step) {
        char *to = at(out, 0, j);
        for (ptrdiff_t i = first; i < first + count; i++, to += step)
            *(real *)to = (real)element(storage, data + (order ? order[i] : i) * row_step);
    }
}

INLINE void gather_as(Storage storage, ptrdiff_t size, const Source *source,
                      const Selection *selection, const Matrix *out)
{
    if (out->columns < LANES && out->columns <= 8 && out->rows <= 512 && !source->shift)
        gather_narrow(storage, source, selection, out);
    else
        gather_wide(storage, size, source, selection, out);
}

KERNEL void gather(const Source *source, const Selection *selection, const Matrix *out)
{
    switch (source->storage) {
    case FLOAT32: gather_as(FLOAT32, 4, source, selection, out); break;
    case FLOAT64: gather_as(FLOAT64, 8, source, selection, out); break;
    case INT32: gather_as(INT32, 4, source, selection, out); break;
    case INT64: gather_as(INT64, 8, source, selection, out); break;
    case UINT8: gather_as(UINT8, 1, source, selection, out); break;
    default: gather_as(source->storage, 0, source, selection, out);
    }
}

KERNEL void zero_unweighted_rows(const void *row_weights, const Matrix *values)
{
    const Matrix m = *values;
    const ptrdiff_t columns = m.row_step == REAL_BYTES ? m.columns : vectors_in(m.columns) * LANES;
    for (ptrdiff_t i = 0; i < m.rows; i++)
        if (((const real *)row_weights)[i] == 0)
            for (ptrdiff_t j = 0; j < columns; j++)
                *(real *)at(&m, i, j) = 0;
}

/* x - x is zero for a finite x and NaN for any other. */
KERNEL int all_finite(const Matrix *values)
{
    bits non_finite = {0};
    for (ptrdiff_t i = 0; i < values->rows; i++) {
        const char *row = at(values, i, 0);
        ptrdiff_t j = 0;
        for (; j + LANES <= values->columns; j += LANES)
            non_finite |= (bits)(v_load(row + j * REAL_BYTES) - v_load(row + j * REAL_BYTES));
        for (; j < values->columns; j++)
            non_finite |= (bits)v_set(READ(real, row + j * REAL_BYTES) * 0);
    }
    return v_sum((vec)non_finite) == 0;
}

KERNEL double total(const void *values, ptrdiff_t count)
{
    const real *x = values;
    if (count == 1)
        return x[0];
    vec sum = v_zero();
    for (ptrdiff_t i = 0; i < count; i += LANES)
        sum += v_masked(first_lanes(count - i), v_load(x + i));
    return v_sum(sum);
}
