"""Predicting rows that are later than all the training rows.

The networks cannot extrapolate, so they see such a row at the last training time, though with its
own values of the cycles that repeat. Trends then extend their prediction, and the error bars widen.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastnn._auto.cycles import PERIODS, harmonics
from fastnn._auto.encoding import ColumnValues, TableEncoder
from fastnn._auto.features import Features
from fastnn._auto.reading.tables import Table
from fastnn._auto.timeline import Timeline
from fastnn._auto.trend import TrendInputs, Trends
from fastnn._basics.arrays import FLOAT64, Floats, Indices
from fastnn._files.state import State, is_floats, require

_MAX_GROWTH = 1e3
MAX_HORIZON = 3.0  # No trend is extended further than this.


class LaterRows(NamedTuple):
    """The rows of a table that are past the end of the timeline."""

    indices: Indices
    times: Floats
    horizons: Floats  # how far past the end, in units of the training range


class Regressors(NamedTuple):
    """Which features the trends use, besides the seasons of the time column."""

    positions: Indices
    n_sloped: int  # This many, from the first, each have their own slope in time.

    def inputs(
        self, features: Features, seasons: Floats, time: Floats, base: Floats
    ) -> TrendInputs:
        """Return the trends' inputs for some rows."""
        regressors = np.hstack([np.ones((len(time), 1)), features.columns(self.positions), seasons])
        return TrendInputs(regressors, regressors[:, : 1 + self.n_sloped], time, base)


def widening_factors(parameters: Floats, horizons: Floats, deviations: Floats) -> Floats:
    """Return f such that f * deviation = d * (deviation + a * horizon**b * deviation**c).

    With c = 1 a forecast's error is proportional to the row's noise, and with c = 0 it is not.
    """
    a, b, c, d = parameters
    return d * (1 + a * horizons**b * deviations.clip(1e-100) ** (c - 1))


class OutputForecast(NamedTuple):
    """The forecast of one output of a regressor."""

    trends: Trends
    weights: Floats  # of the trends, in their mean
    widening: Floats  # the parameters of `widening_factors`

    def predict(self, inputs: TrendInputs) -> Floats:
        """Return the weighted mean of the trends, which level off at the farthest horizon."""
        inputs = inputs._replace(time=inputs.time.clip(max=MAX_HORIZON))
        return self.trends.predict(inputs) @ self.weights

    def spread(self, inputs: TrendInputs) -> Floats:
        """Return the mean squared distance from `predict` to trends that never level off."""
        return (self.trends.predict(inputs) - self.predict(inputs)[:, None]) ** 2 @ self.weights

    def growth(self, base: Floats, predictions: Floats) -> Floats:
        """Return the factor by which the noise grows, for trends that fit the logarithm."""
        log_ratio = self.trends.log(predictions) - self.trends.log(base)
        return np.exp(log_ratio.clip(0, np.log(_MAX_GROWTH)) * (self.weights @ self.trends.is_log))


