"""Training one member of an ensemble: a few varied networks, and a selection of their snapshots."""

from collections.abc import Iterator, Sequence
from time import monotonic
from typing import NamedTuple

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.features import Features
from fastnn._auto.importance import Importance
from fastnn._auto.initialization import new_network
from fastnn._auto.recipe import Variant
from fastnn._auto.selection import Selection
from fastnn._auto.snapshots import Limits, Snapshot, train_in_cycles
from fastnn._auto.targets import predictions_from
from fastnn._auto.task import FoldSplit, Task
from fastnn._basics.arrays import FLOAT32, Floats, Indices
from fastnn._model.examples import Examples
from fastnn._model.functions import Loss
from fastnn._model.network import Network, forward_pass
from fastnn._train.local import Local
from fastnn._train.problem import Problem


class Member(NamedTuple):
    """A weighted average of networks, and its predictions for the rows that they all held out."""

    networks: list[Network]  # from the greatest weight to the least
    weights: Floats
    variant: Variant  # that of the first network
    held_out: Indices
    predictions: Floats
    n_steps: int  # of the network that trained longest
    is_finished: bool  # False if the deadline cut its training short
    report: str  # the line that `verbose` prints


def train_member(
    task: Task,
    split: FoldSplit,
    variants: Sequence[Variant],
    importance: Importance | None,
    seed: int,
    limits: Limits,
) -> Member:
    """Train each variant for as long as its held-out error falls, and select from the snapshots."""
    start, rng = monotonic(), np.random.RandomState(seed)
    features = task.features_for(split.training)
    selection = Selection(task, features, split.held_out, limits.n_threads)
    runs = {
        variant: _snapshots(task, features, split.training, variant, importance, rng, limits)
        for variant in variants
    }
    origins, is_finished = _successive_halving(runs, selection)
    if not origins:
        raise ValueError("Training diverged in its first steps.")

    by_half = selection.weights()
    weights = by_half.mean(axis=0)
    chosen = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    networks, rows = [selection.networks[i] for i in chosen], features.rows()
    predictions = np.zeros((len(split.held_out), task.targets.n_outputs))
    for network, factors in zip(networks, by_half.T[chosen], strict=True):
        logits = forward_pass(network, rows, "logits", FLOAT32, limits.n_threads, split.held_out)
        own = predictions_from(logits, network.output, task.targets.y_scaling)
        predictions += factors[selection.halves, np.newaxis] * own
    names = ", ".join(f"{origins[i][0].name} after {origins[i][1]:,} steps" for i in chosen)
    seconds = monotonic() - start
    report = f"least held-out error {selection.least_error:.4f} in {seconds:.1f} s; keeps {names}"
    return Member(
        networks,
        weights[chosen],
        origins[chosen[0]][0],
        split.held_out,
        predictions,
        max(n_steps for _, n_steps in origins),
        is_finished,
        report,
    )


def _successive_halving(
    runs: dict[Variant, Iterator[Snapshot]], selection: Selection
) -> tuple[list[tuple[Variant, int]], bool]:
    """Add the snapshots of one cycle after another to the selection, for ever fewer networks.

    Return each candidate's variant and number of steps, and whether the time was enough.
    """
    origins: list[tuple[Variant, int]] = []
    errors: dict[Variant, list[float]] = {variant: [] for variant in runs}
    while errors:
        for variant in list(errors):
            snapshot = next(runs[variant], None)
            if snapshot and (error := selection.add(snapshot.network)) is not None:
                origins.append((variant, snapshot.n_steps))
                errors[variant].append(error)
            else:  # It has had all its steps, or has diverged.
                del errors[variant]
            if snapshot and not snapshot.is_finished:
                return origins, False
        errors = errors and {each: errors[each] for each in recipe.RECIPE.survivors(errors)}
    return origins, True


def _snapshots(
    task: Task,
    features: Features,
    rows: Indices,
    variant: Variant,
    importance: Importance | None,
    rng: np.random.RandomState,
    limits: Limits,
) -> Iterator[Snapshot]:
    """Train a new network on scaled features. Its snapshots read the features as they are."""
    gains = _feature_gains(task, variant, importance)
    examples = task.examples(features, gains)
    network, constraints = new_network(task, variant, rng)
    problem = Problem(network, _training_loss(task, examples), constraints=constraints)
    backend = Local(examples, limits.n_threads, rows)
    for snapshot in train_in_cycles(problem, backend, variant, rng, limits):
        snapshot.network.coefs[0][:] *= gains[:, np.newaxis].astype(FLOAT32)
        yield snapshot


def _feature_gains(task: Task, variant: Variant, importance: Importance | None) -> Floats:
    """Return a factor for each feature. The important ones are larger, and so are learned first."""
    gains = task.features.layout.by_kind(1.0, variant.bin_gain, variant.one_hot_gain)
    if importance is None:
        return gains
    if variant.drops_columns:
        dropped = importance.insignificant(recipe.RECIPE.significance)
    else:
        dropped = importance.insignificant_optional(recipe.RECIPE.optional_significance)
    return gains * importance.gains(variant.importance_power, dropped)


def _training_loss(task: Task, examples: Examples) -> Loss:
    """Return the loss. Label smoothing adds to no class more than a quarter of its frequency."""
    if task.targets.output != "softmax":
        return task.targets.loss
    totals = np.bincount(examples.targets, examples.weights)
    smoothing = min(recipe.RECIPE.label_smoothing, float(totals.min() / totals.mean()) / 4)
    return Loss(smoothing=smoothing)
