"""This module gathers the sufficient statistics of naive Bayes.

Executors accumulate them by class, and the driver adds them up. They need no encoding, so columns
of any type take one pass.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import Categorical, RawBlock
from sparkml_course.data.rows.base import merge
from sparkml_course.data.statistics import add_level_weights
from sparkml_course.errors import InputError
from sparkml_course.models.bayes.core.common import rows_by_class
from sparkml_course.numerics.histogram import Histogram
from sparkml_course.numerics.jit import jit
from sparkml_course.numerics.matrices import Array, Matrix, dense_columns, is_dense
from sparkml_course.numerics.moments import ColumnAccumulator, ColumnMoments

MAX_CELLS = 1 << 25  # classes x features
MAX_BINNED_WIDTH = 4096

NEGATIVE, NOT_BINARY, MISSING = 1, 2, 4  # flags for the values that a column has held


@dataclass(frozen=True)
class LevelWeights:
    """The level weights hold the total weight of each level of one categorical column."""

    levels: tuple[Any, ...]  # None is the missing level
    weights: Array

    def __add__(self, other: LevelWeights) -> LevelWeights:
        return LevelWeights.of(self.counts + other.counts)

    @property
    def counts(self) -> Counter[Any]:
        """The weight of each level, as a counter."""
        return Counter(dict(zip(self.levels, self.weights.tolist(), strict=True)))

    @classmethod
    def of(cls, counts: Counter[Any]) -> LevelWeights:
        """Return the weights of a counter's levels, without those that have none."""
        kept = {level: weight for level, weight in counts.items() if weight}
        return cls(tuple(kept), np.array(list(kept.values()), float))


@dataclass(frozen=True)
class ClassStatistics:
    """The class statistics summarise the rows of one class."""

    weight: float
    squared_weight: float
    columns: ColumnMoments
    levels: tuple[LevelWeights, ...]  # one for each categorical column

    def __add__(self, other: ClassStatistics) -> ClassStatistics:
        return ClassStatistics(
            self.weight + other.weight,
            self.squared_weight + other.squared_weight,
            self.columns + other.columns,
            tuple(map(LevelWeights.__add__, self.levels, other.levels, strict=True)),
        )


@dataclass(frozen=True)
class NaiveBayesStatistics:
    """These statistics hold all that naive Bayes needs of some rows. They merge by addition."""

    labels: tuple[Any, ...]
    classes: tuple[ClassStatistics, ...]  # in the order of `labels`
    flags: Array  # per numeric column
    histograms: tuple[Histogram, ...]  # per numeric column, for the models that need them

    def __add__(self, other: NaiveBayesStatistics) -> NaiveBayesStatistics:
        if not (self.labels and other.labels):
            return self if self.labels else other
        joined = dict(zip(self.labels, self.classes, strict=True))
        for label, stats in zip(other.labels, other.classes, strict=True):
            joined[label] = joined[label] + stats if label in joined else stats
        labels = tuple(joined)
        _check_size(len(labels), len(self.flags))
        pairs = zip(self.histograms_for(labels), other.histograms_for(labels), strict=True)
        histograms, flags = tuple(one + another for one, another in pairs), self.flags | other.flags
        return NaiveBayesStatistics(labels, tuple(joined.values()), flags, histograms)

    @property
    def columns(self) -> ColumnMoments:
        """The moments of the numeric columns, over all the classes."""
        return merge(stats.columns for stats in self.classes)

    def without_spread(self, columns: Array) -> NaiveBayesStatistics:
        """Return the statistics as they would be if these columns held their mean in every row."""
        if not len(columns):
            return self
        values, classes, histograms = self.columns.mean, [], list(self.histograms)
        for stats in self.classes:
            mean, squares = stats.columns.mean.copy(), stats.columns.squares.copy()
            mean[columns], squares[columns] = values[columns], 0
            moments = replace(stats.columns, mean=mean, squares=squares)
            classes.append(replace(stats, columns=moments))
        for column in columns if histograms else ():
            weights = histograms[column].weights.sum(axis=0, keepdims=True)
            histograms[column] = Histogram(values[[column]], weights)
        return replace(self, classes=tuple(classes), histograms=tuple(histograms))

    def histograms_for(self, labels: tuple[Any, ...]) -> list[Histogram]:
        """Return the histograms with a column of weights for each of `labels`, in that order."""
        index_of = {label: index for index, label in enumerate(self.labels)}
        indices = [index_of.get(label, -1) for label in labels]
        return [
            Histogram(h.starts, np.pad(h.weights, [(0, 0), (0, 1)])[:, indices], h.exponent)
            for h in self.histograms
        ]


