"""Arrow arrays to raw blocks.

The arrays arrive in this order: one list of all the numbers, if there are any; values, indices
and size for each vector (size is negative for a dense row); then each category, date or timestamp.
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
from sparkml_course.numerics.matrices import (
    Array,
    Matrix,
    is_dense,
    stack_columns,
    stored_values,
)

# A null vector becomes this many missing values at most.
WIDEST_NULL_VECTOR = 10_000

# Faulty rows by description, where "{rows}" stands for their count.
Faults = Counter[tuple[str, str]]
IS_INFINITE = "is infinite in {rows}. Replace or remove them."
HOLDS_NAN = (
    "is null or holds NaN in {rows}. "
    "Pass it as featureCols=[...] to have them imputed, or fill them in."
)


def raise_faults(faults: Faults) -> None:
    """Raise one error for everything counted, if anything was."""
    found = [
        f"Column '{name}' " + text.format(rows=f"{count:,} row{'s' * (count > 1)}")
        for (name, text), count in sorted(faults.items())
        if count
    ]
    if found:
        raise InputError(" ".join(found))


class UnknownWidth(InputError):
    """A block holds only null vectors, and their size has not been measured."""


def unequal_sizes(name: str, one: int, other: int) -> InputError:
    return InputError(
        f"Column '{name}' has a row of size {other} where size {one} is expected. "
        "Every row must have the same size, in training and in scoring."
    )


def read_features(schema: FeatureSchema, arrays: Sequence[pa.Array]) -> RawFeatures:
    columns: Iterator[pa.Array] = iter(arrays)
    rows, parts = len(arrays[0]), []
    if numbers := schema.of_kind("number"):
        parts.append(_floats(next(columns).flatten()).reshape(rows, len(numbers)))
    for feature in schema.of_kind("vector"):
        values = next(columns)
        if schema.allows_missing and feature.width is None and values.null_count == rows:
            raise UnknownWidth(f"Column '{feature.name}' holds only nulls.")
        parts.append(read_vectors(feature, values, next(columns), next(columns)))
    return join_features(schema, parts, list(columns), rows)


def join_features(
    schema: FeatureSchema, parts: list[Matrix], columns: Sequence[pa.Array | Categorical], rows: int
) -> RawFeatures:
    """Join the numbers and vectors in `parts` with the columns of categories and times."""
    categories: list[Categorical] = []
    positions: list[Matrix] = []
    for feature, values in zip(schema.coded_features, columns, strict=False):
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


def feature_faults(schema: FeatureSchema, x: Matrix) -> Faults:
    """Count the rows with an infinite value, or a missing one where that is not allowed."""
    checks: dict[str, np.ufunc] = {IS_INFINITE: np.isinf}
    if not schema.allows_missing:
        checks[HOLDS_NAN] = np.isnan
    faults: Faults = Counter()
    for text, check in checks.items():
        places = np.flatnonzero(check(stored_values(x)))
        if is_dense(x):
            rows, columns = np.divmod(places, x.shape[1])
        else:
            rows, columns = np.searchsorted(x.indptr, places, side="right"), x.indices[places]
        owners = np.searchsorted(schema.numeric_ends[:-1], columns, side="right")
        for owner in np.unique(owners):
            name = schema.numeric_features[owner].name
            faults[name, text] = len(np.unique(rows[owners == owner]))
    return faults


def read_block(schema: TrainingSchema, batch: pa.RecordBatch) -> RawBlock:
    """After the features come `label`, any `weight`, `id`, `name` and marks, and `position`."""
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
    marks = {holdout: _floats(batch[f"mark{i}"]) for i, holdout in enumerate(schema.marked)}
    ids = batch["name"] if schema.keeps_ids and schema.id_name else None
    if ids is not None and ids.type != pa.int64():
        ids = ids.cast(pa.large_string())
    return RawBlock(features, label, weights, key, marks, ids)


def _floats(values: pa.Array) -> Array:
    """Nulls become NaN."""
    return values.cast(pa.float64()).to_numpy(zero_copy_only=False)


def read_vectors(feature: Feature, values: pa.Array, indices: pa.Array, sizes: pa.Array) -> Matrix:
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    null = values.is_null().to_numpy(zero_copy_only=False)
    declared = sizes.to_numpy()
    widths = np.where(declared < 0, lengths, declared)[~null]
    # Where nothing tells the width, the rows are all null and will be refused.
    width = feature.width or (int(widths[0]) if len(widths) else 1)
    if (widths != width).any():
        raise unequal_sizes(feature.name, width, widths[widths != width][0])
    if not width:
        raise InputError(f"Column '{feature.name}' holds empty vectors.")
    data = _floats(values.flatten())
    if (declared < 0).all() and not null.any():
        return data.reshape(len(values), width)

    places = np.empty(0, np.int32) if indices is None else indices.flatten().to_numpy()
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    listed = np.repeat(declared >= 0, lengths) if (declared < 0).any() else None
    if len(places) != (len(data) if listed is None else listed.sum()):
        raise _malformed(feature)
    if listed is not None:
        given, places = places, np.arange(len(data), dtype=np.int32)
        places -= np.repeat(starts[:-1], lengths)
        places[listed] = given
    if not _are_increasing(places, starts, width):
        raise _malformed(feature)
    x = sparse.csr_array((data, places, starts), shape=(len(values), width))
    if null.any():
        x = x + _missing_rows(feature, null, width)
    # Past this share of stored values the dense form is both smaller and quicker.
    return x.toarray() if x.nnz > 0.4 * len(values) * width else x


def _missing_rows(feature: Feature, null: Array, width: int) -> Matrix:
    if width > WIDEST_NULL_VECTOR:
        raise InputError(
            f"Column '{feature.name}' has null rows, and vectors of more than "
            f"{WIDEST_NULL_VECTOR:,} values are not imputed. Replace them with all-zero vectors."
        )
    return sparse.csr_array(null[:, None] * 1.0) @ sparse.csr_array(np.full((1, width), np.nan))


def _malformed(feature: Feature) -> InputError:
    return InputError(
        f"Column '{feature.name}' holds a sparse vector whose indices are not increasing, "
        "within its size and as many as its values."
    )


@jit
def _are_increasing(indices: Array, starts: Array, width: int) -> bool:
    valid = True
    for row in range(len(starts) - 1):
        previous = -1
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            valid &= indices[entry] > previous
            previous = indices[entry]
        valid &= previous < width
    return valid
