"""This module computes the data statistics: counts, column moments, levels and classes.

Each executor accumulates them for its shard during the first pass, and they merge with `+`. The
same pass counts the invalid rows, so that one error can describe them all.
"""

import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkml_course.data.columns import features_from_arrow
from sparkml_course.data.columns.features_from_arrow import BadRowCounts, size_mismatch_error
from sparkml_course.data.columns.raw import Categorical, RawBlock
from sparkml_course.data.columns.schema import Feature, FeatureSchema, TrainingSchema
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, stored_values, to_format
from sparkml_course.numerics.moments import ColumnAccumulator, ColumnMoments

MAX_LEVELS = 1_000_000
MAX_CLASSES = 10_000
MAX_FRACTIONAL_CLASSES = 32
MAX_FEATURES = 1 << 25
# A label looks like an id if it has more classes than the first, with fewer rows each than the
# second.
_MAX_UNCHECKED_CLASSES, _MIN_ROWS_PER_CLASS = 100, 1.5

# The total weight of the rows in each level. None is the missing level.
WeightByLevel = Counter[Any]


@dataclass(frozen=True)
class DataStatistics:
    """Data statistics are what one pass over the rows tells about them."""

    schema: TrainingSchema
    rows: int
    stored_values: int  # the entries that the numeric matrix stores, plus the categorical codes
    weight: float  # the sum of the rows' weights
    squared_weight: float  # the sum of their squares
    bad_rows: BadRowCounts
    columns: ColumnMoments  # the weighted moments of each numeric column, without missing values
    missing: Array  # whether each numeric column has a missing value
    levels: tuple[WeightByLevel, ...]  # one for each category
    label: WeightByLevel | ColumnMoments  # the weight by class, or each output's moments
    time_spans: Array  # the first and last position of each time feature; NaN if it has none

    def __add__(self, other: DataStatistics) -> DataStatistics:
        _check_same_shape(self.schema, self._shape, other._shape)
        levels = tuple(map(add_weights, self.levels, other.levels, strict=True))
        add_labels: Any = add_weights if isinstance(self.label, Counter) else operator.add
        label = add_labels(self.label, other.label)
        _check_counts(self.schema, levels, label)
        return DataStatistics(
            self.schema,
            self.rows + other.rows,
            self.stored_values + other.stored_values,
            self.weight + other.weight,
            self.squared_weight + other.squared_weight,
            self.bad_rows + other.bad_rows,
            self.columns + other.columns,
            self.missing | other.missing,
            levels,
            label,
            _union_of_spans(self.time_spans, other.time_spans),
        )

    @property
    def _shape(self) -> tuple[int, int]:
        outputs = 0 if isinstance(self.label, Counter) else len(self.label.mean)
        return len(self.missing), outputs

    @property
    def features(self) -> FeatureSchema:
        """The feature schema, completed with a lone vector's width and each time feature's span."""
        schema = self.schema.features
        spans = dict(zip((f.name for f in schema.time_features), self.time_spans, strict=True))
        sized = (
            replace(f, width=len(self.missing)) if f.kind == "vector" and f.width is None else f
            for f in schema.features
        )
        spanned = (_with_span(f, spans[f.name]) if f.has_position else f for f in sized)
        return replace(schema, features=tuple(spanned))

    @property
    def nbytes(self) -> int:
        """The approximate size of these statistics, for `Rows.reduce`."""
        return 32 * len(self.missing) + 64 * sum(map(len, self.levels))

    @property
    def unbiased_weight(self) -> float:
        """The divisor of an unbiased variance: what `n - 1` becomes for weighted rows."""
        return max(self.weight - self.squared_weight / self.weight, 0) or self.weight

    def check(self) -> None:
        """Refuse data that has invalid rows, no weight, or values too large to square."""
        features_from_arrow.raise_for_bad_rows(self.bad_rows)
        if not self.weight > 0:
            raise InputError("Every row has a weight of zero.")
        all_moments = [self.columns, *([] if isinstance(self.label, Counter) else [self.label])]
        if not all(np.isfinite(moments.squares).all() for moments in all_moments):
            raise InputError(
                "A feature, label or weight is too large to square in double precision "
                "(beyond about 1e150). Rescale it."
            )

    def check_label_is_not_id(self) -> None:
        """Refuse a label that is nearly all distinct. The statistics must be of all the rows."""
        if isinstance(self.label, Counter) and _looks_like_id(self.schema, self.label, self.rows):
            raise label_is_id_error(self.schema.target.name, len(self.label), self.rows)


