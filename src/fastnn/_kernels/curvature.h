/* Second derivatives: the elementwise steps of the R-operator (PRML 5.4.6), where R{x} is the
 * rate at which x changes as the weights move along a direction, and the rows of a Jacobian. */

INLINE void activate_along_as(const Activation activation, const Matrix *units, char *slopes,
                              char *rates, char *slope_rates)
{
    const Matrix m = *units;
    for (ptrdiff_t j = 0; j < m.columns; j += LANES) {
        const mask present = first_lanes(m.columns - j);
        for (ptrdiff_t i = 0; i < m.rows; i++) {
            const ptrdiff_t offset = i * m.row_step + j * REAL_BYTES;
            const Unit unit = evaluate(activation, v_load(m.data + offset));
            const vec rate = v_load(rates + offset);
            v_store(m.data + offset, v_only(present, unit.value));
            v_store(slopes + offset, unit.slope);
            v_store(rates + offset, unit.slope * rate); /* PRML 5.102 */
            v_store(slope_rates + offset, unit.curvature * rate);
        }
    }
}

KERNEL void activate_along(Activation activation, const Matrix *units, void *slopes, void *rates,
                           void *slope_rates)
{
    FOR_THE_ACTIVATION(activation, activate_along_as, units, slopes, rates, slope_rates)
}

KERNEL void gate_along(const Matrix *errors, const void *slopes, void *rates,
                       const void *slope_rates)
{
    const Matrix m = *errors;
    for (ptrdiff_t i = 0; i < m.rows; i++)
        for (ptrdiff_t j = 0; j < m.columns; j += LANES) {
            const ptrdiff_t offset = i * m.row_step + j * REAL_BYTES;
            const vec error = v_load(m.data + offset), slope = v_load((const char *)slopes + offset);
            char *rate = (char *)rates + offset;
            v_store(m.data + offset, slope * error);
            v_store(rate, v_fma(v_load((const char *)slope_rates + offset), error,
                                slope * v_load(rate))); /* PRML 5.107 */
        }
}

/* The second derivative of one output's loss by its logit. */
INLINE vec loss_curvature(Loss loss, vec a)
{
    switch (loss) {
    case BINARY_CROSS_ENTROPY: return v_logistic(a) * v_logistic(-a);
    case POISSON: return v_exp(a);
    default: return v_all(1);
    }
}

/* The second derivatives of a softmax's cross-entropy are diag(y) - y y' (PRML 4.110). */
KERNEL void measure_along(Loss loss, const Matrix *logits, const Matrix *rates,
                          const void *row_weights, const Matrix *out)
{
    for (ptrdiff_t i = 0; i < logits->rows; i += LANES) {
        vec weight = row_weights ? v_load((const real *)row_weights + i) : v_all(1);
        vec sum, mean_rate = v_zero();
        if (loss == CROSS_ENTROPY) {
            shifted_exponentials(logits, out, i, &sum);
            for (ptrdiff_t k = 0; k < logits->columns; k++)
                mean_rate += v_load(at(out, i, k)) * v_load(at(rates, i, k));
            mean_rate /= sum;
            weight /= sum;
        }
        for (ptrdiff_t k = 0; k < logits->columns; k++) {
            const vec curvature = loss == CROSS_ENTROPY
                                      ? v_load(at(out, i, k))
                                      : loss_curvature(loss, v_load(at(logits, i, k)));
            v_store(at(out, i, k), weight * curvature * (v_load(at(rates, i, k)) - mean_rate));
        }
    }
}

/* For a softmax, diag(y) - y y' is the sum over k of y[k] (e_k - y) (e_k - y)'. */
KERNEL void curvature_root(Loss loss, const Matrix *logits, const void *row_weights,
                           ptrdiff_t column, const Matrix *out)
{
    for (ptrdiff_t i = 0; i < logits->rows; i += LANES) {
        const vec weight = row_weights ? v_load((const real *)row_weights + i) : v_all(1);
        vec sum, size;
        if (loss == CROSS_ENTROPY) {
            shifted_exponentials(logits, out, i, &sum);
            size = v_sqrt(weight * v_load(at(out, i, column)) / sum);
            for (ptrdiff_t k = 0; k < logits->columns; k++)
                v_store(at(out, i, k), size * ((real)(k == column) - v_load(at(out, i, k)) / sum));
        } else {
            size = v_sqrt(weight * loss_curvature(loss, v_load(at(logits, i, column))));
            for (ptrdiff_t k = 0; k < logits->columns; k++)
                v_store(at(out, i, k), k == column ? size : v_zero());
        }
    }
}

KERNEL void outer_products(const Matrix *inputs, const Matrix *errors, const Matrix *out)
{
    const Matrix z = *inputs, e = *errors;
    for (ptrdiff_t row = 0; row < z.rows; row++) {
        real *product = (real *)at(out, row, 0);
        for (ptrdiff_t i = 0; i < z.columns; i++, product += e.columns) {
            const real input = *(const real *)at(&z, row, i);
            if (is_row_major(&e)) { /* what runs over the end, the next input overwrites */
                for (ptrdiff_t j = 0; j < e.columns; j += LANES)
                    v_store(product + j, input * v_load(at(&e, row, j)));
            } else {
                for (ptrdiff_t j = 0; j < e.columns; j++)
                    product[j] = input * *(const real *)at(&e, row, j);
            }
        }
    }
}
