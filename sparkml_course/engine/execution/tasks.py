"""What runs on executors: the first pass over a shard, and the rounds after it."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.reader import read_block
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.ids import IdCounts
from sparkml_course.data.rows.shards import Scratch, Shard
from sparkml_course.data.sample import Sample
from sparkml_course.data.statistics import DataStatistics, DataStatisticsAccumulator
from sparkml_course.data.training import AccumulatorFactory
from sparkml_course.engine.execution import staging
from sparkml_course.engine.frames.columns import KEY
from sparkml_course.engine.runtime.exchange import binary, result_batches, values
from sparkml_course.engine.runtime.layout import PARTITION_SHIFT
from sparkml_course.engine.runtime.packing import unpack
from sparkml_course.errors import InputError
from sparkml_course.numerics.moments import ColumnMoments

HANDLE_SCHEMA = "shard long, handle binary, result binary"
WIDEST_OVERVIEW = 1 << 20
_FEW_ROWS, _FEW_BYTES = 8, 1 << 15

type Batches = Iterator[pa.RecordBatch]
type Task = Callable[[Shard[RawBlock]], Any]


@dataclass(frozen=True)
class Handle:
    """Where a shard is, and what it takes to make it again and know that it is the same."""

    partitions: tuple[int, ...]  # of the source
    checksum: int
    nbytes: int
    file: staging.StagedFile | None


@dataclass(frozen=True)
class Overview:
    data_stats: DataStatistics
    sample: Sample
    accumulated: Any
    sample_bytes: int
    ids: IdCounts
    unsurveyed: int = 0  # the columns, if the survey leaves them to a later pass

    def __add__(self, other: Overview) -> Overview:
        data_stats = self.data_stats + other.data_stats
        sample = (self.sample + other.sample).within(self.sample_bytes)
        both = self.accumulated is not None and other.accumulated is not None
        streamed = self.accumulated + other.accumulated if both else None
        ids, unsurveyed = self.ids + other.ids, max(self.unsurveyed, other.unsurveyed)
        return Overview(data_stats, sample, streamed, self.sample_bytes, ids, unsurveyed)


@dataclass(frozen=True)
class FirstPass:
    """Reads a shard once, and emits its handle and its overview as one row."""

    schema: TrainingSchema
    fit: str
    stages: bool
    surveys: bool = True
    streamed: AccumulatorFactory | None = None
    shard_sample_bytes: int = 0
    sample_bytes: int = 0
    always_samples: bool = False  # even while streaming, in case the sample is all the rows
    first_shard: int = 0

    def __call__(self, batches: Batches) -> Batches:
        shard = _ShardReading(self, self.first_shard + partition())
        result: Any
        try:
            for batch in map(unpack, filter(len, batches)):
                shard.add(batch)
            if not shard.partitions:
                return
            handle, result = shard.finish()
        except BaseException as error:
            if shard.writer:
                shard.writer.discard()
            if not isinstance(error, InputError):
                raise
            handle, result = Handle((), 0, 0, None), error
        row = [pa.array([shard.number], pa.int64()), binary(handle), binary(result)]
        yield pa.record_batch(row, ["shard", "handle", "result"])


class _ShardReading:
    def __init__(self, plan: FirstPass, number: int) -> None:
        self._plan, self.number = plan, number
        self.partitions: set[int] = set()
        self.writer: staging.StagingWriter | None = None
        self._surveyor, self._sample = DataStatisticsAccumulator(plan.schema), Sample()
        self._streamed = plan.streamed() if plan.streamed else None
        self._checksum = self._bytes = 0
        self._ids, self._has_few_rows = IdCounts(), False

    def add(self, batch: pa.RecordBatch) -> None:
        plan, block = self._plan, read_block(self._plan.schema, batch)
        is_first = not self.partitions
        partitions = batch["position"].to_numpy() >> PARTITION_SHIFT
        self.partitions.update(partitions[np.diff(partitions, prepend=-1) != 0].tolist())
        self._checksum += block.checksum()
        self._bytes += block.nbytes
        if plan.surveys:
            self._surveyor.add(block)
            if plan.schema.id_name not in (None, KEY):
                self._ids += IdCounts.of(block.key)
            if self._surveyor.is_faulty:
                return  # the rest is read only to count the faults
            # Statistics by class would be large, and the label is likely to be refused.
            if self._streamed and (self._surveyor.label_may_be_id or not self._streamed.add(block)):
                self._streamed = None
            may_be_whole = plan.always_samples and self._bytes <= plan.shard_sample_bytes
            if may_be_whole or not self._streamed:
                self._sample = self._sample.offer(block, plan.shard_sample_bytes)
            elif not self._has_few_rows:
                # A few rows, never all, show which columns hold only rounding error.
                count = max(_FEW_ROWS, len(block) * _FEW_BYTES // max(1, block.nbytes))
                few = block.take(np.arange(min(count, len(block) - 1)))
                self._has_few_rows = len(few) > 0
                self._sample = Sample((few,), 1.0, few.nbytes) if len(few) else Sample()
        # A shard that gives up streaming half way has no file, and is read again when needed.
        if is_first and plan.stages and not self._streamed:
            self.writer = staging.StagingWriter(staging.new_path(plan.fit, self.number))
        if self.writer:
            self.writer.add(block)

    def finish(self) -> tuple[Handle, Overview | None]:
        plan, file = self._plan, self.writer.finish() if self.writer else None
        handle = Handle(tuple(sorted(self.partitions)), self._checksum % 2**64, self._bytes, file)
        if not plan.surveys:
            return handle, None
        data_stats, sample = self._surveyor.result(), self._sample.within(plan.shard_sample_bytes)
        usable = None if self._surveyor.is_faulty else self._streamed
        streamed = usable.result() if usable else None
        # An overview is cached beside the handle, which every round must read.
        width = len(data_stats.missing) if len(data_stats.missing) > WIDEST_OVERVIEW else 0
        if width:
            data_stats = replace(
                data_stats, columns=ColumnMoments(*np.empty((3, 0))), missing=np.empty(0, bool)
            )
        return handle, Overview(data_stats, sample, streamed, plan.sample_bytes, self._ids, width)


@dataclass(frozen=True)
class RoundResult:
    value: Any  # None where every shard was missed
    checksums: dict[int, int]  # of the shards that `value` covers
    paths: frozenset[str] = frozenset()  # their files, which lineage may have made anew

    def __add__(self, other: RoundResult) -> RoundResult:
        if not (self.checksums and other.checksums):
            return self if self.checksums else other
        checksums, paths = self.checksums | other.checksums, self.paths | other.paths
        return RoundResult(self.value + other.value, checksums, paths)


class Visit(NamedTuple):
    """A shard that a task has found. Its receipt is good once its blocks have been read."""

    number: int
    shard: Shard[RawBlock]
    receipt: Callable[[], RoundResult]


type Finder = Callable[[Batches], Iterator[Visit]]


def find_files(batches: Batches) -> Iterator[Visit]:
    """A shard whose file is elsewhere is left out: raising could abort the job."""
    for batch in list(batches):
        for number, handle in zip(batch["shard"].to_pylist(), values(batch["handle"]), strict=True):
            if handle.file and (file := handle.file.open()):
                shard = Shard(
                    staging.OpenBlocks(handle.file, file), staging.FileScratch(handle.file)
                )
                paths = frozenset([handle.file.path])
                with file:
                    yield Visit(
                        number, shard, partial(RoundResult, None, {number: handle.checksum}, paths)
                    )


def find_rows(schema: TrainingSchema, batches: Batches) -> Iterator[Visit]:
    checksums: list[int] = []

    def read(batch: pa.RecordBatch) -> RawBlock:
        block = read_block(schema, unpack(batch))
        checksums.append(block.checksum())
        return block

    def receipt() -> RoundResult:
        deque(blocks, maxlen=0)  # a task may have stopped early
        return RoundResult(None, {number: sum(checksums) % 2**64})

    blocks, number = map(read, filter(len, batches)), partition()
    if (first := next(blocks, None)) is not None:
        yield Visit(number, Shard(chain([first], blocks), Scratch()), receipt)


def run_round(find: Finder, task: Task, batches: Batches) -> Batches:
    for visit in find(batches):
        result: Any
        try:
            value = task(visit.shard)
            result = replace(visit.receipt(), value=value)
        except InputError as refusal:  # raised, it would be retried and wrapped
            result = refusal
            deque(batches, maxlen=0)
        yield from result_batches(visit.number, result)


def remove_files(fit: str, batches: Batches) -> Batches:
    for _ in batches:
        pass
    staging.sweep(fit)
    yield from ()


def partition() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()
