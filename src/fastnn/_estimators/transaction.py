"""Changes an estimator atomically: all of a call takes effect, or none of it."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from operator import call
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

# New values for some of an estimator's attributes. ABSENT removes one.
Attributes: TypeAlias = dict[str, Any]
ABSENT: Any = object()
_Estimator = TypeVar("_Estimator", bound=BaseEstimator)


def modified_copy(estimator: _Estimator, changes: Attributes) -> _Estimator:
    """Return a shallow copy of an estimator, with some attributes changed."""
    other = object.__new__(type(estimator))
    other.__dict__ = attributes = vars(estimator) | changes
    for name, value in changes.items():
        if value is ABSENT:
            del attributes[name]
    return other


def commit(estimator: BaseEstimator, changes: Attributes, *edits: Callable[[], object]) -> None:
    """Change an estimator's attributes, and edit objects that it holds, in one atomic step.

    Python handles Ctrl-C only between bytecodes. No bytecode runs from the first edit to the last
    change, provided that the edits are built-in methods, or partials of them.
    """
    attributes = vars(estimator)
    steps: list[Any] = [*edits, partial(attributes.update, changes)]
    steps += [partial(attributes.pop, name) for name, value in changes.items() if value is ABSENT]
    deque(map(call, steps), maxlen=0)


class SavedRng(NamedTuple):
    """The random generator after the last call, and the `random_state` that it came from."""

    seed: Any
    rng: np.random.RandomState


_NO_SAVED_RNG: Any = None, None


class Seeded(Protocol):
    """An estimator whose random generator is kept from one call to the next."""

    random_state: Any
    _saved_rng: SavedRng | None


class Transaction:
    """One training call. If it fails before `commit`, even its random draws are undone.

    A call that continues training reuses the last call's generator. Saving a generator's state
    takes longer than a step on one row, so a call that draws nothing should pass ``draws=False``.
    """

    __slots__ = ("_estimator", "_undo", "rng")
    _undo: list[Callable[[], object]]

    def __init__(self, estimator: Seeded, continuing: bool, draws: bool = True) -> None:
        self._estimator, self._undo = estimator, []
        seed, saved = estimator._saved_rng or _NO_SAVED_RNG
        reuses_saved = continuing and saved is not None and seed == estimator.random_state
        self.rng: np.random.RandomState = (
            saved if reuses_saved else check_random_state(estimator.random_state)
        )
        if draws and self.rng is saved:
            self._undo.append(partial(self.rng.set_state, self.rng.get_state(legacy=False)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for undo in self._undo:
            undo()

    def preview(self, changes: Attributes) -> None:
        """Let callbacks see some changes early. They too are undone if the call fails."""
        before = {name: vars(self._estimator).get(name, ABSENT) for name in changes}
        self._undo.append(partial(commit, self._estimator, before))
        commit(self._estimator, changes)

    def commit(self, changes: Attributes, *edits: Callable[[], object]) -> None:
        """Make the call's result the fitted model."""
        seed, rng = self._estimator.random_state, self.rng
        if seed is None and rng is check_random_state(None):
            rng = deepcopy(rng)  # NumPy's global generator must not be shared with a pickle.
        commit(
            self._estimator,
            {**changes, "_saved_rng": SavedRng(seed, rng)},
            *edits,
            self._undo.clear,
        )
