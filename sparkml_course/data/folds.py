"""This module assigns rows to folds, for cross-validation and for train-test splits.

Every row has a coordinate on the number line: a random draw from its key or its group, its time, or
its given fold number. For stratified folds, the class number is added to the draw. A fold is a set
of intervals of that line, so any task can find a row's fold from the row alone. The driver chooses
the intervals from a histogram of the coordinates, which takes at most one pass.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.data.labels import class_numbers
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.numerics.hashing import uniform, xxhash64
from sparkml_course.numerics.histogram import FineHistogram, rebatch
from sparkml_course.numerics.matrices import Array

# With this many rows, unstratified random folds are even enough without counting the rows.
MIN_ROWS_FOR_RANDOM_FOLDS = 20_000
# A draw has this many bits, so that a class number plus a draw is exact in a double.
DRAW_BITS = 38
_SUBSAMPLE_SALT = 0x5BA2E5EED
# Up to this many intervals, comparing with each start is quicker than a binary search.
MAX_SCANNED_INTERVALS = 32


def group_or_time_column(group: str | None, time: str | None) -> AuxiliaryColumn | None:
    """Return the auxiliary column for groupCol or timeCol, or None if neither is set."""
    if group and time:
        raise InputError(
            "Rows are held out by groupCol or by timeCol, not both. Mark them yourself, in a "
            "foldCol or a validationIndicatorCol."
        )
    if group:
        return AuxiliaryColumn(group, "group")
    return AuxiliaryColumn(time, "time") if time else None


@dataclass(frozen=True)
class FoldPlan:
    """A fold plan says how the rows are to be divided, before any of them has been read."""

    folds: int
    seed: int = 0
    column: AuxiliaryColumn | None = None  # holds groups, times or fold numbers
    strata: Sequence[Any] = ()  # the classes to spread evenly, if there is no column
    train_ratio: float | None = None  # if set, there is one train-test split instead of `folds`

    @property
    def kind(self) -> str:
        """What the folds go by: "row", "class", "group", "time" or "number"."""
        return self.column.kind if self.column else "class" if self.strata else "row"

    @property
    def fractions(self) -> Array:
        """The fraction of the rows that each fold should have."""
        if self.train_ratio:
            return np.array([self.train_ratio, 1 - self.train_ratio])
        count = self.folds + (self.kind == "time")  # the earliest fold is never a test fold
        return np.full(count, 1 / count)

    def coordinates(self, block: RawBlock) -> Array:
        """Return each row's coordinate on the number line."""
        if self.column and self.kind != "group":
            return block.auxiliary[self.column]
        keys = block.auxiliary[self.column].astype(np.uint64) if self.column else block.key
        draws = (xxhash64(self.seed, keys) >> np.uint64(64 - DRAW_BITS)) * 2.0**-DRAW_BITS
        return draws + class_numbers(self.strata, block) if self.kind == "class" else draws

    def random_folds(self) -> Folds:
        """Return folds whose sizes are right only in expectation, which takes no pass."""
        starts = np.append(0, np.cumsum(self.fractions)[:-1])
        return Folds(self, starts, np.arange(len(starts)))

    def make_folds(self, training: TrainingData, may_skip_counting: bool = False) -> Folds:
        """Return folds that are balanced by counting the rows that have weight, in one pass.

        With `may_skip_counting`, unstratified folds of many rows are left to chance instead.
        """
        has_many_rows = training.data_stats.rows >= MIN_ROWS_FOR_RANDOM_FOLDS
        if may_skip_counting and self.kind == "row" and has_many_rows:
            return self.random_folds()
        by_class = training.rows.reduce(partial(_count_coordinates, self), 1 << 18).by_class
        method = {"group": self._by_group, "number": self._as_given}.get(self.kind, self._by_rank)
        starts, folds = method(by_class)
        if empty := sorted(set(range(len(self.fractions))) - set(folds.tolist())):
            units = {"group": "groups", "time": "distinct times"}.get(self.kind, "rows")
            raise InputError(
                f"Fold {empty[0]} of foldCol has no rows."
                if self.kind == "number"
                else f"There are too few {units} to split into {len(self.fractions)} folds."
            )
        return Folds(self, starts, folds)

    def _as_given(self, by_class: dict[int, FineHistogram]) -> tuple[Array, Array]:
        """Return the intervals' starts and folds, where the coordinates are fold numbers."""
        numbers = by_class[0].starts
        if not (by_class[0].is_exact and np.isin(numbers, np.arange(self.folds)).all()):
            raise InputError(f"foldCol must hold whole numbers from 0 to {self.folds - 1}.")
        return numbers, numbers.astype(int)

    def _by_group(self, by_class: dict[int, FineHistogram]) -> tuple[Array, Array]:
        """Return the intervals' starts and folds, where each interval is a group.

        The largest groups go first, each to the fold that is furthest below its fraction.
        """
        counts, targets = by_class[0].weights[:, 0], self.fractions.tolist()
        loads, folds = [(0.0, fold) for fold in range(len(targets))], np.empty(len(counts), int)
        for group in np.argsort(-counts, kind="stable").tolist():
            load, fold = loads[0]
            heapq.heapreplace(loads, (load + counts[group] / targets[fold], fold))
            folds[group] = fold
        return by_class[0].starts, folds

    def _by_rank(self, by_class: dict[int, FineHistogram]) -> tuple[Array, Array]:
        """Return the intervals' starts and folds, cutting each class by the rank of its rows.

        The folds get the sizes that a round-robin over one class after another would give, so they
        are even both within each class and in total.
        """
        starts, folds, assigned = [], [], 0
        for number, histogram in sorted(by_class.items()):
            ends = np.cumsum(histogram.weights[:, 0])
            sizes = self._sizes(assigned + int(ends[-1])) - self._sizes(assigned)
            firsts = np.searchsorted(ends, np.cumsum(sizes) - sizes, side="right")
            if self.kind == "time":  # many rows may share a time, and yet every fold needs one
                order = np.arange(len(sizes))
                firsts = np.minimum(np.maximum.accumulate(firsts - order), len(ends) - len(sizes))
                firsts = (firsts + order).clip(0)
            used = np.flatnonzero(np.diff(firsts, append=len(ends)) > 0)
            bounds = histogram.starts[firsts[used]]
            starts.append(np.append(number, bounds[1:]) if self.kind == "class" else bounds)
            folds.append(used)
            assigned += int(ends[-1])
        return np.concatenate(starts), np.concatenate(folds)

    def _sizes(self, rows: int) -> Array:
        """Return how many of the first `rows` rows each fold gets."""
        if self.train_ratio:
            return np.diff([0, int(rows * self.train_ratio + 0.5), rows])
        count = len(self.fractions)
        return (rows + count - 1 - np.arange(count)) // count


