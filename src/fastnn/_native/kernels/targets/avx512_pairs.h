/* Rounding to bfloat16 by the processor. */
#define REAL_BITS 32
#include "avx512.h"

INLINE vec v_pairs(vec first, vec second)
{
    /* The conversion puts all of `first` before all of `second`. */
    const bits positions = (bits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec)_mm512_permutexvar_epi16((__m512i)(positions | (positions + LANES) << 16),
                                         (__m512i)_mm512_cvtne2ps_pbh(second, first));
}
