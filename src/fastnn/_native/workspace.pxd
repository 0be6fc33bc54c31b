cimport cython
cimport numpy as cnp

from fastnn._native.kernels cimport (
    Activation, Bfloat16, Gating, Kernels, Loss, Matrix, Output, Source, Targets,
)
from fastnn._native.rows cimport Rows
from fastnn._native.shape cimport Shape
from fastnn._native.views cimport Place, real

cdef enum:
    WEIGHTS, FIRST_MOMENT, SECOND_MOMENT  # the rows of `vectors`; the gradients follow the moments


# An online step is so short that finding its matrices from their places would be a tenth of it.
cdef struct OnlineLayer:
    Matrix weights, inputs, units, errors


cdef struct OnlineNet:
    Matrix logits
    Targets targets  # of the block's first row


cdef struct Rounded:
    const Bfloat16 *products  # NULL if the layer multiplies in the working type
    Matrix weights, transposed, errors  # rounded copies; the errors are those of the one block


cdef struct Layer:
    # The output layer is column-major throughout, so that its few units waste no lanes.
    Place weights, bias  # in each vector
    Place inputs, units, errors  # in each block
    Place gate  # what the errors pass through on their way back: the slopes, or else the units
    Activation activation
    Gating gating
    Rounded rounded
    OnlineLayer online


cdef struct Examples:
    Source inputs, targets, row_weights, shares
    bint weighted, has_shares


cdef struct Net:
    const Kernels *k
    Layer *layers
    int depth
    Output output
    Loss loss
    double dropout
    unsigned long long dropout_key  # a new one for each epoch
    Examples examples
    bint sparse  # whether the first layer reads sparse rows where they are
    bint in_place  # the same for dense rows, which only a prediction may ask for
    Place logits, targets, shares, row_weights, row_losses  # in each block
    OnlineNet online


cdef struct Needs:
    Py_ssize_t block_rows
    int blocks
    int vectors  # padded vectors, the weights first; with none the weights are read in place
    int learners  # threads that backpropagate
    bint slopes  # stored for every hidden layer, even where ReLU could do without
    bint sparse  # whether the inputs stay out of the block


@cython.final
cdef class Workspace:
    cdef Net net
    cdef Shape shape
    cdef Needs needs
    cdef readonly cnp.ndarray memory

    # The memory as the algorithms see it. Only the three views of the working type are set.
    cdef bint is_float32
    cdef const float[::1] weights32
    cdef float[:, ::1] vectors32, blocks32
    cdef const double[::1] weights64
    cdef double[:, ::1] vectors64, blocks64

    cdef Matrix vectors, blocks  # the same without a type, for copying and prefetching
    cdef Matrix panels  # a row for each learner to transpose weights through

    cdef int read_inputs(self, Rows inputs) except -1
    cdef int read_examples(self, data) except -1
    cdef void prepare_online(self) noexcept


cdef Workspace new_workspace(Shape shape, const Kernels *k, Needs needs)
cdef int pack(Workspace workspace, const real[::1] flat, int vector) except -1
cdef int unpack(Workspace workspace, int vector, real[::1] flat) except -1
