/* AVX2 with FMA: 16 registers of 32 bytes. */
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,bmi")))
#define VECTOR_BYTES 32
#define REGISTERS 16
#include "../types.h"

#define OP(name) BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
INLINE vec v_fma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec v_max(vec floor, vec x) { return OP(max)(floor, x); }
INLINE vec v_min(vec ceiling, vec x) { return OP(min)(ceiling, x); }
INLINE vec v_sqrt(vec x) { return OP(sqrt)(x); }
INLINE void v_stream(void *to, vec x) { OP(stream)(to, x); }
