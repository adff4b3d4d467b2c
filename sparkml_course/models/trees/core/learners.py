"""These are the learners of a single tree, a forest, gradient boosting and AdaBoost over trees.

A single tree and a forest are both grown by `forest.grow_forest`. Pruning runs on the driver and
takes no pass over the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkml_course.core.learner import Learner, Submodel
from sparkml_course.core.state import FitResult
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.adaboost import fit_adaboost
from sparkml_course.models.trees.core.boosting.fit import fit_boosting
from sparkml_course.models.trees.core.boosting.schedule import Schedule
from sparkml_course.models.trees.core.dataset import build_dataset
from sparkml_course.models.trees.core.forest import grow_forest
from sparkml_course.models.trees.core.out_of_bag import best_depth, out_of_bag_score
from sparkml_course.models.trees.core.pruning import Pruner, cut_at_depth
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.state import SOLVER, ForestState, SingleTreeState
from sparkml_course.models.trees.core.trees import Trees


@dataclass(frozen=True)
class TreeLearner(Learner):
    """This is the base of the learners that grow trees."""

    reads_missing_and_nominal_slots = True

    settings: TreeSettings

    @property
    def seeded_settings(self) -> TreeSettings:
        """These are the settings with the learner's seed."""
        return replace(self.settings, seed=self.seed)


@dataclass(frozen=True)
class SingleTreeLearner(TreeLearner):
    """This learner grows one tree, and may prune it."""

    alpha: float | None  # the cost of a leaf; None lets AIC choose it
    merges_leaves: bool  # whether to undo the splits whose leaves all predict one class

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        settings = self.seeded_settings
        data = build_dataset(training, classes, settings)
        (tree,) = grow_forest(data, settings)
        alpha, path = self.alpha, None
        if alpha != 0 or self.merges_leaves:
            pruner = Pruner(tree)
            alpha = pruner.alpha_by_aic(data.sketch.rows, bool(classes)) if alpha is None else alpha
            tree, path = pruner.pruned(alpha, self.merges_leaves, bool(classes)), pruner.path()
        base, features = np.zeros(data.targets.outputs), data.encoder.features
        state = SingleTreeState(features, tree, np.ones(1), base, len(classes), path, alpha or 0.0)
        return FitResult(state, SOLVER)

    def max_concurrent_fits(self, data_stats: DataStatistics) -> int:
        return 4


@dataclass(frozen=True)
class ForestLearner(TreeLearner):
    """This learner grows a random forest or extra trees, whose trees are independent.

    If the settings ask for it, the trees are cut to the depth that their out-of-bag rows favour.
    """

    scores_out_of_bag: bool  # which takes one more pass
    merges_leaves: bool  # as in `SingleTreeLearner`

    def __post_init__(self) -> None:
        if self.scores_out_of_bag and not self.settings.bootstrap and self.settings.rate == 1:
            raise InputError("computeOutOfBag needs bootstrap, or a subsamplingRate below 1.")

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        settings = self.seeded_settings
        data = build_dataset(training, classes, settings)
        grown = grow_forest(data, settings)
        if settings.chooses_depth and (depth := best_depth(training, data, grown, settings)):
            grown = [cut_at_depth(tree, depth) for tree in grown]
        if self.merges_leaves and classes:
            grown = [Pruner(tree).pruned(0.0, True, True) for tree in grown]
        trees, base = Trees.joined(grown), np.zeros(data.targets.outputs)
        del grown
        state = ForestState(data.encoder.features, trees, np.ones(trees.count), base, len(classes))
        if self.scores_out_of_bag:
            state = replace(state, out_of_bag_score=out_of_bag_score(data, trees, settings))
        return FitResult(state, SOLVER)


@dataclass(frozen=True)
class BoostingLearner(TreeLearner):
    """This learner fits gradient-boosted trees."""

    uses_barrier = True

    loss: str
    loss_parameter: float | None = None  # the quantile, or Huber's threshold

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return fit_boosting(training, classes, self.seeded_settings, self.loss, self.loss_parameter)

    def submodel(self) -> Submodel:
        """A longer run contains this one if it takes the same steps and cannot stop early."""
        if self.validation_column or self.settings.held_out_fraction:
            return super().submodel()
        rounds = self.settings.trees
        schedule = Schedule.of(rounds, self.settings.step_size, self.loss)
        any_length = replace(self, settings=replace(self.settings, trees=0))
        return Submodel((any_length, schedule), rounds, rounds)


@dataclass(frozen=True)
class AdaBoostTreesLearner(TreeLearner):
    """This learner runs AdaBoost on trees that it grows itself, from rows that are binned once."""

    uses_barrier = True

    loss: str  # for regression

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return fit_adaboost(training, classes, self.seeded_settings, self.loss)
