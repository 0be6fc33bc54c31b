/* The three products of a dense layer, each in the form that suits its layout. */

KERNEL void forward(const Matrix *inputs, const Matrix *weights, const void *bias,
                    const Matrix *out, int rectify)
{
    if (is_row_major(weights))
        multiply(&(Product){.left = *inputs, .right = *weights, .out = *out,
                            .start = bias ? bias : out->data,
                            .start_step = bias ? 0 : out->row_step, .rectify = rectify},
                 NULL);
    else
        dots(&(Dots){*inputs, transposed(weights), transposed(out), bias, !bias});
}

KERNEL void backward(const Matrix *errors, const Matrix *weights, const Matrix *out,
                     Gating gating, const void *gate, void *panel)
{
    Product product = {.left = *errors, .right = transposed(weights), .out = *out,
                       .gating = gating, .gate = gate};
    if (gating == PLUS)
        product.start = gate, product.start_step = out->row_step, product.gating = OPEN;
    if (!is_row_major(weights)) {
        multiply(&product, NULL);
    } else if (panel) {
        multiply(&product, panel);
    } else {
        dots(&(Dots){*weights, *errors, *out, NULL, 0});
        for (ptrdiff_t i = 0; gating != OPEN && i < out->rows; i++)
            for (ptrdiff_t j = 0; j < out->columns; j += LANES) {
                char *error = at(out, i, j);
                v_store(error, gated(gating, v_load(error), product.gate + (error - out->data)));
            }
    }
}

KERNEL void gradient(const Matrix *inputs, const Matrix *errors, const Matrix *out,
                     Writing writing)
{
    const int upright = is_row_major(out);
    const Matrix result = upright ? *out : transposed(out);
    multiply(&(Product){.left = transposed(upright ? inputs : errors),
                        .right = upright ? *errors : *inputs, .out = result,
                        .start = writing == ACCUMULATE ? result.data : NULL,
                        .start_step = result.row_step, .stream = writing == STREAM},
             NULL);
}

KERNEL void bias_gradient(const Matrix *errors, void *out, Writing writing)
{
    if (is_row_major(errors)) {
        real one = 1; /* a bias is a weight on a constant input */
        gradient(&(Matrix){(char *)&one, errors->rows, 1, 0, 0}, errors,
                 &(Matrix){out, 1, errors->columns, 0, REAL_BYTES}, writing);
    } else {
        real *sums = out;
        for (ptrdiff_t j = 0; j < errors->columns; j++)
            sums[j] = (writing == ACCUMULATE ? sums[j] : 0) +
                      (real)total(at(errors, 0, j), errors->rows);
    }
}
