#if defined(__aarch64__)
#define REAL_BITS 64
#define TABLE fastnn_neon_float64
#include "neon.h"
#include "../body.h"
#endif
