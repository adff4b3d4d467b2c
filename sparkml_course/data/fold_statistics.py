"""This module computes the statistics of every fold in one pass.

The statistics of a split's training rows are then a sum over its folds, and take no further pass.
"""

from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.folds import Folds, TrainTestSplit
from sparkml_course.data.rows.base import merge
from sparkml_course.data.statistics import DataStatistics, DataStatisticsAccumulator
from sparkml_course.data.training import AccumulatorFactory

MAX_BYTES = 128 << 20  # for all the folds' data statistics, and again for the accumulated ones


@dataclass(frozen=True)
class FoldStatistics:
    """Fold statistics hold the data statistics and the accumulated statistic of each fold."""

    data_stats: tuple[DataStatistics, ...]
    accumulated: tuple[Any, ...] | None  # None if there was no accumulator, or it gave up

    def __add__(self, other: FoldStatistics) -> FoldStatistics:
        data_stats = tuple(map(add, self.data_stats, other.data_stats, strict=True))
        if self.accumulated is None or other.accumulated is None:
            return FoldStatistics(data_stats, None)
        accumulated = tuple(map(add, self.accumulated, other.accumulated, strict=True))
        return FoldStatistics(data_stats, accumulated)

    def of(self, split: TrainTestSplit) -> tuple[DataStatistics, Any]:
        """Return the data statistics and the accumulated statistic of a split's training folds."""
        accumulated = self.accumulated and merge(self.accumulated[f] for f in split.training_folds)
        return merge(self.data_stats[f] for f in split.training_folds), accumulated


class FoldAccumulator:
    """A fold accumulator computes the fold statistics of one shard.

    It gives up when the learner's accumulator does, or would be too large. Its data statistics
    stay correct if it is still given the remaining blocks.
    """

    def __init__(
        self, schema: TrainingSchema, folds: Folds, factory: AccumulatorFactory | None
    ) -> None:
        self._folds = folds
        self._data_stats = [DataStatisticsAccumulator(schema) for _ in range(folds.count)]
        self._accumulators = [factory() for _ in range(folds.count)] if factory else []

    def add(self, block: RawBlock) -> bool:
        """Add each row to its fold, and return whether the learner's statistic is still kept."""
        if self._folds.count * 8 * block.features.x.shape[1] ** 2 > MAX_BYTES:
            self._accumulators = []
        row_folds = self._folds(block)
        for fold, data_stats in enumerate(self._data_stats):
            rows = block.take(np.flatnonzero(row_folds == fold))
            data_stats.add(rows)
            if self._accumulators and not self._accumulators[fold].add(rows):
                self._accumulators = []
        return bool(self._accumulators)

    def result(self) -> FoldStatistics:
        """Return the statistics of the blocks that were added."""
        accumulated = tuple(accumulator.result() for accumulator in self._accumulators) or None
        return FoldStatistics(tuple(each.result() for each in self._data_stats), accumulated)
