# Online descent (PRML 5.43) on dense rows. It is the step of `learn_from_batch` for a block of
# one row, without the threads' machinery and with no gradient stored.

from fastnn._native cimport Selection


cdef bint learn_from_row(Job *job, Selection *row, Tally *total) noexcept nogil:
    cdef Net *net = &job.net
    cdef Layer *layer
    cdef Layer *below
    cdef Layer *last = &net.layers[net.depth - 1]
    cdef int i
    net.k.gather(&net.source, row, &net.layers[0].inputs)
    net.k.gather(&job.targets, row, &net.targets)
    total.weight = 1
    if job.weighted:
        net.k.gather(&job.row_weights, row, &net.row_weights)
        total.weight = net.k.total(net.row_weights.data, 1)

    for i in range(net.depth):
        layer = &net.layers[i]
        net.k.forward_row(
            layer.inputs.data, &layer.weights, layer.bias.data, &layer.units, rectifies(layer)
        )
        activate(net, i, &layer.units, row.first)
    net.k.measure(
        &net.loss, &net.logits, &net.targets, net.row_weights.data if job.weighted else NULL,
        &last.errors, net.row_losses.data,
    )
    total.loss = net.k.total(net.row_losses.data, 1)
    if total.weight == 0 or not isfinite(total.loss):
        return False

    job.step.scale = 1 / total.weight
    for i in range(net.depth - 1, -1, -1):
        layer = &net.layers[i]
        if i > 0:  # the errors below need this layer's weights before they change
            below = layer - 1
            net.k.backward(
                &layer.errors, &layer.weights, &below.errors, below.gating,
                below.units.data + below.gate_offset, NULL,
            )
        total.loss += 0.5 * job.step.penalty * net.k.learn_row(
            &job.step, &layer.weights, layer.bias.data, &layer.inputs, &layer.errors
        )
    return True
