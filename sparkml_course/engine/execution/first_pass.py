"""This module is the executors' side of the first pass, which reads the source DataFrame.

A task checks its shard's rows, and computes their data statistics, a sample and a checksum. It also
feeds the learner's accumulator if there is one, and otherwise stages the blocks in a file.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkml_course.data.columns.features_from_arrow import read_block
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.ids import IdCounts
from sparkml_course.data.sample import Sample
from sparkml_course.data.statistics import DataStatistics, DataStatisticsAccumulator
from sparkml_course.data.training import AccumulatorFactory
from sparkml_course.engine.execution import staging
from sparkml_course.engine.execution.layout import PARTITION_SHIFT
from sparkml_course.engine.execution.packing import unpack
from sparkml_course.engine.frames.columns import KEY
from sparkml_course.engine.runtime.task_results import pickle_cell
from sparkml_course.engine.runtime.workers import Batches, map_batches, partition_id
from sparkml_course.errors import InputError
from sparkml_course.numerics.moments import ColumnMoments

# A summary is cached beside its descriptor, which every pass reads, so it must stay small.
_MAX_SUMMARY_COLUMNS = 1 << 20
_FEW_ROWS, _FEW_BYTES = 8, 1 << 15


@dataclass(frozen=True)
class ShardDescriptor:
    """A descriptor says where a shard is, how to rebuild it, and how to tell it is the same."""

    partitions: tuple[int, ...]  # the source's partitions that it was read from
    checksum: int
    nbytes: int
    file: staging.StagedFile | None


type Descriptors = dict[int, ShardDescriptor]  # by shard number


def checksums_of(descriptors: Descriptors) -> dict[int, int]:
    """Return each shard's checksum by its number."""
    return {number: descriptor.checksum for number, descriptor in descriptors.items()}


@dataclass(frozen=True)
class Summary:
    """A summary holds what the first pass learned about some shards. Summaries merge with `+`."""

    data_stats: DataStatistics
    sample: Sample
    accumulated: Any  # the accumulator's result, or None if any shard lacks one
    sample_bytes: int  # the limit on the merged sample
    ids: IdCounts
    deferred_columns: int = 0  # how many columns have their statistics left to a later pass

    def __add__(self, other: Summary) -> Summary:
        data_stats = self.data_stats + other.data_stats
        sample = (self.sample + other.sample).limited_to(self.sample_bytes)
        has_both = self.accumulated is not None and other.accumulated is not None
        accumulated = self.accumulated + other.accumulated if has_both else None
        ids, deferred = self.ids + other.ids, max(self.deferred_columns, other.deferred_columns)
        return Summary(data_stats, sample, accumulated, self.sample_bytes, ids, deferred)


@dataclass(frozen=True)
class FirstPass:
    """This task function reads a shard, and emits its descriptor and its summary as one row."""

    schema: TrainingSchema
    fit_id: str  # which starts the name of each staged file
    accumulator_factory: AccumulatorFactory | None
    shard_sample_bytes: int
    sample_bytes: int
    always_samples: bool  # even beside an accumulator, in case the sample is all the rows
    stages: bool = False  # whether to write the blocks to a file
    summarizes: bool = True  # False when a lost shard is only staged again
    first_shard: int = 0  # the number of the shard in partition 0

    def apply(self, source: DataFrame) -> DataFrame:
        """Return the lazy output of this pass: one row for each partition that has rows."""
        return map_batches(source, self, "shard long, descriptor binary, result binary")

    def __call__(self, batches: Batches) -> Batches:
        reader = _ShardReader(self, self.first_shard + partition_id())
        result: Any
        try:
            for batch in map(unpack, filter(len, batches)):
                reader.add(batch)
            if not reader.partitions:
                return
            descriptor, result = reader.finish(), reader.summary() if self.summarizes else None
        except BaseException as error:
            if reader.writer:
                reader.writer.discard()
            if not isinstance(error, InputError):
                raise
            descriptor, result = ShardDescriptor((), 0, 0, None), error
        row = [pa.array([reader.number], pa.int64()), pickle_cell(descriptor), pickle_cell(result)]
        yield pa.record_batch(row, ["shard", "descriptor", "result"])


class _ShardReader:
    """A reader holds the state of the first pass over one shard."""

    def __init__(self, plan: FirstPass, number: int) -> None:
        self._plan, self.number = plan, number
        self.partitions: set[int] = set()
        self.writer: staging.StagingWriter | None = None
        self._stats, self._sample = DataStatisticsAccumulator(plan.schema), Sample()
        make_accumulator = plan.accumulator_factory if plan.summarizes else None
        self._accumulator = make_accumulator() if make_accumulator else None
        self._checksum = self._bytes = 0
        self._ids, self._has_few_rows = IdCounts(), False

    def add(self, batch: pa.RecordBatch) -> None:
        """Take in the shard's next batch."""
        plan, block = self._plan, read_block(self._plan.schema, batch)
        is_first = not self.partitions
        partitions = batch["position"].to_numpy() >> PARTITION_SHIFT
        self.partitions.update(partitions[np.diff(partitions, prepend=-1) != 0].tolist())
        self._checksum += block.checksum()
        self._bytes += block.nbytes
        if plan.summarizes:
            self._stats.add(block)
            if plan.schema.id_name not in (None, KEY):
                self._ids += IdCounts.of(block.key)
            if self._stats.has_bad_rows:
                return  # the rest is read only to count the faults
            # Statistics by class would be large, and the label is likely to be refused.
            accumulator = None if self._stats.label_may_be_id else self._accumulator
            self._accumulator = accumulator if accumulator and accumulator.add(block) else None
            self._add_to_sample(block)
        # A shard whose accumulator gives up half way has no file, and is read again when needed.
        if is_first and plan.stages and not self._accumulator:
            self.writer = staging.StagingWriter(staging.new_path(plan.fit_id, self.number))
        if self.writer:
            self.writer.add(block)

    def _add_to_sample(self, block: RawBlock) -> None:
        max_bytes = self._plan.shard_sample_bytes
        if not self._accumulator or (self._plan.always_samples and self._bytes <= max_bytes):
            self._sample = self._sample.offer(block, max_bytes)
        elif not self._has_few_rows:
            # A few rows, never all, show which columns hold only rounding error.
            count = max(_FEW_ROWS, len(block) * _FEW_BYTES // max(1, block.nbytes))
            few = block.take(np.arange(min(count, len(block) - 1)))
            self._has_few_rows = len(few) > 0
            self._sample = Sample((few,), 1.0, few.nbytes) if len(few) else Sample()

    def finish(self) -> ShardDescriptor:
        """Close the staged file, if there is one, and return the shard's descriptor."""
        partitions, file = sorted(self.partitions), self.writer.finish() if self.writer else None
        return ShardDescriptor(tuple(partitions), self._checksum % 2**64, self._bytes, file)

    def summary(self) -> Summary:
        """Return the shard's summary, without the columns' statistics if they are too many."""
        stats, sample = self._stats.result(), self._sample.limited_to(self._plan.shard_sample_bytes)
        accumulator = None if self._stats.has_bad_rows else self._accumulator
        accumulated = accumulator.result() if accumulator else None
        deferred = len(stats.missing) if len(stats.missing) > _MAX_SUMMARY_COLUMNS else 0
        if deferred:
            no_columns = ColumnMoments(*np.empty((3, 0)))
            stats = replace(stats, columns=no_columns, missing=np.empty(0, bool))
        return Summary(stats, sample, accumulated, self._plan.sample_bytes, self._ids, deferred)
