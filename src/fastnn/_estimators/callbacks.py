"""scikit-learn's callbacks, in the versions that have them (1.9 and later)."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

from fastnn._basics.arrays import Floats
from fastnn._estimators.adoption import Attributes, updated
from fastnn._estimators.data import Call
from fastnn._estimators.fitted import network_attributes
from fastnn._estimators.sklearn_private import callback_context
from fastnn._model.network import Network, with_weights

try:
    from sklearn.callback import CallbackSupportMixin as CallbackSupport
    from sklearn.callback import with_callbacks
except ImportError:

    class CallbackSupport:  # type: ignore[no-redef]
        """Nothing: an estimator then has no `set_callbacks`."""

    def with_callbacks(method: Any) -> Any:
        """Leave the method as it is."""
        return method


__all__ = ["CallbackSupport", "Callbacks", "with_callbacks"]


class Callbacks:
    """Reports a call as one task, and each epoch or iteration as a subtask of it."""

    def __init__(
        self, estimator: Any, changes: Attributes, network: Network, n_starts: int, call: Call
    ) -> None:
        self._estimator, self._changes, self._network = estimator, changes, network
        (X, y, weights, *_), self._open = call, None
        shared = {"estimator": estimator, "X": X, "y": y}
        self._at_begin, self._at_end = (
            shared | {"metadata": _metadata(estimator, hook, weights)}
            for hook in ("on_fit_task_begin", "on_fit_task_end")
        )
        self._root = callback_context(estimator, n_starts * int(estimator.max_iter))
        self._root.call_on_fit_task_begin(**self._at_begin)

    def begin(self) -> Any:
        """Open a subtask."""
        subtask = self._root.subcontext(task_name="iteration")
        self._open = subtask.call_on_fit_task_begin(**self._at_begin)
        return subtask

    def end(self, copy_weights: Callable[[], Floats]) -> bool:
        """Close it, and say whether a callback asks to stop."""
        subtask, self._open = self._open or self.begin(), None
        return subtask.call_on_fit_task_end(
            **self._at_end, reconstruction_attributes=lambda: self._fitted_to(copy_weights())
        )

    def _fitted_to(self, weights: Floats) -> Attributes:
        """Return what makes a copy of the estimator predict with these weights."""
        state = self._changes.get("_state", self._estimator._state)
        network = with_weights(self._network, weights, self._network.dtype)
        changes = self._changes | network_attributes(network, state)
        return {"__dict__": updated(self._estimator, changes)}  # some attributes may have to go

    def finish(self) -> None:
        """Close the whole task, once the estimator is fitted."""
        self._root.call_on_fit_task_end(**self._at_end, reconstruction_attributes={})


def _metadata(estimator: Any, hook: str, weights: Any) -> Any:
    """Offer the weights to a hook. From 1.10, routing refuses them unless a callback has asked."""
    if weights is None:
        return {}
    is_routing = get_config()["enable_metadata_routing"]
    if is_routing and isinstance(estimator.get_metadata_routing(), MetadataRouter):
        return process_routing(estimator, "fit", sample_weight=weights)["callback"][hook]
    return {"sample_weight": weights}
