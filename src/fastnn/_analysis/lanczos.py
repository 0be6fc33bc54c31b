"""The largest eigenvalues of a symmetric operator, however often each is repeated."""

import numpy as np
from scipy.linalg import eigh, norm, qr
from scipy.sparse.linalg import LinearOperator

from fastnn._basics.arrays import Floats
from fastnn._basics.memory import check_fits

_TOLERANCE = 1e-14  # for the norm of a residual, relative to the operator's norm


def largest_eigenpairs(operator: LinearOperator, k: int) -> tuple[Floats, Floats]:
    """Return the k largest eigenvalues in descending order, and their eigenvectors as columns.

    This is block Lanczos iteration with thick restarts, from k random vectors. SciPy 1.17 has no
    substitute, as measured on Hessians of about 300 weights. `eigsh` starts from one vector, so it
    can silently miss copies of a repeated eigenvalue (errors of 7% of the largest). `lobpcg` finds
    them, but at tol=1e-12 it takes up to 8 times as many products and can stall at relative
    residuals of 1e-8, where this function reaches 2e-15.
    """
    n = operator.shape[0]
    max_basis = min(8 * k + 20, n)
    check_fits(8 * n * (2 * max_basis + 8 * k), f"The search for {k} eigenvectors")
    basis, products = np.empty((2, max_basis, n))
    projected, used, operator_norm = np.zeros((max_basis, max_basis)), 0, 0.0
    block: Floats = np.random.default_rng(0).standard_normal((k, n))
    for _ in range(10 * n):
        new = slice(used, used + len(block))
        for _ in range(2):  # One pass is not enough if the block is nearly rank-deficient.
            block = qr(_orthogonalize(basis[:used], block).T, mode="economic")[0].T
        basis[new], used = block, new.stop
        products[new] = [operator @ vector for vector in basis[new]]
        if not np.isfinite(products[new]).all():
            raise ValueError("The Hessian is not finite at these weights.")
        projected[new, :used] = products[new] @ basis[:used].T
        values, ritz_coefs = eigh(projected[:used, :used], lower=True, driver="ev")
        values, ritz_coefs = values[::-1], ritz_coefs.T[::-1].copy()
        operator_norm = max(operator_norm, abs(values).max())

        vectors = ritz_coefs[:k] @ basis[:used]
        residuals = ritz_coefs[:k] @ products[:used] - values[:k, np.newaxis] * vectors
        residuals = _orthogonalize(basis[:used], residuals)
        block = residuals[[norm(each) > _TOLERANCE * operator_norm for each in residuals]]
        if not len(block) or used == n:
            return values[:k], vectors.T
        if max_basis == n:
            block = block[: max_basis - used]
        elif used + len(block) > max_basis:
            best = ritz_coefs[: 2 * k + 8]
            basis[: len(best)], products[: len(best)] = best @ basis[:used], best @ products[:used]
            used = len(best)
            projected[:used, :used] = np.diag(values[:used])
    raise np.linalg.LinAlgError(f"The {k} largest eigenvalues did not converge.")


def _orthogonalize(basis: Floats, vectors: Floats) -> Floats:
    """Subtract from each row of `vectors` its projection on the orthonormal rows of `basis`."""
    return vectors - (vectors @ basis.T) @ basis
