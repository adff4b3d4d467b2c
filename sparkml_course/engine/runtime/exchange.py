"""How results travel from tasks to the driver: one pickled value a task, in shard order.

A large one is cut into rows, so that no JVM needs room for several copies of the whole.
"""

import math
import pickle
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.rows.base import merge
from sparkml_course.engine.runtime.versions import placed
from sparkml_course.engine.runtime.workers import map_batches
from sparkml_course.errors import InputError
from sparkml_course.numerics import chunks

RESULT_SCHEMA = "shard long, result binary"

# Past this much in one round, results are merged on executors first.
DRIVER_BYTES = 48 << 20
CHUNK_SCHEMA = "buffer long, start long, bytes binary"
_PLACE_BYTES = 4  # before each chunk of a result; the first is zero, as that of no pickle is


def binary(value: Any) -> pa.Array:
    return pa.array([pickle.dumps(value, protocol=5)], pa.binary())


def result_batches(shard: int, value: Any) -> Iterator[pa.RecordBatch]:
    for place, (_, part) in enumerate(chunks.cut(pickle.dumps(value, protocol=5))):
        chunk = pa.array([place.to_bytes(_PLACE_BYTES) + part], pa.binary())
        yield pa.record_batch([pa.array([shard], pa.int64()), chunk], ["shard", "result"])


def _result_of(cells: Iterable[pa.Scalar]) -> Any:
    """From its chunks in any order, or from one plain pickle."""
    parts = sorted(
        (memoryview(cell.as_buffer()) for cell in cells), key=lambda c: bytes(c[:_PLACE_BYTES])
    )
    return pickle.loads(parts[0] if parts[0][0] else b"".join(c[_PLACE_BYTES:] for c in parts))


def values(cells: pa.Array) -> Iterator[Any]:
    return (pickle.loads(cell.as_buffer()) for cell in cells)


def merge_results(results: DataFrame, count: int, result_bytes: int) -> Any:
    """Merge about `count` results, numbered from zero, in that order. None if there are none."""
    while count > 1 and count * result_bytes > DRIVER_BYTES:
        fan_in = max(8, math.isqrt(count) + 1)
        count = math.ceil(count / fan_in)
        grouped = placed(
            results.withColumn("group", F.expr(f"int(shard div {fan_in})")), count, "group"
        )
        results = map_batches(grouped.sortWithinPartitions("shard"), _merge_groups, RESULT_SCHEMA)
    if result_bytes > DRIVER_BYTES:  # the driver's JVM holds a partition at a time
        results = results.repartition(2 * math.ceil(result_bytes / DRIVER_BYTES))
    return merge_table(results.toArrow())


def merge_table(table: pa.Table) -> Any:
    if not len(table):
        return None
    cells, shards = table["result"], table["shard"].to_numpy()
    by_shard = groupby(shards.argsort().tolist(), shards.__getitem__)
    return _merge_or_refusal(_result_of(cells[row] for row in rows) for _, rows in by_shard)


def _merge_or_refusal(results: Iterator[Any]) -> Any:
    """An error about the input travels as a result: raised in a task, it would be retried."""

    def checked(result: Any) -> Any:
        if isinstance(result, InputError):
            raise result
        return result

    try:
        return merge(map(checked, results))
    except InputError as refusal:
        return refusal


def _merge_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    merged: dict[int, Any] = {}
    rows = (
        row
        for batch in batches
        for row in zip(
            batch["group"].to_pylist(), batch["shard"].to_pylist(), batch["result"], strict=True
        )
    )
    for (group, _), own in groupby(rows, lambda row: row[:2]):
        result = _result_of(cell for *_, cell in own)
        merged[group] = (
            _merge_or_refusal(iter([merged[group], result])) if group in merged else result
        )
    # Only now, since much output while input still flows can block both directions.
    for group, result in merged.items():
        yield from result_batches(group, result)


def in_instalments(rows: DataFrame) -> Iterator[pa.Table]:
    """Rows of `CHUNK_SCHEMA`, few enough at a time for a low spark.driver.maxResultSize."""
    place = F.expr("shiftleft(buffer, 40) + start")
    places, sizes = (
        np.array(sorted(rows.select(place, F.length("bytes")).collect()), int).reshape(-1, 2).T
    )
    instalments = np.cumsum(sizes) // DRIVER_BYTES
    for instalment in np.unique(instalments):
        held = places[instalments == instalment].tolist()
        yield rows.where(place.between(held[0], held[-1])).toArrow()
