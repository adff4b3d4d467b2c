"""This module scores a DataFrame lazily, with one call of the model for each Arrow batch."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.engine.frames.columns import feature_arrays
from sparkml_course.engine.frames.vectors import list_array, vector_array
from sparkml_course.engine.runtime.versions import Compute, with_computed_column
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Matrix

_VALUES_PER_BATCH = 1 << 22  # of output; a batch that would make more is scored in pieces
_CLASSES = "sparkml_course.classes"
_INPUTS, _SCORES = "__sparkml_course_inputs", "__sparkml_course_scores"


@dataclass(frozen=True)
class OutputColumn:
    """An output column describes one column that scoring appends."""

    attribute: str  # the key in what the scorer returns
    name: str
    data_type: T.DataType
    size: int | None = None  # the width, if the column holds vectors
    slot_names: Sequence[str] = ()
    classes: Sequence[Any] = ()  # recorded in the metadata, for evaluators

    @property
    def metadata(self) -> dict[str, Any]:
        """The column's metadata: its classes, and its ML attributes if it is a vector."""
        metadata = {_CLASSES: json.dumps(list(self.classes))} if self.classes else {}
        if self.size is None:
            return metadata
        slots = [{"idx": index, "name": name} for index, name in enumerate(self.slot_names)]
        attributes = {"num_attrs": self.size} | ({"attrs": {"numeric": slots}} if slots else {})
        return metadata | {"ml_attr": attributes}


def classes_of(field: T.StructField) -> list[Any]:
    """Return the classes that a model recorded in an output column, or an empty list."""
    return json.loads(field.metadata.get(_CLASSES, "[]"))


def check_output_names(frame: DataFrame, outputs: Sequence[OutputColumn]) -> None:
    """Raise an `InputError` if an output's name is taken, in any letter case."""
    taken = {name.lower() for name in frame.columns}
    for output in outputs:
        if output.name.lower() in taken:
            raise InputError(f"Output column '{output.name}' exists already. Rename one of them.")
        taken.add(output.name.lower())


def score_frame(
    frame: DataFrame,
    schema: FeatureSchema,
    scorer: Callable[[Sequence[pa.Array]], Mapping[str, Matrix]],
    outputs: Sequence[OutputColumn],
    row_values: Callable[[Sequence[pa.Array]], int] | None = None,
) -> DataFrame:
    """Append the `outputs`, which `scorer` computes from the arrays of `feature_arrays`.

    `row_values` gives the number of values that one row of a batch makes, where the outputs' sizes
    do not tell.
    """
    check_output_names(frame, outputs)
    arrays = feature_arrays(frame, schema)
    if not outputs:
        return frame

    def score(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        for batch in batches:
            size = row_values(batch.flatten()) if row_values else sum(o.size or 1 for o in outputs)
            rows = max(1, _VALUES_PER_BATCH // max(size, 1))
            for start in range(0, len(batch), rows):
                scores = scorer(batch.slice(start, rows).flatten()[:-1])
                parts = [_to_arrow(scores[o.attribute], o.data_type) for o in outputs]
                yield pa.StructArray.from_arrays(parts, [output.attribute for output in outputs])

    returned = T.StructType([T.StructField(o.attribute, o.data_type) for o in outputs])
    fields = [array.alias(f"field{i}") for i, array in enumerate(arrays)]
    columns = [F.col(_SCORES)[o.attribute].alias(o.name, metadata=o.metadata) for o in outputs]
    scored = with_python_column(frame, _SCORES, fields, score, returned)
    return scored.select("*", *columns).drop(_SCORES)


def with_python_column(
    frame: DataFrame, name: str, fields: Sequence[Column], compute: Compute, data_type: T.DataType
) -> DataFrame:
    """Append the column that `compute` makes in Python.

    `compute` is given structs of the `fields`, and of one more field that it should ignore.
    """
    # Spark 4.3 fails on Vectors when a UDF sits directly on a columnar scan, such as Parquet's.
    # The last field, being nondeterministic, keeps a projection between the two.
    packed = F.struct(*fields, F.spark_partition_id().alias("partition")).alias(_INPUTS)
    return with_computed_column(frame.select("*", packed), name, compute, data_type)


def _to_arrow(values: Matrix, data_type: T.DataType) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if values.ndim == 1:
        return pa.array(values)
    return vector_array(values) if isinstance(data_type, VectorUDT) else list_array(values)
