/* Dropout. Whether a unit is dropped is a hash of its position, so threads share no generator,
 * and the mask is the same for every instruction set and float type. */

typedef uint32_t words __attribute__((vector_size(4 * LANES)));

/* The finalisers of SplitMix64 and MurmurHash3: every input bit reaches every output bit. */
INLINE uint64_t hash64(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

INLINE words hash32_lanes(words x)
{
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

/* In float64, a mask's lanes are wider than the words. */
INLINE mask lanes_at_least(words x, uint32_t threshold)
{
#if defined(__clang__) || __GNUC__ >= 9
    return __builtin_convertvector(x >= threshold, mask);
#else
    mask reached = {0};
    for (int lane = 0; lane < LANES; lane++)
        reached[lane] = -(x[lane] >= threshold);
    return reached;
#endif
}

KERNEL void dropout(double probability, uint64_t key, const Matrix *units, void *slopes)
{
    const Matrix m = *units;
    const uint32_t threshold = (uint32_t)(probability * 0x1p32), stride = 0x9e3779b9u;
    const vec gain = v_set((real)(1 / (1 - probability)));
    for (ptrdiff_t i = 0; i < m.rows; i++) {
        words counters = (words){EACH_LANE(1, 0)} * stride + (uint32_t)hash64(key + (uint64_t)i);
        for (ptrdiff_t j = 0; j < m.columns; j += LANES, counters += LANES * stride) {
            const mask kept = lanes_at_least(hash32_lanes(counters), threshold);
            char *unit = at(&m, i, j), *slope = (char *)slopes + (unit - m.data);
            v_store(unit, v_masked(kept, gain) * v_load(unit));
            v_store(slope, v_masked(kept, gain) * v_load(slope));
        }
    }
}
