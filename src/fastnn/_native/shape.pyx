"""A network's sizes and functions, and Python's view of the records in kernels/catalogue.h."""

import operator

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc

from fastnn._native.kernels cimport (
    ACTIVATION_RECORDS, GAUSSIAN_OUTPUT, IDENTITY, LOSS_RECORDS, N_ACTIVATIONS, N_LOSSES, N_OUTPUTS,
    N_RULES, OUTPUT_RECORDS, RULE_RECORDS, LossKind,
)
from fastnn._native.views cimport CACHE_LINE

# These map names to the kernels' constants.
cdef dict activation_numbers = {}, output_numbers = {}, loss_numbers = {}, rule_numbers = {}
cdef int number
for number in range(N_ACTIVATIONS):
    activation_numbers[ACTIVATION_RECORDS[number].name.decode()] = number
for number in range(N_OUTPUTS):
    output_numbers[OUTPUT_RECORDS[number].name.decode()] = number
for number in range(N_LOSSES):
    loss_numbers.setdefault(OUTPUT_RECORDS[<int>LOSS_RECORDS[number].output].name.decode(), {})[
        LOSS_RECORDS[number].name.decode()
    ] = number
for number in range(N_RULES):
    if RULE_RECORDS[number].name[0]:
        rule_numbers[RULE_RECORDS[number].name.decode()] = number

ACTIVATIONS = tuple(activation_numbers)
OUTPUTS = tuple(output_numbers)
# The losses of each output function. The first is the one that matches it.
LOSSES = {out: tuple([name for name in loss_numbers[out] if name[0] != "_"]) for out in OUTPUTS}
# How many vectors of state each update rule keeps beside the weights.
STATE_VECTORS = {name: RULE_RECORDS[<int>rule].n_states for name, rule in rule_numbers.items()}


cdef Rule rule_named(name) except *:
    return <Rule><int>rule_numbers[name]


@cython.final
@cython.auto_pickle(False)
cdef class Shape:
    """The sizes and functions of a network, without its weights."""

    def __cinit__(self, layout, activations, output, loss=None, parameter=0, smoothing=0):
        self.sizes = tuple([operator.index(size) for size in layout.sizes])
        self.activations = tuple([activation_numbers[name] for name in activations]) + (IDENTITY,)
        self.output, kinds = <Output><int>output_numbers[output], loss_numbers[output]
        self.loss.kind = <LossKind><int>kinds[loss or next(iter(kinds))]
        self.depth = len(self.activations)
        if len(self.sizes) != self.depth + 1 or min(self.sizes) < 1:
            raise ValueError("A network needs positive sizes and an activation per hidden layer.")
        n_weights = layout.n_weights
        if n_weights > 2**40:  # No memory holds more, and no offset overflows with fewer.
            raise MemoryError(f"A network of {n_weights:,} weights is too large for memory.")
        self.n_weights, self.n_inputs = n_weights, self.sizes[0]
        self.n_outputs = self.sizes[self.depth]
        if self.output == GAUSSIAN_OUTPUT and self.n_outputs % 2:
            raise ValueError("Gaussian outputs come in pairs: a mean and a deviation.")
        self.loss_parameters = np.full(self.n_outputs, parameter, np.float64)
        self.loss.parameters, self.loss.smoothing = &self.loss_parameters[0], smoothing
        self.read_layout(layout)

    def __dealloc__(self):
        PyMem_Free(self.parameters)

    cdef int read_layout(self, layout) except -1:
        """Take the layout's offsets, if they fill the flat vector without overlapping."""
        cdef list starts = []
        cdef Parameter *parameter
        cdef Py_ssize_t i, start, rows, columns, end = 0
        for i in range(self.depth):
            starts.append((layout.coef_starts[i], i, False))
            starts.append((layout.intercept_starts[i], i, True))
        starts.sort()
        self.parameters = <Parameter *>PyMem_Malloc(len(starts) * sizeof(Parameter))
        if self.parameters == NULL:
            raise MemoryError()
        for i in range(len(starts)):
            parameter = &self.parameters[i]
            start, parameter.layer, parameter.is_bias = starts[i]
            rows = 1 if parameter.is_bias else self.sizes[parameter.layer]
            columns = self.sizes[parameter.layer + 1]
            if start != end or rows > (self.n_weights - start) // columns:
                break
            parameter.slot, end = Slot(start, rows, columns, columns, 1), start + rows * columns
        else:
            if end == self.n_weights:
                return 0
        raise ValueError("The layout's layers overlap, or do not fill its vector of weights.")

    def new_weights(self, dtype):
        """Return a flat vector of zeros, padded so that a kernel may read past its end."""
        return np.zeros(self.n_weights + CACHE_LINE, dtype)[:self.n_weights]

    cdef int check_length(self, Py_ssize_t length) except -1 nogil:
        if length != self.n_weights:
            with gil:
                raise ValueError(f"Expected a flat vector of {self.n_weights} weights.")
        return 0

    cdef double row_cost(self, Rows inputs) except -1:
        """Return the multiplications in the forward pass of an average row."""
        cdef double missing = inputs.n_columns - inputs.n_entries / <double>max(inputs.n_rows, 1)
        return self.n_weights - max(missing, 0) * <Py_ssize_t>self.sizes[1]
