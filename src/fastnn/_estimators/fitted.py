"""The model inside an MLP: one network, and the lists of views that users may change."""

from operator import is_
from typing import Any

from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import FLOAT32, FLOAT64, Floats, MatrixLike, as_rows
from fastnn._estimators.base import Estimator
from fastnn._estimators.inputs import check_inputs, refuse_values
from fastnn._network import Network
from fastnn._storage import State


class NetworkEstimator(Estimator):
    """An estimator whose ``coefs_`` and ``intercepts_`` are views of a `Network`.

    Writing into them changes the network. Replacing one breaks the link, which is noticed
    here and nowhere else.
    """

    activation: Any
    dtype: Any
    n_threads: int | None
    n_features_in_: int

    @property
    def network_(self) -> Network:
        """The fitted network. It shares its weights with ``coefs_`` and ``intercepts_``."""
        network = self._current_network()
        if network is not self.__dict__.get("_network"):
            self._adopt(network)
        return network

    def _adopt(self, network: Network) -> None:
        self._network = network
        self.coefs_, self.intercepts_ = list(network.coefs), list(network.intercepts)
        self.n_layers_, self.n_outputs_ = len(network.layer_sizes), network.layer_sizes[-1]
        self.out_activation_ = network.output

    def _current_network(self) -> Network:
        """Return the network of ``coefs_`` and ``intercepts_``: a copy, if any was replaced."""
        if "coefs_" not in self.__dict__:
            check_is_fitted(self, "coefs_")
        coefs, intercepts, network = self.coefs_, self.intercepts_, self.__dict__.get("_network")
        if network is None:  # a model put together by hand
            return Network.from_weights(coefs, intercepts, self.activation, self.out_activation_)
        if _same(coefs, network._coefs) and _same(intercepts, network._intercepts):
            return network

        names = network.activations
        activation = names[0] if len(set(names)) == 1 else names or self.activation
        changed = Network.from_weights(
            coefs, intercepts, activation, network.output, dtype=network.dtype
        )
        sizes = changed.layer_sizes
        if (sizes[0], sizes[-1]) != (self.n_features_in_, self.n_outputs_):
            raise ValueError(
                f"The shapes of coefs_ give {sizes[0]} inputs and {sizes[-1]} outputs, but the "
                f"model has {self.n_features_in_} and {self.n_outputs_}."
            )
        return changed

    def _answer(self, X: MatrixLike, answer: str) -> Floats:
        """Check X and run the forward pass."""
        network = self._current_network()
        X = check_inputs(self, X, reset=False)
        rows = as_rows(X)
        dtype = network._weights.dtype
        if dtype == FLOAT32 and rows.dtype != FLOAT32 and self.dtype is None:
            dtype = FLOAT64  # as NumPy would promote
        result = network._answer(rows, answer, dtype, self.n_threads)
        if result is None:
            refuse_values(self, X, dtype)
        return result

    def _to_plain(self, state: State) -> State:
        if "coefs_" in state:  # pickling would part the views from their vector
            state["_network"] = self._current_network().__getstate__()
            del state["coefs_"], state["intercepts_"]
        return state

    def _from_plain(self, state: State) -> State:
        if "_network" in state:
            network = Network.__new__(Network)
            network.__setstate__(state["_network"])
            state["_network"] = network
            state["coefs_"], state["intercepts_"] = list(network.coefs), list(network.intercepts)
        return state


def _same(arrays: Any, views: tuple[Floats, ...]) -> bool:
    return len(arrays) == len(views) and all(map(is_, arrays, views))
