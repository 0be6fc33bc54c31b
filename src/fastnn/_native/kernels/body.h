/* Every kernel, and their table. Each file under targets/ compiles this once. */
#include "vector.h"

#include "elementary.h"
#include "rows.h"
#include "operands.h"
#include "tiles.h"
#include "skipping.h"
#include "products.h"
#include "dots.h"

#include "activations.h"
#include "dense.h"
#include "dropout.h"
#include "outputs.h"
#include "losses.h"
#include "sparse.h"
#include "updates.h"
#include "lookup.h"

#include "curvature.h"
#include "linear_algebra.h"
#include "online.h"
#include "perceptron.h"

const Kernels TABLE = {
    .itemsize = REAL_BYTES,
    .lanes = LANES,
    .gather = gather,
    .zero_unweighted_rows = zero_unweighted_rows,
    .all_finite = all_finite,
    .total = total,
    .forward = forward,
    .backward = backward,
    .gradient = gradient,
    .bias_gradient = bias_gradient,
    .expand = expand,
    .sparse_forward = sparse_forward,
    .sparse_gradient = sparse_gradient,
    .activate = activate,
    .secants = secants,
    .dropout = dropout,
    .apply_output = apply_output,
    .loss_and_errors = loss_and_errors,
    .activate_jvp = activate_jvp,
    .slopes_jvp = slopes_jvp,
    .errors_jvp = errors_jvp,
    .curvature_root = curvature_root,
    .outer_products = outer_products,
    .update = update,
    .update_touched_rows = update_touched_rows,
    .tie_pairs = tie_pairs,
    .lookup_forward = lookup_forward,
    .lookup_gradient = lookup_gradient,
    .lookup_update = lookup_update,
    .fill_table = fill_table,
    .dot = dot,
    .axpy = axpy,
    .largest_magnitude = largest_magnitude,
    .update_and_multiply = update_and_multiply,
    .forward_row = forward_row,
    .backward_row = backward_row,
    .update_from_row = update_from_row,
    .read_row = read_row,
    .score_row = score_row,
    .add_row = add_row,
    .truncate_weights = truncate_weights,
    .reset_scale = reset_scale,
};
