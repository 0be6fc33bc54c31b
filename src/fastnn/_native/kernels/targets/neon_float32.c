#if defined(__aarch64__)
#define REAL_BITS 32
#define TABLE fastnn_neon_float32
#include "neon.h"
#include "../body.h"
#endif
