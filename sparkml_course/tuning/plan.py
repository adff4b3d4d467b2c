"""A search takes a `SearchPlan` and returns a `SearchResult`, whichever way it is run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from sparkml_course.data.folds import FoldPlan, Folds, TrainTestSplit
from sparkml_course.numerics.matrices import Array
from sparkml_course.tuning.grids import StageGroup, stage_groups


class SplitScores(NamedTuple):
    """These are the results on one split. Each list has an item for each setting of the grid."""

    held_out: list[float]
    training_scores: Sequence[float] = ()  # the scores on the training rows, for a learning curve
    training_rows: int = 0  # for a learning curve
    models: Sequence[Any] = ()  # if the plan keeps them


class SearchResult(NamedTuple):
    """A search result holds every score, and the best setting's model on all the rows."""

    by_split: list[SplitScores]
    method: str  # see `TunedModel.method`
    best_model: Any = None


@dataclass(frozen=True)
class SearchPlan:
    """A search plan says which settings to score, on which folds, and how to choose among them."""

    estimator: Any
    grid: Sequence[dict[Any, Any]]
    evaluator: Any
    fold_plan: FoldPlan  # without its strata, which are known only once the rows have been read
    stratifies: bool
    id_name: str | None = None
    # This picks a setting's index from the (splits, settings) scores. If None, none is refitted.
    choose: Callable[[Array], int] | None = None
    # A learning curve trains on these fractions of each split, and scores the training rows too.
    fractions: Sequence[float] = ()
    parallelism: int = 1
    keeps_models: bool = False

    @cached_property
    def groups(self) -> list[StageGroup]:
        """These are the groups of settings that can share a Pipeline's earlier stages."""
        return stage_groups(self.estimator, self.grid)

    def splits(self, folds: Folds) -> list[TrainTestSplit]:
        """Return the folds' splits, repeated for each fraction of a learning curve."""
        fractions = self.fractions or [1.0]
        return [replace(split, fraction=f) for f in fractions for split in folds.splits]

    def chosen_index(self, by_split: list[SplitScores]) -> int | None:
        """Return the index of the setting to fit on all the rows, or None if none is wanted."""
        return self.choose(np.array([s.held_out for s in by_split])) if self.choose else None

    def refit(self, dataset: DataFrame, by_split: list[SplitScores]) -> Any:
        """Return the chosen setting's model on all the rows, or None if none is wanted."""
        index = self.chosen_index(by_split)
        return None if index is None else self.estimator.copy(self.grid[index]).fit(dataset)
