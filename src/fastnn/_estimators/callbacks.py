"""scikit-learn's callbacks, in the versions that have them (1.9 and later)."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

from fastnn._basics.arrays import Floats
from fastnn._estimators.data import FitArguments
from fastnn._estimators.fitted import network_attributes, progress_attributes
from fastnn._estimators.sklearn_private import callback_context, has_callbacks
from fastnn._estimators.transaction import ABSENT, Attributes
from fastnn._model.network import with_weights
from fastnn._train.stopping import Monitor
from fastnn._train.subnetwork import Subnetwork

try:
    from sklearn.callback import CallbackSupportMixin as CallbackSupport
    from sklearn.callback import with_callbacks
except ImportError:

    class CallbackSupport:  # type: ignore[no-redef]
        """Nothing: an estimator then has no `set_callbacks`."""

    def with_callbacks(method: Any) -> Any:
        """Leave the method as it is."""
        return method


__all__ = ["CallbackSupport", "Callbacks", "Reporter", "routes_metadata", "with_callbacks"]

_HOOKS = ("on_fit_task_begin", "on_fit_task_end")


class Callbacks:
    """Reports a call as one task, and each epoch, iteration or member as a subtask of it."""

    def __init__(self, estimator: Any, n_subtasks: int, call: FitArguments) -> None:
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

    def end(self, so_far: Callable[[], Attributes]) -> bool:
        """Close it, and say whether a callback asks to stop. One may ask for the model `so_far`."""

        def present() -> Attributes:
            return {name: value for name, value in so_far().items() if value is not ABSENT}

        subtask, self._open = self._open or self.begin(), None
        return subtask.call_on_fit_task_end(**self._at_end, reconstruction_attributes=present)

    def finish(self) -> None:
        """Close the whole task, once the estimator is fitted."""
        self._root.call_on_fit_task_end(**self._at_end, reconstruction_attributes={})


class Reporter(NamedTuple):
    """The `Observer` that shows an MLP's training to its callbacks."""

    callbacks: Callbacks
    mlp: Any
    part: Subnetwork

    def begin(self) -> None:
        """Open a subtask."""
        self.callbacks.begin()

    def end(self, monitor: Monitor, copy_weights: Callable[[], Floats]) -> bool:
        """Close it, and say whether to stop."""
        return self.callbacks.end(lambda: self._so_far(monitor, copy_weights()))

    def _so_far(self, monitor: Monitor, weights: Floats) -> Attributes:
        mlp, whole = self.mlp, self.part.whole
        network = self.part.show(weights, with_weights(whole, whole.weights))
        return {
            **network_attributes(network, mlp._fitted_state),
            **progress_attributes(mlp, monitor),
            "loss_": monitor.losses[-1],
            "loss_curve_": mlp.loss_curve_ + monitor.losses,
        }


def routes_metadata(estimator: Any) -> bool:
    """Say whether callbacks can ask for arguments of `fit`, as they can from scikit-learn 1.10."""
    is_routing = get_config()["enable_metadata_routing"] and has_callbacks(estimator)
    return is_routing and isinstance(estimator.get_metadata_routing(), MetadataRouter)


def _route(estimator: Any, call: FitArguments) -> Any:
    """Return each hook's metadata. Without routing, callbacks take only the sample weights."""
    offered = {"sample_weight": call.weights}
    if not routes_metadata(estimator):
        return dict.fromkeys(_HOOKS, {} if call.weights is None else offered)
    if call.validation is not None:
        offered |= zip(("X_val", "y_val", "sample_weight_val"), call.validation, strict=False)
    offered = {name: value for name, value in offered.items() if value is not None}
    return process_routing(estimator, "fit", **offered, **(call.metadata or {}))["callback"]
