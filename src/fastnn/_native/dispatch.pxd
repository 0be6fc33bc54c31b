cimport numpy as cnp

from fastnn._native.kernels cimport Bfloat16, Kernels


cdef const Kernels *kernels_for(cnp.dtype dtype) except NULL
cdef const Bfloat16 *bfloat16_kernels_for(const Kernels *kernels) noexcept
