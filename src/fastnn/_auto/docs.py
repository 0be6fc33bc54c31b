"""The parts of their docstrings that the two AutoMLP estimators share."""

from fastnn._basics.docstrings import by_name, shared_docs
from fastnn._estimators.docs import ESTIMATOR_ENTRIES

_ENTRIES = """\
n_members : int, default=6
    Number of members in the ensemble. More members are usually more accurate, and take longer to
    fit. Each member holds out a different fold of the rows, as in cross-validation. It trains a few
    networks on the other rows, and uses its fold for early stopping and to weight the networks.
column_types : dict or None, default=None
    Types of the columns whose type should not be inferred: ``"number"``, ``"category"``, ``"date"``
    or ``"ignore"``. For ambiguous text, ``"decimal_point"`` and ``"decimal_comma"`` give the format
    of numbers, and ``"day_first"``, ``"month_first"`` and ``"year_first"`` that of dates. The keys
    are column names, or positions if the table has no names.
time_column : column name, "auto" or None, default="auto"
    Column that orders the rows in time. Predictions for rows later than the training data are then
    made as forecasts. The column may hold dates, or numbers such as years. ``"auto"`` uses a column
    of dates if there is one, and None turns forecasting off.
monotonic_cst : array-like of shape (n_features,), dict or None, default=None
    Monotonic constraint for each column: 1 if the prediction must never decrease as the column
    increases, -1 if it must never increase, and 0 for no constraint. A dict maps column names to
    these values. In binary classification, the constraints apply to the probability of the positive
    class. Categorical columns and the time column cannot be constrained.
max_time : float or None, default=None
    Time limit for `fit`, in seconds. When it is reached, the ensemble keeps the members that have
    finished training. If none has, it keeps the best networks trained so far.
random_state : int, numpy.random.RandomState or None, default=None
    Controls the folds, the initial weights and the shuffling. Pass an int for reproducible results.
verbose : bool or int, default=False
    Whether to print the type of each column, and a line for each member when it is trained.
column_types_ : dict
    Inferred or declared type of each column. Durations are reported as ``"date"``.
feature_importances_ : ndarray of shape (n_features_in_,)
    Permutation importance of each column on held-out rows, as a fraction of the total.
held_out_score_ : float
    Out-of-fold estimate of `score`. Each row is predicted only by members that held it out.
time_column_ : column name or None
    Column that orders the rows in time, or None if there is none.
forward_score_ : float or None
    Estimate of `score` for forecasts, from training on earlier rows and testing on later ones. It
    is None without a time column.
n_members_ : int
    Number of members in the fitted ensemble.
stop_reason_ : str
    ``"max_time"`` or ``"callback"`` if training was stopped early, and ``"max_iter"`` otherwise.
X : table of shape (n_samples, n_features)
    The input data, in any form that `fit` accepts and with the same columns. A single row may be a
    dict or a pandas Series. Unseen categories and missing values are allowed.
sample_weight : array-like of shape (n_samples,), default=None
    Weight of each row. None gives equal weights.
"""

with_shared_docs = shared_docs(ESTIMATOR_ENTRIES | by_name(_ENTRIES))
