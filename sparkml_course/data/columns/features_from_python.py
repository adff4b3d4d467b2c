"""This module reads Python, NumPy and pandas values into raw features, without Spark.

It reads one row, for `predict`, or columns of many rows, for serving. A value gives what it would
give in `transform`, or an error that names its column and its type.
"""

import datetime
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sparkml_course.data.columns.features_from_arrow import (
    assemble_features,
    read_vectors,
    size_mismatch_error,
)
from sparkml_course.data.columns.name_order import check_name_order
from sparkml_course.data.columns.raw import Categorical, RawFeatures
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.data.columns.times import local_times
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Matrix, stack_rows, to_format

_FIRST_CODE = np.zeros(1, np.int32)
_MAX_CACHED = 1000  # the length of the longest level that is cached
_TEXT = pa.large_string()
_DATE_WITH_ZONE = "it holds times with a zone, whose date depends on where they are read."


def values_by_name(schema: FeatureSchema, record: Any) -> Mapping[str, Any]:
    """Return one row's values by feature name.

    `record` may map names to values, list the values in order, or be the only vector itself.
    """
    features = schema.features
    is_vector = len(features) == 1 and features[0].kind == "vector"
    if is_vector and isinstance(record, np.ndarray):  # the commonest row, so it is tested first
        return {features[0].name: record}
    if isinstance(record, Mapping):
        return record
    if hasattr(record, "asDict"):
        return record.asDict()
    names = [feature.name for feature in features]
    if labeled := _labeled_values(record):
        if {name.lower() for name in names} <= {str(name).lower() for name in labeled}:
            return labeled
        fitted = schema.features[0].slot_names if is_vector else names
        check_name_order("The row", fitted, list(map(str, labeled)))
        if not is_vector and not set(names).isdisjoint(labeled) and isinstance(record, pd.Series):
            return labeled  # so that the name it lacks is reported
    if is_vector:
        return {names[0]: record}
    values = record.toArray() if hasattr(record, "toArray") else record
    if not isinstance(values, list | tuple | np.ndarray | pd.Series):
        raise InputError(
            f"A row is a dict, or a list of the values of {names}; not a {type(record).__name__}."
        )
    if len(values) != len(names):
        raise InputError(f"Got {len(values)} values for the features {names}.")
    return dict(zip(names, values, strict=True))


def _labeled_values(record: Any) -> Mapping[Any, Any] | None:
    """Return the values of a Series or a named tuple by label, and None for anything else."""
    if isinstance(record, pd.Series):
        return record.to_dict()
    return record._asdict() if hasattr(record, "_asdict") else None


def find_value(values: Mapping[str, Any], name: str) -> Any:
    """Return the value called `name`, ignoring letter case if there is no exact match."""
    try:
        return values[name]
    except KeyError:
        if len(matches := [key for key in values if str(key).lower() == name.lower()]) == 1:
            return values[matches[0]]
    raise InputError(f"The row has no '{name}'. Give None for a missing value.")


def read_record(schema: FeatureSchema, record: Mapping[str, Any]) -> RawFeatures:
    """Return the raw features of one row, as `read_columns` would, without its fixed costs."""
    numbers, vectors, others = [], [], []
    for feature in schema.features:
        value = find_value(record, feature.name)
        if feature.kind == "number" and (value is None or isinstance(value, int | float)):
            numbers.append(value)
        elif feature.kind == "number":
            numbers.append(_numbers(feature, [value])[0])
        elif feature.kind == "vector":
            vectors.append(_vector(feature, value))
        elif feature.kind == "category" and isinstance(value, str) and len(value) <= _MAX_CACHED:
            others.append(_one_level(value))
        else:
            others.append(_texts_or_times(schema, feature, [value]))
    parts = [np.array([numbers], float), *vectors] if numbers else vectors
    return assemble_features(schema, parts, others, 1)


@lru_cache(4096)
def _one_level(text: str) -> Categorical:
    """Return a column of one row with this level.

    It is cached because levels recur, and making an Arrow array is much of the time for one row.
    """
    return Categorical(_FIRST_CODE, pa.array([text], _TEXT))


