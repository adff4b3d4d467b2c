"""Fit a single tree or a forest."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.algorithms.fitted import Outcome
from sparkml_course.algorithms.trees.forest import grow_forest, sampling_of
from sparkml_course.algorithms.trees.prepare import Prepared, Reader, prepare
from sparkml_course.algorithms.trees.pruning import Pruner
from sparkml_course.algorithms.trees.settings import TreeSettings
from sparkml_course.algorithms.trees.state import ForestState, SingleTreeState
from sparkml_course.algorithms.trees.targets import Sampling, Targets
from sparkml_course.algorithms.trees.trees import Trees
from sparkml_course.algorithms.trees.walking import Walker
from sparkml_course.inputs.raw import RawBlock
from sparkml_course.inputs.training import Training
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array

SOLVER = "histogram"


def fit_tree(
    training: Training,
    classes: Sequence[Any],
    settings: TreeSettings,
    alpha: float | None = 0.0,
    merges_alike: bool = False,
) -> Outcome:
    """An `alpha` of None is chosen by AIC."""
    prepared = prepare(training, classes, settings)
    (tree,), path = grow_forest(prepared, settings), None
    if alpha != 0 or merges_alike:
        pruner = Pruner(tree)
        alpha = pruner.alpha_by_aic(prepared.sketch.rows, bool(classes)) if alpha is None else alpha
        tree, path = pruner.pruned(alpha, merges_alike, bool(classes)), pruner.path()
    base, features = np.zeros(prepared.targets.outputs), prepared.reader.features
    state = SingleTreeState(features, tree, np.ones(1), base, len(classes), path, alpha or 0.0)
    return Outcome(state, SOLVER)


def fit_forest(
    training: Training,
    classes: Sequence[Any],
    settings: TreeSettings,
    scores_out_of_bag: bool = False,
    merges_alike: bool = False,
) -> Outcome:
    prepared = prepare(training, classes, settings)
    grown = grow_forest(prepared, settings)
    if merges_alike and classes:
        grown = [Pruner(tree).pruned(0.0, True, True) for tree in grown]
    trees, base = Trees.joined(grown), np.zeros(prepared.targets.outputs)
    del grown
    state = ForestState(prepared.reader.features, trees, np.ones(trees.count), base, len(classes))
    if scores_out_of_bag:
        state = replace(state, out_of_bag_score=_out_of_bag_score(prepared, trees, settings))
    return Outcome(state, SOLVER)


def _out_of_bag_score(prepared: Prepared, trees: Trees, settings: TreeSettings) -> float | None:
    """Weighted accuracy or R², over the rows that some tree left out."""
    keys = [settings.tree_key(tree) for tree in range(trees.count)]
    judge = prepared.reader, prepared.targets, trees, sampling_of(prepared, settings), keys
    weight, lost, squares, *sums = exact.values_of(prepared.raw.reduce(partial(_judge, *judge)))
    whole = weight
    if weight and prepared.targets.centre is not None:
        whole = squares - np.dot(sums, sums) / weight
    return float(1 - lost / whole) if whole > 0 else None


def _judge(
    reader: Reader,
    targets: Targets,
    trees: Trees,
    sampling: Sampling,
    keys: Sequence[int],
    blocks: Iterable[RawBlock],
) -> Array:
    walker, sums = Walker(trees), exact.new_sums(3 + targets.outputs * (targets.centre is not None))
    for block in map(reader.training_block, blocks):
        for rows, leaves in walker.leaves(block.x):
            y, votes = block.y[rows], np.zeros(leaves.shape[1])
            totals = np.zeros((len(y), targets.outputs))
            for key, found in zip(keys, leaves, strict=True):
                is_out = sampling.copies(block.key[rows], key) == 0
                totals += trees.values[found] * is_out[:, None]
                votes += is_out
            w = block.w[rows] * (votes > 0)
            exact.add_products(sums[0], w, 1.0)
            if targets.centre is None:
                exact.add_products(sums[1], w, totals.argmax(axis=1) != y)
                continue
            exact.add_products(sums[1], w[:, None], (totals / votes.clip(1)[:, None] - y) ** 2)
            exact.add_products(sums[2], w[:, None], (y - targets.centre) ** 2)
            for counters, offsets in zip(sums[3:], (y - targets.centre).T, strict=True):
                exact.add_products(counters, w, offsets)
    return sums
