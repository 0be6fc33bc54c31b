"""The parts of their docstrings that the two MLPs share."""

from textwrap import dedent, indent
from typing import TypeVar

_PARAMETERS = """\
    hidden_layer_sizes : int or array-like of int, default=(100,)
        The number of units in each hidden layer. ``()`` gives a linear model.
    activation : str or sequence of str, default="relu"
        For all hidden layers or for each: ``"identity"``, ``"logistic"``, ``"tanh"``,
        ``"relu"``, ``"leaky_relu"``, ``"selu"``, ``"gelu"``, ``"silu"`` or ``"softplus"``.
    solver : {"adam", "sgd", "lbfgs", "bfgs", "gd", "cg", "newton-cg", "lm"}, default="adam"
        ``"adam"`` and ``"sgd"`` step through mini-batches. The others are batch solvers:
        L-BFGS, self-scaled BFGS, steepest descent, conjugate gradients, trust-region Newton, and
        Levenberg-Marquardt. ``"bfgs"`` and ``"lm"`` take at most 10,000 weights.
    alpha : float, default=0.0001
        The strength of the L2 penalty, which is divided by the weight of a batch.
    batch_size : int or "auto", default="auto"
        The rows in a mini-batch; ``"auto"`` is at most 200.
    learning_rate : str, default="constant"
        The schedule. ``"cosine"`` falls to zero over `max_iter` epochs, and ``"one_cycle"``
        first rises from 1/25, for 30% of them. For SGD only, ``"invscaling"`` divides the
        rate by (rows seen + 1) ** `power_t` after each epoch, and ``"adaptive"`` by 5 whenever
        progress stops.
    learning_rate_init : float, default=0.001
        The first learning rate, or the highest of ``"one_cycle"``.
    power_t : float, default=0.5
        The exponent of ``"invscaling"``.
    max_iter : int, default=200
        The most epochs, or iterations of a batch solver.
    shuffle : bool, default=True
        Whether to shuffle the rows before each epoch.
    random_state : int, numpy.random.RandomState or None, default=None
        The source of the initial weights, the validation split and the shuffles.
    tol : float, default=0.0001
        The least improvement that counts as progress. A batch solver has converged once no
        component of the gradient is larger. L-BFGS also stops once the loss has almost stopped
        falling, by a threshold that shrinks to zero with `tol`. BFGS multiplies `tol` by the loss
        once that is below 1, so that it continues on a precise fit.
    verbose : bool or int, default=False
        Whether to print each epoch's loss.
    warm_start : bool, default=False
        Whether `fit` starts from the weights of the last one.
    momentum : float, default=0.9
        SGD's momentum.
    nesterovs_momentum : bool, default=True
        Whether to use Nesterov's momentum.
    early_stopping : bool, default=False
        Whether to hold rows out, measure progress by their score, and keep the best weights.
    validation_fraction : float, default=0.1
        The fraction of rows to hold out.
    beta_1, beta_2 : float, default=0.9 and 0.999
        The decay of Adam's first and second moments.
    epsilon : float, default=1e-8
        What Adam adds to the root of the second moment.
    n_iter_no_change : int, default=10
        Training stops after more than this many epochs in a row without progress.
    max_fun : int, default=15000
        The most evaluations of the loss by a batch solver.
    dtype : {"float32", "float64"} or None, default=None
        The type of the weights. None is float32 for float32 input, and otherwise float64.
        ``"float32"`` converts other input a batch at a time, and also predicts in float32.
    n_threads : int or None, default=None
        The most threads to use; it never changes the result. None allows the physical cores
        that the process may use, within ``OMP_NUM_THREADS`` and ``threadpool_limits``.
    n_init : int, default=1
        How many times `fit` starts from new random weights. It keeps the best validation
        score or, without one, the lowest loss. Calls that continue training do not restart.
        The starts of a small network run side by side, on up to `n_threads` threads.
    standardize : bool, default=False
        Whether the model scales X, and a regressor's y, to zero mean and unit variance. Poisson's
        y stays as it is, and gamma's and Tweedie's is divided by its mean. The first call fixes the
        scale, but a column that is constant there has no effect until it varies. Weights and losses
        are in scaled units.
    dropout : float, default=0.0
        The probability that a hidden unit is set to zero, for each row in each step.
    weight_decay : float, default=0.0
        Each step multiplies ``coefs_`` by 1 - learning rate * `weight_decay`, as in AdamW.
    scoring : str, callable or None, default=None
        The metric for early stopping: ``"loss"``, or a scikit-learn scorer or its name. None means
        a classifier's accuracy, R² under squared error, and otherwise the loss. While accuracy is
        no better than that of the majority class, or a rare class would mislead the score, the loss
        decides. For a loss, `tol` is a fraction of that of the best constant prediction.
    max_time : float or None, default=None
        The seconds after which a call stops, at the end of a step or iteration.
    precision : "bfloat16" or None, default=None
        ``"bfloat16"`` allows Adam and SGD to round the operands of large products, where
        `build_info` says that this CPU does so. All else is then float32, whatever the input.
    lazy_updates : bool, default=False
        Whether a step of Adam or SGD leaves alone the first-layer weights of the columns that
        are zero throughout its batch, with their penalty and moments. For wide, sparse input.
    missing_targets : {"raise", "ignore"}, default="raise"
        What to do with a NaN, None or masked entry of `y`. An ignored one has weight zero.
    monotonic_cst : array-like of shape (n_features,), dict or None, default=None
        For each feature, 1 if the prediction must never fall as it rises, -1 if it must never
        rise, and 0 for no constraint. A dict maps feature names to these. It binds every target,
        or the probability of the second of two classes, or that of each label. It needs
        ``"adam"``, ``"sgd"`` or ``"lbfgs"``, and refuses ``"gelu"`` and ``"silu"``.
"""