def read_columns(schema: FeatureSchema, columns: Mapping[str, Any]) -> RawFeatures:
    """Return the raw features of many rows, given as columns by name.

    A column is a list, a Series, or a NumPy or Arrow array. A vector column may also be a matrix.
    """
    by_name = {feature.name: find_value(columns, feature.name) for feature in schema.features}
    sizes = {_length(name, values) for name, values in by_name.items()}
    if len(sizes) > 1:
        raise InputError(f"The columns are of different lengths: {sorted(sizes)}.")
    numbers = [_numbers(feature, by_name[feature.name]) for feature in schema.of_kind("number")]
    parts = [np.column_stack(numbers)] if numbers else []
    parts += [_vectors(feature, by_name[feature.name]) for feature in schema.of_kind("vector")]
    others = [_texts_or_times(schema, f, by_name[f.name]) for f in schema.categorical_features]
    return assemble_features(schema, parts, others, sizes.pop())


def _length(name: str, values: Any) -> int:
    if sparse.issparse(values):
        return values.shape[0]
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
        raise InputError(f"Column '{name}' is one {type(values).__name__}, not one for each row.")
    return len(values)


def holds_objects(values: Any) -> bool:
    """Return whether a column holds Python objects, each of which may have its own type."""
    return isinstance(values, list | tuple) or getattr(values, "dtype", None) == "object"


def is_text(array: pa.Array) -> bool:
    """Return whether an Arrow array has any of the string types."""
    return array.type in (pa.string(), pa.large_string(), pa.string_view())


def as_arrow(values: Any) -> pa.Array:
    """Return a column as one Arrow array, neither chunked nor dictionary-encoded."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values, from_pandas=True)
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _wrong_type_error(feature: Feature, reason: object) -> InputError:
    wanted = "text" if feature.kind == "category" else f"a {feature.kind}"
    return InputError(f"Column '{feature.name}' must hold {wanted}, as in training: {reason}")


@contextmanager
def _explain_conversion_errors(feature: Feature) -> Iterator[None]:
    """Turn a failed conversion into an error that names the column."""
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise _wrong_type_error(feature, error) from None


def _numbers(feature: Feature, values: Any) -> Matrix:
    with _explain_conversion_errors(feature):
        array = as_arrow(values)
        if pa.types.is_decimal(array.type):
            array = array.cast(_TEXT)  # Spark takes the nearest double, and Arrow's cast may not
        return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _texts_or_times(schema: FeatureSchema, feature: Feature, values: Any) -> pa.Array:
    with _explain_conversion_errors(feature):
        if feature.kind == "category":
            return _texts(feature, as_arrow(values))
        return _times(feature, values, schema.time_zone)


def _texts(feature: Feature, array: pa.Array) -> pa.Array:
    if array.null_count == len(array):
        return pa.nulls(len(array), _TEXT)
    if not is_text(array):  # 7 may have been "007", and True "TRUE"
        raise _wrong_type_error(
            feature,
            f"it is of type {array.type}. Give the text itself; in pandas.read_csv, pass "
            f"dtype={{{feature.name!r}: str}}.",
        )
    return array


def _times(feature: Feature, values: Any, zone: str) -> pa.Array:
    """Return dates or timestamps as an Arrow array. Python objects are put on `zone`'s clock."""
    # Arrow would give all the objects the type and the zone of the first.
    if not holds_objects(values):
        array = as_arrow(values)
        if feature.kind == "date" and getattr(array.type, "tz", None):
            raise _wrong_type_error(feature, _DATE_WITH_ZONE)
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            return array
        values = array.to_pylist()
    times = [_time(feature, value) for value in values]
    if feature.kind == "date" and any(time and time.tzinfo for time in times):
        raise _wrong_type_error(feature, _DATE_WITH_ZONE)
    return local_times(times, zone)


def _time(feature: Feature, value: Any) -> datetime.datetime | None:
    if isinstance(value, str):
        return datetime.datetime.fromisoformat(value)
    if _is_null(value):
        return None
    if isinstance(value, pd.Timestamp | np.datetime64):
        return pd.Timestamp(value).to_pydatetime(warn=False)
    if isinstance(value, datetime.datetime):
        return value
    if isinstance(value, datetime.date):
        return datetime.datetime(value.year, value.month, value.day)
    raise _wrong_type_error(feature, f"{value!r} is of type {type(value).__name__}.")


