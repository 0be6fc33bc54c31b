"""scikit-learn's callbacks, in the versions that have them (1.9 and later)."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

from fastnn._basics.arrays import Floats
from fastnn._estimators.data import FitArguments
from fastnn._estimators.fitted import History, MLPState, network_attributes, progress_attributes
from fastnn._estimators.holdout import Split
from fastnn._estimators.sklearn_private import callback_context, has_callbacks
from fastnn._estimators.transaction import ABSENT, Attributes
from fastnn._model.network import with_weights
from fastnn._train.stopping import Monitor

try:
    from sklearn.callback import CallbackSupportMixin as CallbackSupport
    from sklearn.callback import with_callbacks
except ImportError:

    class CallbackSupport:  # type: ignore[no-redef]
        """An empty mixin, so that an estimator has no `set_callbacks`."""

    def with_callbacks(method: Any) -> Any:
        """Leave the method as it is."""
        return method


__all__ = ["CallbackObserver", "CallbackSupport", "Callbacks", "routes_metadata", "with_callbacks"]

_HOOKS = ("on_fit_task_begin", "on_fit_task_end")


class Callbacks:
    """Reports a call as one task, and each epoch, iteration or member as a subtask of it."""

    def __init__(self, estimator: BaseEstimator, n_subtasks: int, call: FitArguments) -> None:
        self._open = None
        shared, routed = {"estimator": estimator, "X": call.X, "y": call.y}, _route(estimator, call)
        self._at_begin, self._at_end = (shared | {"metadata": routed[hook]} for hook in _HOOKS)
        self._root = callback_context(estimator, n_subtasks)
        self._root.call_on_fit_task_begin(**self._at_begin)

    def begin(self) -> Any:
        """Open a subtask."""
        subtask = self._root.subcontext(task_name="iteration")
        self._open = subtask.call_on_fit_task_begin(**self._at_begin)
        return subtask

    def end(self, get_attributes: Callable[[], Attributes]) -> bool:
        """Close the subtask, and say whether a callback asks to stop.

        `get_attributes` returns the fitted attributes so far. It runs only if a callback needs
        them.
        """

        def present() -> Attributes:
            return {name: value for name, value in get_attributes().items() if value is not ABSENT}

        subtask, self._open = self._open or self.begin(), None
        return subtask.call_on_fit_task_end(**self._at_end, reconstruction_attributes=present)

    def finish(self) -> None:
        """Close the whole task, once the estimator is fitted."""
        self._root.call_on_fit_task_end(**self._at_end, reconstruction_attributes={})


class CallbackObserver(NamedTuple):
    """The `Observer` that reports an MLP's training to its callbacks."""

    callbacks: Callbacks
    split: Split
    state: MLPState
    history: History

    def begin(self) -> None:
        """Open a subtask."""
        self.callbacks.begin()

    def end(self, monitor: Monitor, copy_weights: Callable[[], Floats]) -> bool:
        """Close the subtask, and say whether a callback asks to stop."""
        return self.callbacks.end(lambda: self._attributes(monitor, copy_weights()))

    def _attributes(self, monitor: Monitor, weights: Floats) -> Attributes:
        whole = self.split.subnetwork.whole
        network = self.split.subnetwork.copy_into(weights, with_weights(whole, whole.weights))
        return {
            **network_attributes(network, self.state),
            **progress_attributes(self.history, monitor),
            "loss_": monitor.losses[-1],
            "loss_curve_": self.history.losses + monitor.losses,
        }


def routes_metadata(estimator: BaseEstimator) -> bool:
    """Say whether callbacks can ask for arguments of `fit`, as they can from scikit-learn 1.10."""
    is_routing = get_config()["enable_metadata_routing"] and has_callbacks(estimator)
    return is_routing and isinstance(estimator.get_metadata_routing(), MetadataRouter)


def _route(estimator: BaseEstimator, call: FitArguments) -> Any:
    """Return each hook's metadata. Without routing, callbacks take only the sample weights."""
    metadata = {"sample_weight": call.weights}
    if not routes_metadata(estimator):
        return dict.fromkeys(_HOOKS, {} if call.weights is None else metadata)
    if call.validation is not None:
        metadata |= zip(("X_val", "y_val", "sample_weight_val"), call.validation, strict=False)
    metadata["jacobian"] = call.jacobian
    metadata = {name: value for name, value in metadata.items() if value is not None}
    return process_routing(estimator, "fit", **metadata, **(call.metadata or {}))["callback"]
