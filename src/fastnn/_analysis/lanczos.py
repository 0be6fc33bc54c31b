"""The largest eigenvalues of a symmetric operator, however often each is repeated."""

import numpy as np
from scipy.linalg import eigh, norm, qr
from scipy.sparse.linalg import LinearOperator

from fastnn._basics.arrays import Floats
from fastnn._basics.memory import check_fits

_TOLERANCE = 1e-14  # on a residual, as a share of the operator's norm


def largest_eigenpairs(operator: LinearOperator, k: int) -> tuple[Floats, Floats]:
    """Return k eigenvalues, the largest first, and their vectors.

    This is block Lanczos iteration with thick restarts. From one start, as in ARPACK, the
    iteration sees only one vector of each eigenspace, so it takes k starts.
    """
    order = operator.shape[0]
    room = min(8 * k + 20, order)
    check_fits(8 * order * (2 * room + 8 * k), f"The search for {k} eigenvectors")
    basis, images = np.empty((2, room, order))
    projected, used, largest = np.zeros((room, room)), 0, 0.0
    block: Floats = np.random.default_rng(0).standard_normal((k, order))
    for _ in range(10 * order):
        new = slice(used, used + len(block))
        for _ in range(2):  # the block may be all but dependent, and then once is not enough
            block = qr(_outside(basis[:used], block).T, mode="economic")[0].T
        basis[new], used = block, new.stop
        images[new] = [operator @ vector for vector in basis[new]]
        if not np.isfinite(images[new]).all():
            raise ValueError("The Hessian is not finite at these weights.")
        projected[new, :used] = images[new] @ basis[:used].T
        values, mixtures = eigh(projected[:used, :used], lower=True, driver="ev")
        values, mixtures = values[::-1], mixtures.T[::-1].copy()
        largest = max(largest, abs(values).max())

        vectors = mixtures[:k] @ basis[:used]
        misses = mixtures[:k] @ images[:used] - values[:k, np.newaxis] * vectors
        residuals = _outside(basis[:used], misses)
        block = residuals[[norm(each) > _TOLERANCE * largest for each in residuals]]
        if not len(block) or used == order:
            return values[:k], vectors.T
        if room == order:
            block = block[: room - used]
        elif used + len(block) > room:
            best = mixtures[: 2 * k + 8]
            basis[: len(best)], images[: len(best)] = best @ basis[:used], best @ images[:used]
            used = len(best)
            projected[:used, :used] = np.diag(values[:used])
    raise np.linalg.LinAlgError(f"The {k} largest eigenvalues did not converge.")


def _outside(basis: Floats, vectors: Floats) -> Floats:
    """Remove from each row its part in the span of some orthonormal rows."""
    return vectors - (vectors @ basis.T) @ basis