def _is_null(value: Any) -> bool:
    """Return whether the value is None, NaN, NaT or NA. A list or array of them is not null."""
    return value is None or (pd.api.types.is_scalar(value) and pd.isna(value))


def _vector(feature: Feature, value: Any) -> Matrix:
    """Return one row's vector as a (1, width) matrix."""
    if type(value) is np.ndarray and value.dtype == float and value.shape == (feature.width,):
        return np.ascontiguousarray(value[None])
    if _is_null(value):
        return np.full((1, feature.width or 1), np.nan)
    if isinstance(value, Mapping):
        value = _from_parquet_dict(feature, value)
    if sparse.issparse(value):
        return _matrix(feature, value.reshape(1, -1))
    if hasattr(value, "indices"):
        parts = pa.array([value.values]), pa.array([value.indices]), pa.array([value.size])
        return read_vectors(feature, *parts)
    try:
        row = np.asanyarray(value.toArray() if hasattr(value, "toArray") else value)
    except ValueError as error:
        raise _wrong_type_error(feature, error) from None
    if row.ndim != 1:
        raise _wrong_type_error(feature, f"it holds a {type(value).__name__} of shape {row.shape}.")
    return _matrix(feature, row[None])


def _vectors(feature: Feature, values: Any) -> Matrix:
    """Return a column of vectors as a (rows, width) matrix."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        with _explain_conversion_errors(feature):
            values = as_arrow(values)
            if not pa.types.is_struct(values.type):
                lists = values.cast(pa.list_(pa.float64()), safe=False)
                return read_vectors(feature, lists, None, pa.array(np.full(len(lists), -1)))
            _, sizes, indices, lists = values.flatten()  # a Vector, as Spark writes it
            return read_vectors(feature, lists, indices, sizes.fill_null(-1))
    if isinstance(values, pd.Series | list | tuple) or (holds_objects(values) and values.ndim == 1):
        rows = [_vector(feature, row) for row in values]
        if len(widths := sorted({row.shape[1] for row in rows})) > 1:
            raise size_mismatch_error(feature.name, *widths[:2])
        return stack_rows(rows) if rows else np.empty((0, feature.width or 0))
    return _matrix(feature, values)


def _matrix(feature: Feature, values: Any) -> Matrix:
    """Return a NumPy or SciPy matrix as doubles, dense or CSR, after checking its width."""
    if not isinstance(values, np.ndarray) and not sparse.issparse(values):
        raise _wrong_type_error(feature, f"it is of type {type(values).__name__}.")
    if values.dtype.kind in "cmM":  # NumPy would make floats of complex numbers and of times
        raise _wrong_type_error(feature, f"it is of type {values.dtype}.")
    try:
        x = values.astype(float, copy=False)
        x = to_format(sparse.issparse(x), x.filled(np.nan) if np.ma.isMaskedArray(x) else x)
        if sparse.issparse(x):
            x.check_format()
            x = x if x.has_canonical_format else sparse.csr_array(x.tocoo())
    except (ValueError, TypeError) as error:
        raise _wrong_type_error(feature, error) from None
    if x.ndim != 2 or x.shape[1] != (feature.width or x.shape[1]):
        width = x.shape[-1] if x.ndim == 2 else 1
        raise size_mismatch_error(feature.name, feature.width or 0, width)
    return x


def _from_parquet_dict(feature: Feature, row: Mapping[str, Any]) -> Any:
    """Return the vector in a dict, which is how pandas reads a Vector that Spark saved."""
    if not row.keys() >= {"size", "indices", "values"}:
        raise _wrong_type_error(feature, f"it holds a dict of {list(row)[:5]}.")
    if row["indices"] is None:
        return row["values"]
    starts, shape = [0, len(row["values"])], (1, int(row["size"]))
    return sparse.csr_array((row["values"], row["indices"], starts), shape)
