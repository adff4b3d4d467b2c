"""This module brings results from tasks to the driver, and merges them in shard order.

Each result is one pickled value. A large one is cut into rows, so that no JVM needs room for
several copies of the whole.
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
from sparkml_course.engine.runtime.versions import repartition_by_id
from sparkml_course.engine.runtime.workers import Batches, map_batches
from sparkml_course.errors import InputError
from sparkml_course.numerics import chunks

RESULT_SCHEMA = "shard long, result binary"

# Past this much in one pass, results are merged on executors first.
DRIVER_BYTES = 48 << 20
CHUNK_SCHEMA = "buffer long, start long, bytes binary"
# Each chunk of a result starts with its index. So its first byte is zero, unlike any pickle's.
_INDEX_BYTES = 4


def pickle_cell(value: Any) -> pa.Array:
    """Return an Arrow array whose one cell holds the pickled value."""
    return pa.array([pickle.dumps(value, protocol=5)], pa.binary())


def result_batches(shard: int, value: Any) -> Batches:
    """Yield a shard's result as rows of `RESULT_SCHEMA`, one for each chunk."""
    for index, (_, part) in enumerate(chunks.split(pickle.dumps(value, protocol=5))):
        chunk = pa.array([index.to_bytes(_INDEX_BYTES) + part], pa.binary())
        yield pa.record_batch([pa.array([shard], pa.int64()), chunk], ["shard", "result"])


def _load_result(cells: Iterable[pa.Scalar]) -> Any:
    """Unpickle a result from its chunks in any order, or from one `pickle_cell`."""
    parts = [memoryview(cell.as_buffer()) for cell in cells]
    parts.sort(key=lambda part: bytes(part[:_INDEX_BYTES]))
    return pickle.loads(parts[0] if parts[0][0] else b"".join(c[_INDEX_BYTES:] for c in parts))


def unpickle_cells(cells: pa.Array) -> Iterator[Any]:
    """Yield the value in each cell that `pickle_cell` made."""
    return (pickle.loads(cell.as_buffer()) for cell in cells)


def merge_results(results: DataFrame, count: int, result_bytes: int) -> Any:
    """Merge about `count` results, numbered from zero, in that order. Return None if none came.

    `result_bytes` is about the size of one. If together they are too large for the driver,
    executors merge them first, in a tree. A result that is an `InputError` is raised.
    """
    while count > 1 and count * result_bytes > DRIVER_BYTES:
        fan_in = max(8, math.isqrt(count) + 1)
        count = math.ceil(count / fan_in)
        numbered = results.withColumn("group", F.expr(f"int(shard div {fan_in})"))
        grouped = repartition_by_id(numbered, count, "group")
        results = map_batches(grouped.sortWithinPartitions("shard"), _merge_groups, RESULT_SCHEMA)
    if result_bytes > DRIVER_BYTES:  # the driver's JVM holds a partition at a time
        results = results.repartition(2 * math.ceil(result_bytes / DRIVER_BYTES))
    return merge_table(results.toArrow())


def merge_table(table: pa.Table) -> Any:
    """Merge collected results in shard order, as `merge_results` does."""
    if not len(table):
        return None
    cells, shards = table["result"], table["shard"].to_numpy()
    by_shard = groupby(shards.argsort().tolist(), shards.__getitem__)
    return merge(_raise_if_error(_load_result(cells[i] for i in rows)) for _, rows in by_shard)


def _raise_if_error(result: Any) -> Any:
    """Raise an `InputError` that a task returned. Had the task raised it, Spark would retry."""
    if isinstance(result, InputError):
        raise result
    return result


def _merge_groups(batches: Batches) -> Batches:
    """Merge each group's results on an executor. The rows must be sorted by shard."""
    merged: dict[int, Any] = {}
    columns = ((b["group"].to_pylist(), b["shard"].to_pylist(), b["result"]) for b in batches)
    rows = (row for batch in columns for row in zip(*batch, strict=True))
    for (group, _), shard_rows in groupby(rows, lambda row: row[:2]):
        result = _load_result(cell for *_, cell in shard_rows)
        try:
            if group in merged:
                result = _raise_if_error(merged[group]) + _raise_if_error(result)
        except InputError as error:
            result = error
        merged[group] = result
    # Emit only now, since much output while input still flows can block both directions.
    for group, result in merged.items():
        yield from result_batches(group, result)


def collect_in_batches(rows: DataFrame) -> Iterator[pa.Table]:
    """Collect persisted rows of `CHUNK_SCHEMA` in jobs that fit a low `maxResultSize`."""
    offset = F.expr("shiftleft(buffer, 40) + start")
    index = sorted(rows.select(offset, F.length("bytes")).collect())
    offsets, sizes = np.array(index, int).reshape(-1, 2).T
    batch_numbers = np.cumsum(sizes) // DRIVER_BYTES
    for number in np.unique(batch_numbers):
        selected = offsets[batch_numbers == number].tolist()
        yield rows.where(offset.between(selected[0], selected[-1])).toArrow()
