"""The parts of their docstrings that the estimators share."""

from fastnn._basics.docstrings import by_name, shared_docs
from fastnn._model.docs import NETWORK_ENTRIES

_PARAMETERS = """\
hidden_layer_sizes : int or array-like of int, default=(100,)
    Number of units in each hidden layer. ``()`` gives a linear model.
activation : str or sequence of str, default="relu"
    Activation function of the hidden layers: ``"identity"``, ``"logistic"``, ``"tanh"``,
    ``"relu"``, ``"leaky_relu"``, ``"selu"``, ``"gelu"``, ``"silu"`` or ``"softplus"``. A sequence
    gives one for each hidden layer.
solver : {"adam", "sgd", "lbfgs", "bfgs", "gd", "cg", "newton-cg", "lm"}, default="adam"
    Algorithm that optimises the weights. The stochastic solvers, ``"adam"`` and ``"sgd"``,
    update the weights after each mini-batch. The others are batch solvers, which use all the rows
    in each iteration: L-BFGS, self-scaled BFGS, gradient descent, conjugate gradients,
    trust-region Newton and Levenberg-Marquardt. ``"bfgs"`` and ``"lm"`` support at most 10,000
    weights.
alpha : float, default=0.0001
    Strength of the L2 penalty. When it is added to the loss, the penalty is divided by the number
    of rows in the batch, or by the sum of their sample weights.
batch_size : int or "auto", default="auto"
    Number of rows in each mini-batch of a stochastic solver. ``"auto"`` means
    ``min(200, n_samples)``.
learning_rate : str, default="constant"
    Learning rate schedule of a stochastic solver.

    - ``"constant"`` keeps the rate at `learning_rate_init`.
    - ``"cosine"`` lowers it to zero over `max_iter` epochs.
    - ``"one_cycle"`` raises it from 1/25 of `learning_rate_init` during the first 30% of the
      epochs, and then lowers it to zero.
    - ``"invscaling"`` sets it to ``learning_rate_init / (t_ + 1) ** power_t`` after each epoch.
      Only for ``solver="sgd"``.
    - ``"adaptive"`` divides it by 5 whenever training stops improving. Only for ``solver="sgd"``.
learning_rate_init : float, default=0.001
    Initial learning rate. With ``learning_rate="one_cycle"``, it is the peak learning rate.
power_t : float, default=0.5
    Exponent of the schedule ``learning_rate="invscaling"``.
max_iter : int, default=200
    Maximum number of epochs for a stochastic solver, or of iterations for a batch solver.
shuffle : bool, default=True
    Whether to shuffle the rows before each epoch.
random_state : int, numpy.random.RandomState or None, default=None
    Controls the initial weights, the validation split, the shuffling and dropout. Pass an int for
    reproducible results.
tol : float, default=0.0001
    Tolerance for stopping. An epoch counts as an improvement only if the loss or the validation
    score improves by at least `tol`. A batch solver has converged when no component of the
    gradient exceeds `tol`. L-BFGS also stops when the loss has almost stopped falling, and a
    smaller `tol` makes that test stricter. BFGS multiplies `tol` by the loss once the loss is
    below 1, so that it can reach a very precise fit.
verbose : bool or int, default=False
    Whether to print the loss after each epoch or iteration.
warm_start : bool, default=False
    Whether `fit` continues from the weights of the previous call, instead of starting afresh.
momentum : float, default=0.9
    Momentum of the weight updates. Only used when ``solver="sgd"``.
nesterovs_momentum : bool, default=True
    Whether to use Nesterov's momentum. Only used when ``solver="sgd"``.
early_stopping : bool, default=False
    Whether to set aside a validation set, and stop training when its score stops improving. The
    model keeps the weights that had the best validation score.
validation_fraction : float, default=0.1
    Fraction of the training rows to set aside as the validation set for early stopping.
beta_1 : float, default=0.9
    Decay rate of Adam's running mean of the gradient (its first moment).
beta_2 : float, default=0.999
    Decay rate of Adam's running mean of the squared gradient (its second moment).
epsilon : float, default=1e-8
    Small value that Adam adds to the denominator of its update, for numerical stability.
n_iter_no_change : int, default=10
    Maximum number of consecutive epochs without an improvement of `tol`. Training stops when this
    number is exceeded.
max_fun : int, default=15000
    Maximum number of times that a batch solver evaluates the loss.
dtype : {"float32", "float64"} or None, default=None
    Data type of the weights. None means float32 for float32 input, and float64 otherwise. With
    ``"float32"``, other input is converted one batch at a time, and predictions are float32 too.
n_threads : int or None, default=None
    Maximum number of threads. The result does not depend on it. None means the number of physical
    cores available to the process, limited by ``OMP_NUM_THREADS`` and ``threadpool_limits``.
n_init : int, default=1
    Number of times that `fit` trains the network from different random weights. It keeps the run
    with the best validation score or, without a validation set, the lowest loss. The runs of a
    small network use up to `n_threads` threads in parallel. It has no effect on `partial_fit`, or
    on a warm start.
standardize : bool, default=False
    Whether to scale `X`, and a regressor's `y`, to zero mean and unit variance inside the model.
    Predictions are in the original units, while the weights and losses are in scaled units. With
    the Poisson loss `y` is not scaled, and with the gamma and Tweedie losses it is only divided by
    its mean. The scaling is computed in the first call to `fit` or `partial_fit`, and is kept when
    training continues. A feature that is constant in that call is ignored until it varies.
dropout : float, default=0.0
    Probability that a hidden unit is set to zero during training. It is drawn anew for each row in
    each step. Only for the stochastic solvers.
weight_decay : float, default=0.0
    Strength of decoupled weight decay, as in AdamW. Each step multiplies ``coefs_`` by
    1 - learning rate * `weight_decay`. Only for the stochastic solvers.
scoring : str, callable or None, default=None
    Metric for early stopping: ``"loss"``, a scikit-learn scorer, or the name of one. None means
    accuracy for a classifier, R² for a regressor with squared error, and the loss otherwise. The
    loss is used instead while accuracy is no better than predicting the majority class, and where
    a rare class would make the score misleading. When the metric is a loss, `tol` is relative to
    the loss of the best constant prediction.
max_time : float or None, default=None
    Maximum training time of one call, in seconds. The current step or iteration is finished first.
precision : "bfloat16" or None, default=None
    ``"bfloat16"`` speeds up Adam and SGD by computing large matrix products in bfloat16, if the CPU
    supports it (see `build_info`). Everything else is then float32, whatever the type of the input.
lazy_updates : bool, default=False
    Whether to speed up Adam and SGD on wide, sparse input, by updating only the first-layer weights
    of the features that are nonzero in the batch. For the other features, the step also skips the
    penalty and the update of the optimiser's moments.
missing_targets : {"raise", "ignore"}, default="raise"
    How to handle missing values in `y`, which are NaN, None or masked entries. ``"raise"`` raises
    an error, and ``"ignore"`` leaves them out of the loss.
monotonic_cst : array-like of shape (n_features,), dict or None, default=None
    Monotonic constraint for each feature: 1 if the prediction must never decrease as the feature
    increases, -1 if it must never increase, and 0 for no constraint. A dict maps feature names to
    these values. The constraints apply to every target of a regressor, to the probability of the
    positive class in binary classification, and to that of each label in multilabel
    classification. They need the solver ``"adam"``, ``"sgd"`` or ``"lbfgs"``, and do not support
    multiclass classification or the activations ``"gelu"`` and ``"silu"``.
"""

