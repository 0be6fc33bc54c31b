/* Vector operations that are the same on every target. */

#if LANES == 2
#define EACH_LANE(scale, offset) (offset), (scale) + (offset)
#elif LANES == 4
#define EACH_LANE(scale, offset) FOUR_LANES(scale, offset, 0)
#elif LANES == 8
#define EACH_LANE(scale, offset) FOUR_LANES(scale, offset, 0), FOUR_LANES(scale, offset, 4)
#else
#define EACH_LANE(scale, offset)                                                              \
    FOUR_LANES(scale, offset, 0), FOUR_LANES(scale, offset, 4), FOUR_LANES(scale, offset, 8), \
        FOUR_LANES(scale, offset, 12)
#endif
#define FOUR_LANES(s, o, i) s * i + o, s * (i + 1) + o, s * (i + 2) + o, s * (i + 3) + o

#if defined(__clang__)
#define EVERY_OTHER(a, b, offset) __builtin_shufflevector(a, b, EACH_LANE(2, offset))
#define SHUFFLE(x, ...) __builtin_shufflevector(x, x, __VA_ARGS__)
#else
#define EVERY_OTHER(a, b, offset) __builtin_shuffle(a, b, (mask){EACH_LANE(2, offset)})
#define SHUFFLE(x, ...) __builtin_shuffle(x, (mask){__VA_ARGS__})
#endif

#ifndef v_quick_sqrt /* A square root that may be wrong in the last place. */
#define v_quick_sqrt v_sqrt
#endif

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

INLINE ptrdiff_t vectors_in(ptrdiff_t count)
{
    return (ptrdiff_t)((size_t)(count + LANES - 1) / LANES);
}

INLINE char *at(const Matrix *m, ptrdiff_t row, ptrdiff_t column)
{
    return m->data + row * m->row_step + column * m->column_step;
}

INLINE int is_row_major(const Matrix *m) { return m->column_step == REAL_BYTES; }

INLINE Matrix transposed(const Matrix *m)
{
    return (Matrix){m->data, m->columns, m->rows, m->column_step, m->row_step};
}

/* Subtracting a zero vector broadcasts a scalar. The compiler removes the subtraction, which it
 * may not do with an addition, since -0 + 0 is +0. */
INLINE vec v_set(real x) { return x - (vec){0}; }
INLINE vec v_zero(void) { return (vec){0}; }

typedef vec unaligned_vec __attribute__((aligned(1), may_alias));
INLINE vec v_load(const void *from) { return *(const unaligned_vec *)from; }
INLINE void v_store(void *to, vec x) { *(unaligned_vec *)to = x; }
INLINE vec v_broadcast(const void *from) { return v_set(*(const real *)from); }

INLINE vec v_masked(mask where, vec x) { return (vec)(where & (mask)x); }
INLINE mask first_lanes(ptrdiff_t count) { return (vec){EACH_LANE(1, 0)} < v_set((real)count); }

INLINE bits sign_of(vec x) { return (bits)x & (bits)v_set((real)-0.0); }
INLINE vec v_abs(vec x) { return (vec)((bits)x ^ sign_of(x)); }

/* Exchange each even lane with the next. */
INLINE vec v_swap_pairs(vec x)
{
#if LANES == 2
    return SHUFFLE(x, 1, 0);
#elif LANES == 4
    return SHUFFLE(x, 1, 0, 3, 2);
#elif LANES == 8
    return SHUFFLE(x, 1, 0, 3, 2, 5, 4, 7, 6);
#else
    return SHUFFLE(x, 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14);
#endif
}

/* The sums of neighbouring lanes: those of `a`, then those of `b`. */
INLINE vec v_pairwise_add(vec a, vec b) { return EVERY_OTHER(a, b, 0) + EVERY_OTHER(a, b, 1); }

/* Sum the lanes of each of `count` vectors. The sums are packed in order from sums[0] on. */
INLINE void v_sum_each(vec *sums, int count)
{
    UNROLL for (int level = 0; level < __builtin_ctz(LANES); level++) {
        const int left = (count + (1 << level) - 1) >> level;
        UNROLL for (int i = 0; i < count; i += 2)
            if (i < left)
                sums[i / 2] = v_pairwise_add(sums[i], sums[i + 1 < left ? i + 1 : i]);
    }
}

INLINE real v_sum(vec x)
{
    v_sum_each(&x, 1);
    return x[0];
}

/* Transpose a square of LANES vectors: each round rotates the bits of an element's index. */
INLINE void v_transpose(vec *square)
{
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec next[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            next[i] = EVERY_OTHER(square[2 * i], square[2 * i + 1], 0);
            next[i + LANES / 2] = EVERY_OTHER(square[2 * i], square[2 * i + 1], 1);
        }
        UNROLL for (int i = 0; i < LANES; i++)
            square[i] = next[i];
    }
}
