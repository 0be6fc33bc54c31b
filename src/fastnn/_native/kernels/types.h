/* The scalar and vector types of one build. A target header defines TARGET, VECTOR_BYTES
 * and REGISTERS, includes this file, and adds the verbs that C has no operator for: v_fma,
 * v_sqrt, v_at_least and v_at_most, which must pass on a NaN in `x`, and v_stream, an aligned
 * store that may bypass the caches. */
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

/* For loops whose bounds are constants after inlining, so that arrays become registers. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLL /* every copy would get checks of its own, which take minutes to compile */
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
