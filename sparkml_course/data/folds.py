"""Cut the rows into parts, and train on some while judging on another.

Every row has a place on a line: a draw from its key or its group, its time, or its given fold. A
part is some stretches of that line, so any task can tell a row's part from the row alone.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import Holdout
from sparkml_course.data.labels import class_numbers
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.numerics.hashing import uniform, xxhash64
from sparkml_course.numerics.histogram import FineHistogram, in_bulk
from sparkml_course.numerics.matrices import Array

# From so many rows on, chance alone makes unstratified parts even enough.
ROWS_FOR_CHANCE = 20_000
DRAW_BITS = 38  # a class number plus such a draw is exact
_SHARE_SALT = 0x5BA2E5EED
FEW_STRETCHES = 32


def holdout_by(group: str | None, time: str | None) -> Holdout | None:
    if group and time:
        raise InputError(
            "Rows are held out by groupCol or by timeCol, not both. Mark them yourself, in a "
            "foldCol or a validationIndicatorCol."
        )
    return Holdout(group, "group") if group else Holdout(time, "time") if time else None


@dataclass(frozen=True)
class FoldPlan:
    """How the rows are to be cut."""

    folds: int
    seed: int = 0
    column: Holdout | None = None  # of groups, of times, or of the folds' numbers
    strata: Sequence[Any] = ()  # classes to share out evenly, where there is no column
    train_share: float | None = None  # one split, instead of `folds`

    @property
    def kind(self) -> str:
        return self.column.kind if self.column else "class" if self.strata else "row"

    @property
    def shares(self) -> Array:
        if self.train_share:
            return np.array([self.train_share, 1 - self.train_share])
        count = self.folds + (self.kind == "time")  # the earliest part is never judged
        return np.full(count, 1 / count)

    def places(self, block: RawBlock) -> Array:
        if self.column and self.kind != "group":
            return block.marks[self.column]
        keys = block.marks[self.column].astype(np.uint64) if self.column else block.key
        draws = (xxhash64(self.seed, keys) >> np.uint64(64 - DRAW_BITS)) * 2.0**-DRAW_BITS
        return draws + class_numbers(self.strata, block) if self.kind == "class" else draws

    def by_chance(self) -> Folds:
        return Folds(self, np.append(0, np.cumsum(self.shares)[:-1]), np.arange(len(self.shares)))

    def cut(self, training: TrainingData, may_trust_chance: bool = False) -> Folds:
        """One pass, which counts the rows that have weight along the line."""
        if may_trust_chance and self.kind == "row" and training.data_stats.rows >= ROWS_FOR_CHANCE:
            return self.by_chance()
        lines = training.rows.reduce(partial(_count_places, self), 1 << 18).lines
        cutter = {"group": self._by_group, "number": self._as_given}.get(self.kind, self._in_turn)
        starts, parts = cutter(lines)
        if empty := sorted(set(range(len(self.shares))) - set(parts.tolist())):
            what = {"group": "groups", "time": "distinct times"}.get(self.kind, "rows")
            raise InputError(
                f"Fold {empty[0]} of foldCol has no rows."
                if self.kind == "number"
                else f"There are too few {what} to cut into {len(self.shares)} parts."
            )
        return Folds(self, starts, parts)

    def _as_given(self, lines: dict[int, FineHistogram]) -> tuple[Array, Array]:
        numbers = lines[0].starts
        if not (lines[0].is_exact and np.isin(numbers, np.arange(self.folds)).all()):
            raise InputError(f"foldCol must hold whole numbers from 0 to {self.folds - 1}.")
        return numbers, numbers.astype(int)

    def _by_group(self, lines: dict[int, FineHistogram]) -> tuple[Array, Array]:
        """The largest groups first, each to the part that is furthest below its share."""
        counts, shares = lines[0].weights[:, 0], self.shares.tolist()
        loads, parts = [(0.0, part) for part in range(len(shares))], np.empty(len(counts), int)
        for group in np.argsort(-counts, kind="stable").tolist():
            load, part = loads[0]
            heapq.heapreplace(loads, (load + counts[group] / shares[part], part))
            parts[group] = part
        return lines[0].starts, parts

    def _in_turn(self, lines: dict[int, FineHistogram]) -> tuple[Array, Array]:
        """Parts of the sizes that dealing one class after another would give."""
        starts, parts, dealt = [], [], 0
        for number, line in sorted(lines.items()):
            ends = np.cumsum(line.weights[:, 0])
            sizes = self._sizes(dealt + int(ends[-1])) - self._sizes(dealt)
            firsts = np.searchsorted(ends, np.cumsum(sizes) - sizes, side="right")
            if self.kind == "time":  # many rows may share a time, and yet every part needs one
                order = np.arange(len(sizes))
                firsts = np.minimum(np.maximum.accumulate(firsts - order), len(ends) - len(sizes))
                firsts = (firsts + order).clip(0)
            used = np.flatnonzero(np.diff(firsts, append=len(ends)) > 0)
            own = line.starts[firsts[used]]
            starts.append(np.append(number, own[1:]) if self.kind == "class" else own)
            parts.append(used)
            dealt += int(ends[-1])
        return np.concatenate(starts), np.concatenate(parts)

    def _sizes(self, rows: int) -> Array:
        if self.train_share:
            return np.diff([0, int(rows * self.train_share + 0.5), rows])
        count = len(self.shares)
        return (rows + count - 1 - np.arange(count)) // count


@dataclass(frozen=True)
class _Lines:
    lines: dict[int, FineHistogram]  # by class

    def __add__(self, other: _Lines) -> _Lines:
        both = {n: line + other.lines[n] for n, line in self.lines.items() if n in other.lines}
        return _Lines(self.lines | other.lines | both)


def _count_places(folding: FoldPlan, blocks: Iterable[RawBlock]) -> _Lines:
    total = _Lines({})
    for (places,) in in_bulk((folding.places(block)[block.w > 0],) for block in blocks):
        places, lines = np.sort(places), {}
        edges = np.searchsorted(
            places, np.arange(1, len(folding.strata) * (folding.kind == "class"))
        )
        for number, own in enumerate(np.split(places, edges)):
            if len(own):
                ones = np.ones(len(own))
                lines[number] = FineHistogram.empty(1).with_rows(own, np.zeros(len(own), int), ones)
        total += _Lines(lines)
    return total


@dataclass(frozen=True, eq=False)
class Folds:
    folding: FoldPlan
    starts: Array  # of the stretches, in order
    parts: Array  # of each

    def __call__(self, block: RawBlock) -> Array:
        places = self.folding.places(block)
        if len(self.starts) > FEW_STRETCHES:
            return self.parts[np.searchsorted(self.starts[1:], places, side="right")]
        stretches = np.zeros(len(places), np.uint8)  # several times quicker than a search
        for start in self.starts[1:]:
            stretches += places >= start
        return self.parts[stretches]

    def draws(self, block: RawBlock) -> Array:
        """For taking a share of the training rows."""
        return uniform(block.key, self.folding.seed + _SHARE_SALT)

    @property
    def count(self) -> int:
        return len(self.folding.shares)

    @cached_property
    def splits(self) -> list[Split]:
        parts = range(self.count)
        if self.folding.train_share or self.folding.kind == "time":
            return [Split(self, tuple(parts[:part]), part) for part in parts[1:]]
        return [Split(self, tuple(p for p in parts if p != part), part) for part in parts]


@dataclass(frozen=True)
class Split:
    folds: Folds
    trained: tuple[int, ...]
    judged: int
    share: float = 1.0  # of the trained parts' rows that are used; a larger one holds a smaller

    def trains(self, block: RawBlock) -> Array:
        is_trained = np.bincount(self.trained, minlength=self.folds.count) > 0
        chosen = is_trained[self.folds(block)]
        if self.share < 1:
            chosen &= self.folds.draws(block) < self.share
        return chosen

    def judges(self, block: RawBlock) -> Array:
        return self.folds(block) == self.judged

    def for_training(self, block: RawBlock) -> RawBlock:
        return replace(block, w=block.w * self.trains(block))
