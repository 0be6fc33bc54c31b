/* Every kernel, and their table. Each file under targets/ compiles this once. */
#include "vector.h"

#include "elementary.h"
#include "rows.h"
#include "tiles.h"
#include "dots.h"

#include "activations.h"
#include "dense.h"
#include "losses.h"
#include "sparse.h"
#include "updates.h"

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
    .sparse_forward = sparse_forward,
    .sparse_gradient = sparse_gradient,
    .activate = activate,
    .answer = answer,
    .measure = measure,
    .update = update,
    .read_row = read_row,
    .score_row = score_row,
    .add_row = add_row,
    .truncate_weights = truncate_weights,
    .settle = settle,
};