_ATTRIBUTES = """\
    network_ : Network
        The fitted network.
    coefs_, intercepts_ : list of ndarray
        Its weight matrices and bias vectors. What is written into them takes effect.
    n_layers_, n_outputs_, n_features_in_ : int
        The number of layers with input and output, of output units, and of inputs.
    feature_names_in_ : ndarray of str
        The column names, if they were all strings.
    out_activation_ : str
        The output function.
    loss_, best_loss_ : float
        The last and the lowest loss, penalty included. The latter is None with early stopping.
    loss_curve_ : list of float
        The loss of each epoch or iteration.
    validation_scores_, best_validation_score_ : list of float, float
        The validation score of each, and the best. Both are None without early stopping.
    validation_loss_curve_ : list of float or None
        The loss on the validation rows after each, without the penalty.
    stop_reason_ : str
        ``"converged"``, ``"no_improvement"``, ``"max_iter"``, ``"max_fun"``, ``"max_time"``,
        ``"callback"``, ``"failed"``, ``"diverged"``, ``"interrupted"`` or ``"partial_fit"``.
    restart_losses_ : list of float
        The last loss of each of the `n_init` starts; NaN for one that diverged.
    n_iter_ : int
        The epochs or iterations of the last call.
    t_ : int
        The rows that ``"sgd"`` or ``"adam"`` has seen.
"""

_Class = TypeVar("_Class", bound=type)


def with_shared_docs(cls: _Class) -> _Class:
    """Fill in the lines ``<shared parameters>`` and ``<shared attributes>``."""
    lines = (cls.__doc__ or "").splitlines()
    for name, text in ("parameters", _PARAMETERS), ("attributes", _ATTRIBUTES):
        for i, line in enumerate(lines):
            if line.strip() == f"<shared {name}>":
                lines[i] = indent(dedent(text), line[: line.index("<")]).rstrip()
    cls.__doc__ = "\n".join(lines)
    return cls
