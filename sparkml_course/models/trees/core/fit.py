"""Fit a single tree or a forest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparkml_course.core.state import FitResult
from sparkml_course.data.training import TrainingData
from sparkml_course.models.trees.core.forest import grow_forest
from sparkml_course.models.trees.core.out_of_bag import best_depth, out_of_bag_score
from sparkml_course.models.trees.core.prepare import prepare
from sparkml_course.models.trees.core.pruning import Pruner, cut_at_depth
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.state import ForestState, SingleTreeState
from sparkml_course.models.trees.core.trees import Trees

SOLVER = "histogram"


def fit_tree(
    training: TrainingData,
    classes: Sequence[Any],
    settings: TreeSettings,
    alpha: float | None = 0.0,
    merges_alike: bool = False,
) -> FitResult:
    """An `alpha` of None is chosen by AIC."""
    prepared = prepare(training, classes, settings)
    (tree,), path = grow_forest(prepared, settings), None
    if alpha != 0 or merges_alike:
        pruner = Pruner(tree)
        alpha = pruner.alpha_by_aic(prepared.sketch.rows, bool(classes)) if alpha is None else alpha
        tree, path = pruner.pruned(alpha, merges_alike, bool(classes)), pruner.path()
    base, features = np.zeros(prepared.targets.outputs), prepared.reader.features
    state = SingleTreeState(features, tree, np.ones(1), base, len(classes), path, alpha or 0.0)
    return FitResult(state, SOLVER)


def fit_forest(
    training: TrainingData,
    classes: Sequence[Any],
    settings: TreeSettings,
    scores_out_of_bag: bool = False,
    merges_alike: bool = False,
) -> FitResult:
    prepared = prepare(training, classes, settings)
    grown = grow_forest(prepared, settings)
    if settings.chooses_depth and (depth := best_depth(training, prepared, grown, settings)):
        grown = [cut_at_depth(tree, depth) for tree in grown]
    if merges_alike and classes:
        grown = [Pruner(tree).pruned(0.0, True, True) for tree in grown]
    trees, base = Trees.joined(grown), np.zeros(prepared.targets.outputs)
    del grown
    state = ForestState(prepared.reader.features, trees, np.ones(trees.count), base, len(classes))
    if scores_out_of_bag:
        state = replace(state, out_of_bag_score=out_of_bag_score(prepared, trees, settings))
    return FitResult(state, SOLVER)
