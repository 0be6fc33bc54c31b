/* The instruction sets of the processor, found at run time. */
#include "kernels.h"

extern const Kernels fastnn_avx512_float32, fastnn_avx512_float64;
extern const Kernels fastnn_avx2_float32, fastnn_avx2_float64;
extern const Kernels fastnn_neon_float32, fastnn_neon_float64;
extern const Kernels fastnn_portable_float32, fastnn_portable_float64;

/* This asks the CPU itself, since zig's __builtin_cpu_supports says no to everything. */
#if defined(__x86_64__)
#include <cpuid.h>
#if defined(__APPLE__)
#include <stdio.h>
#include <sys/utsname.h>
#elif HAS_AMX_PATH
#include <sys/syscall.h>
#include <unistd.h>
#endif

/* Groups of registers, as bits of XCR0. */
enum { XMM_AND_YMM = 0x06, ZMM_AND_MASKS = 0xe0 };

static int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int has_features(unsigned in_leaf_1, unsigned in_leaf_7)
{
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && has_all(c, in_leaf_1) &&
           __get_cpuid_count(7, 0, &a, &b, &c, &d) && has_all(b, in_leaf_7);
}

/* Whether the OS saves these registers when it switches threads. The CPU must have OSXSAVE. */
static int system_keeps(unsigned registers)
{
#if defined(__APPLE__)
    /* macOS turns these on at their first use. Before 12.2, whose kernel is Darwin 21.3, it can
     * lose the masks in a signal. */
    if (registers == ZMM_AND_MASKS) {
        struct utsname system;
        int major, minor;
        return uname(&system) == 0 && sscanf(system.release, "%d.%d", &major, &minor) == 2 &&
               (major > 21 || (major == 21 && minor >= 3));
    }
#endif
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return has_all(low, registers);
}

static int has_avx2(void)
{
    return has_features(bit_OSXSAVE | bit_AVX | bit_FMA, bit_AVX2 | bit_BMI) &&
           system_keeps(XMM_AND_YMM);
}

static int has_avx512(void)
{
    return has_avx2() &&
           has_features(0, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) &&
           system_keeps(ZMM_AND_MASKS);
}
#endif

int fastnn_instruction_sets(InstructionSet *sets)
{
    int count = 0;
#if defined(__x86_64__)
    if (has_avx512())
        sets[count++] = (InstructionSet){"avx512", &fastnn_avx512_float32, &fastnn_avx512_float64};
    if (has_avx2())
        sets[count++] = (InstructionSet){"avx2", &fastnn_avx2_float32, &fastnn_avx2_float64};
#elif defined(__aarch64__)
    sets[count++] = (InstructionSet){"neon", &fastnn_neon_float32, &fastnn_neon_float64};
#endif
    sets[count++] =
        (InstructionSet){"portable", &fastnn_portable_float32, &fastnn_portable_float64};
    return count;
}

extern const Bfloat16 fastnn_amx_bfloat16, fastnn_avx512_bfloat16, fastnn_portable_bfloat16;

#if HAS_AMX_PATH
static int may_use_amx(void)
{
    enum { BF16_AND_TILE = 1 << 22 | 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && has_all(d, BF16_AND_TILE) &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

int fastnn_bfloat16_paths(Bfloat16Path *paths)
{
    int count = 0;
#if HAS_AVX512_BF16_PATH
    unsigned a, b, c, d;
    if (has_avx512() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && has_all(a, bit_AVX512BF16)) {
#if HAS_AMX_PATH
        if (may_use_amx())
            paths[count++] = (Bfloat16Path){"amx", &fastnn_amx_bfloat16, 1};
#endif
        const int is_amd = __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx;
        paths[count++] = (Bfloat16Path){"avx512", &fastnn_avx512_bfloat16, is_amd};
    }
#endif
    paths[count++] = (Bfloat16Path){"portable", &fastnn_portable_bfloat16, 0};
    return count;
}