class Forecaster(NamedTuple):
    """The timeline, and for a regressor the forecast of each output."""

    timeline: Timeline
    cycles: Sequence[str]  # the time column's cycles that continue
    last_level: Floats  # its other features, at the end of the timeline
    regressors: Regressors
    forecasts: list[OutputForecast]

    def is_needed(self, encoder: TableEncoder, table: Table) -> bool:
        """Say whether a table has a row that is past the end."""
        reader: Any = encoder.columns[self.timeline.column].reader
        times = np.asarray(reader.read(table.column(self.timeline.column)), FLOAT64)
        return bool((self.timeline.position(times) > 1).any())

    def later_rows(self, encoder: TableEncoder, values: ColumnValues) -> LaterRows:
        """Find the rows that are past the end."""
        times = encoder.column_values(values, self.timeline.column)
        horizons = self.timeline.position(times) - 1
        rows = np.flatnonzero(horizons > 0)
        return LaterRows(rows, times[rows], horizons[rows].clip(max=1e9))

    def with_time_capped(
        self, encoder: TableEncoder, values: ColumnValues, features: Features
    ) -> Features:
        """Return the features with the end of the timeline in place of any later time."""
        rows = self.later_rows(encoder, values).indices
        if not len(rows):
            return features
        positions = self.timeline.level_positions(encoder, self.cycles)
        levels = features.columns(positions)
        levels[rows] = self.last_level
        return features.with_columns(positions, levels)

    def forecast(self, later: LaterRows, features: Features, means: Floats) -> Floats:
        """Return the networks' mean predictions, with forecasts for the rows past the end."""
        result = means.copy()
        for k, forecast, inputs in self._outputs(later, features, means):
            result[later.indices, k] = forecast.predict(inputs)
        return result

    def widened(
        self,
        later: LaterRows,
        features: Features,
        means: Floats,
        forecasts: Floats,
        variances: Floats,
    ) -> Floats:
        """Return the variances of the errors, given the means before and after `forecast`."""
        rows, result = later.indices, variances.copy()
        for k, forecast, inputs in self._outputs(later, features, means):
            growth = forecast.growth(means[rows, k], forecasts[rows, k])
            deviations = growth * np.sqrt(variances[rows, k])
            factors = widening_factors(forecast.widening, later.horizons, deviations)
            result[rows, k] = (factors * deviations) ** 2 + forecast.spread(inputs)
        return result

    def _outputs(
        self, later: LaterRows, features: Features, means: Floats
    ) -> Iterator[tuple[int, OutputForecast, TrendInputs]]:
        """Yield each output's index, its forecast, and the trends' inputs for the later rows."""
        if len(rows := later.indices) and self.forecasts:
            seasons = harmonics(later.times, self.cycles)[0]
            inputs = self.regressors.inputs(
                features.take(rows), seasons, later.horizons, means[rows]
            )
            for k, forecast in enumerate(self.forecasts):
                yield k, forecast, inputs._replace(base=means[rows, k])

    def stored(self) -> State:
        """Return the stored form."""
        forecasts = [
            dict(zip(_FORECAST_KEYS, (*forecast.trends, *forecast[1:]), strict=True))
            for forecast in self.forecasts
        ]
        values = (*self.timeline, list(self.cycles), self.last_level, *self.regressors)
        return dict(zip(_KEYS, values, strict=True)) | {"forecasts": forecasts}

    @classmethod
    def restored(cls, state: State) -> Self:
        """Undo `stored`."""
        *timeline, cycles, last_level, positions, n_sloped = (state[key] for key in _KEYS)
        forecasts = []
        for forecast in state["forecasts"]:
            *trends, weights, widening = (forecast[key] for key in _FORECAST_KEYS)
            forecasts.append(OutputForecast(Trends(*trends), weights, widening))
        regressors = Regressors(positions, n_sloped)
        return cls(Timeline(*timeline), cycles, last_level, regressors, forecasts)

    @classmethod
    def check_stored(cls, state: State, n_columns: int, n_features: int, n_outputs: int) -> None:
        """Raise an error if the stored form is inconsistent with the members."""
        timeline, cycles, _, regressors, forecasts = cls.restored(state)
        require(
            timeline.column in range(n_columns)
            and timeline.start < timeline.end
            and set(cycles) <= set(PERIODS)
            and np.isin(regressors.positions, np.arange(n_features)).all()
            and len(forecasts) in (0, n_outputs)
            and all(is_floats(each.weights, len(each.trends.coefs)) for each in forecasts)
            and all(is_floats(each.widening, 4) for each in forecasts),
            "the forecast",
        )


_KEYS = ("column", "start", "end", "placeholders", "cycles", "last_level", "positions", "n_sloped")
_FORECAST_KEYS = (
    *("coefs", "is_log", "uses_base", "extension", "log_origin", "log_floor"),
    *("weights", "widening"),
)
