"""This module appends keys, folds and other functions of a row to a DataFrame."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.data.columns.features_from_arrow import read_block
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import Feature, FeatureSchema, TrainingSchema
from sparkml_course.data.folds import DRAW_BITS, MAX_SCANNED_INTERVALS, Folds
from sparkml_course.engine.frames.columns import KEY, column, training_columns
from sparkml_course.engine.frames.row_keys import with_row_keys
from sparkml_course.engine.frames.scoring import with_python_column
from sparkml_course.engine.frames.sql_metrics import class_index
from sparkml_course.numerics.matrices import Array

# The reader wants a feature, and a label, even where only the keys matter.
PLACEHOLDER = "__sparkml_course_nothing"
NO_FEATURES = FeatureSchema((Feature(PLACEHOLDER, "number"),), allows_missing=True)


def with_keys(frame: DataFrame, id_name: str | None, is_snapshot: bool = True) -> DataFrame:
    """Add the rows' keys, as `with_row_keys` does, and the placeholder column."""
    return with_placeholder(with_row_keys(frame, id_name, is_snapshot))


def with_placeholder(frame: DataFrame) -> DataFrame:
    """Add a constant column, which stands in for a feature or a label that is not needed."""
    return frame.withColumn(PLACEHOLDER, F.lit(0.0))


@contextmanager
def cached(frame: DataFrame) -> Iterator[DataFrame]:
    """Persist the frame until the block ends, without touching any cache entry of the user's.

    Equal plans share a cache entry, so a constant column keeps this one apart from any other.
    """
    tag = f"__{uuid.uuid4().hex}"
    tagged = frame.withColumn(tag, F.lit(True)).persist(StorageLevel.MEMORY_AND_DISK)
    try:
        yield tagged.drop(tag)
    finally:
        tagged.unpersist()


def with_fold(frame: DataFrame, name: str, schema: TrainingSchema, folds: Folds) -> DataFrame:
    """Add a column that holds each row's fold.

    It is computed in SQL where the expression is short, which spares the transfer to Python.
    """
    plan = folds.fold_plan
    if plan.column or len(folds.starts) > MAX_SCANNED_INTERVALS:
        return with_numeric_column(frame, name, schema, folds)
    seed = F.lit((plan.seed + 2**63) % 2**64 - 2**63).cast("long")
    draw = F.shiftrightunsigned(F.xxhash64(seed, KEY), 64 - DRAW_BITS) * F.lit(2.0**-DRAW_BITS)
    if plan.strata:
        draw += class_index(column(schema.target.name), plan.strata)
    is_past = ((draw >= start).cast("int") for start in folds.starts[1:].tolist())
    interval_folds = F.lit((folds.interval_folds * 1.0).tolist())
    return frame.withColumn(name, F.get(interval_folds, sum(is_past, F.lit(0))))


def with_numeric_column(
    frame: DataFrame, name: str, schema: TrainingSchema, function: Callable[[RawBlock], Array]
) -> DataFrame:
    """Add a column of what `function` gives for each row. `schema` must name an id column."""

    def compute(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        for batch in filter(len, batches):
            block = read_block(schema, pa.RecordBatch.from_struct_array(batch))
            yield pa.array(function(block).astype(float))

    return with_python_column(frame, name, training_columns(frame, schema), compute, T.DoubleType())
