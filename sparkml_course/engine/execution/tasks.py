"""This module is the executors' side of each later pass: it opens the shards and runs a task."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from sparkml_course.data.columns.features_from_arrow import read_block
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.rows.base import Task
from sparkml_course.data.rows.shards import Scratch, Shard
from sparkml_course.engine.execution import staging
from sparkml_course.engine.execution.packing import unpack
from sparkml_course.engine.runtime.task_results import result_batches, unpickle_cells
from sparkml_course.engine.runtime.workers import Batches, partition_id
from sparkml_course.errors import InputError


@dataclass(frozen=True)
class PassResult:
    """A result holds a task's merged value, and lists the shards that the value covers."""

    value: Any  # None if every shard was missed
    checksums: dict[int, int]  # by shard number
    paths: frozenset[str] = frozenset()  # the shards' files, which lineage may have made anew

    def __add__(self, other: PassResult) -> PassResult:
        if not (self.checksums and other.checksums):
            return self if self.checksums else other
        checksums, paths = self.checksums | other.checksums, self.paths | other.paths
        return PassResult(self.value + other.value, checksums, paths)


class OpenShard(NamedTuple):
    """An open shard is one that a Spark task has found, and can read."""

    number: int
    shard: Shard[RawBlock]
    manifest: Callable[[], PassResult]  # a result with no value; call it after reading the blocks


type ShardOpener = Callable[[Batches], Iterator[OpenShard]]


def open_staged_shards(batches: Batches) -> Iterator[OpenShard]:
    """Open the staged file of each descriptor in `batches`.

    A shard whose file is not on this machine is left out, since raising could abort the job.
    """
    for batch in list(batches):
        descriptors = unpickle_cells(batch["descriptor"])
        for number, descriptor in zip(batch["shard"].to_pylist(), descriptors, strict=True):
            if (staged := descriptor.file) and (file := staged.open()):
                shard = Shard(staging.OpenBlocks(staged, file), staging.FileScratch(staged))
                checksums, paths = {number: descriptor.checksum}, frozenset([staged.path])
                with file:
                    yield OpenShard(number, shard, partial(PassResult, None, checksums, paths))


def open_cached_shard(schema: TrainingSchema, batches: Batches) -> Iterator[OpenShard]:
    """Open the rows in `batches` as one shard that can be read once, unless there are none."""
    checksums: list[int] = []

    def read(batch: pa.RecordBatch) -> RawBlock:
        block = read_block(schema, unpack(batch))
        checksums.append(block.checksum())
        return block

    def manifest() -> PassResult:
        deque(blocks, maxlen=0)  # a task may have stopped early
        return PassResult(None, {number: sum(checksums) % 2**64})

    blocks, number = map(read, filter(len, batches)), partition_id()
    if (first := next(blocks, None)) is not None:
        yield OpenShard(number, Shard(chain([first], blocks), Scratch()), manifest)


def run_pass(open_shards: ShardOpener, task: Task[RawBlock], batches: Batches) -> Batches:
    """Run `task` on each shard that this Spark task can open, and emit the results."""
    for number, shard, manifest in open_shards(batches):
        result: Any
        try:
            value = task(shard)
            result = replace(manifest(), value=value)
        except InputError as error:  # if it were raised, Spark would retry the task and wrap it
            result = error
            deque(batches, maxlen=0)
        yield from result_batches(number, result)


def remove_files(fit_id: str, batches: Batches) -> Batches:
    """Remove a fit's staged files from the executor that runs this task."""
    deque(batches, maxlen=0)
    staging.sweep(fit_id)
    yield from ()
