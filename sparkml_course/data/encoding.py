"""Raw features as numbers: means for missing values, with indicators, and a column per level.

Encoded columns follow the user's order of features; the indicators of missing numbers come last.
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
from sparkml_course.data.statistics import DataStatistics, Tally
from sparkml_course.errors import InputError
from sparkml_course.numerics.jit import jit
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, stored_values
from sparkml_course.numerics.moments import ColumnMoments

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MIN_AVERAGED_SHARE = 1e-3
_WIDEST_DENSE_ROW = 1 << 14
# Over these spans of days, the hour and weekday, or the month, tell a row's position in time, and
# no cycle repeats. A slope would be fitted within the hours or months alone, where a month-end peak
# passes for a trend, and would carry later rows far off. So the position is held constant.
_SPANS_TOLD_BY_CALENDAR = ((1 / 6, 7.5), (120, 380))


@dataclass(frozen=True)
class Vocabulary:
    values: tuple[Any, ...]  # sorted

    @property
    def has_missing(self) -> bool:
        return False

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {value: place for place, value in enumerate(self.values)}

    def places(self, column: Categorical) -> Array:
        """Each row's level. Null and unseen values get the missing level, or -1 without one."""
        other = len(self.values) if self.has_missing else -1
        known = self._places
        found = [known.get(level, other) for level in column.levels.to_pylist()]
        return np.array([*found, other], np.int32)[column.codes]

    def texts(self, feature: Feature, name: str) -> list[str]:
        """The values as people read them; `name` is one of the feature's `category_names`."""
        are_weekdays = feature.kind != "category" and name.endswith(".weekday")
        return [_WEEKDAYS[value] if are_weekdays else str(value) for value in self.values]


@dataclass(frozen=True)
class Levels(Vocabulary):
    shares: Array  # of the weight, per value and then for the missing level if training had it

    def __post_init__(self) -> None:
        if self.shares.shape not in ((len(self.values),), (len(self.values) + 1,)):
            raise InputError("A category's levels and shares differ in number.")

    @classmethod
    def of(cls, tally: Tally) -> Levels:
        values = sorted(level for level, weight in tally.items() if level is not None and weight)
        weights = np.array([tally[level] for level in [*values, None] if tally[level]], float)
        return cls(tuple(values), weights / weights.sum())

    @property
    def has_missing(self) -> bool:
        return len(self.shares) > len(self.values)

    @property
    def average(self) -> Array:
        """Without the rarest levels, so that it stays sparse."""
        return self.shares * (self.shares >= _MIN_AVERAGED_SHARE)

    def tally(self, weight: float) -> Tally:
        return Counter(
            dict(zip([*self.values, None], (weight * self.shares).tolist(), strict=False))
        )


class _Layout(NamedTuple):
    numeric: Array  # the encoded column of each raw numeric column
    indicator: Array  # that of its missing indicator, or -1
    category: Array  # the first encoded column of each category
    width: int


