"""What all the estimators share: parameter checks, all-or-nothing calls, and pickling."""

import inspect
from copy import copy, deepcopy
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state

from fastnn._core import same_items
from fastnn._files.atomic import PathLike
from fastnn._files.models import save
from fastnn._storage import State, stamp, unstamp


@cache
def defaults(cls: Any) -> dict[str, Any]:
    """Return the default of each of a class's parameters."""
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


class Estimator(BaseEstimator):
    """The base of every fastnn estimator."""

    _parameter_constraints: dict[str, list[Any]]
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def save(self, path: PathLike) -> None:
        """Write the model to a file that holds no pickle, for `fastnn.load`.

        Parameters
        ----------
        path : str or path-like
            Used as given, with no suffix added. A file there is replaced whole or not at all.
        """
        save(self, path)

    def to_sklearn(self) -> Any:
        """Copy the fitted model into scikit-learn's estimator of the same name.

        What scikit-learn cannot express is refused by name. The scaling of `standardize` is
        folded into the weights.

        Returns
        -------
        estimator
            With the same predictions. If it trains on, its optimiser starts afresh.
        """
        from fastnn._estimators.exchange import to_sklearn  # it imports every estimator

        return to_sklearn(self)

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Do a constructor's work, given its `locals()`."""
        for name in self._parameter_constraints:
            if name in arguments:
                setattr(self, name, arguments[name])

    def _check_parameters(self) -> bool:
        """Validate the parameters, and say so, unless they are the objects that passed before."""
        values = tuple(map(self.__dict__.get, self._parameter_constraints))
        if same_items(values, self.__dict__.get("_valid_parameters", ())):
            return False
        self._validate_params()
        self._check_combination()
        self._valid_parameters = values
        return True

    def _check_combination(self) -> None:
        """Refuse parameters that are each valid, but make no sense together."""

    def _all_or_nothing(self, continuing: bool, draws: bool = True) -> "_Attempt":
        """Return the context of a training call, which yields its random generator.

        Saving the generator's state takes longer than a step on one row, so a call that is
        sure to draw nothing should say so.
        """
        return _Attempt(self, continuing, draws)

    def __getstate__(self) -> State:
        state = self.__dict__.copy()
        state.pop("_valid_parameters", None)
        return stamp(self._to_plain(state))

    def __setstate__(self, stamped: State) -> None:
        state = unstamp(stamped)
        # Training changes these in place. They may be another model's, after a shallow copy,
        # or read-only, after joblib has mapped them from a file.
        for name, value in state.items():
            if name.endswith("_") and isinstance(value, list | np.ndarray):
                state[name] = copy(value) if isinstance(value, list) else np.array(value)
        if "_stream" in state and state["_stream"][1] is not state.get("random_state"):
            state["_stream"] = deepcopy(state["_stream"])
        # A parameter that is newer than the pickle takes its default.
        cls: type = type(self)
        self.__dict__.update(defaults(cls) | self._from_plain(state))

    def _to_plain(self, state: State) -> State:
        """Replace objects of private classes with built-in values and arrays."""
        return state

    def _from_plain(self, state: State) -> State:
        """Undo `_to_plain`."""
        return state


class _Attempt:
    """A training call that leaves no trace on the estimator if it fails.

    The block must rebind attributes, and change their objects in place only once nothing can
    fail. A call that continues training also continues the last call's random stream.
    """

    __slots__ = ("_attributes", "_estimator", "_stream", "_stream_state")

    def __init__(self, estimator: Estimator, continuing: bool, draws: bool) -> None:
        self._estimator, self._attributes = estimator, estimator.__dict__.copy()
        seed, stream = self._attributes.get("_stream", (None, None))
        if continuing and stream is not None and seed == estimator.random_state:
            self._stream = stream
        else:
            self._stream = check_random_state(estimator.random_state)
        at_risk = draws and self._stream is stream
        self._stream_state = self._stream.get_state(legacy=False) if at_risk else None

    def __enter__(self) -> np.random.RandomState:
        return self._stream

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        estimator, stream = self._estimator, self._stream
        if failure is not None:
            estimator.__dict__ = self._attributes
            if self._stream_state is not None:
                stream.set_state(self._stream_state)
            return
        if estimator.random_state is None and stream is check_random_state(None):
            stream = deepcopy(stream)  # NumPy's global generator cannot go into a pickle
        estimator.__dict__["_stream"] = (estimator.random_state, stream)
