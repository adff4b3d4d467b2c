"""This module partitions the shards into pieces, and shuffles each group of pieces to one task.

Each shard also sends every group a manifest with its checksum. So a group can tell whether it has
heard from every shard, and a group with no pieces still gets a task.
"""

import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.rows.base import GroupTask, Partitioner
from sparkml_course.engine.execution import tasks
from sparkml_course.engine.runtime import task_results
from sparkml_course.engine.runtime.versions import repartition_by_id
from sparkml_course.engine.runtime.workers import Batches, map_batches, partition_id
from sparkml_course.errors import InputError
from sparkml_course.numerics import chunks

PIECE_SCHEMA = "shard long, groups array<int>, is_manifest boolean, piece binary"


class IncompleteShuffle(Exception):
    """A group lacks the pieces of some shard."""


def write_pieces(
    open_shards: tasks.ShardOpener, partitioner: Partitioner[Any], groups: int, batches: Batches
) -> Batches:
    """Emit each shard's pieces and then its manifest, as rows of `PIECE_SCHEMA`."""

    def row(shard: int, targets: Sequence[int], is_manifest: bool, value: Any) -> pa.RecordBatch:
        columns = [pa.array([shard], pa.int64()), pa.array([targets], pa.list_(pa.int32()))]
        columns += [pa.array([is_manifest]), task_results.pickle_cell(value)]
        return pa.record_batch(columns, ["shard", "groups", "is_manifest", "piece"])

    for number, shard, manifest in open_shards(batches):
        pieces = partitioner(shard)
        # Cached rows are still flowing in, and much output meanwhile can block both directions.
        for targets, piece in pieces if open_shards is tasks.open_staged_shards else list(pieces):
            yield row(number, list(targets), False, piece)
        yield row(number, list(range(groups)), True, replace(manifest(), value=0))


def manifests(pieces: DataFrame) -> DataFrame:
    """Select the manifests among `pieces`, as results that the driver can merge."""
    return pieces.where("is_manifest").select("shard", F.col("piece").alias("result"))


def read_pieces(expected: dict[int, int], batches: Batches) -> list[Any]:
    """Return a group's pieces, after checking its manifests against the `expected` checksums."""
    pieces, checksums = [], []
    for batch in batches:
        values = task_results.unpickle_cells(batch["piece"])
        for is_manifest, value in zip(batch["is_manifest"].to_pylist(), values, strict=True):
            if is_manifest:
                checksums += value.checksums.items()
            else:
                pieces.append(value)
    if sorted(checksums) != sorted(expected.items()):
        raise IncompleteShuffle
    return pieces


def emit_result(compute: Callable[[], Any]) -> Batches:
    """Emit what `compute` returns for this task's group, compressed and cut into chunks."""
    try:
        result = compute()
    except (InputError, IncompleteShuffle) as error:  # if it were raised, Spark would retry
        result = error
    stream = pa.BufferOutputStream()
    with pa.CompressedOutputStream(stream, "lz4") as compressed:
        pickle.dump(result, compressed, protocol=5)
    for start, part in chunks.split(stream.getvalue()):
        yield pa.record_batch({"buffer": [partition_id()], "start": [start], "bytes": [part]})


@dataclass(frozen=True)
class Shuffle:
    """A shuffle holds the pieces of all the shards, ready to be sent to their groups."""

    pieces: DataFrame
    checksums: dict[int, int]  # by shard number
    groups: int
    result_bytes: int  # a bound on all the groups' results together

    def run(self, task: Callable[[Batches], Batches], barrier: bool = False) -> list[Any]:
        """Run `task`, which ends in `emit_result`, on each group. Return the results in order."""
        copies = self.pieces.select(F.explode("groups").alias("group"), "is_manifest", "piece")
        grouped = repartition_by_id(copies, self.groups, "group")
        with ExitStack() as cleanup:
            output = map_batches(grouped, task, task_results.CHUNK_SCHEMA, cleanup, barrier)
            if self.result_bytes <= task_results.DRIVER_BYTES:
                results = _unpickle_results([output.toArrow()])
            else:
                cleanup.callback(output.persist(StorageLevel.DISK_ONLY).unpersist)
                results = _unpickle_results(task_results.collect_in_batches(output))
        for error_type in (IncompleteShuffle, InputError):
            for result in results:
                if isinstance(result, error_type):
                    raise result
        return results


type StageRunner = Callable[[Shuffle, Any], list[Any]]


def run_stage(shuffle: Shuffle, work: GroupTask[Any]) -> list[Any]:
    """Run `work` on each group in an ordinary stage, and return the results in order."""
    return shuffle.run(partial(_work_on_group, work, shuffle.checksums))


def _work_on_group(work: GroupTask[Any], checksums: dict[int, int], batches: Batches) -> Batches:
    return emit_result(lambda: work(partition_id(), read_pieces(checksums, batches)))


def _unpickle_results(tables: Iterable[pa.Table]) -> list[Any]:
    readers = map(pa.BufferReader, chunks.join(tables))
    return [pickle.loads(pa.CompressedInputStream(reader, "lz4").read()) for reader in readers]
