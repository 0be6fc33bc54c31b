/* Second derivatives: the elementwise steps of the R-operator (PRML 5.4.6), and the rows of a
 * Jacobian. The tangent R{x} is the rate at which x changes as the weights move along a
 * direction. */

INLINE void activate_jvp_as(const Activation activation, const Matrix *units, char *slopes,
                            char *tangents, char *slope_tangents)
{
    const Matrix m = *units;
    for (ptrdiff_t j = 0; j < m.columns; j += LANES) {
        const mask present = first_lanes(m.columns - j);
        for (ptrdiff_t i = 0; i < m.rows; i++) {
            const ptrdiff_t offset = i * m.row_step + j * REAL_BYTES;
            const ActivationTerms unit = evaluate(activation, v_load(m.data + offset));
            const vec tangent = v_load(tangents + offset);
            v_store(m.data + offset, v_masked(present, unit.value));
            v_store(slopes + offset, unit.slope);
            v_store(tangents + offset, unit.slope * tangent); /* PRML 5.102 */
            v_store(slope_tangents + offset, unit.curvature * tangent);
        }
    }
}

KERNEL void activate_jvp(Activation activation, const Matrix *units, void *slopes, void *tangents,
                         void *slope_tangents)
{
#define CALL(constant, ...) \
    case constant: activate_jvp_as(constant, units, slopes, tangents, slope_tangents); break;
    switch (activation) { EACH_ACTIVATION(CALL) }
#undef CALL
}

KERNEL void slopes_jvp(const Matrix *errors, const void *slopes, void *tangents,
                       const void *slope_tangents)
{
    const Matrix m = *errors;
    for (ptrdiff_t i = 0; i < m.rows; i++)
        for (ptrdiff_t j = 0; j < m.columns; j += LANES) {
            const ptrdiff_t offset = i * m.row_step + j * REAL_BYTES;
            const vec error = v_load(m.data + offset);
            const vec slope = v_load((const char *)slopes + offset);
            char *tangent = (char *)tangents + offset;
            v_store(m.data + offset, slope * error);
            v_store(tangent, v_fma(v_load((const char *)slope_tangents + offset), error,
                                   slope * v_load(tangent))); /* PRML 5.107 */
        }
}

/* `softmax_jvp` and `curvature_root` handle two softmax losses. This switch stops a third from
 * compiling until they handle that too. */
INLINE int is_softmax_squares(const Loss *loss)
{
    switch (loss->kind) {
    case SOFTMAX_SQUARES: return 1;
    case CROSS_ENTROPY: return 0;
    EACH_SEPARABLE_LOSS(AS_CASE) break;
    }
    return 0;
}

/* R{y} = y (R{a} - y . R{a}), which is also the tangent of the cross-entropy's errors y - t. The
 * tangent of the squared error's, y (r - y . r), follows by the product rule. */
INLINE void softmax_jvp(const Loss *loss, const Matrix *logits, const Matrix *targets, vec weight,
                        const Matrix *tangents, const Matrix *out, ptrdiff_t i)
{
    const ptrdiff_t classes = logits->columns;
    vec sum, mean_tangent = v_zero(), mean = v_zero(), tangent_of_mean = v_zero();
    shifted_exponentials(logits, out, i, &sum);
    for (ptrdiff_t k = 0; k < classes; k++) {
        const vec y = v_load(at(out, i, k)) / sum;
        v_store(at(out, i, k), y);
        mean_tangent += y * v_load(at(tangents, i, k));
    }
    for (ptrdiff_t k = 0; is_softmax_squares(loss) && k < classes; k++) {
        const vec y = v_load(at(out, i, k)), r = y - class_target(loss, logits, targets, i, k);
        mean += y * r;
        tangent_of_mean += y * (v_load(at(tangents, i, k)) - mean_tangent) * (r + y);
    }
    for (ptrdiff_t k = 0; k < classes; k++) {
        const vec y = v_load(at(out, i, k)), r = y - class_target(loss, logits, targets, i, k);
        vec tangent = y * (v_load(at(tangents, i, k)) - mean_tangent);
        if (is_softmax_squares(loss))
            tangent = tangent * (r - mean) + y * (tangent - tangent_of_mean);
        v_store(at(out, i, k), weight * tangent);
    }
}

KERNEL void errors_jvp(const Loss *loss, const Matrix *logits, const Targets *targets,
                       const Matrix *tangents, const Matrix *out)
{
    for (ptrdiff_t i = 0; i < logits->rows; i += LANES) {
        const vec weight = weights_at(targets, i);
        if (is_softmax(loss)) {
            softmax_jvp(loss, logits, &targets->values, weight, tangents, out, i);
            continue;
        }
        for (ptrdiff_t k = 0; k < logits->columns; k++) {
            const LossTerms terms = loss_terms(loss->kind, loss, logits, &targets->values, i, k);
            vec tangent = terms.curvature * v_load(at(tangents, i, k));
            if (loss->kind == GAUSSIAN)
                tangent += terms.mixed * v_load(at(tangents, i, paired_output(logits, k)));
            v_store(at(out, i, k), weight * times_target_weight(targets, i, k, tangent));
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
            const LossTerms terms =
                loss_terms(loss->kind, loss, logits, &targets->values, i, column);
            size = v_sqrt(weight * times_target_weight(targets, i, column, terms.gauss_newton));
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
            /* The next input overwrites whatever this one writes past its end. */
            if (is_row_major(&e)) {
                for (ptrdiff_t j = 0; j < e.columns; j += LANES)
                    v_store(product + j, input * v_load(at(&e, row, j)));
            } else {
                for (ptrdiff_t j = 0; j < e.columns; j++)
                    product[j] = input * *(const real *)at(&e, row, j);
            }
        }
    }
}
