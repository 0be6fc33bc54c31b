/* The arithmetic of x86's VDPBF16PS in plain C, so that any machine can test the logic. */
#define REAL_BITS 32
#define TABLE fastnn_portable_bfloat16
#include "portable.h"

/* The products are exact. The later of each pair is added first. */
#define v_multiply_add add_pairs
INLINE vec add_pairs(const char *left, vec right, vec sum)
{
    uint32_t pair;
    memcpy(&pair, left, sizeof pair);
    const bits a = (bits){0} + pair, b = (bits)right;
    return sum + (vec)(a & 0xffff0000) * (vec)(b & 0xffff0000) + (vec)(a << 16) * (vec)(b << 16);
}

#include "../bfloat16.h"