_ATTRIBUTES = """\
network_ : Network
    The fitted network.
coefs_ : list of ndarray
    Weight matrix of each layer. Changing the values changes the model.
intercepts_ : list of ndarray
    Bias vector of each layer. Changing the values changes the model.
n_layers_ : int
    Number of layers, including the input and output layers.
n_outputs_ : int
    Number of output units.
n_features_in_ : int
    Number of features seen during `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Names of the features seen during `fit`. Defined only if they are all strings.
out_activation_ : str
    Name of the output function.
loss_ : float
    Training loss of the last epoch or iteration, including the penalty.
best_loss_ : float or None
    Lowest training loss so far, including the penalty. It is None with early stopping.
loss_curve_ : list of float
    Training loss of each epoch or iteration.
validation_scores_ : list of float or None
    Validation score after each epoch or iteration. It is None without early stopping.
best_validation_score_ : float or None
    Best validation score. It is None without early stopping.
validation_loss_curve_ : list of float or None
    Loss on the validation set after each epoch or iteration, without the penalty. It is None
    without early stopping.
stop_reason_ : str
    Why the last call stopped: ``"converged"``, ``"no_improvement"``, ``"max_iter"``, ``"max_fun"``,
    ``"max_time"``, ``"callback"``, ``"failed"``, ``"diverged"``, ``"interrupted"`` or
    ``"partial_fit"``.
restart_losses_ : list of float
    Final loss of each of the `n_init` runs. It is NaN for a run that diverged.
n_iter_ : int
    Number of epochs or iterations in the last call.
t_ : int
    Number of training rows that a stochastic solver has processed, over all epochs.
"""

_ARGUMENTS = """\
X : array-like or sparse matrix of shape (n_samples, n_features)
    The input data.
y : array-like of shape (n_samples,) or (n_samples, n_outputs)
    The class labels or target values.
sample_weight : array-like of shape (n_samples,) or the shape of `y`, default=None
    Weight of each row, or of each entry of `y`. None gives equal weights.
X_val : array-like or sparse matrix of shape (n_val_samples, n_features), default=None
    Input data of a validation set. Passing one turns on early stopping, and no rows of `X` are
    set aside.
y_val : array-like of shape (n_val_samples,) or (n_val_samples, n_outputs), default=None
    Class labels or target values of the validation set.
sample_weight_val : array-like of shape (n_val_samples,) or the shape of `y_val`, default=None
    Sample weights of the validation set.
**metadata
    Arguments that callbacks request through the metadata routing of scikit-learn 1.10.
classes : array-like of shape (n_classes,), default=None
    All the classes that can appear in `y`, since one call need not contain them all. Required in
    the first call, and optional later.
**parameters
    Parameters for the constructor. `warm_start` defaults to True, so that `fit` continues from
    the given weights.
"""

ESTIMATOR_ENTRIES = NETWORK_ENTRIES | by_name(_PARAMETERS + _ATTRIBUTES + _ARGUMENTS)

with_shared_docs = shared_docs(
    ESTIMATOR_ENTRIES | {"shared parameters": _PARAMETERS, "shared attributes": _ATTRIBUTES}
)
