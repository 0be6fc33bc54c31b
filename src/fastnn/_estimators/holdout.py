"""The rows held out for early stopping, and their score."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from inspect import signature
from math import ceil, inf, isfinite, isnan, nan, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from fastnn._basics.arrays import FLOAT64, Floats, Indices
from fastnn._basics.mapped import take_rows
from fastnn._estimators.data import Dataset
from fastnn._estimators.fitted import network_attributes
from fastnn._estimators.scores import accuracy, explained
from fastnn._estimators.strata import stratified_rows
from fastnn._estimators.transaction import ABSENT, modified_copy
from fastnn._model.examples import Examples, split_weights
from fastnn._model.network import Network, forward_pass, with_weights
from fastnn._model.zero_weights import replace_zero_weight_rows, weighted_mean
from fastnn._train.constant import best_constant_logits
from fastnn._train.local import Local
from fastnn._train.problem import Backend, Problem
from fastnn._train.stopping import Validation
from fastnn._train.subnetwork import Subnetwork

_RARE = 0.1  # A class is rare if it has less than this fraction of the commonest one's weight.


def split(
    mlp: Any, problem: Problem, part: Subnetwork, data: list[Dataset], rng: Any
) -> tuple[Backend, Backend | None, Any]:
    """Return the rows to train on, any validation rows, and the stream that draws the split.

    `data` and the part's back ends are those of the training set, and of any validation set.
    """
    first_stream, rows, held_out = (
        mlp._fitted_state.holdout_rng,
        part.backends[0],
        part.backends[-1],
    )
    if len(data) == 1:
        if not mlp.early_stopping:
            return rows, None, first_stream
        # Split as the first fit did, or a warm one would validate on rows that it has learnt.
        rng = deepcopy(first_stream) or rng
        first_stream = deepcopy(rng)
        fraction, network = mlp.validation_fraction, problem.network
        if isinstance(rows, Local):
            sides = _split_rows(rows.examples, network, fraction, rng)
            rows, held_out = (rows._replace(rows=chosen) for chosen in sides)
        else:
            rows, held_out = rows.split(fraction, is_classifier(mlp) and data[0].y.ndim == 1, rng)
    return rows, held_out, first_stream


def _split_rows(
    examples: Examples, network: Network, fraction: float, rng: np.random.RandomState
) -> tuple[Indices, Indices]:
    """Return the training rows and the validation rows, as scikit-learn would draw them."""
    from sklearn.model_selection import train_test_split  # slow to import

    n_rows = examples.inputs.n_rows
    strata = _strata(examples.targets, network, ceil(fraction * n_rows))
    drawn = None if strata is None else stratified_rows(strata, fraction, rng)
    training, validation = drawn or train_test_split(
        np.arange(n_rows), test_size=fraction, random_state=rng, stratify=strata
    )
    if len(validation) < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or the size of "
            "your dataset."
        )
    for name, rows in ("training", training), ("validation", validation):
        if examples.weights is not None and not examples.weights[rows].any():
            raise ValueError(f"Early stopping left only sample weights of zero in the {name} set.")
    return training, validation


def _strata(targets: NDArray[Any], network: Network, n_held_out: int) -> NDArray[Any] | None:
    if network.output == "logistic" and network.layer_sizes[-1] == 1:
        positive = targets.astype(bool)
        # As a column it is much slower to split, but gives scikit-learn's error for a lone row.
        return positive if positive.sum() in (1, len(positive) - 1) else positive.ravel()
    if network.output == "softmax":
        counts = np.unique(targets, return_counts=True)[1]
        if counts.min() >= 2 and len(counts) <= min(n_held_out, len(targets) - n_held_out):
            return targets
    return None


def validation(
    mlp: Any, problem: Problem, part: Subnetwork, data: Dataset, held_out: Any
) -> Validation:
    """Return what scores weights on the held-out rows, by the MLP's `scoring`."""
    trial = with_weights(problem.network, problem.network.weights)
    objective = held_out.objective(problem._replace(alpha=0.0), trial.dtype)
    score: Callable[[], float] | None = None
    # R² measures squared error, so under another loss it would keep the wrong epoch.
    if mlp.scoring is None and mlp.loss in ("log_loss", "squared_error"):
        score = _usual_score(trial, held_out)
    elif mlp.scoring not in (None, "loss"):
        score = _users_score(mlp, trial, part, held_out.rows, data)

    def validate(weights: Floats) -> tuple[float, float]:
        trial.weights = weights
        loss = objective.value(trial.weights)
        if not isfinite(loss):
            return nan, nan
        result = -loss if score is None else float(score())
        if isnan(result) and mlp.scoring is not None:
            raise ValueError(f"scoring={mlp.scoring!r} gave NaN on the validation set.")
        return (nan, nan) if isnan(result) else (result, loss)

    if score is not None and not is_classifier(mlp) and not _is_error(mlp.scoring):
        return Validation(validate)
    # An error has the units of y, so `tol` is a fraction of the best constant's, as it is in R².
    constant = _constant_weights(problem, held_out)
    constant_loss = objective.value(constant)
    result = Validation(validate, loss_unit=_unit(constant_loss))
    if score is None or _is_error(mlp.scoring):
        return result._replace(score_unit=_unit(validate(constant)[0]))
    if len(mlp.classes_) < 2:
        return result
    if mlp.scoring not in (None, "accuracy"):
        is_rare = _has_rare_class(trial, part.backends[0])
        return result._replace(uninformative_loss=constant_loss if is_rare else None)
    # The common classes can settle the accuracy long before a rare one has been learnt.
    if mlp.scoring is None and mlp.n_outputs_ > 1 and _has_rare_class(trial, part.backends[0]):
        return result._replace(uninformative_score=inf)
    return result._replace(uninformative_score=_uninformative_accuracy(trial, held_out))


