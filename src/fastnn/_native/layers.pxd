from fastnn._native.arena cimport Arena
from fastnn._native.net cimport Net
from fastnn._native.rows cimport Rows

cdef enum:
    BFLOAT16_ALIGNMENT = 32  # a bfloat16 copy may be divided only at multiples of this many rows


cdef struct LayerOptions:
    bint sparse  # the first layer reads CSR rows in place
    bint lazy  # and updates only the rows of its weights that a batch touches
    bint bfloat16  # large layers may multiply in bfloat16
    # The sizes of a first layer's lookup table, as in `Lookup`, or zeros if it has none.
    Py_ssize_t n_table_rows, n_direct


cdef inline LayerOptions options_for(Rows inputs, bint lazy, bint bfloat16) noexcept:
    return LayerOptions(
        inputs.is_sparse, lazy, bfloat16, inputs.lookup.n_table_rows, inputs.lookup.n_direct
    )


cdef void choose_ops(Net *net, tuple sizes, LayerOptions options) noexcept
cdef void lay_out_bfloat16_copies(Net *net, Py_ssize_t buffer_rows, Arena *arena) noexcept
cdef void lay_out_table(Net *net, Py_ssize_t n_rows, bint trains, Arena *arena) noexcept
