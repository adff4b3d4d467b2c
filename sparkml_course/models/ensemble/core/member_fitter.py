"""An ensemble's algorithm asks a `MemberFitter` for members, without knowing how they are fitted.

`staged_fitter.py` fits them on rows that were read once. `ensemble/frame_fitter.py` makes a
DataFrame for each, which an estimator of any library can take.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.data.labels import class_totals
from sparkml_course.data.rows.shards import Shard
from sparkml_course.data.training import TrainingData
from sparkml_course.models.ensemble.core.state import Member
from sparkml_course.numerics.matrices import Array, ratio


class Weighting(ABC):
    """A weighting changes the rows' weights for one member."""

    is_integer = True  # the factors count copies, which an estimator without weights can be given
    holds_out = False  # the rows that it leaves without weight will validate the member

    @abstractmethod
    def factors(self, block: RawBlock) -> Array:
        """Return the factor by which each row's weight is multiplied."""

    def __call__(self, block: RawBlock) -> RawBlock:
        return replace(block, w=block.w * self.factors(block))

    def apply_to_shard(self, shard: Shard[RawBlock]) -> Iterable[RawBlock]:
        """Yield the shard's blocks with their new weights."""
        return map(self, shard)


@dataclass(frozen=True)
class MemberSpec:
    """A member spec describes one member to fit."""

    estimator: int = 0  # an index into the ensemble's estimators
    weighting: Weighting | None = None
    columns: Array | None = None  # sorted indices of the user's columns; None takes them all
    seed_offset: int = 0


class MemberFitter(ABC):
    """A member fitter holds an ensemble's rows and estimators, and fits members on request."""

    classes: tuple[Any, ...]  # empty for regression
    estimator_count: int
    seed: int  # the ensemble's

    @abstractmethod
    def fit(self, specs: Sequence[MemberSpec]) -> list[Member]:
        """Fit a member for each spec."""

    @abstractmethod
    def on_rows[T](self, work: Callable[[TrainingData], T]) -> T:
        """Run `work` on the training rows, which every member fitted so far can score."""

    @abstractmethod
    def count_columns(self) -> int:
        """Return the number of columns that `MemberSpec.columns` can choose from."""

    @abstractmethod
    def finish(self, members: Sequence[Member]) -> tuple[FeatureSchema, tuple[Member, ...]]:
        """Return the columns that a model of only these members reads, and the members on them."""

    def class_factors(self, training: TrainingData, weighted: TrainingData) -> Array | None:
        """Return what class weights multiplied each class by, or None if there were none."""
        if weighted is training:
            return None
        unweighted = class_totals(training.data_stats, self.classes)
        return ratio(class_totals(weighted.data_stats, self.classes), unweighted)


# An ensemble's algorithm, with its settings bound.
type EnsembleAlgorithm = Callable[[MemberFitter], State]