class DataStatisticsAccumulator:
    """This accumulator computes the data statistics of one shard, a block at a time."""

    def __init__(self, schema: TrainingSchema) -> None:
        self._schema = schema
        self._rows = self._stored = 0
        self._weight = self._squared_weight = 0.0
        self._bad_rows: BadRowCounts = Counter()
        self._levels = tuple(WeightByLevel() for _ in schema.features.category_names)
        self._classes: WeightByLevel = Counter()
        self._shape: tuple[int, int] | None = None
        self._time_spans = np.full((len(schema.features.time_features), 2), np.nan)

    def add(self, block: RawBlock) -> None:
        """Add a block's rows. Invalid rows are counted, and `DataStatistics.check` reports them."""
        schema, x, label, w = self._schema, block.features.x, block.label, self._validate(block)
        self._rows += len(block)
        self._stored += stored_values(x).size + len(block) * len(self._levels)
        self._weight += float(w.sum())
        self._squared_weight += float(w @ w)

        self._expect_shape(x.shape[1], 0 if isinstance(label, Categorical) else label.shape[1])
        if not self._columns.add(x, w):
            self._bad_rows += features_from_arrow.count_bad_features(schema.features, x)
        if times := len(self._time_spans):
            positions = to_format(False, x[:, -times:])[w > 0]
            ends = [end.reduce(positions, initial=np.nan) for end in (np.fmin, np.fmax)]
            self._time_spans = _union_of_spans(self._time_spans, np.column_stack(ends))
        for by_level, column in zip(self._levels, block.features.categories, strict=True):
            add_level_weights(by_level, column, w)
        if isinstance(label, Categorical):
            add_level_weights(self._classes, label, w)
        else:
            self._outputs.add(label, w)
        _check_counts(schema, self._levels, self._classes)

    def _validate(self, block: RawBlock) -> Array:
        """Count invalid weights, labels and auxiliary values, and return the usable weights."""
        y, is_valid = block.label, (block.w >= 0) & (block.w < np.inf)
        message = "is negative, null or infinite in {rows}. Weights must be zero or more."
        self._bad_rows[str(self._schema.weight_name), message] += int((~is_valid).sum())
        is_unlabeled = y.codes < 0 if isinstance(y, Categorical) else ~np.isfinite(y).all(axis=1)
        message = "is null, NaN or infinite in {rows}. Every row needs a label: filter those out."
        self._bad_rows[self._schema.target.name, message] += int(is_unlabeled.sum())
        for column, values in block.auxiliary.items():
            message = "is null in {rows}, and it bears on the held-out rows. Fill them in."
            self._bad_rows[column.name, message] += int((~np.isfinite(values)).sum())
        return block.w if is_valid.all() else np.where(is_valid, block.w, 0.0)

    def _expect_shape(self, width: int, outputs: int) -> None:
        """Size the accumulators by the first block, and refuse a later block of another shape."""
        if self._shape is None:
            if width > MAX_FEATURES:
                raise InputError(f"{width:,} features are more than the {MAX_FEATURES:,} allowed.")
            self._shape = width, outputs
            self._columns, self._outputs = ColumnAccumulator(width), ColumnAccumulator(outputs)
        _check_same_shape(self._schema, self._shape, (width, outputs))

    @property
    def has_bad_rows(self) -> bool:
        """Whether an invalid row has been seen."""
        return any(self._bad_rows.values())

    @property
    def label_may_be_id(self) -> bool:
        """Whether the labels so far are nearly all distinct."""
        return _looks_like_id(self._schema, self._classes, self._rows)

    def result(self) -> DataStatistics:
        """Return the statistics of the blocks that were added, of which there must be some."""
        return DataStatistics(
            self._schema,
            self._rows,
            self._stored,
            self._weight,
            self._squared_weight,
            self._bad_rows,
            self._columns.result(),
            self._columns.missing,
            self._levels,
            self._classes if self._schema.target.is_class else self._outputs.result(),
            self._time_spans,
        )


