#define REAL_BITS 64
#define TABLE fastnn_portable_float64
#include "portable.h"
#include "../body.h"