@dataclass(frozen=True)
class _Histograms:
    """These histograms count the rows at each coordinate, and merge across shards."""

    by_class: dict[int, FineHistogram]  # by class number; only 0 if not stratified

    def __add__(self, other: _Histograms) -> _Histograms:
        left, right = self.by_class, other.by_class
        return _Histograms(left | right | {n: left[n] + right[n] for n in left if n in right})


def _count_coordinates(fold_plan: FoldPlan, blocks: Iterable[RawBlock]) -> _Histograms:
    total = _Histograms({})
    for (coordinates,) in rebatch((fold_plan.coordinates(block)[block.w > 0],) for block in blocks):
        coordinates, by_class = np.sort(coordinates), {}
        classes = len(fold_plan.strata) if fold_plan.kind == "class" else 1
        edges = np.searchsorted(coordinates, np.arange(1, classes))
        for number, values in enumerate(np.split(coordinates, edges)):
            if len(values):
                zeros, ones = np.zeros(len(values), int), np.ones(len(values))
                by_class[number] = FineHistogram.empty(1).with_rows(values, zeros, ones)
        total += _Histograms(by_class)
    return total


@dataclass(frozen=True, eq=False)
class Folds:
    """Folds, called on a block, return the fold of each row."""

    fold_plan: FoldPlan
    starts: Array  # the coordinate at which each interval starts, in increasing order
    interval_folds: Array  # the fold of each interval

    def __call__(self, block: RawBlock) -> Array:
        coordinates = self.fold_plan.coordinates(block)
        if len(self.starts) > MAX_SCANNED_INTERVALS:
            return self.interval_folds[np.searchsorted(self.starts[1:], coordinates, side="right")]
        intervals = np.zeros(len(coordinates), np.uint8)  # several times quicker than a search
        for start in self.starts[1:]:
            intervals += coordinates >= start
        return self.interval_folds[intervals]

    def subsample_draws(self, block: RawBlock) -> Array:
        """Return a uniform draw for each row, by which a learning curve subsamples them."""
        return uniform(block.key, self.fold_plan.seed + _SUBSAMPLE_SALT)

    @property
    def count(self) -> int:
        """The number of folds."""
        return len(self.fold_plan.fractions)

    @cached_property
    def splits(self) -> list[TrainTestSplit]:
        """The train-test splits. With time folds or a single split, only earlier folds train."""
        folds = range(self.count)
        if self.fold_plan.train_ratio or self.fold_plan.kind == "time":
            return [TrainTestSplit(self, tuple(folds[:fold]), fold) for fold in folds[1:]]
        return [TrainTestSplit(self, tuple(f for f in folds if f != fold), fold) for fold in folds]


@dataclass(frozen=True)
class TrainTestSplit:
    """A train-test split trains on some folds, and evaluates on one other."""

    folds: Folds
    training_folds: tuple[int, ...]
    test_fold: int
    # The fraction of the training folds' rows that is used. A larger one includes a smaller.
    fraction: float = 1.0

    def is_training(self, block: RawBlock) -> Array:
        """Return a mask of the block's training rows."""
        is_training_fold = np.bincount(self.training_folds, minlength=self.folds.count) > 0
        chosen = is_training_fold[self.folds(block)]
        if self.fraction < 1:
            chosen &= self.folds.subsample_draws(block) < self.fraction
        return chosen

    def is_test(self, block: RawBlock) -> Array:
        """Return a mask of the block's test rows."""
        return self.folds(block) == self.test_fold

    def mask_for_training(self, block: RawBlock) -> RawBlock:
        """Return the block with zero weight on all but its training rows."""
        return replace(block, w=block.w * self.is_training(block))
