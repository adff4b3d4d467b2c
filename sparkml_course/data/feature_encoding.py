"""This module turns raw features into the numeric matrix that an algorithm computes on.

A missing number is replaced by its column's mean, and sets a missing indicator. A category is
one-hot encoded. The encoded columns follow the user's order of features, and the indicators come
last. The encoding is built on the driver from the data statistics, and applied to each block.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparkml_course.data.columns.raw import Categorical, RawFeatures
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.data.columns.times import DAYS_PER_YEAR, clip_times
from sparkml_course.data.statistics import DataStatistics, WeightByLevel
from sparkml_course.errors import InputError
from sparkml_course.numerics.jit import jit
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, stored_values
from sparkml_course.numerics.moments import ColumnMoments

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MIN_AVERAGED_FREQUENCY = 1e-3
_MAX_DENSE_ROW_WIDTH = 1 << 14
# If the training rows span this many days, the hour and weekday, or the month, determine a row's
# position in time, and no cycle repeats. A slope would be fitted within the hours or months alone,
# where a month-end peak passes for a trend, and would carry later rows far off. So the position is
# held constant.
_SPANS_WITHOUT_TREND = ((1 / 6, 7.5), (120, 380))


@dataclass(frozen=True)
class Vocabulary:
    """A vocabulary lists the levels that a category had in training, in sorted order."""

    values: tuple[Any, ...]  # sorted

    @property
    def has_missing(self) -> bool:
        """Whether there is a level for missing values, after the others."""
        return False

    @cached_property
    def _index_of(self) -> dict[Any, int]:
        return {value: index for index, value in enumerate(self.values)}

    def level_indices(self, column: Categorical) -> Array:
        """Return the index of each row's level in this vocabulary.

        Null and unseen values get the missing level, or -1 if there is none.
        """
        other = len(self.values) if self.has_missing else -1
        known = self._index_of
        indices = [known.get(level, other) for level in column.levels.to_pylist()]
        return np.array([*indices, other], np.int32)[column.codes]

    def texts(self, feature: Feature, name: str) -> list[str]:
        """Return the levels as text for people. `name` is one of the feature's `category_names`."""
        are_weekdays = feature.kind != "category" and name.endswith(".weekday")
        return [_WEEKDAYS[value] if are_weekdays else str(value) for value in self.values]


@dataclass(frozen=True)
class Levels(Vocabulary):
    """Levels are a vocabulary together with the frequency of each level in training."""

    # The fraction of the weight in each level, and then in the missing level if training had it.
    frequencies: Array

    def __post_init__(self) -> None:
        if self.frequencies.shape not in ((len(self.values),), (len(self.values) + 1,)):
            raise InputError("A category's levels and frequencies differ in number.")

    @classmethod
    def of(cls, by_level: WeightByLevel) -> Levels:
        """Return the levels that have weight, given the weight of each."""
        values = sorted(level for level, weight in by_level.items() if level is not None and weight)
        weights = np.array([by_level[level] for level in [*values, None] if by_level[level]], float)
        return cls(tuple(values), weights / weights.sum())

    @property
    def has_missing(self) -> bool:
        return len(self.frequencies) > len(self.values)

    @property
    def average(self) -> Array:
        """The mean one-hot row, without the rarest levels so that it stays sparse."""
        return self.frequencies * (self.frequencies >= _MIN_AVERAGED_FREQUENCY)

    def weight_by_level(self, weight: float) -> WeightByLevel:
        """Return the weight of each level, given the total weight of the rows."""
        weights = (weight * self.frequencies).tolist()
        return Counter(dict(zip([*self.values, None], weights, strict=False)))


class _Layout(NamedTuple):
    """A layout says at which encoded column each part of the raw features lies."""

    numeric: Array  # the encoded column of each raw numeric column
    indicator: Array  # the encoded column of its missing indicator, or -1
    category: Array  # the first encoded column of each category
    width: int


