"""What several restarts' posteriors say together about new rows, before any noise.

Each network is linearised in its weights (PRML 5.168), which makes its outputs Gaussian. The
predictive distribution is an equal mixture of those Gaussians.
"""

from typing import NamedTuple

import numpy as np

from fastnn._analysis.evidence import Posterior
from fastnn._basics.arrays import Floats, Rows
from fastnn._basics.memory import check_fits


class Mixture(NamedTuple):
    """The restarts of a fit. The methods' `answers` are theirs: restarts by rows by outputs."""

    posteriors: list[Posterior]
    usual_spread: Floats  # the variance between their answers for the training rows

    def variance(self, rows: Rows, answers: Floats) -> Floats:
        """Return an array of rows by outputs."""
        within = np.mean([posterior.variance(rows) for posterior in self.posteriors], axis=0)
        return within + self._disagreement(answers)

    def covariance(self, rows: Rows, answers: Floats) -> Floats:
        """Return an array of rows by rows by outputs, with `variance` on its diagonal."""
        count, n_rows, n_outputs = answers.shape
        result = np.zeros((n_outputs, n_rows, n_rows))
        # A sum of factors times their own transposes stays symmetric and semidefinite.
        factors = np.empty((n_outputs, n_rows, self._n_weights + 1))
        for posterior, offset in zip(self.posteriors, self._offsets(answers), strict=True):
            factors[:, :, -1] = offset.T
            for block, k, changes in posterior.changes(rows, posterior.root()):
                factors[k, block, :-1] = changes
            for matrix, factor in zip(result, factors, strict=True):
                matrix += factor @ factor.T
        result /= count
        return np.moveaxis(result, 0, -1)

    def draw(self, rows: Rows, answers: Floats, n_draws: int, rng: np.random.RandomState) -> Floats:
        """Return an array of rows by outputs by draws. The rows do not affect what is drawn."""
        picks = rng.randint(len(answers), size=n_draws)
        centres = answers.mean(axis=0) + self._offsets(answers)
        result = np.moveaxis(centres, 0, -1).take(picks, axis=-1)
        for pick in np.unique(picks):
            posterior, draws = self.posteriors[pick], np.flatnonzero(picks == pick)
            steps = posterior.root() @ rng.standard_normal((self._n_weights, len(draws)))
            for block, k, changes in posterior.changes(rows, steps):
                result[block[:, np.newaxis], k, draws] += changes
        return result

    def check_covariance_fits(self, n_rows: int) -> None:
        """Refuse a covariance that is too large for memory."""
        n_outputs = len(self.usual_spread)
        n_numbers = n_rows * ((n_outputs + 1) * n_rows + n_outputs * self._n_weights)
        self._check_fits(n_numbers, n_rows, f"The covariance of {n_rows:,} rows")

    def check_draws_fit(self, n_rows: int, n_draws: int) -> None:
        """Refuse draws that are too large for memory, with their noise."""
        n_numbers = n_draws * (3 * n_rows * len(self.usual_spread) + 3 * self._n_weights)
        self._check_fits(n_numbers, n_rows, f"A sample of {n_draws:,} draws at {n_rows:,} rows")

    def _check_fits(self, n_numbers: int, n_rows: int, what: str) -> None:
        answers = len(self.posteriors) * n_rows * len(self.usual_spread)
        check_fits(8 * (n_numbers + 4 * answers + 4 * self._n_weights**2), what)  # and a root

    @property
    def _n_weights(self) -> int:
        return len(self.posteriors[0].covariance)

    def _disagreement(self, answers: Floats) -> Floats:
        """Return how far one more restart would lie from the mean, as a variance."""
        count = len(answers)
        unusual = np.maximum(answers.var(axis=0) - self.usual_spread, 0)
        return unusual * (count + 1) / max(count - 1, 1)

    def _offsets(self, answers: Floats) -> Floats:
        """Return the answers less their mean, rescaled to have the variance of `_disagreement`."""
        wanted, found = self._disagreement(answers), answers.var(axis=0)
        ratio = np.divide(wanted, found, out=np.zeros_like(found), where=found > 0)
        return (answers - answers.mean(axis=0)) * np.sqrt(ratio)
