"""These are the learners of a single tree, a forest, gradient boosting and AdaBoost over trees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkml_course.core.learner import Learner, Submodel
from sparkml_course.core.state import FitResult
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.adaboost import fit_adaboost
from sparkml_course.models.trees.core.boosting import fit_boosting
from sparkml_course.models.trees.core.fit import fit_forest, fit_tree
from sparkml_course.models.trees.core.schedule import Schedule
from sparkml_course.models.trees.core.settings import TreeSettings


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
        return fit_tree(training, classes, self.seeded_settings, self.alpha, self.merges_leaves)

    def max_concurrent_fits(self, data_stats: DataStatistics) -> int:
        return 4


@dataclass(frozen=True)
class ForestLearner(TreeLearner):
    """This learner grows a random forest or extra trees, whose trees are independent."""

    scores_out_of_bag: bool
    merges_leaves: bool

    def __post_init__(self) -> None:
        if self.scores_out_of_bag and not self.settings.bootstrap and self.settings.rate == 1:
            raise InputError("computeOutOfBag needs bootstrap, or a subsamplingRate below 1.")

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        settings = self.seeded_settings
        return fit_forest(training, classes, settings, self.scores_out_of_bag, self.merges_leaves)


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
