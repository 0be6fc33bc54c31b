"""Training one network of an ensemble, with early stopping on the rows that it holds out."""

from math import inf, isfinite
from time import monotonic
from typing import NamedTuple

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.importance import Importance
from fastnn._auto.recipe import Variant
from fastnn._auto.targets import predictions_from
from fastnn._auto.task import FoldSplit, Task
from fastnn._basics.arrays import FLOAT32, Floats, Indices
from fastnn._model.examples import Examples
from fastnn._model.functions import Loss
from fastnn._model.network import Network, forward_pass, with_scaling, with_weights
from fastnn._model.scaling import Scaling
from fastnn._train.local import Local
from fastnn._train.problem import Problem
from fastnn._train.settings import Settings
from fastnn._train.stopping import Observer, Stop, StoppingCriteria
from fastnn._train.train import train

_ERROR_BLOCKS = 24  # The errors on this many blocks of held-out rows give a standard error.


class Member(NamedTuple):
    """A network at its best epoch, and its predictions for the rows that it held out."""

    network: Network
    variant: Variant
    held_out: Indices
    predictions: Floats
    block_errors: Floats  # each block's mean error times its mean weight
    is_finished: bool  # False if the deadline cut its training short
    report: str  # the line that `verbose` prints


def train_member(
    task: Task,
    split: FoldSplit,
    variant: Variant,
    importance: Importance | None,
    *,
    seed: int,
    n_threads: int,
    deadline: float,
    observer: Observer,
) -> Member:
    """Train a network on features that are scaled by any `importance`, and keep its best epoch."""
    start, rng = monotonic(), np.random.RandomState(seed)
    features = task.features_for(split.training)
    examples = task.examples(features)
    scaling = None if importance is None else _feature_scaling(importance, variant)
    network = with_scaling(_new_network(task, variant, rng), features.input_scaling(scaling), None)

    # A classifier is validated by its Brier score, which a few confident mistakes cannot dominate.
    is_classifier = network.output in ("softmax", "logistic")
    scored = Problem(network, Loss("squared_error") if is_classifier else task.targets.loss)
    held_out_error = Local(examples, n_threads, split.held_out).objective(scored, FLOAT32)
    validation = recipe.loss_validation(held_out_error)
    criteria = StoppingCriteria(
        0.0, inf, validation=validation, deadline=deadline, observer=observer
    )
    weights, _, stop, monitor, *_ = train(
        Problem(network, _training_loss(task, examples)),
        Settings(recipe.RECIPE.solver(variant, len(split.training), rng), criteria),
        Local(examples, n_threads, split.training),
    )
    if not isfinite(monitor.best_score):
        raise ValueError("Training diverged in its first epoch.")

    errors = [
        Local(examples, 1, block).objective(scored, FLOAT32).value(weights)
        * (examples.total_weight(block) / len(block))
        for block in np.array_split(split.held_out, min(_ERROR_BLOCKS, len(split.held_out)))
    ]
    # With its scaling folded into the first layer, every member reads the same features.
    network = with_scaling(with_weights(network, weights), scaling, None).folded()
    logits = forward_pass(network, features.rows(), "logits", FLOAT32, n_threads, split.held_out)
    predictions = predictions_from(logits, network.output, task.targets.y_scaling)
    name = variant.name + variant.drops_columns * " on significant columns"
    report = (
        f"held-out error {-monitor.best_score:.4f} in epoch {np.nanargmax(monitor.scores) + 1} "
        f"of {len(monitor.scores)}, {name}, {monotonic() - start:.1f} s"
    )
    is_finished = stop is not Stop.MAX_TIME
    return Member(
        network, variant, split.held_out, predictions, np.array(errors), is_finished, report
    )


def _new_network(task: Task, variant: Variant, rng: np.random.RandomState) -> Network:
    hidden = [variant.width_factor * size for size in recipe.RECIPE.hidden]
    sizes = (task.encoder.width, *hidden, task.targets.n_outputs)
    network = Network(sizes, "relu", task.targets.output, dtype=FLOAT32, random_state=rng)
    network.coefs[0][:] *= variant.init_gain
    return network


def _feature_scaling(importance: Importance, variant: Variant) -> Scaling:
    """Scale the features by their importance, so that the important ones are learned first."""
    if variant.drops_columns:
        dropped = importance.insignificant(recipe.RECIPE.significance)
    else:
        dropped = importance.insignificant_optional(recipe.RECIPE.optional_significance)
    gains = importance.gains(variant.importance_power, dropped)
    return Scaling(np.zeros_like(gains), 1 / gains)


def _training_loss(task: Task, examples: Examples) -> Loss:
    """Return the loss. Label smoothing adds to no class more than a quarter of its frequency."""
    if task.targets.output != "softmax":
        return task.targets.loss
    totals = np.bincount(examples.targets, examples.weights)
    smoothing = min(recipe.RECIPE.label_smoothing, float(totals.min() / totals.mean()) / 4)
    return Loss(smoothing=smoothing)
