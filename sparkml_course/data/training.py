"""This module defines `TrainingData`, which is what an algorithm is given to learn from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.constant_columns import without_rounding_error
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.data.rows.base import LocalRows, Rows
from sparkml_course.data.sample import Sample
from sparkml_course.data.statistics import DataStatistics, compute_data_stats


class Accumulator(Protocol):
    """An accumulator computes a statistic of one shard, a block at a time.

    Naive Bayes and least squares need only such a statistic. If it is computed during the first
    pass, the rows need not be staged or read again.
    """

    def add(self, block: RawBlock) -> bool:
        """Add a block. Return False to give up, if the data statistics are needed first."""

    def result(self) -> Any:
        """Return the shard's statistic, which merges with other shards' by `+`."""


# An accumulator factory is sent to the executors, and makes one accumulator for each shard.
type AccumulatorFactory = Callable[[], Accumulator]


def accumulate(factory: AccumulatorFactory, blocks: Iterable[RawBlock]) -> Any:
    """Return the statistic of a shard's blocks. This is the task for a pass after the first."""
    accumulator = factory()
    for block in blocks:
        accumulator.add(block)
    return accumulator.result()


@dataclass(frozen=True)
class TrainingData:
    """Training data is the rows of a fit, with what the first pass learnt about them.

    Everything but `rows` is on the driver, and costs no pass to use.
    """

    rows: Rows[RawBlock]
    data_stats: DataStatistics
    sample: Sample
    accumulated: Any = None  # the merged result of the first pass's accumulators, if none gave up
    # A fit may leave a starting point here for later fits on the same rows.
    warm_starts: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Every learner takes its scales from these statistics, so constants are found once, here.
        columns = without_rounding_error(self.data_stats.columns, self.sample)
        object.__setattr__(self, "data_stats", replace(self.data_stats, columns=columns))

    @cached_property
    def encoding(self) -> Encoding:
        """The imputation and one-hot encoding that follow from the data statistics."""
        return Encoding.of(self.data_stats)

    def sample_at(self, rate: float) -> Sample:
        """Return the sample at exactly this rate, taking a pass if the one at hand is smaller."""
        if self.sample.rate >= rate:
            return self.sample.thinned(rate)
        return self.rows.reduce(partial(_sample_at, rate))

    def reweighted(self, reweight: Callable[[RawBlock], RawBlock]) -> TrainingData:
        """Return the data with `reweight` applied to each block.

        The statistics are computed again, in one pass, so that nothing reflects the old weights.
        """
        rows, schema = self.rows.map_blocks(reweight), self.data_stats.schema
        data_stats = rows.reduce(partial(compute_data_stats, schema), self.data_stats.nbytes)
        data_stats.check()
        sample = replace(self.sample, blocks=tuple(map(reweight, self.sample.blocks)))
        return TrainingData(rows, data_stats, sample)

    def subset(
        self,
        mask: Callable[[RawBlock], RawBlock],
        rows: Rows[RawBlock],
        schema: TrainingSchema | None = None,
        data_stats: DataStatistics | None = None,
    ) -> TrainingData:
        """Return the data without the rows whose weight `mask` sets to zero.

        `rows` must have `mask` applied already, and `schema` is theirs if they have fewer columns.
        Unless `data_stats` is given, computing it takes one pass.
        """
        if data_stats is None:
            task = partial(_stats_of_weighted_rows, schema or self.data_stats.schema)
            data_stats = rows.reduce(task, self.data_stats.nbytes)
        data_stats.check()
        blocks = tuple(filter(len, map(drop_zero_weights, map(mask, self.sample.blocks))))
        return TrainingData(compact_rows(rows), data_stats, replace(self.sample, blocks=blocks))


def _sample_at(rate: float, blocks: Iterable[RawBlock]) -> Sample:
    return sum((Sample((block,), 1.0, block.nbytes) for block in blocks), Sample(rate=rate))


def drop_zero_weights(block: RawBlock) -> RawBlock:
    """Return the block without its rows of zero weight."""
    return block if block.w.all() else block.take(np.flatnonzero(block.w))


def compact_rows(rows: Rows[RawBlock]) -> Rows[RawBlock]:
    """Return local rows without those of zero weight, and staged rows as they are.

    Local rows are filtered once, whereas staged ones would be filtered again in every pass.
    """
    if rows.execution != "local":
        return rows
    return LocalRows([list(filter(len, map(drop_zero_weights, rows.reduce(list))))], rows.monitor)


def _stats_of_weighted_rows(schema: TrainingSchema, blocks: Iterable[RawBlock]) -> DataStatistics:
    return compute_data_stats(schema, map(drop_zero_weights, blocks))
