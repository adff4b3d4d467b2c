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


def repartition_by_id(frame: DataFrame, partitions: int, name: str) -> DataFrame:
    """Send each row to the partition whose number is in column `name`, modulo `partitions`."""
    if SPARK >= (4, 1):
        return frame.repartitionById(partitions, name)
    # Find for each partition a number that Spark's hash sends there.
    candidates = frame.sparkSession.range(0, 40 * partitions, 1, 1)
    hashed = candidates.selectExpr(f"pmod(hash(id), {partitions})", "id")
    key_of = {row[0]: row[1] for row in hashed.collect()}
    keys = F.expr(f"array({', '.join(f'{key_of[index]}L' for index in range(partitions))})")
    return frame.repartition(partitions, keys[F.col(name) % partitions])


def with_computed_column(
    frame: DataFrame, name: str, compute: Compute, data_type: T.DataType
) -> DataFrame:
    """Replace the last column by what `compute` makes of it, in as many arrays as it likes."""
    if SPARK >= (4, 1):
        source, run = frame.columns[-1], as_task(frame.sparkSession, compute)
        run.__annotations__ = {"batches": Iterator[pa.Array], "return": Iterator[pa.Array]}
        # Were it deterministic, a filter on the result would get a second copy of it.
        udf = F.arrow_udf(run, data_type).asNondeterministic()  # type: ignore[call-overload]
        return frame.select("*", udf(source).alias(name)).drop(source)

    # Without that kind of UDF, the other columns go to Python and back as well.
    def pass_through(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            start = 0
            for computed in compute(iter(batch.columns[-1:])):
                others = batch.slice(start, len(computed)).columns[:-1]
                yield pa.record_batch([*others, computed], batch.schema.names)
                start += len(computed)

    fields = [*frame.schema.fields[:-1], T.StructField(name, data_type)]
    schema = T.StructType()
    for index, field in enumerate(fields):  # their own names may repeat, or hold dots
        schema.add(f"column{index}", field.dataType, True, field.metadata)
    computed = map_batches(frame.toDF(*schema.names), pass_through, schema)
    return computed.toDF(*(field.name for field in fields))
