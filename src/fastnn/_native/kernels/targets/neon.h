/* NEON on AArch64: 32 registers of 16 bytes. */
#include <arm_neon.h>

#define TARGET
#define VECTOR_BYTES 16
#define REGISTERS 32
#include "../types.h"

typedef BY_TYPE(float32x4_t, float64x2_t) neon;
#define OP(name) BY_TYPE(name##_f32, name##_f64)
INLINE vec v_fma(vec a, vec b, vec c) { return (vec)OP(vfmaq)((neon)c, (neon)a, (neon)b); }
INLINE vec v_max(vec floor, vec x) { return (vec)OP(vmaxq)((neon)floor, (neon)x); }
INLINE vec v_min(vec ceiling, vec x) { return (vec)OP(vminq)((neon)ceiling, (neon)x); }
INLINE vec v_sqrt(vec x) { return (vec)OP(vsqrtq)((neon)x); }
INLINE void v_stream(void *to, vec x) { memcpy(to, &x, sizeof x); }
