"""What an algorithm is given to learn from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.constants import without_rounding_error
from sparkml_course.data.encoding import Encoding
from sparkml_course.data.rows.base import LocalRows, Rows
from sparkml_course.data.sample import Sample
from sparkml_course.data.statistics import DataStatistics, compute_data_stats


class Accumulator(Protocol):
    """Builds a mergeable statistic of one shard."""

    def add(self, block: RawBlock) -> bool:
        """False gives up, where the statistic needs something that only a survey can tell."""

    def result(self) -> Any: ...


# A statistic taken while the rows first stream by, which spares staging them.
type AccumulatorFactory = Callable[[], Accumulator]


def accumulate(start: AccumulatorFactory, blocks: Iterable[RawBlock]) -> Any:
    accumulator = start()
    for block in blocks:
        accumulator.add(block)
    return accumulator.result()


@dataclass(frozen=True)
class TrainingData:
    rows: Rows[RawBlock]
    data_stats: DataStatistics
    sample: Sample
    accumulated: Any = None  # the streamed statistic, if every block gave one
    # Where a learner leaves word for later ones on the same rows, such as a place to start.
    notes: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Every learner takes its scales from the survey, so constants are judged once, here.
        columns = without_rounding_error(self.data_stats.columns, self.sample)
        object.__setattr__(self, "data_stats", replace(self.data_stats, columns=columns))

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.of(self.data_stats)

    @classmethod
    def of_shards(
        cls, schema: TrainingSchema, shards: Sequence[Sequence[RawBlock]]
    ) -> TrainingData:
        """Learn from blocks in this process, without a DataFrame."""
        rows = LocalRows(shards)
        data_stats = rows.reduce(partial(compute_data_stats, schema))
        data_stats.check()
        return cls(rows, data_stats, Sample(tuple(block for shard in shards for block in shard)))

    def sample_at(self, rate: float) -> Sample:
        """Return the sample at exactly this rate, which takes a pass if the one at hand is less."""
        if self.sample.rate >= rate:
            return self.sample.thinned(rate)
        return self.rows.reduce(partial(_sample_at, rate))

    def reweighted(self, view: Callable[[RawBlock], RawBlock]) -> TrainingData:
        """The rows under other weights, surveyed again so that nothing reflects the old ones."""
        rows = self.rows.derive(view)
        data_stats = rows.reduce(
            partial(compute_data_stats, self.data_stats.schema), self.data_stats.nbytes
        )
        data_stats.check()
        sample = replace(self.sample, blocks=tuple(map(view, self.sample.blocks)))
        return TrainingData(rows, data_stats, sample)

    def narrowed(
        self,
        view: Callable[[RawBlock], RawBlock],
        rows: Rows[RawBlock],
        schema: TrainingSchema | None = None,
        data_stats: DataStatistics | None = None,
    ) -> TrainingData:
        """As if the rows that `view` leaves without weight were not there; `rows` show the view."""
        if data_stats is None:
            task = partial(_survey_weighted, schema or self.data_stats.schema)
            data_stats = rows.reduce(task, self.data_stats.nbytes)
        data_stats.check()
        blocks = tuple(filter(len, map(with_weight, map(view, self.sample.blocks))))
        return TrainingData(compacted(rows), data_stats, replace(self.sample, blocks=blocks))


def _sample_at(rate: float, blocks: Iterable[RawBlock]) -> Sample:
    return sum((Sample((block,), 1.0, block.nbytes) for block in blocks), Sample(rate=rate))


def with_weight(block: RawBlock) -> RawBlock:
    return block if block.w.all() else block.take(np.flatnonzero(block.w))


def compacted(rows: Rows[RawBlock]) -> Rows[RawBlock]:
    """Rows without weight are cut out where that is done once; staged ones stay as they are."""
    if rows.execution != "local":
        return rows
    return LocalRows([list(filter(len, map(with_weight, rows.reduce(list))))], rows.monitor)


def _survey_weighted(schema: TrainingSchema, blocks: Iterable[RawBlock]) -> DataStatistics:
    return compute_data_stats(schema, map(with_weight, blocks))
