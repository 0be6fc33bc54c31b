"""Rolling-origin validation: training on the rows before an origin, and testing on later ones."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtri, stdtrit

from fastnn._auto.cycles import harmonics, repeating_cycles
from fastnn._auto.features import Features
from fastnn._auto.fitted_ensemble import FittedEnsemble
from fastnn._auto.forecast import Forecaster, OutputForecast, Regressors, widening_factors
from fastnn._auto.member import Member
from fastnn._auto.task import FoldSplit, Task
from fastnn._auto.timeline import Timeline
from fastnn._auto.trend import TrendInputs, Trends, fit_trends, log_link, weigh_trends
from fastnn._basics.arrays import Floats, Indices
from fastnn._basics.blas import single_threaded_blas

_ORIGINS = (0.8, 0.65, 0.5)  # as the fraction of the rows that come before each
_TEST_SIZE = 0.25  # the fraction of the rows that one origin is tested on
_MAX_ROWS, _MAX_REGRESSORS, _MAX_SLOPED = 20_000, 200, 64  # limits on the trends' inputs
_PENALTY = 0.1  # The ridge penalty. That of a harmonic is multiplied by its order squared.
# These are the grids of a, b and c in `widening_factors`. a is the growth over one test range.
_WIDENING_SIZES, _WIDENING_POWERS = np.geomspace(0.03, 1000, 40), (0.25, 0.5, 0.75, 1.0)
_DEVIATION_POWERS = (1.0, 0.5, 0.0)
_MAX_ERRORS = 4000  # The widening is fitted to at most this many errors.
# The forward errors are optimistic, since the origins are few and also selected the trends.
_WIDENING_MARGIN = 1.4
_MIN_DEGREES_OF_FREEDOM = 2

TrainOn: TypeAlias = Callable[[list[FoldSplit]], list[Member]]


class ForwardTest(NamedTuple):
    """The rows after one origin, and what was predicted for them."""

    rows: Indices
    predictions: Floats


class _Origin(NamedTuple):
    """The rows before and after a point in time, and predictions with the time fixed there."""

    position: float
    earlier: Indices
    later: Indices
    features: Features  # of the earlier rows and then the later ones
    predictions: Floats  # in the same order


class ForwardValidation:
    """Tests an ensemble, and trends on top of it, on rows that are later than those they saw."""

    def __init__(self, task: Task, ensemble: FittedEnsemble, n_threads: int | None) -> None:
        assert task.timeline is not None
        self._task, self._ensemble, self._n_threads = task, ensemble, n_threads
        self._timeline: Timeline = task.timeline
        self._positions = task.timeline.position(task.times)
        rows = task.training_rows
        self._positions[rows[self._positions[rows] > 1]] = np.nan  # These times are mistyped.
        rows = rows[self._positions[rows] <= 1]
        targets = task.targets.for_target_encoding(task.targets.for_networks(task.y[rows]))
        cycles = task.encoder.columns[task.timeline.column].cycles
        self._cycles = repeating_cycles(task.times[rows], targets, cycles)
        self._level = task.timeline.level_positions(task.encoder, self._cycles)

    def fit(
        self, train_on: TrainOn, n_members: int, importances: Floats
    ) -> tuple[Forecaster, list[ForwardTest]]:
        """Return the forecaster, and the predictions that test it. Those for X_val come last.

        `train_on` trains a network like the members on each split. `importances` has an entry
        for each feature.
        """
        task, origins = self._task, self._earlier_origins(train_on, n_members)
        later = task.validation_rows[self._positions[task.validation_rows] > 1]
        end = self._origin(1.0, later, self._ensemble, task.training_rows)
        origins += [end] if len(later) else []

        tests = [ForwardTest(o.later, o.predictions[len(o.earlier) :].copy()) for o in origins]
        regressors, forecasts = self._regressors(importances), []
        with single_threaded_blas:
            for k in range(0 if task.targets.y_scaling is None else task.targets.n_outputs):
                forecast, predictions = self._forecast(regressors, origins, end, k)
                forecasts.append(forecast)
                for test, column in zip(tests, predictions, strict=True):
                    test.predictions[:, k] = column
        last_level = self._level_at(1.0)
        return Forecaster(self._timeline, self._cycles, last_level, regressors, forecasts), tests

    def _earlier_origins(self, train_on: TrainOn, n_members: int) -> list[_Origin]:
        """Train a network for each origin. A classifier has no trends, so one origin scores it."""
        rows, n_origins = self._task.training_rows, -(-n_members // 2)
        positions = self._positions[rows]
        fractions = _ORIGINS[: 1 if self._task.targets.y_scaling is None else n_origins]
        ranges = _test_ranges(positions[positions == positions], fractions)
        splits = [self._split(rows[positions <= start]) for start in ranges]
        return [
            self._origin(start, rows[(start < positions) & (positions <= end)], member, training)
            for (start, end), (training, _), member in zip(
                ranges.items(), splits, train_on(splits), strict=True
            )
        ]

    def _split(self, rows: Indices) -> FoldSplit:
        """Hold out one fold of the rows for early stopping, as for a member."""
        folds = self._task.folds[rows]
        is_held_out = folds == folds.min() if np.ptp(folds) else np.arange(len(rows)) % 5 == 0
        return FoldSplit(rows[~is_held_out], rows[is_held_out])

    def _origin(
        self, position: float, later: Indices, model: FittedEnsemble | Member, training: Indices
    ) -> _Origin:
        task, rng = self._task, np.random.default_rng(0)
        earlier = task.training_rows[self._positions[task.training_rows] <= position]
        earlier = np.sort(rng.permutation(earlier)[:_MAX_ROWS])
        later = later if position == 1 else np.sort(rng.permutation(later)[:_MAX_ROWS])
        features = task.features_for(training).take(np.append(earlier, later))
        features = features.with_columns(self._level, self._level_at(position))
        model = FittedEnsemble(task.encoder, model.networks, model.weights, task.targets.y_scaling)
        predictions = model.mean(features, self._n_threads)
        return _Origin(position, earlier, later, features, predictions)

    def _level_at(self, position: float) -> Floats:
        """Return the time column's non-seasonal features, at the position of a training row."""
        row = np.flatnonzero(self._positions == position)[:1]
        return self._task.features.take(row).columns(self._level)[0]

    def _regressors(self, importances: Floats) -> Regressors:
        """Choose the most important features of the other columns. Categories get slopes too.

        A monotonic column acts only through the networks, since a trend could reverse its effect.
        """
        encoder = self._task.encoder
        owners = np.repeat(np.arange(len(encoder.columns)), np.diff(encoder.bounds))
        order = np.argsort(-importances, kind="stable")
        is_free = True if self._task.signs is None else self._task.signs[order] == 0
        order = order[is_free & (owners[order] != self._timeline.column)][:_MAX_REGRESSORS]
        is_sloped = np.isin(owners[order], encoder.categories)
        is_sloped &= is_sloped.cumsum() <= _MAX_SLOPED
        return Regressors(np.append(order[is_sloped], order[~is_sloped]), int(is_sloped.sum()))

    def _forecast(
        self, regressors: Regressors, origins: list[_Origin], end: _Origin, k: int
    ) -> tuple[OutputForecast, list[Floats]]:
        """Return the final forecast of output k, and its predictions from each origin."""
        task, quantile = self._task, self._quantile(k)
        fits = [self._fit_trends(regressors, origin, k) for origin in origins]
        candidates = [trends.predict(inputs) for trends, inputs in fits]
        losses = [
            _losses(task.y[origin.later, k], predictions, task.weights_of(origin.later), quantile)
            for origin, predictions in zip(origins, candidates, strict=True)
        ]
        trends = fits[-1][0] if origins[-1] is end else self._fit_trends(regressors, end, k)[0]
        chosen, weights = weigh_trends(trends, np.mean(losses, axis=0))
        predictions: list[Floats] = [each[:, chosen] @ weights for each in candidates]
        widening = self._widening(origins, predictions, k)
        return OutputForecast(trends.take(chosen), weights, widening), predictions

    def _quantile(self, k: int) -> float | None:
        name, levels, _ = self._task.targets.loss
        if name != "quantile":
            return None
        return float(np.broadcast_to(levels, self._task.targets.n_outputs)[k])

    def _fit_trends(
        self, regressors: Regressors, origin: _Origin, k: int
    ) -> tuple[Trends, TrendInputs]:
        """Fit the trends to the rows before an origin. Return them, and the rows after it."""
        task, rows, n = self._task, np.append(origin.earlier, origin.later), len(origin.earlier)
        seasons, orders = harmonics(task.times[rows], self._cycles)
        time = self._positions[rows] - origin.position
        inputs = regressors.inputs(origin.features, seasons, time, origin.predictions[:, k])
        history, test = TrendInputs(*(a[:n] for a in inputs)), TrendInputs(*(a[n:] for a in inputs))

        penalties = _PENALTY * np.append(np.ones(len(regressors.positions)), orders**2)
        y_scaling, weights = task.targets.y_scaling, task.weights_of(origin.earlier)
        link = log_link(task.y[task.training_rows, k], y_scaling.zero()[k], y_scaling.is_signed[k])
        y, weights = task.y[origin.earlier, k], weights / weights.mean()
        return fit_trends(history, y, weights, penalties, link, self._quantile(k)), test

    def _widening(self, origins: list[_Origin], predictions: list[Floats], k: int) -> Floats:
        """Return the parameters of `widening_factors` that make the forward errors most likely."""
        task, error_bars = self._task, self._ensemble.error_bars
        if error_bars is None:
            return np.array([0.0, 1.0, 1.0, 1.0])
        rows = np.concatenate([origin.later for origin in origins])
        horizons = np.concatenate([self._positions[o.later] - o.position for o in origins])
        errors = (task.y[rows, k] - np.concatenate(predictions)).clip(-1e50, 1e50)
        origin_numbers = np.repeat(np.arange(len(origins)), [len(o.later) for o in origins])
        student = _student_factor(errors[np.lexsort([horizons, origin_numbers])])
        sample = np.random.default_rng(0).permutation(len(rows))[:_MAX_ERRORS]
        rows, horizons, errors = rows[sample], horizons[sample], errors[sample]
        features, weights = task.features.take(rows), task.weights_of(rows)
        levels = features.columns(self._level)
        levels[self._positions[rows] > 1] = self._level_at(1.0)
        features = features.with_columns(self._level, levels)
        in_range = np.sqrt(error_bars.variances(features, self._n_threads)[:, k])
        typical = np.median(in_range)

        def loss(widening: Floats) -> float:
            deviations = in_range * widening_factors(widening, horizons, in_range)
            return np.average(np.log(deviations) + (errors / deviations) ** 2 / 2, weights=weights)

        candidates = [
            np.array([size / _TEST_SIZE**b * typical ** (1 - c), b, c, 1])
            for size, b, c in product(_WIDENING_SIZES, _WIDENING_POWERS, _DEVIATION_POWERS)
        ]
        return min(candidates, key=loss) * [_WIDENING_MARGIN, 1, 1, student]


