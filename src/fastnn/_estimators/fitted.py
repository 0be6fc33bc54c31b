"""The model inside an MLP: one network, and the lists of views that users may change."""

from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import FLOAT32, FLOAT64, Floats, MatrixLike, NotFiniteError, as_rows
from fastnn._core import same_items
from fastnn._estimators.inputs import check_inputs, refuse_values
from fastnn._estimators.options import MLPOptions
from fastnn._network import Network
from fastnn._storage import State


class NetworkEstimator(MLPOptions):
    """An estimator whose ``coefs_`` and ``intercepts_`` are views of a `Network`.

    Writing into them changes the network. Replacing one breaks the link, which is noticed
    here and nowhere else.
    """

    coefs_: list[Floats]
    intercepts_: list[Floats]
    n_features_in_: int
    n_outputs_: int
    out_activation_: str
    stop_reason_: str
    validation_scores_: list[float] | None
    validation_loss_curve_: list[float] | None

    @property
    def network_(self) -> Network:
        """The fitted network. It shares its weights with ``coefs_`` and ``intercepts_``."""
        network = self._current_network()
        if network is not self.__dict__.get("_network"):
            self._adopt(network)
        return network

    def hidden_activations(self, X: MatrixLike, layer: int = -1) -> Floats:
        """Return the outputs of a hidden layer: the features that the network has learnt.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        layer : int, default=-1
            0 is the first hidden layer, and -1 the last.

        Returns
        -------
        ndarray of shape (n_samples, n_units)
        """
        return self._answer(X, self._current_network()._hidden_index(layer))

    def input_jacobian(self, X: MatrixLike) -> Floats:
        """Return the derivatives of the outputs by the inputs, in the units of the data.

        A classifier's outputs are probabilities; with two classes, only that of the second.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs, n_features)
        """
        return self._current_network().input_jacobian(check_inputs(self, X, reset=False))

    @classmethod
    def _around(cls, network: Network, parameters: dict[str, Any]) -> Self:
        """Make a fitted estimator around a copy of a network."""
        if not isinstance(network, Network):
            raise TypeError(f"Expected a Network, got {type(network).__name__}.")
        names = network.activations
        implied = {
            "hidden_layer_sizes": network.layer_sizes[1:-1],
            "activation": names[0] if len(set(names)) == 1 else names or "identity",
            "standardize": network._inputs is not None,
        }
        if clash := implied.keys() & parameters.keys():
            raise ValueError(f"The network already decides {' and '.join(sorted(clash))}.")
        estimator = cls(**{"warm_start": True} | parameters | implied)
        estimator._check_parameters()
        estimator._adopt(network._with_weights(network.weights, estimator.dtype))
        estimator._forget_history()
        estimator.n_features_in_ = network.layer_sizes[0]
        return estimator

    @staticmethod
    def _attributes_of(network: Network) -> dict[str, Any]:
        return {
            "_network": network,
            "coefs_": list(network.coefs),
            "intercepts_": list(network.intercepts),
            "n_layers_": len(network.layer_sizes),
            "n_outputs_": network.layer_sizes[-1],
            "out_activation_": network.output,
        }

    def _adopt(self, network: Network) -> None:
        self.__dict__.update(self._attributes_of(network))

    def _forget_history(self) -> None:
        self.t_ = self.n_iter_ = 0
        self.loss_curve_: list[float] = []
        self.validation_scores_ = self.validation_loss_curve_ = None

    def _current_network(self) -> Network:
        """Return the network of ``coefs_`` and ``intercepts_``: a copy, if any was replaced."""
        if "coefs_" not in self.__dict__:
            check_is_fitted(self, "coefs_")
        coefs, intercepts, network = self.coefs_, self.intercepts_, self.__dict__.get("_network")
        if network is None:  # a model put together by hand
            return Network.from_weights(coefs, intercepts, self.activation, self.out_activation_)
        if same_items(coefs, network._coefs) and same_items(intercepts, network._intercepts):
            return network

        names = network.activations
        activation = names[0] if len(set(names)) == 1 else names or self.activation
        changed = Network.from_weights(
            coefs, intercepts, activation, network.output, dtype=network.dtype
        )
        changed._inputs, changed._outputs = network._inputs, network._outputs
        sizes = changed.layer_sizes
        if (sizes[0], sizes[-1]) != (self.n_features_in_, self.n_outputs_):
            raise ValueError(
                f"The shapes of coefs_ give {sizes[0]} inputs and {sizes[-1]} outputs, but the "
                f"model has {self.n_features_in_} and {self.n_outputs_}."
            )
        return changed

    def _answer(self, X: MatrixLike, answer: str | int) -> Floats:
        """Check X and run the forward pass."""
        network = self._current_network()
        X = check_inputs(self, X, reset=False)
        rows = as_rows(X)
        dtype = network._weights.dtype
        if dtype == FLOAT32 and rows.dtype != FLOAT32 and self.dtype is None:
            dtype = FLOAT64  # as NumPy would promote
        try:
            return network._answer(rows, answer, dtype, self.n_threads)
        except NotFiniteError:
            pass
        refuse_values(self, X, dtype)

    def _to_plain(self, state: State) -> State:
        if "coefs_" in state:  # pickling would part the views from their vector
            state["_network"] = self._current_network().__getstate__()
            del state["coefs_"], state["intercepts_"]
        return state

    def _from_plain(self, state: State) -> State:
        if "_network" in state:
            state |= self._attributes_of(Network._from_state(state["_network"]))
        return state
