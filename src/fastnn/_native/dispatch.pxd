cimport numpy as cnp

from fastnn._native.kernels cimport Kernels


cdef const Kernels *kernels_for(cnp.dtype dtype) except NULL
cdef const Kernels *rounding_products(const Kernels *k) noexcept
