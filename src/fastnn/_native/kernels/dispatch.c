/* The instruction sets of the processor, found at run time. */
#include "kernels.h"

#if defined(__APPLE__)
#include <stdio.h>
#include <sys/utsname.h>
#endif

extern const Kernels fastnn_avx512_float32, fastnn_avx512_float64;
extern const Kernels fastnn_avx2_float32, fastnn_avx2_float64;
extern const Kernels fastnn_neon_float32, fastnn_neon_float64;
extern const Kernels fastnn_portable_float32, fastnn_portable_float64;

#if defined(__x86_64__)
/* Before 12.2, whose kernel is Darwin 21.3, macOS can lose AVX-512's masks in a signal. */
static int system_keeps_masks(void)
{
#if defined(__APPLE__)
    struct utsname system;
    int major, minor;
    return uname(&system) == 0 && sscanf(system.release, "%d.%d", &major, &minor) == 2 &&
           (major > 21 || (major == 21 && minor >= 3));
#else
    return 1;
#endif
}
#endif

int fastnn_instruction_sets(InstructionSet *sets)
{
    int count = 0;
#if defined(__x86_64__)
    /* These built-ins also ask whether the OS saves the wide registers. */
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
            system_keeps_masks())
            sets[count++] =
                (InstructionSet){"avx512", &fastnn_avx512_float32, &fastnn_avx512_float64};
        sets[count++] = (InstructionSet){"avx2", &fastnn_avx2_float32, &fastnn_avx2_float64};
    }
#elif defined(__aarch64__)
    sets[count++] = (InstructionSet){"neon", &fastnn_neon_float32, &fastnn_neon_float64};
#endif
    sets[count++] =
        (InstructionSet){"portable", &fastnn_portable_float32, &fastnn_portable_float64};
    return count;
}
