"""This module computes a metric's totals over a scored DataFrame, in one pass."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.data.columns.raw import Categorical
from sparkml_course.engine.frames.columns import column, find_field, kind_of
from sparkml_course.engine.runtime import task_results
from sparkml_course.engine.runtime.cluster_errors import explain_cluster_errors
from sparkml_course.engine.runtime.deployment import count_slots
from sparkml_course.engine.runtime.workers import Batches, map_batches, partition_id
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array

_ASSUMED_PARTITIONS = 1000


@explain_cluster_errors()
def evaluate_frame(
    frame: DataFrame, metric: Any, make_batch: Any, names: Mapping[str, str | None], is_class: bool
) -> Any:
    """Return the metric's totals, which each task computes and the driver merges.

    `make_batch` builds what the metric takes from one batch of rows. `names` maps each of its
    arguments, such as `label` or `w`, to a column.
    """
    fields = {role: find_field(frame.schema, name) for role, name in names.items() if name}
    if is_class and len({kind_of(fields[role]) for role in ("label", "prediction")}) > 1:
        raise InputError("The label and the prediction are of different types.")
    selected = frame.select(*(_sql_column(r, f, is_class).alias(r) for r, f in fields.items()))
    slots = count_slots(frame.sparkSession)
    selected = selected.coalesce(4 * slots) if slots else selected
    task = partial(_compute_totals, metric, make_batch, is_class)
    results = map_batches(selected, task, task_results.RESULT_SCHEMA)
    count = 4 * slots if slots else _ASSUMED_PARTITIONS
    return task_results.merge_results(results, count, metric.result_bytes) or metric.totals([])


def _sql_column(role: str, field: T.StructField, is_class: bool) -> Column:
    """Return the column in the type in which it goes to Python."""
    values, kind = column(field.name), kind_of(field)
    is_label = is_class and role in ("label", "prediction")
    if is_label and (kind == "category" or isinstance(field.dataType, T.BooleanType)):
        return values
    if kind == "vector" and not is_label and role != "w":
        is_vector = isinstance(field.dataType, VectorUDT)
        dense = vector_to_array(values) if is_vector else values.cast("array<double>")
        return F.when(values.isNotNull(), dense)
    if kind != "number":
        raise InputError(f"Column '{field.name}' is of type {field.dataType.simpleString()}.")
    return values.cast("double")


def _compute_totals(metric: Any, make_batch: Any, is_class: bool, batches: Batches) -> Batches:
    def read_batches() -> Iterator[Any]:
        for batch in filter(len, batches):
            parts = {role: _read_column(role, batch[role], is_class) for role in batch.schema.names}
            yield make_batch(**{"w": np.ones(len(batch))} | parts)

    try:
        result = metric.totals(read_batches())
    except InputError as error:
        result = error
    yield from task_results.result_batches(partition_id(), result)


def _read_column(role: str, values: pa.Array, is_class: bool) -> Categorical | Array:
    """Return classes as a `Categorical`, weights as (rows,), and the rest as (rows, columns)."""
    if is_class and role in ("label", "prediction"):
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, pc.add(values, 0.0))
        return Categorical.of(values)
    if not pa.types.is_list(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        if role == "raw":  # a single score is that of the second class
            return np.column_stack([-numbers, numbers])
        return numbers if role == "w" else numbers[:, None]
    if values.null_count or len(pc.unique(values.value_lengths())) > 1:
        raise InputError(f"The {role} column has nulls, or rows of different sizes.")
    return values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), -1)
