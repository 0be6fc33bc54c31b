/* AVX-512: 32 registers of 64 bytes. */
#include <immintrin.h>

#ifndef MORE_FEATURES
#define MORE_FEATURES ""
#endif
#define TARGET \
    __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,bmi" MORE_FEATURES)))
#define VECTOR_BYTES 64
#define REGISTERS 32
#include "../types.h"

#define OP(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
INLINE vec v_fma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec v_max(vec floor, vec x) { return OP(max)(floor, x); }
INLINE vec v_min(vec ceiling, vec x) { return OP(min)(ceiling, x); }
INLINE vec v_sqrt(vec x) { return OP(sqrt)(x); }
INLINE void v_stream(void *to, vec x) { OP(stream)(to, x); }

/* Within an ulp or two. Intel's exact root takes twenty cycles or more on the one unit that also
 * divides, so this refines a 14-bit estimate by Newton's method instead. */
#define v_quick_sqrt newton_sqrt
INLINE vec newton_sqrt(vec x)
{
    enum { IS_ZERO = 0x06, IS_INFINITE = 0x08, IS_DENORMAL = 0x20 };
    const vec estimate = OP(rsqrt14)(x);
    vec root = x * estimate, half = estimate * (real)0.5;
    if (REAL_BITS == 64) {
        const vec shortfall = v_fma(-root, half, OP(set1)((real)0.5));
        root = v_fma(root, shortfall, root), half = v_fma(half, shortfall, half);
    }
    root = v_fma(v_fma(-root, root, x), half, root);
    const int is_special = BY_TYPE(_mm512_fpclass_ps_mask, _mm512_fpclass_pd_mask)(
        x, IS_ZERO | IS_INFINITE | IS_DENORMAL);
    return OP(mask_mov)(root, is_special, x);
}
