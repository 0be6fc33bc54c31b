"""The forward pass of many small ReLU networks for one row, in one call.

For one row the time goes into reading weights. Most inputs of an encoded row are zero, and so are
about half of the ReLU units, so every layer reads only the weights of those that are not.
"""

import numpy as np

cimport cython
from libc.stdint cimport int32_t

from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport FLOAT32, Kernels, Matrix, Selection, Source
from fastnn._native.rows cimport source_of
from fastnn._native.shape cimport Parameter, Shape
from fastnn._native.views cimport CACHE_LINE, matrix_at


cdef struct SparseRow:
    # One CSR row, in memory that belongs to the caller.
    int32_t[2] indptr
    int32_t *indices
    float *values


cdef inline void keep_nonzeros(const float *dense, Py_ssize_t count, SparseRow *row) noexcept nogil:
    cdef int32_t j, n = 0
    for j in range(count):
        row.indices[n], row.values[n] = j, dense[j]
        n += dense[j] != 0
    row.indptr[0], row.indptr[1] = 0, n


@cython.final
@cython.auto_pickle(False)
cdef class RowPredictor:
    """A float32 copy of networks that have the same inputs and outputs. It is thread-safe."""

    cdef const Kernels *kernels
    cdef Matrix *weights  # of every layer of every network
    cdef const float **biases
    cdef Py_ssize_t[::1] depths
    cdef Py_ssize_t n_inputs, n_outputs, widest
    cdef list owners

    def __cinit__(self, list shapes not None, list vectors not None):
        cdef Shape shape = shapes[0]
        cdef Parameter parameter
        cdef float[::1] flat
        cdef Py_ssize_t first = 0
        self.kernels = kernels_for(np.dtype(np.float32))
        self.n_inputs, self.n_outputs = shape.n_inputs, shape.n_outputs
        self.depths = np.array([(<Shape?>each).depth for each in shapes], np.intp)
        weights = bytearray(sum(self.depths) * sizeof(Matrix))
        biases = bytearray(sum(self.depths) * sizeof(float *))
        self.weights, self.biases = <Matrix *><char *>weights, <const float **><char *>biases
        self.owners = [weights, biases]
        for shape, vector in zip(shapes, vectors, strict=True):
            if (shape.n_inputs, shape.n_outputs) != (self.n_inputs, self.n_outputs):
                raise ValueError("The networks must have the same inputs and outputs.")
            self.owners.append(shape.new_weights(np.float32))
            self.owners[len(self.owners) - 1][:] = vector
            flat = self.owners[len(self.owners) - 1]
            for parameter in shape.parameters[:2 * shape.depth]:
                if parameter.is_bias:
                    self.biases[first + parameter.layer] = &flat[parameter.slot.start]
                else:
                    self.weights[first + parameter.layer] = matrix_at(
                        &flat[parameter.slot.start], parameter.slot, sizeof(float)
                    )
            first += shape.depth
            self.widest = max(self.widest, max(shape.sizes) + CACHE_LINE)

    def logits(self, const float[::1] x not None):
        """Return a row of float64 logits for each network."""
        if x.shape[0] != self.n_inputs:
            raise ValueError(f"Expected {self.n_inputs} inputs.")
        result = np.empty((self.depths.shape[0], self.n_outputs))
        scratch = bytearray(5 * self.widest * sizeof(float))
        cdef double[:, ::1] logits = result
        cdef float *units = <float *><char *>scratch
        cdef SparseRow inputs, hidden
        inputs.values, hidden.values = units + self.widest, units + 2 * self.widest
        inputs.indices = <int32_t *>(units + 3 * self.widest)
        hidden.indices = <int32_t *>(units + 4 * self.widest)
        cdef Py_ssize_t network, i, j, layer = 0
        keep_nonzeros(&x[0], self.n_inputs, &inputs)
        for network in range(logits.shape[0]):
            for i in range(self.depths[network]):
                if i > 0:
                    keep_nonzeros(units, self.weights[layer].rows, &hidden)
                self.forward(layer, &hidden if i else &inputs, units, i + 1 < self.depths[network])
                layer += 1
            for j in range(self.n_outputs):
                logits[network, j] = units[j]
        return result

    cdef void forward(self, Py_ssize_t layer, SparseRow *z, float *units, bint relu) noexcept:
        cdef Matrix *W = &self.weights[layer]
        cdef Matrix out = Matrix(<char *>units, 1, W.columns, 0, sizeof(float))
        cdef Selection selection = Selection(NULL, 0, 1)
        cdef Source source = source_of(Matrix(<char *>z.values, 1, W.rows, 0, 0), FLOAT32)
        source.indptr, source.indices = z.indptr, z.indices
        self.kernels.sparse_forward(&source, &selection, W, self.biases[layer], &out, relu)
