#if defined(__x86_64__)
#define REAL_BITS 32
#define TABLE fastnn_avx2_float32
#include "avx2.h"
#include "../body.h"
#endif
