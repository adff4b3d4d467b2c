"""These functions fit a single tree or a forest. Both are grown by `forest.grow_forest`.

Pruning runs on the driver and takes no pass over the rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparkml_course.core.state import FitResult
from sparkml_course.data.training import TrainingData
from sparkml_course.models.trees.core.dataset import build_dataset
from sparkml_course.models.trees.core.forest import grow_forest
from sparkml_course.models.trees.core.out_of_bag import best_depth, out_of_bag_score
from sparkml_course.models.trees.core.pruning import Pruner, cut_at_depth
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.state import SOLVER, ForestState, SingleTreeState
from sparkml_course.models.trees.core.trees import Trees


def fit_tree(
    training: TrainingData,
    classes: Sequence[Any],
    settings: TreeSettings,
    alpha: float | None = 0.0,
    merges_leaves: bool = False,
) -> FitResult:
    """Grow one tree, and prune it with the cost-complexity penalty `alpha`.

    An `alpha` of None is chosen by AIC. `merges_leaves` undoes the splits whose leaves all predict
    one class. `classes` is empty for regression.
    """
    data = build_dataset(training, classes, settings)
    (tree,), path = grow_forest(data, settings), None
    if alpha != 0 or merges_leaves:
        pruner = Pruner(tree)
        alpha = pruner.alpha_by_aic(data.sketch.rows, bool(classes)) if alpha is None else alpha
        tree, path = pruner.pruned(alpha, merges_leaves, bool(classes)), pruner.path()
    base, features = np.zeros(data.targets.outputs), data.encoder.features
    state = SingleTreeState(features, tree, np.ones(1), base, len(classes), path, alpha or 0.0)
    return FitResult(state, SOLVER)


def fit_forest(
    training: TrainingData,
    classes: Sequence[Any],
    settings: TreeSettings,
    scores_out_of_bag: bool = False,
    merges_leaves: bool = False,
) -> FitResult:
    """Grow a forest, and cut it to the depth that its out-of-bag rows favour if asked to.

    `scores_out_of_bag` takes one more pass. `merges_leaves` is as in `fit_tree`.
    """
    data = build_dataset(training, classes, settings)
    grown = grow_forest(data, settings)
    if settings.chooses_depth and (depth := best_depth(training, data, grown, settings)):
        grown = [cut_at_depth(tree, depth) for tree in grown]
    if merges_leaves and classes:
        grown = [Pruner(tree).pruned(0.0, True, True) for tree in grown]
    trees, base = Trees.joined(grown), np.zeros(data.targets.outputs)
    del grown
    state = ForestState(data.encoder.features, trees, np.ones(trees.count), base, len(classes))
    if scores_out_of_bag:
        state = replace(state, out_of_bag_score=out_of_bag_score(data, trees, settings))
    return FitResult(state, SOLVER)
