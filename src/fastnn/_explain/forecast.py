"""The rescale rule for an AutoMLP's trends.

A prediction is G(t, u), where t is the row's time, and u holds the networks' prediction and the
trends' regressors. Unless t is past the training rows, G just returns the networks' prediction.
The difference between two rows is split between t and u by their exact Shapley values: each is
changed with the other held at either row's value, and the two changes are averaged. The part of t
goes to the time column. With t fixed, G is a small network, and the rule divides the part of u.
"""

from typing import Any

import numpy as np

from fastnn._auto.cycles import harmonics
from fastnn._auto.features import Features
from fastnn._auto.forecast import MAX_HORIZON, Forecaster, LaterRows, OutputForecast
from fastnn._auto.trend import MAX_LOG, Trends
from fastnn._basics.arrays import Floats, Indices
from fastnn._explain.steps import Elementwise, pairs


class Forecast:
    """The step from the networks' mean prediction to the forecast, for one block of rows."""

    @staticmethod
    def n_pair_values(forecaster: Forecaster) -> int:
        """Count the numbers that one output of a pair of rows needs."""
        n_trends = max((len(each.weights) for each in forecaster.forecasts), default=0)
        return n_trends and n_trends + len(forecaster.regressors.positions)

    def __init__(
        self,
        forecaster: Forecaster,
        later: LaterRows,
        features: Features,
        columns: Indices,
        out: Floats,
    ) -> None:
        self._forecaster, self._later, self._features, self._out = forecaster, later, features, out
        positions = forecaster.regressors.positions
        self._columns = np.append(columns[positions], forecaster.timeline.column)
        self._regressors = features.columns(positions)
        seasons = harmonics(later.times, forecaster.cycles)[0]
        self._is_later = np.isin(np.arange(features.n_rows), later.indices)
        self._horizons = np.zeros((features.n_rows, 1))
        self._horizons[later.indices, 0] = later.horizons.clip(max=MAX_HORIZON)
        self._seasons = np.zeros((features.n_rows, seasons.shape[1]))
        self._seasons[later.indices] = seasons

    def forward(self, values: Floats) -> Floats:
        """Return the predictions, with forecasts for the later rows."""
        return self._forecaster.forecast(self._later, self._features, values)

    def backward(self, multipliers: Floats, values: Floats, n: int) -> Floats:
        """Add the contributions of the time and the regressors, and return the networks' part."""
        multipliers = np.broadcast_to(multipliers, (n, len(values) - n, *multipliers.shape[2:]))
        secants = []
        for k, forecast in enumerate(self._forecaster.forecasts):
            secant, changes = self._split(forecast, values[:, [k]], n)
            added = np.einsum("ibo,ibj->jio", multipliers[..., k], changes)
            np.add.at(self._out.swapaxes(0, 1), self._columns, added)
            secants.append(secant)
        return multipliers * np.stack(secants, axis=-1)[:, :, np.newaxis]

    def _split(self, forecast: OutputForecast, base: Floats, n: int) -> tuple[Floats, Floats]:
        """Return each pair's multiplier for `base`, and the regressors' and the time's parts."""
        trends, weights = forecast.trends, forecast.weights
        link, inverse_link = _links(trends)
        # A trend's coefficients are for 1, the regressors and the seasons, and then their slopes.
        ends = np.cumsum([1, self._regressors.shape[1], self._seasons.shape[1], 1])
        intercept, level, seasonal, drift, slope = np.split(trends.coefs.T, ends)
        slope = np.pad(slope, [(0, len(level) - len(slope)), (0, 0)])
        of_time = intercept + self._seasons @ seasonal + self._horizons * drift
        of_rest = self._regressors @ level + link.function(base) * trends.uses_base
        rest = list(zip(pairs(of_rest, n), pairs(self._regressors @ slope, n), strict=True))
        base_secants = link.secants(*pairs(base, n)) * trends.uses_base

        secant: Any = 0
        on_regressors: Any = 0
        totals = []  # G(t, u_x) + G(t, u_b), for t_x and for t_b
        times = (pairs(each, n) for each in (self._is_later, self._horizons, of_time))
        for is_later, horizon, offset in zip(*times, strict=True):
            a, b = (offset + fixed + horizon * sloped for fixed, sloped in rest)
            m = inverse_link.secants(a, b) * weights * is_later[..., np.newaxis]
            secant = secant + (m * base_secants).sum(axis=-1) + ~is_later
            on_regressors = on_regressors + m @ level.T + horizon * (m @ slope.T)
            total = ((inverse_link.function(a) + inverse_link.function(b)) * weights).sum(axis=-1)
            totals.append(np.where(is_later, total, np.add(*pairs(base[:, 0], n))))
        changes = on_regressors * np.subtract(*pairs(self._regressors, n))
        return secant / 2, np.dstack([changes, totals[0] - totals[1]]) / 2


def _links(trends: Trends) -> tuple[Elementwise, Elementwise]:
    """Return the link functions of the trends and their inverses, each along a last axis."""
    is_log, origin, floor = trends.is_log, trends.log_origin, trends.log_floor
    link = Elementwise(
        lambda y: np.where(is_log, trends.log(y), y),
        lambda y: np.where(is_log, (y > floor) / (np.maximum(y, floor) - origin), 1),
    )
    inverse = Elementwise(
        lambda a: np.where(is_log, np.exp(a.clip(max=MAX_LOG)) + origin, a),
        lambda a: np.where(is_log, np.exp(a.clip(max=MAX_LOG)) * (a < MAX_LOG), 1),
    )
    return link, inverse
