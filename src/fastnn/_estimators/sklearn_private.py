"""All the private names of scikit-learn that fastnn uses. None has a public equivalent."""

from copy import deepcopy
from functools import cache
from typing import Any

from sklearn.base import BaseEstimator

# Users' code catches the errors of these constraints, and the estimator checks expect them.
from sklearn.utils._param_validation import Hidden as Hidden
from sklearn.utils._param_validation import Interval as Interval
from sklearn.utils._param_validation import Options as Options
from sklearn.utils._param_validation import StrOptions as StrOptions
from sklearn.utils.validation import _check_monotonic_cst

# scikit-learn sets these to link a model to the running program, so model files omit them.
CONTEXT_ATTRIBUTES = (
    "_skl_callbacks",
    "_skl_callbacks_to_teardown",
    "_callback_fit_ctx",
    "_parent_callback_ctx",
    "_metadata_request",
)


class CachedSignatureEstimator(BaseEstimator):
    """Inspects the constructor once. Doing so in every `get_params` is a tenth of a small fit."""

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()


def validate_parameters(estimator: BaseEstimator) -> None:
    """Check an estimator's parameters against its `_parameter_constraints`."""
    estimator._validate_params()


def check_monotonic_cst(estimator: BaseEstimator, monotonic_cst: Any) -> Any:
    """Validate an array or dict of constraints as gradient boosting does, and return an array."""
    return _check_monotonic_cst(estimator, monotonic_cst)


def has_callbacks(estimator: BaseEstimator) -> bool:
    """Say whether `set_callbacks` has given an estimator any."""
    return hasattr(estimator, "_skl_callbacks")


def callback_context(estimator: BaseEstimator, n_subtasks: int) -> Any:
    """Set an estimator's callbacks up, and return the context of the whole fit."""
    return estimator._init_callback_context(max_subtasks=n_subtasks)


def label_binarizer(mlp: BaseEstimator) -> Any:
    """Return the `LabelBinarizer` of scikit-learn's fitted MLPClassifier."""
    return mlp._label_binarizer


def set_training_state(mlp: BaseEstimator, binarizer: Any) -> None:
    """Set the attributes that scikit-learn's MLP creates in a first fit and reads in later ones."""
    mlp._best_coefs, mlp._best_intercepts = deepcopy((mlp.coefs_, mlp.intercepts_))
    mlp._no_improvement_count = 0
    if binarizer is not None:
        mlp._label_binarizer = binarizer
