#if defined(__x86_64__)
#define REAL_BITS 32
#define TABLE fastnn_avx512_float32
#include "avx512.h"
#include "../body.h"
#endif
