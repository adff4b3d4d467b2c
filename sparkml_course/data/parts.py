"""Each part's survey and statistic from one pass. Those of a split are then only sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.folds import Folds, Split
from sparkml_course.data.rows.base import merge
from sparkml_course.data.statistics import DataStatistics, DataStatisticsAccumulator
from sparkml_course.data.training import AccumulatorFactory

MAX_BYTES = 128 << 20  # for all the parts' surveys, and again for their statistics


@dataclass(frozen=True)
class Parts:
    surveys: tuple[DataStatistics, ...]
    statistics: tuple[Any, ...] | None

    def __add__(self, other: Parts) -> Parts:
        surveys = tuple(map(merge, zip(self.surveys, other.surveys, strict=True)))
        if self.statistics is None or other.statistics is None:
            return Parts(surveys, None)
        return Parts(
            surveys, tuple(map(merge, zip(self.statistics, other.statistics, strict=True)))
        )

    def of(self, split: Split) -> tuple[DataStatistics, Any]:
        data_stats = merge(self.surveys[part] for part in split.trained)
        return data_stats, self.statistics and merge(
            self.statistics[part] for part in split.trained
        )


class PartAccumulator:
    """It gives up where the statistic does, but its surveys stay right if it is fed on."""

    def __init__(
        self, schema: TrainingSchema, folds: Folds, streamed: AccumulatorFactory | None
    ) -> None:
        self._folds, self._surveyors = (
            folds,
            [DataStatisticsAccumulator(schema) for _ in range(folds.count)],
        )
        self._accumulators = [streamed() for _ in self._surveyors] if streamed else []

    def add(self, block: RawBlock) -> bool:
        if self._folds.count * 8 * block.features.x.shape[1] ** 2 > MAX_BYTES:
            self._accumulators = []
        parts = self._folds(block)
        for number, surveyor in enumerate(self._surveyors):
            own = block.take(np.flatnonzero(parts == number))
            surveyor.add(own)
            if self._accumulators and not self._accumulators[number].add(own):
                self._accumulators = []
        return bool(self._accumulators)

    def result(self) -> Parts:
        statistics = tuple(accumulator.result() for accumulator in self._accumulators)
        return Parts(tuple(surveyor.result() for surveyor in self._surveyors), statistics or None)
