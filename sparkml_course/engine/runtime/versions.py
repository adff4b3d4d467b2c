"""This module holds all that differs between Spark 4.0 and later releases."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyspark
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.engine.runtime.workers import as_task, map_batches

SPARK = tuple(map(int, pyspark.__version__.split(".")[:2]))
if SPARK < (4, 0):  # spark-submit puts the cluster's own PySpark first, whatever pip installed
    raise ImportError(
        f"sparkml_course needs Spark 4.0 or newer, but found PySpark {pyspark.__version__} in "
        f"{pyspark.__path__[0]}. Older releases cannot send functions to executors on Python 3.15."
    )

type Compute = Callable[[Iterator[pa.Array]], Iterator[pa.Array]]


def placed(frame: DataFrame, partitions: int, name: str) -> DataFrame:
    """Each row in the partition whose number is in that column, modulo their count."""
    if SPARK >= (4, 1):
        return frame.repartitionById(partitions, name)
    # For each partition, a number that Spark's hash sends there.
    tried = frame.sparkSession.range(0, 40 * partitions, 1, 1)
    found = {
        row[0]: row[1] for row in tried.selectExpr(f"pmod(hash(id), {partitions})", "id").collect()
    }
    keys = F.expr(f"array({', '.join(f'{found[place]}L' for place in range(partitions))})")
    return frame.repartition(partitions, keys[F.col(name) % partitions])


def with_computed(
    frame: DataFrame, name: str, compute: Compute, data_type: T.DataType
) -> DataFrame:
    """Replaces the last column by what `compute` makes of it, in as many pieces as it likes."""
    if SPARK >= (4, 1):
        source, run = frame.columns[-1], as_task(frame.sparkSession, compute)
        run.__annotations__ = {"batches": Iterator[pa.Array], "return": Iterator[pa.Array]}
        # Were it deterministic, a filter on the result would get a second copy of it.
        udf = F.arrow_udf(run, data_type).asNondeterministic()  # type: ignore[call-overload]
        return frame.select("*", udf(source).alias(name)).drop(source)

    # Without that kind of UDF, the other columns cross to Python and back as well.
    def carry(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            start = 0
            for made in compute(iter(batch.columns[-1:])):
                others = batch.slice(start, len(made)).columns[:-1]
                yield pa.record_batch([*others, made], batch.schema.names)
                start += len(made)

    kept = frame.schema.fields[:-1]
    places = [f"column{place}" for place in range(len(kept) + 1)]  # names may repeat, or hold dots
    fields = [*kept, T.StructField(name, data_type)]
    schema = T.StructType(
        [
            T.StructField(p, f.dataType, True, f.metadata)
            for p, f in zip(places, fields, strict=True)
        ]
    )
    return map_batches(frame.toDF(*places), carry, schema).toDF(*(f.name for f in fields))
