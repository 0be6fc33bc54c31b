"""Changing an estimator all at once, or not at all."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

# New values for some of an estimator's attributes. ABSENT removes one.
Attributes: TypeAlias = dict[str, Any]
ABSENT: Any = object()


def modified_copy(estimator: Any, changes: Attributes) -> Any:
    """Return a changed estimator that shares all else with this one."""
    other = object.__new__(type(estimator))
    other.__dict__ = attributes = vars(estimator) | changes
    for name, value in changes.items():
        if value is ABSENT:
            del attributes[name]
    return other


def commit(estimator: Any, changes: Attributes, *edits: Callable[[], object]) -> None:
    """Change an estimator's attributes, and edit objects that it holds, in one step.

    Python handles Ctrl-C only between bytecodes. None runs from the first edit to the last change,
    provided that the edits are built-in methods, or partials of them.
    """
    attributes = vars(estimator)
    steps = [*edits, partial(attributes.update, changes)]
    steps += [partial(attributes.pop, name) for name, value in changes.items() if value is ABSENT]
    deque(map(methodcaller("__call__"), steps), maxlen=0)


class SavedRng(NamedTuple):
    """The random stream that a call has left, and the `random_state` that it came from."""

    seed: Any
    rng: np.random.RandomState


_NO_SAVED_RNG: Any = None, None


class Transaction:
    """A training call. Unless it gets as far as `commit`, even its random draws are undone.

    A call that continues training continues the last call's stream. Saving a stream's state
    takes longer than a step on one row, so a call that is sure to draw nothing should say so.
    """

    __slots__ = ("_estimator", "_undo", "rng")

    def __init__(self, estimator: Any, continuing: bool, draws: bool = True) -> None:
        self._estimator, self._undo = estimator, list[Callable[[], object]]()
        seed, left = estimator._saved_rng or _NO_SAVED_RNG
        goes_on = continuing and left is not None and seed == estimator.random_state
        self.rng: np.random.RandomState = (
            left if goes_on else check_random_state(estimator.random_state)
        )
        if draws and self.rng is left:
            self._undo.append(partial(self.rng.set_state, self.rng.get_state(legacy=False)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for undo in self._undo:
            undo()

    def show(self, changes: Attributes) -> None:
        """Let callbacks see some changes early. They too are undone if the call fails."""
        before = {name: vars(self._estimator).get(name, ABSENT) for name in changes}
        self._undo.append(partial(commit, self._estimator, before))
        commit(self._estimator, changes)

    def commit(self, changes: Attributes, *edits: Callable[[], object]) -> None:
        """Make the call's result the fitted model."""
        seed, rng = self._estimator.random_state, self.rng
        if seed is None and rng is check_random_state(None):
            rng = deepcopy(rng)  # NumPy's global generator cannot go into a pickle
        commit(
            self._estimator,
            {**changes, "_saved_rng": SavedRng(seed, rng)},
            *edits,
            self._undo.clear,
        )
