"""A regressor's prediction error at each row, estimated from its held-out residuals."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from fastnn._auto import recipe
from fastnn._auto.encoding import weighted_resample
from fastnn._auto.features import Features
from fastnn._auto.snapshots import Limits, train_in_cycles
from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Indices
from fastnn._files.state import State, is_floats, require
from fastnn._model.examples import Examples
from fastnn._model.functions import Loss
from fastnn._model.network import Network, check_stored_network, forward_pass, restore_network
from fastnn._train.local import Local
from fastnn._train.problem import Problem

_MIN_GROUPS = 25  # With fewer groups, all rows get the same standard deviation.
_MAX_SCORES = 1999
_MIN_IMPORTANCE = 0.01  # This is spread over the columns, so that each can widen the error bars.


class HeldOutErrors(NamedTuple):
    """The targets minus the predictions, for the rows of some features that were held out."""

    features: Features
    rows: Indices
    values: Floats
    weights: Floats | None
    groups: Indices  # Rows of one group may have correlated errors.
    is_unseen: Any  # whether the member that the error bars start from held the row out


class ErrorBars(NamedTuple):
    """A model of the error's distribution. Arrays are in scaled units, with a column per target."""

    network: Network  # predicts the error's standard deviation
    scores: Floats  # quantiles of the held-out errors divided by their standard deviations
    explained_variances: Floats  # by each column of the table
    adds_spread: bool = False  # whether the members' variance is added, or is only a lower bound
    zero_fractions: Any = 0.0  # of the held-out rows, for each target that is never negative

    @classmethod
    def fit(
        cls,
        residuals: HeldOutErrors,
        member: Network,
        importances: Floats,
        variances: Floats,
        deadline: float,
        n_threads: int | None,
    ) -> Self:
        """Train a copy of a member to predict the size of the errors, and then calibrate it."""
        features, rows, errors, weights, groups, _ = residuals
        # The member's hidden units already tell large targets from small ones.
        coefs, intercepts = list(member.coefs), list(member.intercepts)
        coefs[-1], intercepts[-1] = 0 * coefs[-1], 0 * intercepts[-1]
        network = Network.from_weights(coefs, intercepts, member.activations, "exp")
        if len(np.unique(groups)) >= _MIN_GROUPS:
            network = _fitted_to_errors(network, residuals, deadline, n_threads)
        deviations = forward_pass(network, features.rows(), "outputs", FLOAT32, n_threads, rows)
        scores = errors / deviations
        factors = np.sqrt(np.average(scores**2, axis=0, weights=weights)).clip(1e-9)
        network.intercepts[-1][:] += np.log(factors)

        count = min(len(rows), _MAX_SCORES)
        scores = scores if weights is None else scores[weighted_resample(weights)]
        scores = np.quantile(scores / factors, _ranks(count), axis=0, method="weibull")
        fractions = importances + _MIN_IMPORTANCE / len(importances)
        return cls(network, scores, np.outer(fractions, variances))

    def variances(self, features: Features, n_threads: int | None) -> Floats:
        """Return the variance of the error at rows that are like the training rows."""
        return forward_pass(self.network, features.rows(), "outputs", FLOAT64, n_threads) ** 2

    def factors(self, tail: float) -> Floats:
        """Return the scores' quantiles at `tail` and 1 - `tail`, extrapolated with normal tails."""
        known, wanted = ndtri(_ranks(len(self.scores))), ndtri(tail) * np.array([1, -1])
        beyond = wanted - wanted.clip(known[0], known[-1])
        return np.array([np.interp(wanted, known, scores) + beyond for scores in self.scores.T])

    def may_be_zero(self, means: Floats, deviations: Floats, tail: float) -> Any:
        """Mark the predictions whose target may be exactly zero with a probability above `tail`.

        The scores are pooled over all rows, so they cannot tell. A sum of a Poisson number of
        amounts, such as claims, is zero with a probability of at most exp(-(mean / deviation)^2).
        """
        return (self.zero_fractions > tail) & (means < np.sqrt(-np.log(tail)) * deviations)

    def stored(self) -> State:
        """Return the stored form."""
        return {"network": self.network.__getstate__()} | dict(zip(_KEYS, self[1:], strict=True))

    @classmethod
    def restored(cls, state: State) -> Self:
        """Undo `stored`."""
        return cls(restore_network(state["network"]), *(state[key] for key in _KEYS))

    @staticmethod
    def check_stored(state: State, n_columns: int, n_features: int, n_targets: int) -> None:
        """Raise an error if the stored form is inconsistent with the members."""
        check_stored_network(state["network"])
        sizes, n_scores = state["network"]["layer_sizes"], len(state["scores"])
        require(
            (sizes[0], sizes[-1]) == (n_features, n_targets)
            and len(sizes) > 2
            and is_floats(state["scores"], max(n_scores, 1), n_targets)
            and np.shape(state["zero_fractions"]) in ((), (n_targets,))
            and is_floats(state["reach"], n_columns, n_targets),
            "the error bars",
        )


# These are the stored names of the fields after `network`.
_KEYS = ("scores", "reach", "adds_spread", "zero_fractions")


def _ranks(count: int) -> Floats:
    """Return the probability that a new score lies below each of `count` sorted ones."""
    return np.arange(1, count + 1) / (count + 1)


def _fitted_to_errors(
    network: Network, residuals: HeldOutErrors, deadline: float, n_threads: int | None
) -> Network:
    """Fit the absolute errors with the gamma loss, which is the likelihood of a Laplace scale."""
    features, rows, errors, weights, groups, is_unseen = residuals
    mean_size = np.average(np.abs(errors), axis=0, weights=weights)
    sizes = np.ones((features.n_rows, errors.shape[1]))
    sizes[rows] = np.abs(errors) / mean_size.clip(1e-9) + 1e-3
    all_weights: Any = None if weights is None else np.bincount(rows, weights, len(sizes))
    examples = Examples(features, features.rows(), sizes, all_weights)
    rng = np.random.RandomState(0)
    # The member's hidden units may remember the targets that it was trained on, and so the errors.
    unseen = rng.permutation(np.unique(groups[is_unseen]))
    is_held_out = np.isin(groups, unseen[: -(-len(np.unique(groups)) // 5)])
    held_out, rows = rows[is_held_out], rows[~is_held_out]

    problem, variant = Problem(network, Loss("gamma")), recipe.RECIPE.error_bars
    backend, limits = Local(examples, n_threads, rows), Limits(n_threads, deadline)
    candidates = [network]
    candidates += [each.network for each in train_in_cycles(problem, backend, variant, rng, limits)]
    units = np.unique(groups[is_held_out], return_inverse=True)[1]

    def losses(candidate: Network) -> Any:
        """Return the gamma loss of each held-out group."""
        logs = forward_pass(candidate, features.rows(), "logits", FLOAT32, n_threads, held_out)
        by_row = np.sum(logs + sizes[held_out] * np.exp(-logs.clip(min=-80)), axis=1)
        return np.bincount(units, by_row if weights is None else by_row * weights[is_held_out])

    # A network that wins by chance has memorised the errors that then calibrate it, and so would
    # give too narrow intervals.
    by_candidate = np.array([losses(each) for each in candidates])
    best = int(np.nanargmin(by_candidate.sum(axis=1)))
    gains = by_candidate[0] - by_candidate[best]
    is_significant = gains.mean() > recipe.RECIPE.significance * gains.std() / len(gains) ** 0.5
    return candidates[best] if is_significant else network
