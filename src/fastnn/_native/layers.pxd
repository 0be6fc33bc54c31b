from fastnn._native.arena cimport Arena
from fastnn._native.net cimport Net

cdef enum:
    BFLOAT16_ALIGNMENT = 32  # a bfloat16 copy may be divided only at multiples of this many rows


cdef struct LayerOptions:
    bint sparse  # the first layer reads CSR rows in place
    bint lazy  # and updates only the rows of its weights that a batch touches
    bint bfloat16  # large layers may multiply in bfloat16


cdef void choose_ops(Net *net, tuple sizes, LayerOptions options) noexcept
cdef void lay_out_bfloat16_copies(Net *net, Py_ssize_t buffer_rows, Arena *arena) noexcept
