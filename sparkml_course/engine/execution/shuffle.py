"""Deal pieces of the shards out to groups, shuffle them, and work on each group in one task.

A shard sends every group a receipt, so a group can tell that it has all its pieces, and one with
no pieces still gets a task.
"""

import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.rows.base import Partitioner, Work
from sparkml_course.engine.execution import tasks
from sparkml_course.engine.execution.tasks import Batches
from sparkml_course.engine.runtime import exchange
from sparkml_course.engine.runtime.versions import placed
from sparkml_course.engine.runtime.workers import map_batches
from sparkml_course.errors import InputError
from sparkml_course.numerics import chunks

PIECE_SCHEMA = "shard long, groups array<int>, receipt boolean, piece binary"


class Incomplete(Exception):
    """A group lacks the pieces of some shard."""


def deal_pieces(
    find: tasks.Finder, deal: Partitioner[Any], groups: int, batches: Batches
) -> Batches:
    def row(shard: int, to: Sequence[int], is_receipt: bool, value: Any) -> pa.RecordBatch:
        columns = [pa.array([shard], pa.int64()), pa.array([to], pa.list_(pa.int32()))]
        columns += [pa.array([is_receipt]), exchange.binary(value)]
        return pa.record_batch(columns, ["shard", "groups", "receipt", "piece"])

    for visit in find(batches):
        pieces = deal(visit.shard)
        # Much output while input still flows can block both directions.
        for to, piece in pieces if find is tasks.find_files else list(pieces):
            yield row(visit.number, list(to), False, piece)
        yield row(visit.number, list(range(groups)), True, replace(visit.receipt(), value=0))


def receipts(pieces: DataFrame) -> DataFrame:
    return pieces.where("receipt").select("shard", F.col("piece").alias("result"))


def read_pieces(expected: dict[int, int], batches: Batches) -> list[Any]:
    pieces, checksums = [], []
    for batch in batches:
        rows = zip(batch["receipt"].to_pylist(), exchange.values(batch["piece"]), strict=True)
        for is_receipt, value in rows:
            if is_receipt:
                checksums += value.checksums.items()
            else:
                pieces.append(value)
    if sorted(checksums) != sorted(expected.items()):
        raise Incomplete
    return pieces


def answer(work: Callable[[], Any]) -> Batches:
    """A group's result in chunks. A refusal travels as one: raised, it would be retried."""
    try:
        result = work()
    except (InputError, Incomplete) as refusal:
        result = refusal
    stream = pa.BufferOutputStream()
    with pa.CompressedOutputStream(stream, "lz4") as compressed:
        pickle.dump(result, compressed, protocol=5)
    for start, part in chunks.cut(stream.getvalue()):
        yield pa.record_batch({"buffer": [tasks.partition()], "start": [start], "bytes": [part]})


@dataclass(frozen=True)
class Shuffle:
    pieces: DataFrame
    expected: dict[int, int]  # each shard's checksum
    groups: int
    result_bytes: int

    def results(self, task: Callable[[Batches], Batches], barrier: bool = False) -> list[Any]:
        """`task` gives an `answer`."""
        spread = self.pieces.select(F.explode("groups").alias("group"), "receipt", "piece")
        answers = map_batches(
            placed(spread, self.groups, "group"), task, exchange.CHUNK_SCHEMA, barrier
        )
        if self.result_bytes <= exchange.DRIVER_BYTES:
            results = _assembled([answers.toArrow()])
        else:
            try:
                results = _assembled(
                    exchange.in_instalments(answers.persist(StorageLevel.DISK_ONLY))
                )
            finally:
                answers.unpersist()
        for kind in (Incomplete, InputError):
            for result in results:
                if isinstance(result, kind):
                    raise result
        return results


type Run = Callable[[Shuffle, Any], list[Any]]


def run_tasks(regrouping: Shuffle, work: Work[Any]) -> list[Any]:
    return regrouping.results(partial(_work_on_group, work, regrouping.expected))


def _work_on_group(work: Work[Any], expected: dict[int, int], batches: Batches) -> Batches:
    return answer(lambda: work(tasks.partition(), read_pieces(expected, batches)))


def _assembled(tables: Iterable[pa.Table]) -> list[Any]:
    wholes = chunks.joined(tables)
    streams = (pa.CompressedInputStream(pa.BufferReader(whole), "lz4") for whole in wholes)
    return [pickle.loads(stream.read()) for stream in streams]
