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

#include "curvature.h"
#include "online.h"
#include "perceptron.h"

const Kernels TABLE = {
    .itemsize = REAL_BYTES,
    .lanes = LANES,
    .gather = gather,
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
    .drop = drop,
    .answer = answer,
    .measure = measure,
    .activate_along = activate_along,
    .gate_along = gate_along,
    .measure_along = measure_along,
    .curvature_root = curvature_root,
    .outer_products = outer_products,
    .update = update,
    .update_visited = update_visited,
    .sparsify = sparsify,
    .forward_row = forward_row,
    .backward_row = backward_row,
    .learn_row = learn_row,
    .read_row = read_row,
    .score_row = score_row,
    .add_row = add_row,
    .truncate_weights = truncate_weights,
    .settle = settle,
};