def _student_factor(errors: Floats) -> float:
    """Return the ratio of Student's t to the normal quantile, for a 90% interval.

    The errors are in time order. With an autocorrelation of r, n of them count as n (1 - r) / (1 +
    r). Selecting the trends and the widening takes about three degrees of freedom.
    """
    r = np.clip(errors[1:] @ errors[:-1] / (errors @ errors + 1e-300), 0, 1)
    degrees_of_freedom = max(len(errors) * (1 - r) / (1 + r) - 3, _MIN_DEGREES_OF_FREEDOM)
    return float(stdtrit(degrees_of_freedom, 0.95) / ndtri(0.95))


def _test_ranges(positions: Floats, fractions: tuple[float, ...]) -> dict[float, float]:
    """Map origins that have rows on both sides to the last position that each is tested on."""
    times, ranges = np.unique(positions), {}
    for fraction in fractions:
        start, end = np.quantile(
            positions, [fraction, min(fraction + _TEST_SIZE, 1)], method="lower"
        )
        start = np.clip(start, times[1], times[-2])
        ranges[float(start)] = max(end, times[times.searchsorted(start) + 1])
    return ranges


def _losses(y: Floats, predictions: Floats, weights: Floats, quantile: float | None) -> Floats:
    """Return the root mean squared error, or the mean pinball loss, of each column."""
    errors = (y[:, np.newaxis] - predictions).clip(-1e100, 1e100)
    if quantile is not None:
        return np.average(errors * (quantile - (errors < 0)), axis=0, weights=weights)
    return np.sqrt(np.average(errors**2, axis=0, weights=weights))
