cimport cython

from fastnn._native.kernels cimport Loss, Output, Rule
from fastnn._native.rows cimport Rows
from fastnn._native.views cimport Slot


cdef struct Parameter:
    # One layer's weight matrix or its bias, in the flat vector.
    int layer
    bint is_bias
    Slot slot


@cython.final
cdef class Shape:
    cdef readonly tuple sizes
    cdef readonly Py_ssize_t n_weights, n_inputs, n_outputs
    cdef int depth  # the number of layers of weights
    cdef tuple activations
    cdef Output output
    cdef Loss loss
    cdef const double[::1] loss_parameters
    cdef Parameter *parameters  # two for each layer, in the order of the flat vector

    cdef int read_layout(self, layout) except -1
    cdef int check_length(self, Py_ssize_t length) except -1 nogil
    cdef double row_cost(self, Rows inputs) except -1


cdef Rule rule_named(name) except *
