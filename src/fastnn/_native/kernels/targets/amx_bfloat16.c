/* Intel's AMX, whose eight tile registers each hold a square. */
#include "../kernels.h"

#if HAS_AMX_PATH
#define TABLE fastnn_amx_bfloat16
#define MORE_FEATURES ",avx512bf16,amx-tile,amx-bf16"
#include "avx512_pairs.h"

#define OWN_STRIPS

/* gcc's intrinsics do not declare all the memory that they read and write. */
INLINE void barrier(const void *memory) { __asm__ volatile("" : : "r"(memory) : "memory"); }

/* Each thread has its own tile registers, and another library may have reconfigured them since
 * the last call. */
INLINE void begin_strips(void)
{
    static const struct {
        uint8_t palette, unused[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    barrier(&shapes);
    _tile_loadconfig(&shapes);
}

INLINE void end_strips(void) { _tile_release(); }

/* The left strip is read once, so it is streamed, which leaves the right one in the L1 cache. */
INLINE void multiply_strips(const vec *left, const vec *right, ptrdiff_t steps, vec *out,
                            const vec *ahead)
{
    barrier(left), barrier(right);
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (; steps; steps--, left += 2 * LANES, right += 2 * LANES) {
        _tile_stream_loadd(4, left, VECTOR_BYTES);
        _tile_loadd(6, right, VECTOR_BYTES);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, right + LANES, VECTOR_BYTES);
        _tile_dpbf16ps(1, 4, 7);
        _tile_stream_loadd(5, left + LANES, VECTOR_BYTES);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
        UNROLL for (int line = 0; line < LANES / 2; line++)
            __builtin_prefetch(ahead++, 0, 2);
    }
    _tile_stored(0, out, 2 * VECTOR_BYTES);
    _tile_stored(1, out + 1, 2 * VECTOR_BYTES);
    _tile_stored(2, out + 2 * LANES, 2 * VECTOR_BYTES);
    _tile_stored(3, out + 2 * LANES + 1, 2 * VECTOR_BYTES);
    barrier(out);
}

#include "../bfloat16.h"
#endif
