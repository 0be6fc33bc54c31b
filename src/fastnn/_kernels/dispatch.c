/* What depends on the processor at run time: its instruction sets and its float mode. */
#include "kernels.h"

extern const Kernels fastnn_avx512_float32, fastnn_avx512_float64;
extern const Kernels fastnn_avx2_float32, fastnn_avx2_float64;
extern const Kernels fastnn_neon_float32, fastnn_neon_float64;
extern const Kernels fastnn_portable_float32, fastnn_portable_float64;

int fastnn_instruction_sets(InstructionSet *sets)
{
    int count = 0;
#if defined(__x86_64__)
    /* These built-ins also ask whether the OS saves the wide registers. */
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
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

/* The moments of a dead unit decay into denormals, which are many times slower. */
unsigned long fastnn_flush_denormals(void)
{
    unsigned long mode = 0;
#if defined(__x86_64__)
    mode = __builtin_ia32_stmxcsr();
    fastnn_restore_float_mode(mode | 0x8040); /* FTZ and DAZ */
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    fastnn_restore_float_mode(mode | 1ul << 24); /* FZ */
#endif
    return mode;
}

void fastnn_restore_float_mode(unsigned long mode)
{
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}
