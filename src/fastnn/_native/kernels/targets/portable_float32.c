#define REAL_BITS 32
#define TABLE fastnn_portable_float32
#include "portable.h"
#include "../body.h"
