/* The scalar and vector types of one build. A target header defines TARGET, VECTOR_BYTES and
 * REGISTERS, includes this file, and adds the operations that C has no operator for. Those are
 * v_fma, v_sqrt, v_max and v_min, which must propagate a NaN in their second argument, and
 * v_stream, an aligned non-temporal store. */
#include <float.h>
#include <stdint.h>
#include <string.h>

#include "kernels.h"

#if REAL_BITS == 32
#define BY_TYPE(single, twice) single
#else
#define BY_TYPE(single, twice) twice
#endif

#define LANES (VECTOR_BYTES * 8 / REAL_BITS)
#define REAL_BYTES (REAL_BITS / 8)

#define INLINE static inline __attribute__((always_inline)) TARGET
#define KERNEL static __attribute__((noinline)) TARGET

/* Unroll a loop whose bounds are constant after inlining, so that its arrays stay in registers. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLL /* Sanitizers check each unrolled copy, which takes minutes to compile. */
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#elif __GNUC__ >= 8
#define UNROLL _Pragma("GCC unroll 32")
#else
#define UNROLL
#endif

typedef BY_TYPE(float, double) real;
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef BY_TYPE(uint32_t, uint64_t) bits __attribute__((vector_size(VECTOR_BYTES)));
typedef BY_TYPE(int32_t, int64_t) mask __attribute__((vector_size(VECTOR_BYTES)));

INLINE vec v_select(mask where, vec yes, vec no)
{
    return (vec)((where & (mask)yes) | (~where & (mask)no));
}
