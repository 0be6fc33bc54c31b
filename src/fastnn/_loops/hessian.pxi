# Exact Hessian-vector products, by Pearlmutter's R-operator (PRML 5.4.6).
#
# Beside the network runs its "tangent": a second Net whose weights are the direction v, and
# which holds R{x} wherever the network holds x. Its gradient is R{gradient} = H v.

from fastnn._native cimport ACCUMULATE, OPEN, PLUS, Matrix, Writing


cdef inline char *slopes_of(Layer *layer, Span span) noexcept nogil:
    return part(layer.units, span).data + layer.gate_offset


cdef void propagate_along(Net *net, Net *tangent, Span span) noexcept nogil:
    """R{a} = z V + R{z} W and R{z} = h'(a) R{a} (5.101 to 5.103)."""
    cdef Matrix units, rates, input_rates
    cdef Layer *layer
    cdef Layer *along
    cdef int i
    for i in range(net.depth):
        layer, along = &net.layers[i], &tangent.layers[i]
        units, rates = part(layer.units, span), part(along.units, span)
        weigh_inputs(net, i, span, layer, &units, False)
        weigh_inputs(net, i, span, along, &rates, False)
        if i > 0:
            input_rates = part(along.inputs, span)
            net.k.forward(&input_rates, &layer.weights, NULL, &rates, False)
        if i < net.depth - 1:
            net.k.activate_along(
                layer.activation, &units, slopes_of(layer, span), rates.data, slopes_of(along, span)
            )


cdef void backpropagate_along(Net *net, Net *tangent, Span span, char *panel) noexcept nogil:
    """R{errors} = R{h'(a)} (errors W') + h'(a) (R{errors} W' + errors V') (5.107)."""
    cdef Matrix above, rates_above, errors, rates
    cdef int i
    for i in range(net.depth - 2, -1, -1):
        above, errors = part(net.layers[i + 1].errors, span), part(net.layers[i].errors, span)
        rates_above = part(tangent.layers[i + 1].errors, span)
        rates = part(tangent.layers[i].errors, span)
        net.k.backward(&above, &net.layers[i + 1].weights, &errors, OPEN, NULL, panel)
        net.k.backward(&rates_above, &net.layers[i + 1].weights, &rates, OPEN, NULL, panel)
        net.k.backward(&above, &tangent.layers[i + 1].weights, &rates, PLUS, rates.data, panel)
        net.k.gate_along(
            &errors, slopes_of(&net.layers[i], span), rates.data,
            slopes_of(&tangent.layers[i], span),
        )


cdef void find_error_rates(Job *job, Span span, int share) noexcept nogil:
    cdef Net *net = &job.net
    cdef Net *tangent = job.tangent
    cdef Matrix logits = part(net.logits, span), rates = part(tangent.logits, span)
    cdef Matrix targets = part(net.targets, span)
    cdef Matrix error_rates = part(tangent.layers[net.depth - 1].errors, span)
    load_inputs(net, span)
    propagate_along(net, tangent, span)
    measure(job, span)
    net.k.measure_along(
        &net.loss, &logits, &targets, part(net.row_weights, span).data if job.weighted else NULL,
        &rates, &error_rates,
    )
    backpropagate_along(net, tangent, span, rows_of(net.panels, share, 1).data)


cdef void find_gradient_rate(
    Job *job, Span span, Piece *piece, Py_ssize_t offset, Writing writing
) noexcept nogil:
    """R{gradient} = z' R{errors} + R{z}' errors (5.110, 5.111)."""
    cdef Layer *layer = &job.net.layers[piece.layer]
    cdef Layer *along = &job.tangent.layers[piece.layer]
    differentiate(&job.net, span, piece, &layer.inputs, &along.errors, offset, writing)
    if piece.layer > 0 and not piece.is_bias:
        differentiate(&job.net, span, piece, &along.inputs, &layer.errors, offset, ACCUMULATE)


@cython.final
@cython.auto_pickle(False)
cdef class Hessian(Batch):
    """Products with the Hessian of one batch's loss, the penalty left out."""

    cdef Net tangent
    cdef object tangent_owners

    def __cinit__(
        self, Architecture shape not None, cnp.dtype dtype not None, Rows inputs not None,
        Rows targets not None, Rows row_weights, const Py_ssize_t[::1] order, int n_threads,
    ):
        self.job.tangent, self.keeps_slopes = &self.tangent, True
        self.prepare_batch(shape, dtype, inputs, targets, row_weights, 0, order, n_threads)
        self.job.find_errors, self.job.find_gradient = find_error_rates, find_gradient_rate
        cdef Needs needs = self.needs  # the same blocks, so that one span serves both
        needs.vectors = 1
        self.tangent_owners = build(&self.tangent, shape, dtype, inputs, needs)

    def multiply(self, cnp.ndarray weights not None, cnp.ndarray v not None, cnp.ndarray out):
        """Write the product of the Hessian at `weights` with `v`."""
        self.load_vector(WEIGHTS, weights)
        self.shape.check(v)
        pack(&self.tangent, dense_source(v), WEIGHTS)
        self.go_through(out)
