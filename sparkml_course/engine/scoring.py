"""Score a DataFrame lazily, with one evaluation of the model for each Arrow batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.engine.columns import feature_arrays
from sparkml_course.engine.exchange import settle_worker
from sparkml_course.errors import InputError
from sparkml_course.inputs.schema import FeatureSchema
from sparkml_course.numerics.matrices import Array

_SCORES = "__sparkml_course_scores"


@dataclass(frozen=True)
class Output:
    attribute: str  # of what the scorer returns
    name: str
    data_type: T.DataType
    metadata: dict[str, Any] = field(default_factory=dict)


def score_frame(
    frame: DataFrame,
    schema: FeatureSchema,
    scorer: Callable[[Sequence[pa.Array]], Any],
    outputs: Sequence[Output],
) -> DataFrame:
    taken = {name.lower() for name in frame.columns}
    for output in outputs:
        if output.name.lower() in taken:
            raise InputError(f"Output column '{output.name}' exists already. Rename one of them.")
        taken.add(output.name.lower())
    arrays = feature_arrays(frame, schema)
    if not outputs:
        return frame

    def score(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        for batch in batches:
            scores = scorer(batch.flatten())
            parts = [_to_arrow(getattr(scores, o.attribute), o.data_type) for o in outputs]
            yield pa.StructArray.from_arrays(parts, [output.attribute for output in outputs])
        settle_worker()

    returned = T.StructType([T.StructField(o.attribute, o.data_type) for o in outputs])
    # Were it deterministic, a filter on the prediction would get a second copy of it.
    udf = F.arrow_udf(score, returned).asNondeterministic()  # type: ignore[call-overload]
    packed = F.struct(*(array.alias(f"feature{i}") for i, array in enumerate(arrays)))
    columns = [F.col(_SCORES)[o.attribute].alias(o.name, metadata=o.metadata) for o in outputs]
    return frame.select("*", udf(packed).alias(_SCORES)).select("*", *columns).drop(_SCORES)


def _to_arrow(values: Array, data_type: T.DataType) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    rows, width = values.shape
    lists = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * width, values.ravel())
    if not isinstance(data_type, VectorUDT):
        return lists
    dense = pa.array(np.ones(rows, np.int8))
    parts = [dense, pa.nulls(rows, pa.int32()), pa.nulls(rows, pa.list_(pa.int32())), lists]
    return pa.StructArray.from_arrays(parts, ["type", "size", "indices", "values"])
