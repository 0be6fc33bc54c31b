# The derivatives of each row's logits by the weights, and the Gauss-Newton matrix made of
# them (PRML 5.4.2). Only one block of the Jacobian exists at a time.

from fastnn._native cimport ACCUMULATE, SQUARED_ERROR, Matrix, Selection, Source

cdef enum:
    JACOBIAN_ROWS = 128
    STRIP_ROWS = 24  # of the Gauss-Newton matrix; whole tiles and whole vectors


cdef struct JacobianJob:
    Net net
    Source targets, row_weights
    bint has_targets, weighted
    Span round
    Py_ssize_t output
    bint propagated  # whether the round's units are already there
    Matrix jacobians, products  # the former has a block of rows for each thread
    Crew crew


cdef void backpropagate_root(JacobianJob *job, Span span, int share) noexcept nogil:
    """Backpropagate one column of the root of the loss's curvature instead of the errors."""
    cdef Net *net = &job.net
    cdef Matrix logits = part(net.logits, span)
    # A loss that ignores its targets still reads one for each logit, and a softmax has fewer.
    cdef Matrix targets = part(net.targets, span) if job.has_targets else logits
    cdef Matrix row_weights = part(net.row_weights, span)
    cdef Matrix errors = part(net.layers[net.depth - 1].errors, span)
    if not job.propagated:
        load_inputs(net, span)
        propagate(net, span)
        if job.has_targets:
            net.k.gather(&job.targets, &span.rows, &targets)
        if job.weighted:
            net.k.gather(&job.row_weights, &span.rows, &row_weights)
    net.k.curvature_root(
        &net.loss, &logits, &targets, row_weights.data if job.weighted else NULL, job.output,
        &errors,
    )
    backpropagate(net, span, rows_of(net.panels, share, 1).data)


cdef void write_jacobian(Net *net, Span span, Matrix rest) noexcept nogil:
    """Each row's own gradient, in the order of the flat vector."""
    cdef double one = 1  # a bias is a weight on a constant input
    cdef Matrix inputs, errors
    cdef int i
    for i in range(2 * net.depth):
        errors = part(net.layers[i % net.depth].errors, span)
        if i < net.depth:
            inputs = part(net.layers[i].inputs, span)
        else:
            inputs = Matrix(<char *>&one, span.count, 1, 0, 0)
        net.k.outer_products(&inputs, &errors, &rest)
        rest.data += inputs.columns * errors.columns * sizeof(double)


cdef void add_products(void *argument, int share) noexcept nogil:
    """Add J'J to the upper triangle. Its strips shrink, so they are dealt back and forth.

    Every thread finds all of J for itself, which takes less time than passing it round.
    """
    cdef JacobianJob *job = <JacobianJob *>argument
    cdef Span span = Span(job.round.rows, 0, job.round.count, share * job.net.block_step)
    cdef Matrix left, right, out
    cdef Matrix jacobian = rows_of(job.jacobians, share * JACOBIAN_ROWS, span.count)
    cdef Py_ssize_t strip, turn, first, size = jacobian.columns
    backpropagate_root(job, span, share)
    write_jacobian(&job.net, span, jacobian)
    for strip in range(ceil_div(size, STRIP_ROWS)):
        turn, first = strip % (2 * job.crew.size), strip * STRIP_ROWS
        if share == min(turn, 2 * job.crew.size - 1 - turn):
            left = columns_of(jacobian, first, min(STRIP_ROWS, size - first))
            right = columns_of(jacobian, first, size - first)
            out = columns_of(rows_of(job.products, first, left.columns), first, size - first)
            job.net.k.gradient(&left, &right, &out, ACCUMULATE)


cdef int sum_products(
    JacobianJob *job, Selection rows, Py_ssize_t first_output, Py_ssize_t end_output
) except -1 nogil:
    cdef Py_ssize_t i, j, output, size = job.products.rows
    leave_python(&job.crew)
    while rows.first < rows.end:
        job.round = Span(rows, 0, min(JACOBIAN_ROWS, rows.end - rows.first), 0)
        for output in range(first_output, end_output):
            job.output, job.propagated = output, output > first_output
            run(&job.crew, add_products, job)
            stay_alert(&job.crew, <double>size * size * job.round.count)
        rows.first += JACOBIAN_ROWS
    return_to_python(&job.crew)
    for i in range(size):
        for j in range(i):
            entry(job.products, i, j)[0] = entry(job.products, j, i)[0]
    return 0


