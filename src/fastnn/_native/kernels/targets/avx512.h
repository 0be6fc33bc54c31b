/* AVX-512: 32 registers of 64 bytes. */
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma")))
#define VECTOR_BYTES 64
#define REGISTERS 32
#include "../types.h"

#define OP(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
INLINE vec v_fma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec v_at_least(vec floor, vec x) { return OP(max)(floor, x); }
INLINE vec v_at_most(vec ceiling, vec x) { return OP(min)(ceiling, x); }
INLINE vec v_sqrt(vec x) { return OP(sqrt)(x); }
INLINE void v_stream(void *to, vec x) { OP(stream)(to, x); }
