/* The three products of a dense layer, each in the form that suits its layout. */

KERNEL void forward(const Matrix *inputs, const Matrix *weights, const void *bias,
                    const Matrix *out, int relu)
{
    if (is_row_major(weights))
        multiply(&(Product){.left = *inputs, .right = *weights, .out = *out,
                            .start = bias ? bias : out->data,
                            .start_step = bias ? 0 : out->row_step, .relu = relu},
                 NULL);
    else
        dots(&(Dots){*inputs, transposed(weights), transposed(out), bias, !bias});
}

KERNEL void backward(const Matrix *errors, const Matrix *weights, const Matrix *out,
                     Epilogue epilogue, const void *slopes, void *panel)
{
    Product product = {.left = *errors, .right = transposed(weights), .out = *out,
                       .epilogue = epilogue, .slopes = slopes};
    if (epilogue == ADD_TO_OUT)
        product.start = out->data, product.start_step = out->row_step,
        product.epilogue = NO_EPILOGUE;
    if (!is_row_major(weights)) {
        multiply(&product, NULL);
    } else if (panel) {
        multiply(&product, panel);
    } else {
        dots(&(Dots){*weights, *errors, *out, NULL, 0});
        for (ptrdiff_t i = 0; epilogue != NO_EPILOGUE && i < out->rows; i++)
            for (ptrdiff_t j = 0; j < out->columns; j += LANES) {
                char *error = at(out, i, j);
                v_store(error, apply_epilogue(epilogue, v_load(error),
                                              product.slopes + (error - out->data)));
            }
    }
}

KERNEL void gradient(const Matrix *inputs, const Matrix *errors, const Matrix *out,
                     WriteMode write_mode)
{
    const int row_major = is_row_major(out);
    const Matrix result = row_major ? *out : transposed(out);
    multiply(&(Product){.left = transposed(row_major ? inputs : errors),
                        .right = row_major ? *errors : *inputs,
                        .out = result,
                        .start = write_mode == ACCUMULATE ? result.data : NULL,
                        .start_step = result.row_step,
                        .stream = write_mode == STREAM},
             NULL);
}

KERNEL void bias_gradient(const Matrix *errors, void *out, WriteMode write_mode)
{
    if (is_row_major(errors)) {
        real one = 1; /* A bias is a weight on a constant input. */
        gradient(&(Matrix){(char *)&one, errors->rows, 1, 0, 0}, errors,
                 &(Matrix){out, 1, errors->columns, 0, REAL_BYTES}, write_mode);
    } else {
        real *sums = out;
        for (ptrdiff_t j = 0; j < errors->columns; j++)
            sums[j] = (write_mode == ACCUMULATE ? sums[j] : 0) +
                      (real)total(at(errors, 0, j), errors->rows);
    }
}
