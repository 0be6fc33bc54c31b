"""The entries that the docstrings of a network's methods share."""

from fastnn._basics.docstrings import by_name

NETWORK_ENTRIES = by_name("""\
coefs : sequence of array-like of shape (fan_in, fan_out)
    Weight matrix of each layer, starting with the first.
intercepts : sequence of array-like of shape (fan_out,)
    Bias vector of each layer.
activation : str or sequence of str, default="relu"
    Activation function of the hidden layers, or a sequence with one for each layer. It may be any
    that `MLPRegressor` accepts, or ``"step"``, which is 0 for negative inputs and 1 otherwise. Step
    units cannot be trained.
output : str, default="identity"
    Output function, which also determines the loss.

    - ``"identity"``: linear outputs, with half the squared error.
    - ``"logistic"``: an independent probability for each output, with binary cross-entropy.
    - ``"softmax"``: probabilities of classes, with cross-entropy.
    - ``"exp"``: positive outputs, with the Poisson loss.
    - ``"gaussian"``: the means of the targets followed by their standard deviations, with the
      negative log-likelihood.
    - ``"sorted"``: increasing quantiles of one target, with the pinball loss. The loss of a
      `Network` assumes evenly spaced quantile levels, even if it came from an MLP with other ones.
    - ``"step"``: outputs of 0 or 1, which cannot be trained.
X : array-like or sparse matrix of shape (n_samples, n_features)
    The input data.
y : array-like of shape (n_samples, n_outputs) or (n_samples,)
    The targets. For logistic and softmax outputs, they are probabilities. Softmax outputs also
    accept class indices.
sample_weight : array-like of shape (n_samples,) or the shape of `y`, default=None
    Weight of each row or, except with softmax outputs, of each entry of `y`. In the second case,
    the weight of a row is the mean of its entries' weights.
alpha : float, default=0.0
    Strength of the L2 penalty.
layer : int, default=-1
    Index of the hidden layer. 0 is the first, and -1 is the last.
path : str, path-like or binary file object
    Where to write the model. No suffix is added to a path, and an existing file is replaced
    atomically. A file object is written from its current position, and is left open.
w : array-like of shape (n_weights,), default=None
    Flat vector of weights at which to evaluate. None means `weights`.
""")