def _check_size(classes: int, width: int) -> None:
    if classes * width > MAX_CELLS:
        raise InputError(
            f"{classes:,} classes of {width:,} features are more than the {MAX_CELLS:,} cells "
            "allowed. Use fewer features."
        )


class _ClassAccumulator:
    """This accumulator builds one class's statistics from its rows in each block."""

    def __init__(self, width: int, categories: int) -> None:
        self.columns, self.weights = ColumnAccumulator(width), np.zeros(2)
        self.levels: list[Counter[Any]] = [Counter() for _ in range(categories)]

    def add(self, block: RawBlock, rows: Array) -> None:
        w = block.w[rows]
        self.weights += w.sum(), w @ w
        self.columns.add(block.features.x, block.w, rows)
        for counts, column in zip(self.levels, block.features.categories, strict=True):
            add_level_weights(counts, column.take(rows), w)

    def result(self) -> ClassStatistics:
        levels = tuple(map(LevelWeights.of, self.levels))
        weight, squared_weight = self.weights.tolist()
        return ClassStatistics(weight, squared_weight, self.columns.result(), levels)


class NaiveBayesAccumulator:
    """This accumulator builds one shard's statistics, with histograms if `bins_values` is set."""

    def __init__(self, bins_values: bool) -> None:
        self._bins_values = bins_values
        self._classes: dict[Any, _ClassAccumulator] = {}
        self._flags = np.empty(0, np.uint8)
        self._histograms: list[Histogram] = []

    def add(self, block: RawBlock) -> bool:
        """Add a block, and return True, since this accumulator never gives up."""
        x, width = block.features.x, block.features.x.shape[1]
        if not self._classes:
            self._flags = np.zeros(width, np.uint8)
        for label, rows in rows_by_class(block):
            if label not in self._classes:
                _check_size(len(self._classes) + 1, width)
                self._classes[label] = _ClassAccumulator(width, len(block.features.categories))
            self._classes[label].add(block, rows)
        if is_dense(x):
            if not (self._flags == NEGATIVE | NOT_BINARY).all():
                _flag_dense(self._flags, x, block.w)
        else:
            _flag_sparse(self._flags, x.data, x.indices, x.indptr, block.w)
        if self._bins_values and self._classes:
            self._bin(block, x)
        return True

    def _bin(self, block: RawBlock, x: Matrix) -> None:
        if x.shape[1] > MAX_BINNED_WIDTH:
            raise InputError(
                f"The kde and categorical models take up to {MAX_BINNED_WIDTH:,} numeric features. "
                "Use modelType 'multinomial', 'bernoulli' or 'gaussian'."
            )
        assert isinstance(block.label, Categorical)
        indices = {label: index for index, label in enumerate(self._classes)}
        codes = [indices.get(label, 0) for label in block.label.levels.to_pylist()]
        classes, count = block.label.map_levels(np.array(codes), 0), len(indices)
        old = self._histograms or [Histogram(np.empty(0), np.empty((0, 0)))] * x.shape[1]
        self._histograms = []
        for histogram, values in zip(old, dense_columns(x), strict=True):
            weights = np.pad(histogram.weights, [(0, 0), (0, count - histogram.weights.shape[1])])
            rows = (block.w > 0) & ~np.isnan(values)
            widened = Histogram(histogram.starts, weights, histogram.exponent)
            self._histograms.append(widened.with_rows(values[rows], classes[rows], block.w[rows]))

    def result(self) -> NaiveBayesStatistics:
        """Return the statistics of the blocks so far."""
        flags = self._flags.copy()
        for accumulator in self._classes.values():
            flags[accumulator.columns.missing] |= MISSING
        classes = tuple(accumulator.result() for accumulator in self._classes.values())
        return NaiveBayesStatistics(tuple(self._classes), classes, flags, tuple(self._histograms))


@jit
def _flag(value: float) -> int:
    return NEGATIVE * (value < 0) + NOT_BINARY * (abs(value * (value - 1)) > 0)


@jit
def _flag_dense(flags: Array, x: Array, w: Array) -> None:
    for row in range(len(x)):
        if w[row] > 0:
            for column in range(x.shape[1]):
                flags[column] |= _flag(x[row, column])


@jit
def _flag_sparse(flags: Array, values: Array, indices: Array, starts: Array, w: Array) -> None:
    for row in range(len(w)):
        if w[row] > 0:
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                flags[np.uint32(indices[entry])] |= _flag(values[entry])