@dataclass(frozen=True)
class Encoding:
    """An encoding imputes and one-hot encodes raw features, giving a (rows, width) matrix.

    It is saved with the model. Use `encode` on training rows, and `product` or `encode_for_scoring`
    on rows that may have levels or times that training did not see.
    """

    schema: FeatureSchema
    fill: Array  # the mean of each numeric column; empty if missing values are refused
    missing_columns: Array  # the numeric columns that had missing values in training
    levels: tuple[Levels, ...]  # one for each category
    # The total weight of the rows, and the weight behind each mean. An update needs both.
    weight: float
    fill_weight: Array

    def __post_init__(self) -> None:
        width = self.schema.numeric_width
        if not (
            self.fill.shape == self.fill_weight.shape == (width * self.schema.allows_missing,)
            and len(self.levels) == len(self.schema.category_names)
            and ((self.missing_columns >= 0) & (self.missing_columns < width)).all()
        ):
            raise InputError("The encoding does not match the features.")

    @classmethod
    def of(cls, data_stats: DataStatistics, old: Encoding | None = None) -> Encoding:
        """Return the encoding of rows with these statistics, and of the rows behind `old` too."""
        columns, by_level, weight = data_stats.columns, data_stats.levels, data_stats.weight
        indicated = np.flatnonzero(data_stats.missing)
        if not data_stats.features.allows_missing:
            columns = ColumnMoments(*np.empty((3, 0)))
        if old:
            columns += ColumnMoments(old.fill_weight, old.fill, 0 * old.fill)
            pairs = zip(by_level, old.levels, strict=True)
            by_level = tuple(new + levels.weight_by_level(old.weight) for new, levels in pairs)
            indicated, weight = np.union1d(indicated, old.missing_columns), weight + old.weight
        levels = tuple(map(Levels.of, by_level))
        return cls(data_stats.features, columns.mean, indicated, levels, weight, columns.weight)

    def columns_in(self, wider: Encoding) -> Array:
        """Return each encoded column's index under `wider`, an encoding of these rows and more."""
        old, new, columns = self._layout, wider._layout, np.empty(self.width, int)
        columns[old.numeric] = new.numeric
        columns[old.indicator[self.missing_columns]] = new.indicator[self.missing_columns]
        categories = zip(self.level_columns, self.levels, new.category, wider.levels, strict=True)
        for span, levels, start, all_levels in categories:
            moved = [all_levels._index_of[value] for value in levels.values]
            columns[span] = start + np.array(moved + [len(all_levels.values)] * levels.has_missing)
        return columns

    @property
    def numeric_columns(self) -> Array:
        """The encoded column of each raw numeric column."""
        return self._layout.numeric

    @property
    def imputed_columns(self) -> tuple[Array, Array]:
        """The encoded columns that had missing values in training, and their indicators."""
        layout = self._layout
        return layout.numeric[self.missing_columns], layout.indicator[self.missing_columns]

    @cached_property
    def _layout(self) -> _Layout:
        starts, categories, width = {}, [], 0
        sizes = (len(levels.frequencies) for levels in self.levels)
        for feature in self.schema.features:
            starts[feature.name] = width
            width += feature.numeric_width
            for _ in feature.category_names:
                categories.append(width)
                width += next(sizes)
        ranges = [starts[f.name] + np.arange(f.numeric_width) for f in self.schema.numeric_features]
        numeric = np.concatenate([*ranges, np.empty(0)]).astype(np.int32)
        indicator = np.full(len(numeric), -1, np.int32)
        indicator[self.missing_columns] = width + np.arange(len(self.missing_columns))
        width += len(self.missing_columns)
        return _Layout(numeric, indicator, np.array(categories, np.int32), width)

    @cached_property
    def _constant_times(self) -> Array:
        """The positions in time that are replaced by their means, as negative column indices."""
        days = np.diff(self.schema.time_spans)[:, 0] * DAYS_PER_YEAR
        is_constant = [(low <= days) & (days < high) for low, high in _SPANS_WITHOUT_TREND]
        return np.flatnonzero(np.any(is_constant, axis=0)) - len(days)

    @property
    def constant_time_columns(self) -> Array:
        """The encoded columns of the positions in time that are held constant."""
        return self._layout.numeric[self._constant_times]

    def _with_clipped_times(self, raw: RawFeatures, continues_trends: bool = False) -> Matrix:
        """Return the numeric matrix with each position in time clipped to its span in training.

        With `continues_trends`, the span is extended on either side by its own length.
        """
        if not self.schema.time_features:
            return raw.x
        spans = self.schema.time_spans
        limits = spans + np.diff(spans) * [-1, 1] if continues_trends else spans.copy()
        limits[self._constant_times] = self.fill[self._constant_times, None]
        return clip_times(raw.x, limits)

    def __getstate__(self) -> dict[str, Any]:
        # The layout of a wide vector is megabytes, and is quicker to make again than to send.
        return {name: value for name, value in vars(self).items() if name != "_layout"}

    @property
    def width(self) -> int:
        """The number of encoded columns."""
        one_hot = sum(len(levels.frequencies) for levels in self.levels)
        return self.schema.numeric_width + one_hot + len(self.missing_columns)

    @property
    def level_columns(self) -> list[slice]:
        """The encoded columns of each category."""
        pairs = zip(self._layout.category, self.levels, strict=True)
        return [slice(start, start + len(levels.frequencies)) for start, levels in pairs]

    @property
    def source_columns(self) -> Array:
        """The index in the schema's `column_names` that each encoded column comes from."""
        sizes, counts = (len(levels.frequencies) for levels in self.levels), []
        for feature in self.schema.features:
            if feature.category_names:
                levels = sum(next(sizes) for _ in feature.category_names)
                counts.append(feature.numeric_width + levels)
            else:
                counts += [1] * feature.numeric_width
        sources = np.repeat(np.arange(len(counts)), counts)
        return np.append(sources, sources[self.imputed_columns[0]])

    def names(self) -> list[str]:
        """Return each encoded column's name, such as "age", "city=Rome" or "age is missing"."""
        names, levels = [], iter(self.levels)
        for feature in self.schema.features:
            names += feature.numeric_names
            for name in feature.category_names:
                level = next(levels)
                names += [f"{name}={text}" for text in level.texts(feature, name)]
                names += [f"{name} is missing"] * level.has_missing
        return names + [f"{names[i]} is missing" for i in self.imputed_columns[0]]

    def moments(self, data_stats: DataStatistics) -> ColumnMoments:
        """Return the moments of the encoded columns, which take no pass beyond `data_stats`."""
        layout, columns = self._layout, data_stats.columns
        mean = np.zeros(layout.width)
        for span, levels in zip(self.level_columns, self.levels, strict=True):
            mean[span] = levels.frequencies
        absent = 1 - columns.weight[self.missing_columns] / data_stats.weight
        mean[layout.indicator[self.missing_columns]] = absent.clip(0, 1)
        squares = mean * (1 - mean) * data_stats.weight
        mean[layout.numeric], squares[layout.numeric] = columns.mean, columns.squares
        squares[self.constant_time_columns] = 0
        return ColumnMoments(np.full(layout.width, data_stats.weight), mean, squares)

    def encode(self, raw: RawFeatures) -> Matrix:
        """Return the encoded matrix, dense or CSR, of training rows, whose levels are all known."""
        return self._encode(self._with_clipped_times(raw), self._level_indices(raw))

    def encode_unclipped(self, raw: RawFeatures) -> Matrix:
        """Return what `encode` does, but with no position in time clipped or held constant.

        A model that can be updated needs this, since more rows may extend a position's span.
        """
        return self._encode(raw.x, self._level_indices(raw))

    def encode_for_scoring(self, raw: RawFeatures) -> Matrix:
        """Return the encoded matrix of any rows.

        An unseen level becomes the average level, and a time is clipped to the span of training.
        """
        codes = self._level_indices(raw)
        x = self._encode(self._with_clipped_times(raw), codes)
        for is_unseen, columns, levels in self._unseen_levels(codes):
            average = np.zeros((1, self.width))
            average[0, columns] = levels.average
            x = x + sparse.csr_array(1.0 * is_unseen[:, None]) @ sparse.csr_array(average)
        return x

    def distance_corrections(self, raw: RawFeatures) -> Array:
        """Return what to add to each row's Manhattan and squared distances, shaped (rows, 2).

        An unseen level is encoded as the average level, which lies nearer to every level than they
        do to each other. With this correction, its distance is the mean over all the levels.
        """
        terms = [[1 - each.average.sum(), 1 - each.average @ each.average] for each in self.levels]
        return (self._level_indices(raw) < 0).T @ np.reshape(terms, (-1, 2))

    def product(self, raw: RawFeatures, weights: Matrix, center: Array | None = None) -> Array:
        """Return `(encoded - center) @ weights` as a dense array, for any rows.

        `weights` is (width, outputs). An unseen level counts as the average level, and a trend in
        time continues for as long again as the training rows last.
        """
        x, codes = self._with_clipped_times(raw, continues_trends=True), self._level_indices(raw)
        result = self._encode(x, codes) @ weights
        result = result if is_dense(result) else result.toarray()
        if center is not None:
            result -= center @ weights
        for is_unseen, columns, levels in self._unseen_levels(codes):
            result[is_unseen] += levels.frequencies @ weights[columns]
        return result

    def _unseen_levels(self, codes: Array) -> list[tuple[Array, slice, Levels]]:
        """Return (row mask, encoded columns, levels) for each category with an unseen level."""
        categories = zip(codes < 0, self.level_columns, self.levels, strict=True)
        return [category for category in categories if category[0].any()]

    def _level_indices(self, raw: RawFeatures) -> Array:
        """Return each row's level in each category, as (categories, rows), with -1 for unseen."""
        codes = np.empty((len(self.levels), raw.x.shape[0]), np.int32)
        for row, levels, column in zip(codes, self.levels, raw.categories, strict=True):
            row[:] = levels.level_indices(column)
        return codes

    def _encode(self, x: Matrix, codes: Array) -> Matrix:
        schema = self.schema
        unchanged = schema.is_all_numeric and not len(self.missing_columns)
        if unchanged and not (schema.allows_missing and np.isnan(stored_values(x)).any()):
            return x
        rows, width = x.shape
        if is_dense(x):
            stored = x.ravel(), np.tile(np.arange(width, dtype=np.int32), rows)
            starts = np.arange(rows + 1, dtype=np.int32) * np.int32(width)
        else:
            stored, starts = (x.data, x.indices), x.indptr
        layout = self._layout
        parts = _encode_csr(*stored, starts, self.fill, codes, *layout[:3])
        if rows == 1 and layout.width <= _MAX_DENSE_ROW_WIDTH:  # spares SciPy's checks
            encoded = np.zeros((1, layout.width))
            encoded[0, parts[1]] = parts[0]
            return encoded
        encoded = sparse.csr_array(parts, shape=(rows, layout.width))
        return encoded.toarray() if encoded.nnz > 0.4 * rows * layout.width else encoded


@jit
def _encode_csr(
    values: Array,
    indices: Array,
    starts: Array,
    fill: Array,
    codes: Array,
    numeric: Array,
    indicator: Array,
    category: Array,
) -> tuple[Array, Array, Array]:
    """Return the CSR data, indices and row starts of the encoded rows, given those of the raw."""
    size = len(values) + codes.size
    for value in values:
        size += np.isnan(value)
    data, columns = np.ones(size), np.empty(size, np.int32)
    ends, used = np.zeros(len(starts), np.int32), 0
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            column, value = indices[entry], values[entry]
            if np.isnan(value):
                value = fill[column]
                if indicator[column] >= 0:
                    columns[used] = indicator[column]
                    used += 1
            data[used], columns[used] = value, numeric[column]
            used += 1
        for k in range(len(category)):
            if codes[k, row] >= 0:
                columns[used] = category[k] + codes[k, row]
                used += 1
        ends[row + 1] = used
    return data[:used], columns[:used], ends
