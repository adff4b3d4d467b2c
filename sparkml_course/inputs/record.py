"""One row of Python values as the Arrow arrays that `reader` takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sparkml_course.errors import InputError
from sparkml_course.inputs.schema import CALENDAR_PARTS, FeatureSchema


def record_arrays(schema: FeatureSchema, record: Any) -> list[pa.Array]:
    """`record` maps names to values, lists the values in order, or is the only vector itself."""
    names = [feature.name for feature in schema.features]
    if not isinstance(record, Mapping):
        values = [record] if schema.of_kind("vector") and len(names) == 1 else list(record)
        if len(values) != len(names):
            raise InputError(f"Got {len(values)} values for the features {names}.")
        record = dict(zip(names, values, strict=True))
    if absent := [name for name in names if name not in record]:
        raise InputError(f"The row has no '{absent[0]}'. Give None for a missing value.")
    arrays = []
    if numbers := schema.of_kind("number"):
        arrays.append(pa.array([np.array([record[f.name] for f in numbers], float)]))
    for feature in schema.of_kind("vector"):
        arrays += _vector_arrays(record[feature.name])
    for feature in schema.of_kind("category", *CALENDAR_PARTS):
        array = pa.array([record[feature.name]], from_pandas=True)
        wanted = pa.string() if feature.kind == "category" else pa.timestamp("us")
        arrays.append(array if pa.types.is_timestamp(array.type) else array.cast(wanted))
    return arrays


def _vector_arrays(vector: Any) -> list[pa.Array]:
    values, indices, size = vector, [], -1
    if hasattr(vector, "indices"):
        values, indices, size = vector.values, vector.indices, vector.size
    elif vector is not None:
        values = np.array(vector.toArray() if hasattr(vector, "toArray") else vector, float)
    return [
        pa.array([values], pa.list_(pa.float64())),
        pa.array([indices], pa.list_(pa.int32())),
        pa.array([size]),
    ]
