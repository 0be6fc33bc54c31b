/* AVX512-BF16, which has twice the float32 peak on AMD's Zen 4 and 5, and half of it on Intel. */
#include "../kernels.h"

#if HAS_AVX512_BF16_PATH
#define TABLE fastnn_avx512_bfloat16
#define MORE_FEATURES ",avx512bf16"
#include "avx512_pairs.h"

INLINE vec v_add_pairs(const void *left, vec right, vec sum)
{
    int32_t pair;
    memcpy(&pair, left, sizeof pair);
    return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_epi32(pair), (__m512bh)right);
}

#include "../bfloat16.h"
#endif
