# A network's sizes and functions, and the tables from their names to the kernels' numbers.

from fastnn._native cimport (
    ABSOLUTE_ERROR, BINARY_CROSS_ENTROPY, CROSS_ENTROPY, EXP_OUTPUT, GELU, HUBER, IDENTITY,
    LEAKY_RELU, LINEAR_OUTPUT, LOGISTIC, LOGISTIC_OUTPUT, LOGISTIC_SQUARES, POISSON, QUANTILE, RELU,
    SELU, SILU, SOFTMAX_OUTPUT, SOFTMAX_SQUARES, SOFTPLUS, SQUARED_ERROR, STEP, STEP_OUTPUT, TANH,
    Loss, Output,
)

ACTIVATIONS = {
    "identity": IDENTITY, "logistic": LOGISTIC, "tanh": TANH, "relu": RELU,
    "leaky_relu": LEAKY_RELU, "selu": SELU, "gelu": GELU, "silu": SILU, "softplus": SOFTPLUS,
    "step": STEP,
}

OUTPUT_FUNCTIONS = {
    "identity": LINEAR_OUTPUT, "logistic": LOGISTIC_OUTPUT, "softmax": SOFTMAX_OUTPUT,
    "exp": EXP_OUTPUT, "step": STEP_OUTPUT,
}

# The losses of each output function. The first is the one that matches it.
LOSSES = {
    "identity": {
        "squared_error": SQUARED_ERROR, "absolute_error": ABSOLUTE_ERROR, "huber": HUBER,
        "quantile": QUANTILE,
    },
    "logistic": {"log_loss": BINARY_CROSS_ENTROPY, "squared_error": LOGISTIC_SQUARES},
    "softmax": {"log_loss": CROSS_ENTROPY, "squared_error": SOFTMAX_SQUARES},
    "exp": {"poisson": POISSON},
    "step": {"squared_error": SQUARED_ERROR},  # never trained
}


@cython.final
@cython.auto_pickle(False)
cdef class Architecture:
    """The sizes and functions of a network, without its weights."""

    cdef readonly tuple sizes
    cdef readonly Py_ssize_t n_weights, n_inputs, n_outputs
    cdef tuple activations
    cdef Output output
    cdef Loss loss

    def __cinit__(self, sizes, activations, output, loss=None, parameter=0, smoothing=0):
        self.sizes = tuple([operator.index(size) for size in sizes])
        self.activations = tuple([ACTIVATIONS[name] for name in activations]) + (IDENTITY,)
        self.output, kinds = OUTPUT_FUNCTIONS[output], LOSSES[output]
        self.loss.kind = kinds[loss or next(iter(kinds))]
        self.loss.parameter, self.loss.smoothing = parameter, smoothing
        if len(self.sizes) != len(self.activations) + 1 or min(self.sizes) < 1:
            raise ValueError("A network needs positive sizes and an activation per hidden layer.")
        n_weights = sum([(a + 1) * b for a, b in zip(self.sizes, self.sizes[1:])])
        if n_weights > 2**40:  # beyond any memory, and short of overflowing any offset
            raise MemoryError(f"A network of {n_weights:,} weights is too large for memory.")
        self.n_weights, self.n_inputs = n_weights, self.sizes[0]
        self.n_outputs = self.sizes[len(self.sizes) - 1]

    def new_weights(self, dtype):
        """A vector of zeros, with room after it for a kernel to read one vector too far."""
        return np.zeros(self.n_weights + CACHE_LINE, dtype)[:self.n_weights]

    cdef int check(self, cnp.ndarray vector) except -1:
        if vector.ndim != 1 or vector.shape[0] != self.n_weights:
            raise ValueError(f"Expected a flat vector of {self.n_weights} weights.")
        return 0

    cdef double row_cost(self, Rows inputs) except -1:
        """The multiplications in the forward pass of an average row."""
        cdef double missing = inputs.n_columns - inputs.n_entries / <double>max(inputs.n_rows, 1)
        return self.n_weights - max(missing, 0) * <Py_ssize_t>self.sizes[1]
