#if defined(__x86_64__)
#define REAL_BITS 64
#define TABLE fastnn_avx2_float64
#include "avx2.h"
#include "../body.h"
#endif
