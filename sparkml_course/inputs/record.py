"""Python values as raw features: one row, or columns of many."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sparkml_course.errors import InputError
from sparkml_course.inputs.raw import Coded, RawFeatures
from sparkml_course.inputs.reader import calendar_parts, read_vectors, unequal_sizes
from sparkml_course.inputs.schema import Feature, FeatureSchema
from sparkml_course.numerics.matrices import Matrix, in_form, stack_columns, stack_rows

_FIRST = np.zeros(1, np.int32)
_TEXT = pa.large_string()


def named(schema: FeatureSchema, record: Any) -> Mapping[str, Any]:
    """`record` maps names to values, lists the values in order, or is the only vector itself."""
    if isinstance(record, Mapping):
        return record
    names = [feature.name for feature in schema.features]
    values = [record] if schema.of_kind("vector") and len(names) == 1 else list(record)
    if len(values) != len(names):
        raise InputError(f"Got {len(values)} values for the features {names}.")
    return dict(zip(names, values, strict=True))


def find(values: Mapping[str, Any], name: str) -> Any:
    try:
        return values[name]
    except KeyError:
        if len(alike := [own for own in values if str(own).lower() == name.lower()]) == 1:
            return values[alike[0]]
    raise InputError(f"The row has no '{name}'. Give None for a missing value.")


def read_record(schema: FeatureSchema, record: Mapping[str, Any]) -> RawFeatures:
    """As `read_columns`, without its fixed costs."""
    numbers, vectors, categories = [], [], []
    for feature in schema.features:
        value = find(record, feature.name)
        if feature.kind == "number" and (value is None or isinstance(value, int | float)):
            numbers.append(value)
        elif feature.kind == "number":
            numbers.append(_numbers(feature, [value])[0])
        elif feature.kind == "vector":
            vectors.append(_vector(feature, value))
        elif feature.kind == "category" and isinstance(value, str):
            categories.append(Coded(_FIRST, pa.array([value], _TEXT)))
        else:
            categories += _categories(schema, feature, [value])
    parts = [np.array([numbers], float)] * bool(numbers or not vectors) + vectors
    return RawFeatures(stack_columns(parts), tuple(categories))


def read_columns(schema: FeatureSchema, columns: Mapping[str, Any]) -> RawFeatures:
    """Each is a list, a NumPy or Arrow array or a Series; one of vectors may be a matrix."""
    own = {feature.name: find(columns, feature.name) for feature in schema.features}
    sizes = {values.shape[0] if sparse.issparse(values) else len(values) for values in own.values()}
    if len(sizes) > 1:
        raise InputError(f"The columns are of different lengths: {sorted(sizes)}.")
    parts = (
        [np.column_stack([_numbers(f, own[f.name]) for f in numbers])]
        if (numbers := schema.of_kind("number"))
        else []
    )
    parts += [_vectors(feature, own[feature.name]) for feature in schema.of_kind("vector")]
    coded = (f for f in schema.features if f.category_names)
    categories = [part for f in coded for part in _categories(schema, f, own[f.name])]
    return RawFeatures(stack_columns(parts or [np.empty((sizes.pop(), 0))]), tuple(categories))


def as_arrow(values: Any) -> pa.Array:
    values = (
        values
        if isinstance(values, pa.Array | pa.ChunkedArray)
        else pa.array(values, from_pandas=True)
    )
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _misfit(feature: Feature, error: Exception) -> InputError:
    return InputError(f"'{feature.name}' must hold a {feature.kind}: {error}")


def _numbers(feature: Feature, values: Any) -> Matrix:
    try:
        return as_arrow(values).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise _misfit(feature, error) from None


def _categories(schema: FeatureSchema, feature: Feature, values: Any) -> list[Coded]:
    try:
        array = as_arrow(values)
        if feature.kind == "category":
            return [Coded.of(array.cast(_TEXT))]
        if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
            texts = array.to_pylist()
            array = pa.array([text and datetime.datetime.fromisoformat(text) for text in texts])
        if not (pa.types.is_temporal(array.type) or array.null_count == len(array)):
            raise ValueError(f"it is of type {array.type}")
        array = array if pa.types.is_timestamp(array.type) else array.cast(pa.timestamp("us"))
    except (pa.ArrowException, ValueError) as error:
        raise _misfit(feature, error) from None
    return calendar_parts(schema, feature, array)


def _vector(feature: Feature, value: Any) -> Matrix:
    if value is None:
        return np.full((1, feature.width or 1), np.nan)
    if sparse.issparse(value):
        return _vectors(feature, value.reshape(1, -1))
    if hasattr(value, "indices"):
        parts = pa.array([value.values]), pa.array([value.indices]), pa.array([value.size])
        return read_vectors(feature, *parts)
    return _vectors(
        feature, np.asarray(value.toArray() if hasattr(value, "toArray") else value)[None]
    )


def _vectors(feature: Feature, values: Any) -> Matrix:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = as_arrow(values)
        if not pa.types.is_struct(values.type):
            lists = values.cast(pa.list_(pa.float64()))
            return read_vectors(feature, lists, None, pa.array(np.full(len(lists), -1)))
        _, sizes, indices, lists = values.flatten()  # a Vector, as Spark writes it
        return read_vectors(feature, lists, indices, sizes.fill_null(-1))
    if isinstance(values, pd.Series | list | tuple) or (
        values.dtype == object and values.ndim == 1
    ):
        rows = [_vector(feature, _from_parquet(row)) for row in values]
        return stack_rows(rows) if rows else np.empty((0, feature.width or 0))
    try:
        x = in_form(sparse.issparse(values), values.astype(float, copy=False))
        if sparse.issparse(x):
            x.check_format()
            x = x if x.has_canonical_format else sparse.csr_array(x.tocoo())
    except (ValueError, TypeError) as error:
        raise _misfit(feature, error) from None
    if x.ndim != 2 or x.shape[1] != (feature.width or x.shape[1]):
        raise unequal_sizes(feature.name, feature.width or 0, x.shape[-1] if x.ndim == 2 else 1)
    return x


def _from_parquet(row: Any) -> Any:
    """pandas reads a saved Vector as a dict."""
    if not isinstance(row, dict):
        return row
    if row["indices"] is None:
        return row["values"]
    return sparse.csr_array(
        (row["values"], row["indices"], [0, len(row["values"])]), (1, int(row["size"]))
    )
