/* Any processor: the compiler maps short generic vectors onto whatever it has. */
#define TARGET
#define VECTOR_BYTES 16
#define REGISTERS 16
#include "../types.h"

INLINE vec v_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec v_max(vec floor, vec x) { return v_select(x < floor, floor, x); }
INLINE vec v_min(vec ceiling, vec x) { return v_select(x > ceiling, ceiling, x); }
INLINE void v_stream(void *to, vec x) { memcpy(to, &x, sizeof x); }

INLINE vec v_sqrt(vec x)
{
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = BY_TYPE(__builtin_sqrtf, __builtin_sqrt)(x[lane]);
    return x;
}
