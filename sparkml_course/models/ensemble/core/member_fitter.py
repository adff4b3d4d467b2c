"""What an ensemble needs of the place where its members are fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.data.labels import class_totals
from sparkml_course.data.rows.shards import Shard
from sparkml_course.data.training import TrainingData
from sparkml_course.models.ensemble.core.state import Member
from sparkml_course.numerics.matrices import Array, ratio


class Weighting(ABC):
    """Changes the rows' weights for one member."""

    is_whole = True  # the factors count copies, which a learner without weights can be given
    holds_out = False  # the rows that it leaves without weight will judge the member

    @abstractmethod
    def factors(self, block: RawBlock) -> Array: ...

    def __call__(self, block: RawBlock) -> RawBlock:
        return replace(block, w=block.w * self.factors(block))

    def of_shard(self, shard: Shard[RawBlock]) -> Iterable[RawBlock]:
        return map(self, shard)


def class_factors(
    training: TrainingData, weighted: TrainingData, classes: Sequence[Any]
) -> Array | None:
    """Return what class weights multiplied each class by, or None if there were none."""
    if weighted is training:
        return None
    return ratio(
        class_totals(weighted.data_stats, classes), class_totals(training.data_stats, classes)
    )


@dataclass(frozen=True)
class MemberSpec:
    """One member to fit."""

    learner: Any
    weighting: Weighting | None = None
    columns: Array | None = None  # sorted places among the user's columns
    draw: int = 0  # added to the learner's seed


class MemberFitter(ABC):
    classes: tuple[Any, ...]

    @abstractmethod
    def fit(self, orders: Sequence[MemberSpec]) -> list[Member]: ...

    @abstractmethod
    def on_rows[T](self, work: Callable[[TrainingData], T]) -> T:
        """Every member fitted so far can score these rows."""

    @abstractmethod
    def count_columns(self) -> int: ...

    @abstractmethod
    def settle(self, members: Sequence[Member]) -> tuple[FeatureSchema, tuple[Member, ...]]:
        """What a model of only these members reads, and the members as they find it there."""