@dataclass(frozen=True)
class Encoding:
    schema: FeatureSchema
    fill: Array  # per numeric column; empty where missing values are refused
    indicated: Array  # the numeric columns that had missing values in training
    levels: tuple[Levels, ...]
    # The weight of all the rows, and that behind each fill: what it takes to add more rows.
    weight: float
    fill_weight: Array

    def __post_init__(self) -> None:
        width = self.schema.numeric_width
        if not (
            self.fill.shape == self.fill_weight.shape == (width * self.schema.allows_missing,)
            and len(self.levels) == len(self.schema.category_names)
            and ((self.indicated >= 0) & (self.indicated < width)).all()
        ):
            raise InputError("The encoding does not match the features.")

    @classmethod
    def of(cls, data_stats: DataStatistics, old: Encoding | None = None) -> Encoding:
        """With `old`, that of its rows and the survey's together."""
        columns, tallies, weight = data_stats.columns, data_stats.levels, data_stats.weight
        indicated = np.flatnonzero(data_stats.missing)
        if not data_stats.features.allows_missing:
            columns = ColumnMoments(*np.empty((3, 0)))
        if old:
            columns += ColumnMoments(old.fill_weight, old.fill, 0 * old.fill)
            tallies = tuple(
                t + levels.tally(old.weight) for t, levels in zip(tallies, old.levels, strict=True)
            )
            indicated, weight = np.union1d(indicated, old.indicated), weight + old.weight
        levels = tuple(map(Levels.of, tallies))
        return cls(data_stats.features, columns.mean, indicated, levels, weight, columns.weight)

    def places_in(self, wider: Encoding) -> Array:
        """Each encoded column's place under an encoding of these rows and more."""
        mine, theirs, places = self._layout, wider._layout, np.empty(self.width, int)
        places[mine.numeric] = theirs.numeric
        places[mine.indicator[self.indicated]] = theirs.indicator[self.indicated]
        for own, levels, start, all_levels in zip(
            self.level_columns, self.levels, theirs.category, wider.levels, strict=True
        ):
            found = [all_levels._places[value] for value in levels.values]
            places[own] = start + np.array(found + [len(all_levels.values)] * levels.has_missing)
        return places

    @property
    def numeric_columns(self) -> Array:
        return self._layout.numeric

    @property
    def imputed_columns(self) -> tuple[Array, Array]:
        """The encoded columns that had gaps, and their indicators."""
        return self._layout.numeric[self.indicated], self._layout.indicator[self.indicated]

    @cached_property
    def _layout(self) -> _Layout:
        starts, categories, width = {}, [], 0
        sizes = (len(levels.shares) for levels in self.levels)
        for feature in self.schema.features:
            starts[feature.name] = width
            width += feature.numeric_width
            for _ in feature.category_names:
                categories.append(width)
                width += next(sizes)
        runs = [starts[f.name] + np.arange(f.numeric_width) for f in self.schema.numeric_features]
        numeric = np.concatenate([*runs, np.empty(0)]).astype(np.int32)
        indicator = np.full(len(numeric), -1, np.int32)
        indicator[self.indicated] = width + np.arange(len(self.indicated))
        width += len(self.indicated)
        return _Layout(numeric, indicator, np.array(categories, np.int32), width)

    @cached_property
    def _constant_times(self) -> Array:
        """The positions in time that their means replace, as numeric columns from the end."""
        days = np.diff(self.schema.time_spans)[:, 0] * DAYS_PER_YEAR
        is_told = [(low <= days) & (days < high) for low, high in _SPANS_TOLD_BY_CALENDAR]
        return np.flatnonzero(np.any(is_told, axis=0)) - len(days)

    @property
    def constant_time_columns(self) -> Array:
        """The encoded columns of the positions in time that are held constant."""
        return self._layout.numeric[self._constant_times]

    def _with_bounded_times(self, raw: RawFeatures, continues_trends: bool = False) -> Matrix:
        """A trend is continued, on either side, for as long again as the training rows last."""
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
        numeric = self.schema.numeric_width
        return numeric + sum(len(levels.shares) for levels in self.levels) + len(self.indicated)

    @property
    def level_columns(self) -> list[slice]:
        """The encoded columns of each category."""
        pairs = zip(self._layout.category, self.levels, strict=True)
        return [slice(start, start + len(levels.shares)) for start, levels in pairs]

    @property
    def owners(self) -> Array:
        """For each encoded column, its place in the schema's `column_names`."""
        sizes, counts = (len(levels.shares) for levels in self.levels), []
        for feature in self.schema.features:
            if feature.category_names:
                levels = sum(next(sizes) for _ in feature.category_names)
                counts.append(feature.numeric_width + levels)
            else:
                counts += [1] * feature.numeric_width
        owners = np.repeat(np.arange(len(counts)), counts)
        return np.append(owners, owners[self._layout.numeric[self.indicated]])

    def names(self) -> list[str]:
        names, levels = [], iter(self.levels)
        for feature in self.schema.features:
            names += feature.numeric_names
            for name in feature.category_names:
                level = next(levels)
                names += [f"{name}={text}" for text in level.texts(feature, name)]
                names += [f"{name} is missing"] * level.has_missing
        return names + [f"{names[i]} is missing" for i in self._layout.numeric[self.indicated]]

    def moments(self, data_stats: DataStatistics) -> ColumnMoments:
        """Those of the encoded columns, which follow from the survey without another pass."""
        layout, columns = self._layout, data_stats.columns
        mean = np.zeros(layout.width)
        for place, levels in zip(self.level_columns, self.levels, strict=True):
            mean[place] = levels.shares
        absent = 1 - columns.weight[self.indicated] / data_stats.weight
        mean[layout.indicator[self.indicated]] = absent.clip(0, 1)
        squares = mean * (1 - mean) * data_stats.weight
        mean[layout.numeric], squares[layout.numeric] = columns.mean, columns.squares
        squares[self.constant_time_columns] = 0
        return ColumnMoments(np.full(layout.width, data_stats.weight), mean, squares)

    def encode(self, raw: RawFeatures) -> Matrix:
        """For rows of the training data, whose levels are all known."""
        return self._encode(self._with_bounded_times(raw), self._places(raw))

    def encode_with_all_times(self, raw: RawFeatures) -> Matrix:
        """As `encode`, but with no position held constant, since more rows may extend its span."""
        return self._encode(raw.x, self._places(raw))

    def encode_any(self, raw: RawFeatures) -> Matrix:
        """A level with no column becomes the average one, and a time the nearest in training."""
        places = self._places(raw)
        x = self._encode(self._with_bounded_times(raw), places)
        for found, columns, levels in zip(places, self.level_columns, self.levels, strict=True):
            if (found < 0).any():
                average = np.zeros((1, self.width))
                average[0, columns] = levels.average
                x = x + sparse.csr_array(1.0 * (found < 0)[:, None]) @ sparse.csr_array(average)
        return x

    def shortfalls(self, raw: RawFeatures) -> Array:
        """What a row's Manhattan and squared distances lack of their means over all levels.

        The average level lies nearer to every level than they do to each other.
        """
        lacks = [[1 - each.average.sum(), 1 - each.average @ each.average] for each in self.levels]
        return (self._places(raw) < 0).T @ np.reshape(lacks, (-1, 2))

    def product(self, raw: RawFeatures, weights: Matrix, center: Array | None = None) -> Array:
        """`(encoded - center) @ weights`. A level with no column counts as the average one."""
        x, places = self._with_bounded_times(raw, continues_trends=True), self._places(raw)
        result = self._encode(x, places) @ weights
        result = result if is_dense(result) else result.toarray()
        if center is not None:
            result -= center @ weights
        for found, columns, levels in zip(places, self.level_columns, self.levels, strict=True):
            if (found < 0).any():
                result[found < 0] += levels.shares @ weights[columns]
        return result

    def _places(self, raw: RawFeatures) -> Array:
        places = np.empty((len(self.levels), raw.x.shape[0]), np.int32)
        for found, levels, column in zip(places, self.levels, raw.categories, strict=True):
            found[:] = levels.places(column)
        return places

    def _encode(self, x: Matrix, places: Array) -> Matrix:
        schema = self.schema
        unchanged = schema.is_plain and not len(self.indicated)
        if unchanged and not (schema.allows_missing and np.isnan(stored_values(x)).any()):
            return x
        rows, width = x.shape
        if is_dense(x):
            stored = x.ravel(), np.tile(np.arange(width, dtype=np.int32), rows)
            starts = np.arange(rows + 1, dtype=np.int32) * np.int32(width)
        else:
            stored, starts = (x.data, x.indices), x.indptr
        layout = self._layout
        parts = _expand(*stored, starts, self.fill, places, *layout[:3])
        if rows == 1 and layout.width <= _WIDEST_DENSE_ROW:  # spares SciPy's checks
            encoded = np.zeros((1, layout.width))
            encoded[0, parts[1]] = parts[0]
            return encoded
        encoded = sparse.csr_array(parts, shape=(rows, layout.width))
        return encoded.toarray() if encoded.nnz > 0.4 * rows * layout.width else encoded


@jit
def _expand(
    values: Array,
    indices: Array,
    starts: Array,
    fill: Array,
    places: Array,
    numeric: Array,
    indicator: Array,
    category: Array,
) -> tuple[Array, Array, Array]:
    size = len(values) + places.size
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
        for which in range(len(category)):
            if places[which, row] >= 0:
                columns[used] = category[which] + places[which, row]
                used += 1
        ends[row + 1] = used
    return data[:used], columns[:used], ends
