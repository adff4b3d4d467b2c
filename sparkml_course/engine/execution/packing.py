"""This module packs columns together, which speeds the transfer from the JVM to Python.

Spark's Arrow writer measures every column after every row, so a column of one number costs as much
as ten more values in a list. Where there is a vector, its indices and every scalar of the row
travel as one list, and are taken apart on arrival.
"""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_PACKED = "packed"


def pack(rows: DataFrame) -> DataFrame:
    """Replace a vector's indices and the scalar columns by one list, if there is a vector.

    The packed column's name lists what is in it: the indices' column, and then the scalars.
    """
    types = dict(rows.dtypes)
    indices = next((name for name, dtype in types.items() if dtype == "array<int>"), None)
    if indices is None:
        return rows
    size = rows.columns[rows.columns.index(indices) + 1]
    # A position is exact as a double for the first million partitions; the partition always is.
    numbers = [size, "position", *(name for name, dtype in types.items() if dtype == "double")]
    tail = f"array({', '.join(f'CAST({name} AS DOUBLE)' for name in numbers)})"
    packed = F.expr(f"IF({size} < 0, {tail}, concat(CAST({indices} AS ARRAY<DOUBLE>), {tail}))")
    name = "_".join([_PACKED, indices, *numbers])
    return rows.withColumn(name, packed).drop(indices, *numbers)


def unpack(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Undo `pack` on a batch, and put the feature columns first, in their order."""
    prefix, *names = batch.schema.names[-1].split("_")
    if prefix != _PACKED:
        return batch
    indices, size, *others = names
    lists, count = batch.columns[-1], len(names) - 1
    flat, ends = lists.flatten().to_numpy(zero_copy_only=False), lists.offsets.to_numpy()
    ends = ends - ends[0]
    tails = ends[1:] + np.arange(-count, 0, dtype=np.int32)[:, None]
    sizes, positions, *doubles = flat[tails]
    starts = ends - count * np.arange(len(ends), dtype=np.int32)
    index_values = np.delete(flat, tails.ravel()).astype(np.int32)
    columns = dict(zip(batch.schema.names[:-1], batch.columns, strict=False))
    columns[indices] = pa.ListArray.from_arrays(starts, index_values)
    columns[size] = sizes.astype(np.int32)
    columns |= zip(others, [positions.astype(np.int64), *doubles], strict=True)
    features = [f"feature{i}" for i in range(sum(name.startswith("feature") for name in columns))]
    return pa.record_batch({name: columns[name] for name in (*features, *columns)})