def _is_error(scoring: Any) -> bool:
    return isinstance(scoring, str) and scoring.startswith("neg_")


def _unit(error: float) -> float:
    return abs(error) if 0 < abs(error) < inf else 1.0


def _constant_weights(problem: Problem, rows: Backend) -> Floats:
    """Return weights that make the best constant prediction."""
    constant = with_weights(problem.network, np.zeros_like(problem.network.weights))
    if (logits := rows.on_sample(partial(best_constant_logits, problem))) is not None:
        constant.intercepts[-1][:] = np.nan_to_num(logits, neginf=-30)
    return constant.weights


def _has_rare_class(network: Network, rows: Backend) -> bool:
    """Say whether a class that occurs is rare, or the zeros or the ones of a label."""
    shares = rows.mean(partial(_label_frequencies, network))
    if network.output != "softmax":
        shares = np.array([shares, 1 - shares])
    return bool(((shares > 1e-12) & (shares < _RARE * shares.max(axis=0))).any())


def _uninformative_accuracy(network: Network, held_out: Backend) -> float:
    """Return the highest accuracy that does not clearly beat always predicting the majority.

    The rarer the other classes, the more one lucky row could decide. So the margin grows with the
    imbalance, up to two standard errors.
    """
    frequencies = held_out.mean(partial(_label_frequencies, network))
    majority = frequencies.argmax() if network.output == "softmax" else frequencies > 0.5
    baseline = held_out.mean(partial(_constant_accuracy, majority))
    standard_error = sqrt(baseline * max(1 - baseline, 0) / held_out.n_rows)
    return baseline + 2 * standard_error * max(2 * baseline - 1, 0) + 1e-9


def _label_frequencies(network: Network, rows: Local) -> Floats:
    """Return the weighted fraction of the rows that have each class or label."""
    if network.output != "softmax":
        return _weighted_mean(_targets(rows), rows)
    weights = _taken(rows.examples.weights, rows.rows)
    totals = np.bincount(_targets(rows)[:, 0], weights, network.layer_sizes[-1])
    return totals / totals.sum()


