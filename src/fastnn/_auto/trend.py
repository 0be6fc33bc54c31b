"""Ridge regressions that extrapolate one target past the end of its history.

Each is a structural time series model: a level that follows a random walk, a slope, seasonal
harmonics, and the table's other features. They differ in these choices, which forward validation
then weighs:

* whether they fit the target or its logarithm;
* whether they fit it whole, or its residual from the networks' prediction at a fixed time;
* how freely the level moves, and how much more recent rows weigh;
* how much of the slope is extended.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from fastnn._basics.arrays import Floats, Indices

# The unit of time is the range of the training rows.
_HALF_LIVES = (np.inf, 0.25, 0.08)
_LEVEL_PENALTIES = (1.0, 0.03)  # on a change of level, per unit of weight in its bin
_EXTENSIONS = (0.0, 0.5, 1.0)
_MAX_BINS = 48
MAX_LOG = 100.0
_SLOPE_PENALTY, _NO_PENALTY = 0.01, 1e-6
# A trend, and then its extension, must each lower the forward error to this fraction.
_MAX_ERROR_RATIO = 0.98
_MAX_AVERAGED, _WEIGHT_POWER = 12, 8


class TrendInputs(NamedTuple):
    """The inputs of the trend regressions, for some rows."""

    regressors: Floats  # the first column is 1
    sloped: Floats  # the leading regressors, which each have a slope in time
    time: Floats  # since the origin, and so negative in the history
    base: Floats  # the networks' prediction, with the time fixed at the origin

    def design(self) -> Floats:
        """Return the matrix that a trend's coefficients apply to."""
        return np.hstack([self.regressors, self.sloped * self.time[:, None]])


class Trends(NamedTuple):
    """Some trends of one target, with an entry for each in every array."""

    coefs: Floats
    is_log: np.ndarray
    uses_base: np.ndarray
    extension: Floats
    log_origin: float  # The link function is log(target - log_origin).
    log_floor: float  # Lower targets are raised to this before the logarithm.

    def predict(self, inputs: TrendInputs) -> Floats:
        """Return a column for each trend."""
        base = np.where(self.is_log, self.log(inputs.base)[:, None], inputs.base[:, None])
        linked = inputs.design() @ self.coefs.T + base * self.uses_base
        linked[:, self.is_log] = np.exp(linked[:, self.is_log].clip(max=MAX_LOG)) + self.log_origin
        return linked

    def log(self, values: Floats) -> Floats:
        """Apply the logarithmic link, or return zeros if the target has none."""
        if np.isnan(self.log_origin):
            return np.zeros_like(values)
        return np.log(np.maximum(values, self.log_floor) - self.log_origin)

    def take(self, chosen: np.ndarray) -> "Trends":
        """Return some of the trends."""
        return Trends._make([*(array[chosen] for array in self[:4]), *self[4:]])


def log_link(y: Floats, zero: float, is_signed: bool) -> tuple[float, float]:
    """Return the origin and the floor of a scaled target's logarithm, or NaN if it has none."""
    if is_signed or not np.ptp(y):
        return np.nan, np.nan
    lowest, mean = y.min() - zero, y.mean() - zero
    if lowest > 1e-9 * mean:
        return zero, zero + lowest / 2
    return zero - 0.1 * mean, zero


def fit_trends(
    history: TrendInputs,
    y: Floats,
    weights: Floats,
    penalties: Floats,
    link: tuple[float, float],
    quantile: float | None,
) -> Trends:
    """Fit every candidate trend. The first is the baseline: the networks' prediction alone.

    `penalties` has an entry for each regressor but the first. The trends estimate the mean, or else
    a `quantile`.
    """
    blank = Trends(np.empty(0), np.empty(0), np.empty(0), np.empty(0), *link)
    forms = [(False, False), (False, True), (True, False), (True, True)]  # is_log, uses_base
    forms = forms[:2] if np.isnan(link[0]) else forms
    linked = {False: (y, history.base), True: (blank.log(y), blank.log(history.base))}
    responses = np.column_stack([linked[log][0] - base * linked[log][1] for log, base in forms])
    is_log = np.array([log for log, _ in forms])

    steps, n_regressors = _level_steps(history.time), history.regressors.shape[1]
    design, width = np.hstack([history.design(), steps]), n_regressors + history.sloped.shape[1]
    on_slopes = np.full(width - n_regressors - 1, _SLOPE_PENALTY)
    on_steps = np.full(steps.shape[1], weights.sum() * steps.shape[1] / _MAX_BINS**2)
    fixed_penalties = np.concatenate([[_NO_PENALTY], penalties, [_NO_PENALTY], on_slopes])

    coefs, kinds = [np.zeros(width)], [(False, True, 0.0)]
    for half_life in _HALF_LIVES:
        recent = weights * 0.5 ** (-history.time / half_life)
        weighted = design.T * recent
        gram, moments = weighted @ design, weighted @ responses
        for level_penalty in _LEVEL_PENALTIES:
            ridge = np.diag(np.append(fixed_penalties, level_penalty * on_steps))
            solutions = np.linalg.solve(gram + ridge, moments)
            residuals = responses - design @ solutions
            solutions[0] += _offsets(residuals, linked[True][0], recent, is_log, quantile)
            for i, extension in product(range(len(forms)), _EXTENSIONS):
                level, slopes = np.split(solutions[:width, i], [n_regressors])
                coefs.append(np.append(level, extension * slopes))
                kinds.append((*forms[i], extension))
    are_log, use_base, extensions = map(np.array, zip(*kinds, strict=True))
    return Trends(np.array(coefs), are_log, use_base, extensions, *link)


def weigh_trends(trends: Trends, losses: Floats) -> tuple[Indices, Floats]:
    """Return the trends with the lowest forward losses, and their weights in a mean.

    A mean of several is steadier than the one that happened to win.
    """
    losses, is_extended = losses.clip(1e-12), trends.extension > 0
    if losses.min() > _MAX_ERROR_RATIO * losses[0]:
        return np.array([0]), np.ones(1)
    if losses[is_extended].min() > _MAX_ERROR_RATIO * losses[~is_extended].min():
        losses = np.where(is_extended, np.inf, losses)
    chosen = np.argsort(losses, kind="stable")[:_MAX_AVERAGED]
    weights = (losses.min() / losses[chosen]) ** _WEIGHT_POWER
    return chosen, weights / weights.sum()


def _level_steps(time: Floats) -> Floats:
    """Return a basis for a random walk: each column rises from -1 to 0 across a bin of the history.

    All are zero from the origin on, so the intercept is the last level.
    """
    n_bins = int(np.clip(len(np.unique(time)) - 1, 1, _MAX_BINS))
    bins = time / (-time.min() or 1) * n_bins
    return (bins[:, np.newaxis] + np.arange(n_bins)).clip(-1, 0)


def _offsets(
    residuals: Floats, log_y: Floats, weights: Floats, is_log: np.ndarray, quantile: float | None
) -> Floats:
    """Return the intercept shifts that make the least-squares fits estimate a mean or quantile."""
    if quantile is not None:
        order = residuals.argsort(axis=0)
        below = (weights[order].cumsum(axis=0) < quantile * weights.sum()).sum(axis=0)
        return np.sort(residuals, axis=0)[below.clip(max=len(weights) - 1), np.arange(len(below))]
    # exp(mean log y) is below the mean of y, so the fitted total is raised to the true one.
    fitted = np.exp((log_y[:, np.newaxis] - residuals * is_log).clip(-MAX_LOG, MAX_LOG))
    return np.log(weights @ np.exp(log_y) / (weights @ fitted))
