"""This module reads the Arrow arrays that Spark sends to a task into raw features and blocks.

`engine/frames/columns.py` selects the arrays, in this order:

- One list array of all the number columns, if there are any.
- Three arrays for each vector column: values, indices and size. A dense row's size is negative.
- One array for each category, date or timestamp column.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sparkml_course.data.columns.raw import Categorical, RawBlock, RawFeatures
from sparkml_course.data.columns.schema import Feature, FeatureSchema, TrainingSchema
from sparkml_course.data.columns.times import read_times
from sparkml_course.errors import InputError
from sparkml_course.numerics.jit import jit
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, stack_columns, stored_values

# A null vector becomes a row of missing values, if it has at most this many.
_MAX_NULL_VECTOR_SIZE = 10_000

# Counts of invalid rows by (column name, message). "{rows}" in a message stands for the count.
BadRowCounts = Counter[tuple[str, str]]
INFINITE_MESSAGE = "is infinite in {rows}. Replace or remove them."
NAN_MESSAGE = (
    "is null or holds NaN in {rows}. "
    "Pass it as featureCols=[...] to have them imputed, or fill them in."
)


def raise_for_bad_rows(bad_rows: BadRowCounts) -> None:
    """Raise one error that describes all the invalid rows, if any were counted."""
    messages = [
        f"Column '{name}' " + text.format(rows=f"{count:,} row{'s' * (count > 1)}")
        for (name, text), count in sorted(bad_rows.items())
        if count
    ]
    if messages:
        raise InputError(" ".join(messages))


class UnknownWidth(InputError):
    """This error says that a block holds only null vectors, whose size is not yet known."""


def size_mismatch_error(name: str, expected: int, actual: int) -> InputError:
    """Return the error for a vector of the wrong size."""
    return InputError(
        f"Column '{name}' has a row of size {actual} where size {expected} is expected. "
        "Every row must have the same size, in training and in scoring."
    )


def read_features(schema: FeatureSchema, arrays: Sequence[pa.Array]) -> RawFeatures:
    """Return the raw features in `arrays`, which are in the order that this module describes."""
    columns: Iterator[pa.Array] = iter(arrays)
    rows, parts = len(arrays[0]), []
    if numbers := schema.of_kind("number"):
        parts.append(_floats(next(columns).flatten()).reshape(rows, len(numbers)))
    for feature in schema.of_kind("vector"):
        values = next(columns)
        if schema.allows_missing and feature.width is None and values.null_count == rows:
            raise UnknownWidth(f"Column '{feature.name}' holds only nulls.")
        parts.append(read_vectors(feature, values, next(columns), next(columns)))
    return assemble_features(schema, parts, list(columns), rows)


def assemble_features(
    schema: FeatureSchema, parts: list[Matrix], columns: Sequence[pa.Array | Categorical], rows: int
) -> RawFeatures:
    """Return raw features from matrices of numbers and vectors, and the remaining columns.

    `columns` has one entry for each of `schema.categorical_features`. A date or timestamp adds its
    position in time to the numeric matrix, and its calendar parts to the categories.
    """
    categories: list[Categorical] = []
    positions: list[Matrix] = []
    for feature, values in zip(schema.categorical_features, columns, strict=False):
        if isinstance(values, Categorical):
            categories.append(values)
        elif feature.kind == "category":
            categories.append(Categorical.of(values.cast(pa.large_string())))
        else:
            position, calendar_parts = read_times(feature, values, schema.time_zone)
            positions += [position[:, None]] * feature.has_position
            categories += calendar_parts
    x = stack_columns([*parts, *positions] or [np.empty((rows, 0))])
    return RawFeatures(x, tuple(categories))


def count_bad_features(schema: FeatureSchema, x: Matrix) -> BadRowCounts:
    """Count the rows with an infinite value, or a missing one where that is not allowed."""
    checks: dict[str, np.ufunc] = {INFINITE_MESSAGE: np.isinf}
    if not schema.allows_missing:
        checks[NAN_MESSAGE] = np.isnan
    bad_rows: BadRowCounts = Counter()
    for message, check in checks.items():
        entries = np.flatnonzero(check(stored_values(x)))
        if is_dense(x):
            rows, columns = np.divmod(entries, x.shape[1])
        else:
            rows, columns = np.searchsorted(x.indptr, entries, side="right"), x.indices[entries]
        features = np.searchsorted(schema.numeric_ends[:-1], columns, side="right")
        for feature in np.unique(features):
            name = schema.numeric_features[feature].name
            bad_rows[name, message] = len(np.unique(rows[features == feature]))
    return bad_rows


def read_block(schema: TrainingSchema, batch: pa.RecordBatch) -> RawBlock:
    """Return the raw block of a batch of training rows.

    The batch starts with the feature arrays. The others are read by name: `label`; `weight`, if
    any; `id` or else `position`, for the keys; `name`, for the user's ids; and the auxiliary
    columns.
    """
    features = read_features(schema.features, batch.columns)
    labels, target = batch["label"], schema.target
    label: Categorical | Array
    if target.is_class:
        if target.kind == "number":
            numbers = _floats(labels) + 0.0  # makes -0.0 the class 0.0
            labels = pa.array(numbers, mask=~np.isfinite(numbers))
        label = Categorical.of(labels)
    elif target.kind == "vector":
        sizes = pa.array(np.full(len(batch), -1))
        label = read_vectors(Feature(target.name, "vector"), labels, None, sizes)
        label = label if is_dense(label) else label.toarray()
    else:
        label = _floats(labels)[:, None]
    weights = _floats(batch["weight"]) if schema.weight_name else np.ones(len(batch))
    key = batch["id" if schema.id_name else "position"].to_numpy().view(np.uint64)
    numbered = enumerate(schema.auxiliary_columns)
    aux = {column: _floats(batch[f"auxiliary{i}"]) for i, column in numbered}
    ids = batch["name"] if schema.keeps_ids and schema.id_name else None
    if ids is not None and ids.type != pa.int64():
        ids = ids.cast(pa.large_string())
    return RawBlock(features, label, weights, key, aux, ids)


def _floats(values: pa.Array) -> Array:
    """Return the values as doubles, with NaN for null."""
    return values.cast(pa.float64()).to_numpy(zero_copy_only=False)


def read_vectors(feature: Feature, values: pa.Array, indices: pa.Array, sizes: pa.Array) -> Matrix:
    """Return a vector column as a (rows, width) matrix, dense or CSR. A null row is all NaN."""
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    declared_sizes = sizes.to_numpy()
    widths = np.where(declared_sizes < 0, lengths, declared_sizes)[~is_null]
    # If no row gives the width, the rows are all null and will be refused.
    width = feature.width or (int(widths[0]) if len(widths) else 1)
    if (widths != width).any():
        raise size_mismatch_error(feature.name, width, widths[widths != width][0])
    if not width:
        raise InputError(f"Column '{feature.name}' holds empty vectors.")
    data = _floats(values.flatten())
    if (declared_sizes < 0).all() and not is_null.any():
        return data.reshape(len(values), width)

    # Build a CSR matrix. Only sparse rows list their indices; dense ones count up from zero.
    columns = np.empty(0, np.int32) if indices is None else indices.flatten().to_numpy()
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    is_sparse = np.repeat(declared_sizes >= 0, lengths) if (declared_sizes < 0).any() else None
    if len(columns) != (len(data) if is_sparse is None else is_sparse.sum()):
        raise _malformed_vector_error(feature)
    if is_sparse is not None:
        sparse_columns, columns = columns, np.arange(len(data), dtype=np.int32)
        columns -= np.repeat(starts[:-1], lengths)
        columns[is_sparse] = sparse_columns
    if not _are_increasing(columns, starts, width):
        raise _malformed_vector_error(feature)
    x = sparse.csr_array((data, columns, starts), shape=(len(values), width))
    if is_null.any():
        x = x + _missing_rows(feature, is_null, width)
    # Above this fraction of stored values, the dense form is both smaller and quicker.
    return x.toarray() if x.nnz > 0.4 * len(values) * width else x


def _missing_rows(feature: Feature, is_null: Array, width: int) -> Matrix:
    """Return a CSR matrix that is NaN throughout the null rows, and empty elsewhere."""
    if width > _MAX_NULL_VECTOR_SIZE:
        raise InputError(
            f"Column '{feature.name}' has null rows, and vectors of more than "
            f"{_MAX_NULL_VECTOR_SIZE:,} values are not imputed. Replace them with all-zero vectors."
        )
    return sparse.csr_array(is_null[:, None] * 1.0) @ sparse.csr_array(np.full((1, width), np.nan))


def _malformed_vector_error(feature: Feature) -> InputError:
    return InputError(
        f"Column '{feature.name}' holds a sparse vector whose indices are not increasing, "
        "within its size and as many as its values."
    )


@jit
def _are_increasing(indices: Array, starts: Array, width: int) -> bool:
    """Return whether each CSR row's indices increase strictly and lie within the width."""
    valid = True
    for row in range(len(starts) - 1):
        previous = -1
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            valid &= indices[entry] > previous
            previous = indices[entry]
        valid &= previous < width
    return valid