def _constant_accuracy(prediction: Any, rows: Local) -> float:
    return accuracy(_targets(rows), prediction, rows.examples.combined_weights(rows.rows))


def _usual_score(trial: Network, held_out: Backend) -> Callable[[], float]:
    """Score by accuracy or R², from means that a cluster can take too."""
    if trial.output in ("logistic", "softmax"):
        return partial(held_out.mean, partial(_accuracy, trial))
    centre = held_out.mean(lambda rows: _weighted_mean(_targets(rows), rows))
    spread = held_out.mean(partial(_mean_square, centre))
    residual = partial(_mean_square, trial)
    return lambda: explained(held_out.mean(residual), spread)


def _targets(rows: Local) -> NDArray[Any]:
    targets = rows.examples.targets
    return _taken(targets.reshape(len(targets), -1), rows.rows)


def _predictions(trial: Network, kind: str, rows: Local) -> Floats:
    examples, n_threads, chosen = rows
    read = replace_zero_weight_rows(_taken(examples.weights, chosen), chosen)
    return forward_pass(trial, examples.inputs, kind, trial.dtype, n_threads, read)


def _accuracy(trial: Network, rows: Local) -> float:
    weights = rows.examples.combined_weights(rows.rows)
    return accuracy(_targets(rows), _predictions(trial, "decisions", rows), weights)


def _mean_square(guess: Network | Floats, rows: Local) -> Floats:
    values = _predictions(guess, "outputs", rows) if isinstance(guess, Network) else guess
    with np.errstate(all="ignore"):
        return _weighted_mean((_targets(rows).astype(FLOAT64) - values) ** 2, rows)


def _weighted_mean(values: Floats, rows: Local) -> Floats:
    with np.errstate(all="ignore"):
        return weighted_mean(values, rows.examples.combined_weights(rows.rows))


def _users_score(
    mlp: Any, trial: Network, part: Subnetwork, rows: Indices | None, data: Dataset
) -> Callable[[], float]:
    from sklearn.metrics import get_scorer  # slow to import

    weights = _taken(data.weights, rows)
    _check_scorer(mlp, weights)
    # The scorer gets checked arrays, and an estimator that is shown the trial's weights.
    shown = with_weights(part.whole, part.whole.weights)
    stand_in = modified_copy(
        mlp, network_attributes(shown, mlp._fitted_state) | {"feature_names_in_": ABSENT}
    )
    read = replace_zero_weight_rows(split_weights(weights)[0], rows)
    # Labels cannot overflow, and some scorers need to see every class.
    X, y = _taken(data.X, read), _taken(data.y, rows if is_classifier(mlp) else read)
    scorer = get_scorer(mlp.scoring)
    weighting = {} if weights is None else {"sample_weight": weights}

    def score() -> float:
        part.show(trial.weights, shown)
        return scorer(stand_in, X, y, **weighting)

    return score


def _check_scorer(mlp: Any, weights: Floats | None) -> None:
    scoring = mlp.scoring
    is_theirs = isinstance(scoring, str) or type(scoring).__module__.startswith("sklearn")
    if is_theirs and mlp.out_activation_ == "sorted":
        raise ValueError(f'scoring={scoring!r} cannot judge several quantiles. Use None or "loss".')
    if weights is None or (weights.ndim == 1 and mlp.missing_targets == "raise"):
        return
    taken = [] if is_theirs else signature(scoring).parameters.values()
    takes_weights = any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in taken)
    if not (weights.ndim == 1 if is_theirs else takes_weights):
        raise ValueError(
            f"scoring={scoring!r} cannot weigh or leave out single targets, such as gaps. Use "
            'None, "loss", or a function whose sample_weight may have the shape of y.'
        )


def _taken(values: Any, rows: Indices | None) -> Any:
    return values if values is None or rows is None else take_rows(values, rows)