cdef inline double *entry(Matrix m, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return <double *>(m.data + row * m.row_step) + column


cdef object new_matrix(Matrix *view, Py_ssize_t rows, Py_ssize_t columns):
    """A float64 matrix of zeros, with room for a vector beyond the end of each row."""
    cdef Arena arena = Arena(NULL, 0)
    take_matrix(&arena, rows, columns + CACHE_LINE // sizeof(double), sizeof(double))
    cdef cnp.ndarray memory = allocate(&arena)
    view[0] = take_matrix(&arena, rows, columns + CACHE_LINE // sizeof(double), sizeof(double))
    view.columns = columns
    return np.ndarray(
        (rows, columns), np.float64, memory, view.data - memory.data,
        (view.row_step, view.column_step),
    )


cdef tuple prepare_jacobian(
    JacobianJob *job, Architecture shape, cnp.ndarray weights, Rows inputs, Py_ssize_t rows,
    int n_threads, bint dense_inputs,
):
    shape.check(weights)
    job.crew, job.has_targets, job.weighted = crew_of(n_threads), False, False
    owners = build(
        &job.net, shape, np.dtype(np.float64), inputs,
        Needs(rows, n_threads, 1, n_threads, False, dense_inputs),
    )
    pack(&job.net, dense_source(weights), WEIGHTS)
    return owners


def gauss_newton(
    Architecture shape not None, cnp.ndarray weights not None, Rows inputs not None,
    Rows targets not None, Rows row_weights, const Py_ssize_t[::1] order, int n_threads,
    output=None,
):
    """The sum over rows of weight * J' (curvature of the loss) J, or one output's part of it."""
    cdef JacobianJob job
    order = aligned(order)
    cdef Selection rows = select(order, inputs.n_rows)
    outputs = range(shape.n_outputs)
    if output is not None:
        outputs = range(outputs[output], outputs[output] + 1)
    cdef Py_ssize_t first = outputs.start, end = outputs.stop
    n_threads = max(1, min(n_threads, shape.n_weights // (2 * STRIP_ROWS)))
    _owners = prepare_jacobian(&job, shape, weights, inputs, JACOBIAN_ROWS, n_threads, True)
    _blocks = new_matrix(&job.jacobians, n_threads * JACOBIAN_ROWS, shape.n_weights)
    job.targets = companion(targets, inputs.n_rows, job.net.targets.columns)
    job.has_targets, job.weighted = True, row_weights is not None
    if job.weighted:
        job.row_weights = companion(row_weights, inputs.n_rows, 1)
    products = new_matrix(&job.products, shape.n_weights, shape.n_weights)
    assemble(&job.crew)
    try:
        with nogil:
            sum_products(&job, rows, first, end)
    finally:
        dismiss(&job.crew)
    return products


def jacobian(
    Architecture shape not None, cnp.ndarray weights not None, Rows inputs not None,
    const Py_ssize_t[::1] order, output, bint by_first_sums=False,
):
    """One logit's derivatives for the few rows in `order`: by the weights, or by the first sums."""
    cdef JacobianJob job
    order = aligned(order)
    cdef Selection rows = select(order, inputs.n_rows)
    _owners = prepare_jacobian(&job, shape, weights, inputs, rows.end, 1, not by_first_sums)
    job.round, job.output = Span(rows, 0, rows.end, 0), range(shape.n_outputs)[output]
    job.net.loss.kind, job.propagated = SQUARED_ERROR, False  # whose curvature is 1
    cdef Matrix first_errors = job.net.layers[0].errors
    result = new_matrix(
        &job.jacobians, rows.end, first_errors.columns if by_first_sums else shape.n_weights
    )
    with nogil:
        backpropagate_root(&job, job.round, 0)
        if by_first_sums:
            copy(job.net.k, real_source(job.net.k, first_errors), job.jacobians)
        else:
            write_jacobian(&job.net, job.round, job.jacobians)
    return result
