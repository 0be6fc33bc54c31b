"""The predictive distribution of several restarts' posteriors, without the observation noise.

Each network is linearised in its weights (PRML 5.168), which makes its outputs Gaussian. The
predictive distribution is an equal mixture of those Gaussians.
"""

from typing import NamedTuple

import numpy as np

from fastnn._analysis.evidence import Posterior
from fastnn._basics.arrays import Floats, Rows
from fastnn._basics.memory import check_fits


class Mixture(NamedTuple):
    """The posteriors of a fit's restarts.

    The methods take the restarts' `predictions`, of shape (n_restarts, n_rows, n_outputs).
    """

    posteriors: list[Posterior]
    usual_spread: Floats  # the mean variance between restarts on the training rows

    def variance(self, rows: Rows, predictions: Floats) -> Floats:
        """Return the predictive variance, of shape (n_rows, n_outputs)."""
        within = np.mean([posterior.variance(rows) for posterior in self.posteriors], axis=0)
        return within + self._between_variance(predictions)

    def covariance(self, rows: Rows, predictions: Floats) -> Floats:
        """Return an array of shape (n_rows, n_rows, n_outputs), with `variance` on its diagonal."""
        count, n_rows, n_outputs = predictions.shape
        result = np.zeros((n_outputs, n_rows, n_rows))
        # A sum of factors times their own transposes stays symmetric and semidefinite.
        factors = np.empty((n_outputs, n_rows, self._n_weights + 1))
        for posterior, offset in zip(self.posteriors, self._offsets(predictions), strict=True):
            factors[:, :, -1] = offset.T
            for block, k, changes in posterior.output_deltas(rows, posterior.covariance_sqrt()):
                factors[k, block, :-1] = changes
            for matrix, factor in zip(result, factors, strict=True):
                matrix += factor @ factor.T
        result /= count
        return np.moveaxis(result, 0, -1)

    def draw(
        self, rows: Rows, predictions: Floats, n_draws: int, rng: np.random.RandomState
    ) -> Floats:
        """Sample outputs, of shape (n_rows, n_outputs, n_draws).

        The sampled weights do not depend on `rows`, so a seed fixes the sampled functions.
        """
        components = rng.randint(len(predictions), size=n_draws)
        centres = predictions.mean(axis=0) + self._offsets(predictions)
        result = np.moveaxis(centres, 0, -1).take(components, axis=-1)
        for component in np.unique(components):
            posterior, draws = self.posteriors[component], np.flatnonzero(components == component)
            normals = rng.standard_normal((self._n_weights, len(draws)))
            deltas = posterior.covariance_sqrt() @ normals
            for block, k, changes in posterior.output_deltas(rows, deltas):
                result[block[:, np.newaxis], k, draws] += changes
        return result

    def check_covariance_fits(self, n_rows: int) -> None:
        """Raise MemoryError if the covariance of so many rows is too large."""
        n_outputs = len(self.usual_spread)
        n_numbers = n_rows * ((n_outputs + 1) * n_rows + n_outputs * self._n_weights)
        self._check_fits(n_numbers, n_rows, f"The covariance of {n_rows:,} rows")

    def check_draws_fit(self, n_rows: int, n_draws: int) -> None:
        """Raise MemoryError if so many draws, and their noise, are too large."""
        n_numbers = n_draws * (3 * n_rows * len(self.usual_spread) + 3 * self._n_weights)
        self._check_fits(n_numbers, n_rows, f"A sample of {n_draws:,} draws at {n_rows:,} rows")

    def _check_fits(self, n_numbers: int, n_rows: int, what: str) -> None:
        n_predictions = len(self.posteriors) * n_rows * len(self.usual_spread)
        # The last term is for the square root of a posterior's covariance.
        check_fits(8 * (n_numbers + 4 * n_predictions + 4 * self._n_weights**2), what)

    @property
    def _n_weights(self) -> int:
        return len(self.posteriors[0].covariance)

    def _between_variance(self, predictions: Floats) -> Floats:
        """Estimate the variance of a further restart about the mean, beyond `usual_spread`."""
        count = len(predictions)
        excess = np.maximum(predictions.var(axis=0) - self.usual_spread, 0)
        return excess * (count + 1) / max(count - 1, 1)

    def _offsets(self, predictions: Floats) -> Floats:
        """Centre the predictions, and rescale them to have the variance `_between_variance`."""
        target, observed = self._between_variance(predictions), predictions.var(axis=0)
        ratio = np.divide(target, observed, out=np.zeros_like(observed), where=observed > 0)
        return (predictions - predictions.mean(axis=0)) * np.sqrt(ratio)
