"""scikit-learn's callbacks, in the versions that have them (1.9 and later)."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

from fastnn._arrays import Floats
from fastnn._network import Network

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

    def __init__(self, estimator: Any, n_iterations: int, X: Any, y: Any, weights: Any) -> None:
        self._estimator, self._open = estimator, None
        shared = {"estimator": estimator, "X": X, "y": y}
        self._at_begin, self._at_end = (
            shared | {"metadata": _metadata(estimator, hook, weights)}
            for hook in ("on_fit_task_begin", "on_fit_task_end")
        )
        self._root = estimator._init_callback_context(max_subtasks=n_iterations)
        self._root.call_on_fit_task_begin(**self._at_begin)

    def follow(self, network: Network) -> None:
        """Take the weights from now on to be those of a network like this."""
        self._network = network

    def begin(self) -> Any:
        """Open a subtask."""
        subtask = self._root.subcontext(task_name="iteration")
        self._open = subtask.call_on_fit_task_begin(**self._at_begin)
        return subtask

    def end(self, copy_weights: Callable[[], Floats]) -> bool:
        """Close it, and say whether a callback asks to stop."""
        subtask, self._open = self._open or self.begin(), None
        return subtask.call_on_fit_task_end(
            **self._at_end,
            reconstruction_attributes=lambda: self._estimator._attributes_of(
                self._network._with_weights(copy_weights())
            ),
        )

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
