"""Every private name of scikit-learn that fastnn uses. Nothing public serves for any of them."""

from copy import deepcopy
from typing import Any

# Users' code catches the errors of these constraints, and the estimator checks expect them.
from sklearn.utils._param_validation import Hidden as Hidden
from sklearn.utils._param_validation import Interval as Interval
from sklearn.utils._param_validation import Options as Options
from sklearn.utils._param_validation import StrOptions as StrOptions

# What scikit-learn attaches to tie a model to the program around it.
TIES = (
    "_skl_callbacks",
    "_skl_callbacks_to_teardown",
    "_callback_fit_ctx",
    "_parent_callback_ctx",
    "_metadata_request",
)


def validate_parameters(estimator: Any) -> None:
    """Check an estimator's parameters against its `_parameter_constraints`."""
    estimator._validate_params()


def has_callbacks(estimator: Any) -> bool:
    """Say whether `set_callbacks` has given an estimator any."""
    return hasattr(estimator, "_skl_callbacks")


def callback_context(estimator: Any, n_subtasks: int) -> Any:
    """Set an estimator's callbacks up, and return the context of the whole fit."""
    return estimator._init_callback_context(max_subtasks=n_subtasks)


def label_binarizer(mlp: Any) -> Any:
    """Return the label coder of scikit-learn's fitted MLPClassifier."""
    return mlp._label_binarizer


def equip(mlp: Any, binarizer: Any) -> None:
    """Give scikit-learn's MLP what it sets on a first fit only, and reads on every later call."""
    mlp._best_coefs, mlp._best_intercepts = deepcopy((mlp.coefs_, mlp.intercepts_))
    mlp._no_improvement_count = 0
    if binarizer is not None:
        mlp._label_binarizer = binarizer
