/* The instruction sets of the processor, found at run time. */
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

extern const Kernels fastnn_avx512_bfloat16, fastnn_portable_bfloat16;

int fastnn_bfloat16_paths(Bfloat16Path *paths)
{
    int count = 0;
#if defined(__x86_64__)
    InstructionSet sets[MAX_INSTRUCTION_SETS];
    fastnn_instruction_sets(sets);
    if (sets[0].float32 == &fastnn_avx512_float32 && __builtin_cpu_supports("avx512bf16"))
        paths[count++] = (Bfloat16Path){"avx512", &fastnn_avx512_bfloat16};
#endif
    paths[count++] = (Bfloat16Path){"portable", &fastnn_portable_bfloat16};
    return count;
}
