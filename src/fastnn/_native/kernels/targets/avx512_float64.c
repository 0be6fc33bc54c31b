#if defined(__x86_64__)
#define REAL_BITS 64
#define TABLE fastnn_avx512_float64
#include "avx512.h"
#include "../body.h"
#endif
