"""The error surface: a model's loss on some data, as a function of its weights (PRML 5.2)."""

from __future__ import annotations

import operator
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.sparse.linalg import LinearOperator

from fastnn._analysis.diagnosis import Diagnosis, diagnose, softmax_symmetries
from fastnn._analysis.lanczos import largest_eigenpairs
from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike, as_numbers, not_finite_error
from fastnn._basics.blas import single_threaded_blas
from fastnn._basics.docstrings import shared_docs
from fastnn._model.docs import NETWORK_ENTRIES
from fastnn._model.examples import as_examples
from fastnn._model.network import Network, architecture_of
from fastnn._train.local import Local
from fastnn._train.objective import check_dense
from fastnn._train.problem import Problem

_MATRIX_FREE = "hessian_operator() or eigen(k)"


@shared_docs(NETWORK_ENTRIES)
class ErrorSurface:
    """A model's loss on a data set as a function of its weights, with its gradient and Hessian.

    Use it to check whether training reached a minimum, or to pass the loss to another optimiser.
    The loss is the weighted mean of the rows' losses, plus an L2 penalty. The penalty is
    ``alpha / 2`` times the sum of the squared ``coefs_``, divided by the sum of the sample weights.
    If the model was fitted with a `jacobian`, the error of the derivatives is not included.

    Everything is computed in float64, and the model is never changed. The data is not copied, so do
    not modify it while you use the surface. For the theory, see Bishop, *Pattern Recognition and
    Machine Learning* (2006), sections 5.2 and 5.4.

    Parameters
    ----------
    model : MLPClassifier, MLPRegressor or Network
        A fitted model.
    <X>
    y : array-like
        The class labels or target values, in the form that the model's `fit` or `Network.loss`
        accepts.
    sample_weight : array-like of shape (n_samples,), default=None
        Weight of each row. None gives equal weights.
    alpha : float, default=None
        Strength of the L2 penalty. None means the model's `alpha`, or 0 for a `Network`.

    Attributes
    ----------
    weights : ndarray of shape (n_weights,)
        A copy of the model's weights: all the matrices, flattened row by row, followed by all the
        bias vectors.

    Examples
    --------
    The line y = 2x + 1 fits these points exactly, so its weights are a minimum.

    >>> from fastnn import ErrorSurface, Network
    >>> line = Network.from_weights([[[2.0]]], [[1.0]])
    >>> surface = ErrorSurface(line, [[-1], [1]], [-1, 3])
    >>> surface.value(), surface.value([0, 0])
    (0.0, 2.5)
    >>> surface.diagnose().verdict
    'minimum'
    """

    __module__ = "fastnn"

    def __init__(
        self,
        model: Any,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        alpha: float | None = None,
    ) -> None:
        if isinstance(model, Network):
            examples = as_examples(X, y, sample_weight, model.layer_sizes, model.output, FLOAT64)
            problem, rows = Problem(model), Local(examples)
        elif hasattr(model, "_fitted_problem"):
            problem, rows = model._fitted_problem(X, y, sample_weight)
        else:
            raise TypeError(f"Expected a fastnn MLP or Network, got {type(model).__name__}.")
        if alpha is not None:
            problem = problem._replace(alpha=alpha)
        if not 0 <= problem.alpha < np.inf:
            raise ValueError(f"alpha must be finite and not negative, got {problem.alpha}.")
        architecture_of(problem.network).check_differentiable()
        self._network, self._objective = problem.network, rows.objective(problem)
        self._lock = threading.Lock()  # All calls use the objective's one workspace.
        self.weights = problem.network.weights.astype(FLOAT64)

    def value(self, w: ArrayLike | None = None) -> float:
        """Compute the loss.

        Parameters
        ----------
        <w>

        Returns
        -------
        float
        """
        with self._lock:
            return self._objective.value(self._point(w))

    def gradient(self, w: ArrayLike | None = None) -> Floats:
        """Compute the gradient of the loss. It is NaN if the loss overflows.

        Parameters
        ----------
        <w>

        Returns
        -------
        ndarray of shape (n_weights,)
        """
        return self.value_and_gradient(w)[1]

    def value_and_gradient(self, w: ArrayLike | None = None) -> tuple[float, Floats]:
        """Compute the loss and its gradient, for ``scipy.optimize.minimize(..., jac=True)``.

        Parameters
        ----------
        <w>

        Returns
        -------
        loss : float
            The loss.
        gradient : ndarray of shape (n_weights,)
            Its gradient.
        """
        with self._lock:
            return self._objective.value_and_gradient(self._point(w))

    def hessian_operator(self, w: ArrayLike | None = None) -> LinearOperator:
        """Return the exact Hessian as a linear operator, without forming the matrix.

        Each Hessian-vector product uses Pearlmutter's method, and takes about three times as long
        as a gradient.

        Parameters
        ----------
        <w>

        Returns
        -------
        scipy.sparse.linalg.LinearOperator of shape (n_weights, n_weights)
        """
        point = self._point(w).copy()

        def multiply(v: Floats) -> Floats:
            with self._lock:
                return self._objective.hessian_product(point, self._vector(np.ravel(v), "v"))

        return LinearOperator((len(point), len(point)), multiply, multiply, dtype=FLOAT64)

    def hessian(self, w: ArrayLike | None = None) -> Floats:
        """Compute the exact Hessian matrix, with one Hessian-vector product for each weight.

        Parameters
        ----------
        <w>

        Returns
        -------
        ndarray of shape (n_weights, n_weights)

        Raises
        ------
        ValueError
            If there are more than 10,000 weights.
        """
        point = self._point(w)
        check_dense(len(point), "The Hessian", _MATRIX_FREE)
        matrix = np.eye(len(point))
        with self._lock:
            for i, row in enumerate(matrix):
                row[:] = self._objective.hessian_product(point, row)
                matrix[:i, i] = row[:i]  # This removes the asymmetry due to rounding.
        return matrix

    def gauss_newton(self, w: ArrayLike | None = None) -> Floats:
        """Compute the Gauss-Newton (outer product) approximation of the Hessian.

        It omits the second derivatives of the logits with respect to the weights, and so is
        positive semi-definite. Like `hessian`, it supports at most 10,000 weights.

        Parameters
        ----------
        <w>

        Returns
        -------
        ndarray of shape (n_weights, n_weights)
        """
        point = self._point(w)
        check_dense(len(point), "The Gauss-Newton matrix", _MATRIX_FREE)
        return np.ascontiguousarray(self._objective.gauss_newton(point))

    def eigen(self, k: int | None = None, w: ArrayLike | None = None) -> tuple[Floats, Floats]:
        """Compute the eigenvalues and eigenvectors of the Hessian.

        Parameters
        ----------
        k : int, default=None
            Number of largest eigenvalues to compute, by Lanczos iteration, which does not form the
            matrix. None computes all of them from `hessian`, which supports at most 10,000 weights.
        <w>

        Returns
        -------
        values : ndarray of shape (k,)
            The eigenvalues in descending order, each repeated according to its multiplicity.
        vectors : ndarray of shape (n_weights, k)
            The corresponding eigenvectors, as orthonormal columns.
        """
        point = self._point(w)
        if k is not None and not 1 <= operator.index(k) <= len(point):
            raise ValueError(
                f"k must be between 1 and the number of weights, {len(point)}, got {k}."
            )
        # Lanczos keeps over 2k vectors, and at least 20. It saves nothing if they span the space.
        if k is None or max(2 * k + 1, 20) >= len(point):
            values, vectors = linalg.eigh(self.hessian(point), overwrite_a=True)
            order = np.argsort(values)[::-1][:k]
            return values[order], vectors[:, order]
        with single_threaded_blas:
            return largest_eigenpairs(self.hessian_operator(point), operator.index(k))

    def quadratic(self, w: ArrayLike | None = None) -> Quadratic:
        """Return the quadratic (second-order Taylor) approximation of the loss around `w`.

        Parameters
        ----------
        <w>

        Returns
        -------
        Quadratic
            A callable that evaluates the approximation at a vector of weights. It has the
            attributes ``center``, ``value``, ``gradient`` and ``hessian``, which is a linear
            operator.
        """
        point = self._point(w).copy()
        return Quadratic(point, *self.value_and_gradient(point), self.hessian_operator(point))

    def diagnose(
        self, w: ArrayLike | None = None, *, gradient_tol: float = 1e-4, flat_tol: float = 1e-8
    ) -> Diagnosis:
        """Determine whether `w` is a minimum, a saddle point, a maximum or none of these.

        It computes the full Hessian, and so supports at most 10,000 weights.

        Parameters
        ----------
        <w>
        gradient_tol : float, default=1e-4
            The point is stationary if no component of the gradient is larger than this.
        flat_tol : float, default=1e-8
            A direction is flat if its eigenvalue is at most this fraction of the largest, in
            absolute value.

        Returns
        -------
        Diagnosis
            The result, which prints as a summary. Its attributes include ``verdict``,
            ``gradient_norm``, ``largest_eigenvalue``, ``smallest_eigenvalue``, ``condition_number``
            and ``n_flat``.
        """
        if not (gradient_tol >= 0 and flat_tol >= 0):
            raise ValueError("gradient_tol and flat_tol must not be negative.")
        hessian = self.hessian(w)
        symmetries = softmax_symmetries(architecture_of(self._network))
        return diagnose(self.gradient(w), hessian, symmetries, gradient_tol, flat_tol)

    def _point(self, w: ArrayLike | None) -> Floats:
        return self._vector(self.weights if w is None else w, "w")

    def _vector(self, values: ArrayLike, name: str) -> Floats:
        vector = np.require(as_numbers(values, name), FLOAT64, ["C", "A"])
        expected = self._network.weights.shape
        if vector.shape != expected:
            raise ValueError(f"{name} must have shape {expected}, got {vector.shape}.")
        if not np.isfinite(vector).all():
            raise not_finite_error(name, FLOAT64)
        return vector


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The second-order Taylor expansion of an error surface around `center`."""

    center: Floats
    value: float
    gradient: Floats
    hessian: LinearOperator

    def __call__(self, w: ArrayLike) -> float:
        """Evaluate the expansion at the weight vector `w`."""
        if np.shape(w) != self.center.shape:
            raise ValueError(f"w must have shape {self.center.shape}, got {np.shape(w)}.")
        step = np.asarray(w) - self.center
        return float(self.value + step @ (self.gradient + 0.5 * (self.hessian @ step)))
