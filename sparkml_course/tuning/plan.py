"""What a search is asked to do, and what it finds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from sparkml_course.data.folds import FoldPlan, Folds, Split
from sparkml_course.numerics.matrices import Array
from sparkml_course.tuning.grids import StageGroup, stage_groups


@dataclass(frozen=True)
class Plan:
    estimator: Any
    grid: Sequence[dict[Any, Any]]
    evaluator: Any
    folding: FoldPlan  # without its strata, which only the rows can tell
    stratifies: bool
    id_name: str | None = None
    # Given the held-out scores, the place in the grid to fit on all the rows.
    choose: Callable[[Array], int] | None = None
    # A learning curve trains on these shares of each split, and judges the training rows too.
    shares: Sequence[float] = ()
    parallelism: int = 1
    keeps_models: bool = False

    @cached_property
    def groups(self) -> list[StageGroup]:
        return stage_groups(self.estimator, self.grid)

    def splits(self, folds: Folds) -> list[Split]:
        return [replace(s, share=share) for share in self.shares or [1.0] for s in folds.splits]


class Scores(NamedTuple):
    """Of one split, for each place in the grid."""

    held_out: list[float]
    trained: list[float]
    training_rows: int
    models: list[Any]


@dataclass(frozen=True)
class Findings:
    by_split: list[Scores]
    method: str  # "staged" read the rows once; "refitted" made a DataFrame for each split
    best_model: Any = None
