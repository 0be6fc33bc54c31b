"""What all the estimators share: parameter checks, and stored state."""

from __future__ import annotations

from copy import copy, deepcopy
from inspect import getattr_static
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from fastnn._basics.arrays import same_values
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.parameters import defaults
from fastnn._estimators.sklearn_private import (
    CONTEXT_ATTRIBUTES,
    CachedSignatureEstimator,
    validate_parameters,
)
from fastnn._estimators.to_sklearn import convert_linear, counterpart
from fastnn._estimators.transaction import Attributes, SavedRng
from fastnn._files.migrations import migrated
from fastnn._files.models import save
from fastnn._files.state import State, require, require_count, stamp, unstamp
from fastnn._files.streams import Target

# Private attributes, which are never stored under these names.
_PRIVATE = ("_fitted_state", "_saved_rng", "_valid_parameters", "_params")


@with_shared_docs
class Estimator(CachedSignatureEstimator):
    """The base of every fastnn estimator.

    Public attributes are stored under their own names. All other results of training are in one
    record, `_fitted_state`, which each subclass stores under keys of its own.
    """

    _parameter_constraints: dict[str, list[Any]]
    _takes_many_targets = False
    _fitted_state: Any = None
    _saved_rng: SavedRng | None = None
    _valid_parameters: tuple[Any, ...] = ()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def save(self, path: Target, *, training_state: bool = True) -> None:
        """Save the model to a file, which `fastnn.load` can read. The file contains no pickle.

        Parameters
        ----------
        <path>
        training_state : bool, default=True
            Whether to save the optimiser's state and the learning curves of an MLP or a
            `Perceptron`. Without them, the file is smaller and the predictions are the same, but
            further training starts with a new optimiser. It has no effect on the other estimators.
        """
        state = self.__getstate__()
        if not training_state:
            self._drop_training_state(state)
        save(
            self,
            {key: value for key, value in state.items() if key not in CONTEXT_ATTRIBUTES},
            path,
        )

    def to_sklearn(self) -> Any:
        """Convert the fitted model to the scikit-learn estimator of the same name.

        Only `MLPClassifier`, `MLPRegressor` and `Perceptron` can be converted. The scaling of
        `standardize` is merged into the weights.

        Returns
        -------
        estimator
            A copy with the same predictions. Further training starts with a new optimiser.

        Raises
        ------
        TypeError
            If scikit-learn has no such estimator, as for `BayesianMLPRegressor` and AutoMLP.
        ValueError
            If the model uses an option that scikit-learn does not support.
        """
        return self._convert(counterpart(type(self)))

    def _convert(self, sklearn_class: type) -> BaseEstimator:
        return convert_linear(self, sklearn_class)

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Set each parameter as an attribute, given the constructor's `locals()`."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _check_parameters(self) -> bool:
        """Validate the parameters if any has been replaced since the last time, and say if so."""
        if same_values(self.__dict__, self._parameter_constraints, self._valid_parameters):
            return False
        values = tuple(map(vars(self).get, self._parameter_constraints))
        self._valid_parameters = ()
        validate_parameters(self)
        self._check_combination()
        self._valid_parameters = values
        return True

    def _check_combination(self) -> None:
        """Raise ValueError for parameters that are each valid, but are incompatible."""

    def __getstate__(self) -> State:
        state = {name: value for name, value in vars(self).items() if name not in _PRIVATE}
        if self._saved_rng is not None:
            state["_stream"] = (self._saved_rng.seed, self._saved_rng.rng)
        self._store_fitted_state(state)
        return stamp(state)

    def __setstate__(self, stamped: State) -> None:
        state = unstamp(migrated(stamped))
        # Training changes lists and arrays in place, so they are copied. They may belong to another
        # model after a shallow copy, or be read-only after joblib has mapped them from a file.
        for name, value in state.items():
            if name.endswith("_") and isinstance(value, list | np.ndarray):
                state[name] = copy(value) if isinstance(value, list) else np.array(value)
        if (pair := state.pop("_stream", None)) is not None:
            is_parameter = pair[1] is state.get("random_state")
            state["_saved_rng"] = SavedRng(*(pair if is_parameter else deepcopy(pair)))
        private = self._restore_fitted_state(state)
        # A parameter that is newer than the pickle takes its default.
        cls: type = type(self)
        self.__dict__.update(defaults(cls) | state | private)

    def _store_fitted_state(self, state: State) -> None:
        """Write the record into stored state."""
        raise NotImplementedError

    def _restore_fitted_state(self, state: State) -> Attributes:
        """Remove the record's keys from stored state, and return the attributes they represent."""
        raise NotImplementedError

    def _drop_training_state(self, state: State) -> None:
        """Take any optimiser out of stored state, and put empty lists in place of its curves."""

    @classmethod
    def _check_stored(cls, state: State) -> None:
        """Raise ValueError if stored state is invalid. `fit` validates the parameters."""
        for key in state:
            hides_a_method = hasattr(getattr_static(cls, key, None), "__get__")
            require(not hides_a_method and key not in _PRIVATE, key)
        if "_stream" in state:
            require(isinstance(state["_stream"][1], np.random.RandomState), "the random state")
        require_count(state, "t_")
        if "feature_names_in_" in state and "n_features_in_" in state:
            shape = np.shape(state["feature_names_in_"])
            require(shape == (state["n_features_in_"],), "feature_names_in_")
