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
#define CALL(constant, ...) \
    case constant: activate_along_as(constant, units, slopes, rates, slope_rates); break;
    switch (activation) { EACH_ACTIVATION(CALL) }
#undef CALL
}

KERNEL void gate_along(const Matrix *errors, const void *slopes, void *rates,
                       const void *slope_rates)
{
    const Matrix m = *errors;
    for (ptrdiff_t i = 0; i < m.rows; i++)
        for (ptrdiff_t j = 0; j < m.columns; j += LANES) {
            const ptrdiff_t offset = i * m.row_step + j * REAL_BYTES;
            const vec error = v_load(m.data + offset);
            const vec slope = v_load((const char *)slopes + offset);
            char *rate = (char *)rates + offset;
            v_store(m.data + offset, slope * error);
            v_store(rate, v_fma(v_load((const char *)slope_rates + offset), error,
                                slope * v_load(rate))); /* PRML 5.107 */
        }
}

/* `softmax_along` and `curvature_root` know two losses of a softmax, and tell them apart here. */
INLINE int is_softmax_squares(const Loss *loss)
{
    switch (loss->kind) {
    case SOFTMAX_SQUARES: return 1;
    case CROSS_ENTROPY: return 0;
    EACH_SEPARABLE_LOSS(AS_CASE) break;
    }
    return 0;
}

/* R{y} = y (R{a} - y . R{a}), which is also the rate of the cross-entropy's errors y - t. Those
 * of the squares, y (r - y . r), follow by the product rule. */
INLINE void softmax_along(const Loss *loss, const Matrix *logits, const Matrix *targets,
                          vec weight, const Matrix *rates, const Matrix *out, ptrdiff_t i)
{
    const ptrdiff_t classes = logits->columns;
    vec sum, mean_rate = v_zero(), mean = v_zero(), rate_of_mean = v_zero();
    shifted_exponentials(logits, out, i, &sum);
    for (ptrdiff_t k = 0; k < classes; k++) {
        const vec y = v_load(at(out, i, k)) / sum;
        v_store(at(out, i, k), y);
        mean_rate += y * v_load(at(rates, i, k));
    }
    for (ptrdiff_t k = 0; is_softmax_squares(loss) && k < classes; k++) {
        const vec y = v_load(at(out, i, k)), r = y - class_target(loss, logits, targets, i, k);
        mean += y * r;
        rate_of_mean += y * (v_load(at(rates, i, k)) - mean_rate) * (r + y);
    }
    for (ptrdiff_t k = 0; k < classes; k++) {
        const vec y = v_load(at(out, i, k)), r = y - class_target(loss, logits, targets, i, k);
        vec rate = y * (v_load(at(rates, i, k)) - mean_rate);
        if (is_softmax_squares(loss))
            rate = rate * (r - mean) + y * (rate - rate_of_mean);
        v_store(at(out, i, k), weight * rate);
    }
}

KERNEL void measure_along(const Loss *loss, const Matrix *logits, const Targets *targets,
                          const Matrix *rates, const Matrix *out)
{
    for (ptrdiff_t i = 0; i < logits->rows; i += LANES) {
        const vec weight = weights_at(targets, i);
        if (is_softmax(loss)) {
            softmax_along(loss, logits, &targets->values, weight, rates, out, i);
            continue;
        }
        for (ptrdiff_t k = 0; k < logits->columns; k++) {
            const Miss miss = compare(loss->kind, loss, logits, &targets->values, i, k);
            vec rate = miss.curvature * v_load(at(rates, i, k));
            if (loss->kind == GAUSSIAN)
                rate += miss.coupling * v_load(at(rates, i, partner(logits, k)));
            v_store(at(out, i, k), weight * times_share(targets, i, k, rate));
        }
    }
}

/* The softmax's derivative, diag(y) - y y', has the columns y[k] (e_k - y). It is also the
 * cross-entropy's curvature, and the sum over k of y[k] (e_k - y) (e_k - y)'. */
KERNEL void curvature_root(const Loss *loss, const Matrix *logits, const Targets *targets,
                           ptrdiff_t column, const Matrix *out)
{
    for (ptrdiff_t i = 0; i < logits->rows; i += LANES) {
        const vec weight = weights_at(targets, i);
        vec sum, size;
        if (is_softmax(loss)) {
            shifted_exponentials(logits, out, i, &sum);
            const vec y = v_load(at(out, i, column)) / sum;
            size = v_sqrt(weight) * (is_softmax_squares(loss) ? y : v_sqrt(y));
            for (ptrdiff_t k = 0; k < logits->columns; k++)
                v_store(at(out, i, k), size * ((real)(k == column) - v_load(at(out, i, k)) / sum));
        } else {
            const Miss miss = compare(loss->kind, loss, logits, &targets->values, i, column);
            size = v_sqrt(weight * times_share(targets, i, column, miss.gauss_newton));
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