def compute_data_stats(schema: TrainingSchema, blocks: Iterable[RawBlock]) -> DataStatistics:
    """Return the data statistics of one shard. This is a task for `Rows.reduce`."""
    accumulator = DataStatisticsAccumulator(schema)
    for block in blocks:
        accumulator.add(block)
    return accumulator.result()


def add_level_weights(by_level: WeightByLevel, column: Categorical, w: Array) -> None:
    """Add the weight of each row to its level's entry, in place."""
    weights = np.bincount(column.codes + 1, w, minlength=len(column.levels) + 1).tolist()
    by_level.update(dict(zip(column.levels.to_pylist(), weights[1:], strict=True)))
    if weights[0]:
        by_level.update({None: weights[0]})


def add_weights(one: WeightByLevel, other: WeightByLevel) -> WeightByLevel:
    """Return the sum of two counters. Unlike `+`, this keeps the keys whose weight is zero."""
    total = one.copy()
    total.update(other)
    return total


def _union_of_spans(one: Array, other: Array) -> Array:
    return np.column_stack([np.fmin(one[:, 0], other[:, 0]), np.fmax(one[:, 1], other[:, 1])])


def _with_span(feature: Feature, seen: Array) -> Feature:
    """Return the feature with a span that covers `seen`, and its earlier span in an update."""
    ends = [*feature.span, *seen[~np.isnan(seen)].tolist()]
    return replace(feature, span=(min(ends), max(ends))) if ends else feature


def _looks_like_id(schema: TrainingSchema, classes: WeightByLevel, rows: int) -> bool:
    return is_nearly_all_distinct(len(classes), rows) and not schema.has_known_classes


def is_nearly_all_distinct(classes: int, rows: int) -> bool:
    """Return whether there are so many classes for these rows that the label looks like an id."""
    return classes > max(_MAX_UNCHECKED_CLASSES, rows / _MIN_ROWS_PER_CLASS)


def label_is_id_error(name: str, classes: int, rows: int) -> InputError:
    """Return the error for a label column that looks like an id."""
    return InputError(
        f"Label column '{name}' looks like an id: it has {classes:,} distinct values in {rows:,} "
        "rows, and a classifier needs several rows of each class. Choose another label, or, to "
        "predict a quantity, use a regressor from sparkml_course.regression."
    )


def _check_same_shape(schema: TrainingSchema, one: tuple[int, int], other: tuple[int, int]) -> None:
    names = schema.features.features[0].name, schema.target.name
    for name, size, other_size in zip(names, one, other, strict=True):
        if size != other_size:
            raise size_mismatch_error(name, size, other_size)


def _check_counts(schema: TrainingSchema, levels: tuple[WeightByLevel, ...], label: Any) -> None:
    """Refuse a category with too many levels, or a label with too many classes."""
    for name, by_level in zip(schema.features.category_names, levels, strict=True):
        if len(by_level) > MAX_LEVELS:
            raise InputError(
                f"Column '{name}' has more than {MAX_LEVELS:,} levels. Leave it out if it is "
                "an id, or hash it with FeatureHasher."
            )
    if not isinstance(label, Counter) or len(label) <= MAX_FRACTIONAL_CLASSES:
        return
    fractional = any(isinstance(value, float) and value % 1 for value in label)
    if fractional or len(label) > MAX_CLASSES:
        limit = f"{MAX_FRACTIONAL_CLASSES} fractional" if fractional else f"{MAX_CLASSES:,}"
        raise InputError(
            f"Label column '{schema.target.name}' has more than {limit} distinct values, too "
            "many for classes. If it is an id, choose another label. To predict a quantity, use a "
            "regressor from sparkml_course.regression."
        )
