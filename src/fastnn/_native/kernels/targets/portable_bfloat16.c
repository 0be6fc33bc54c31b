/* Products of bfloat16 pairs in plain C, so that any machine can test the logic. */
#define REAL_BITS 32
#define TABLE fastnn_portable_bfloat16
#include "portable.h"

/* Round to nearest, with ties to even. */
INLINE bits rounded(vec x) { return ((bits)x + 0x7fff + ((bits)x >> 16 & 1)) & 0xffff0000; }
INLINE vec v_pairs(vec first, vec second) { return (vec)(rounded(first) >> 16 | rounded(second)); }

/* As in x86's VDPBF16PS, the products are exact, and the later of each pair is added first. */
INLINE vec v_add_pairs(const void *left, vec right, vec sum)
{
    uint32_t pair;
    memcpy(&pair, left, sizeof pair);
    const bits a = (bits){0} + pair, b = (bits)right;
    return sum + (vec)(a & 0xffff0000) * (vec)(b & 0xffff0000) + (vec)(a << 16) * (vec)(b << 16);
}

#include "../bfloat16.h"
