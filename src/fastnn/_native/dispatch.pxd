cimport numpy as cnp

from fastnn._native.kernels cimport Kernels


cdef const Kernels *kernels_for(cnp.dtype dtype) except NULL
