"""How results travel from tasks to the driver: one pickled value a task, in shard order."""

import gc
import math
import pickle
from collections.abc import Iterator
from functools import cache
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.errors import InputError
from sparkml_course.numerics.rows import merge

RESULT_SCHEMA = "shard long, result binary"

# Past this much in one round, results are merged on executors first.
DRIVER_BYTES = 48 << 20


def binary(value: Any) -> pa.Array:
    return pa.array([pickle.dumps(value, protocol=5)], pa.binary())


def result_batch(shard: int, value: Any) -> pa.RecordBatch:
    return pa.record_batch([pa.array([shard], pa.int64()), binary(value)], ["shard", "result"])


def values(cells: pa.Array) -> Iterator[Any]:
    return (pickle.loads(cell.as_buffer()) for cell in cells)


@cache
def settle_worker() -> None:
    """Spark runs a full garbage collection after every task; spare it the loaded libraries."""
    gc.collect()
    gc.freeze()


def merge_results(results: DataFrame, count: int, result_bytes: int) -> Any:
    """Merge about `count` results, numbered from zero, in that order. None if there are none."""
    while count > 1 and count * result_bytes > DRIVER_BYTES:
        fan_in = max(8, math.isqrt(count) + 1)
        count = math.ceil(count / fan_in)
        results = (
            results.withColumn("group", F.expr(f"shard div {fan_in}"))
            .repartition(count, "group")
            .sortWithinPartitions("shard")
            .mapInArrow(_merge_groups, RESULT_SCHEMA)
        )
    return merge_table(results.toArrow())


def merge_table(table: pa.Table) -> Any:
    if not len(table):
        return None
    cells = table["result"]
    return _merge_or_refusal(values(cells[int(row)] for row in table["shard"].to_numpy().argsort()))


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
    for batch in batches:
        for group, result in zip(batch["group"].to_pylist(), values(batch["result"]), strict=True):
            merged[group] = (
                _merge_or_refusal(iter([merged[group], result])) if group in merged else result
            )
    # Only now, since much output while input still flows can block both directions.
    for group, result in merged.items():
        yield result_batch(group, result)
