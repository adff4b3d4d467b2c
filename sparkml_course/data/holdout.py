"""Which rows judge a model instead of training it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import Holdout
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.matrices import Array

_DIGIT_BITS = 16


@dataclass(frozen=True)
class HeldOut:
    column: Holdout | None = None
    fraction: float = 0.0
    seed: int = 0
    first_time: int = 0  # as `_in_order` gives it

    @classmethod
    def of(cls, training: TrainingData, fraction: float, seed: int) -> HeldOut:
        holdout = training.data_stats.schema.holdout
        by_time = holdout and holdout.kind == "time"
        return cls(holdout, fraction, seed, _first_time(training, fraction) if by_time else 0)

    @property
    def kind(self) -> str:
        return self.column.kind if self.column else "row"

    @property
    def is_wanted(self) -> bool:
        return self.kind == "indicator" or self.fraction > 0

    def check(self, training_rows: float, held_out_rows: float | None = None) -> None:
        if not training_rows:
            raise InputError("Every row is held out for validation, and none is left to train on.")
        if self.is_wanted and held_out_rows == 0:
            raise InputError(
                "No row is held out for validation. Mark some, or raise validationFraction."
            )

    def __call__(self, block: RawBlock) -> Array:
        if not self.is_wanted:
            return np.zeros(len(block), bool)
        if self.column is None:
            return uniform(block.key, self.seed) < self.fraction
        mark = block.marks[self.column]
        if self.kind == "group":
            return uniform(mark.astype(np.uint64), self.seed) < self.fraction
        if self.kind == "time":
            return _in_order(mark) >= np.uint64(self.first_time)
        return mark != 0


def _in_order(times: Array) -> Array:
    """Unsigned integers that sort as the doubles do."""
    bits = (times + 0.0).view(np.uint64)
    return np.where(times < 0, ~bits, bits | np.uint64(1 << 63))


def _first_time(training: TrainingData, fraction: float) -> int:
    """The exact quantile, a digit a round."""
    prefix, later, column = 0, None, training.data_stats.schema.holdout
    assert column is not None
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        counts = training.rows.reduce(
            partial(_count_digits, column, prefix, shift), 8 << _DIGIT_BITS
        )
        later = max(1, round(fraction * counts.sum())) if later is None else later
        from_top = np.cumsum(counts[::-1])
        skipped = int(np.searchsorted(from_top, later))
        digit = len(counts) - 1 - skipped
        prefix, later = (prefix << _DIGIT_BITS) + digit, later - from_top[skipped] + counts[digit]
    return prefix


def _count_digits(column: Holdout, prefix: int, shift: int, blocks: Iterable[RawBlock]) -> Array:
    counts = np.zeros(1 << _DIGIT_BITS, np.int64)
    for block in blocks:
        heads = _in_order(block.marks[column][block.w > 0]) >> np.uint64(shift)
        prefixes, digits = np.divmod(heads, np.uint64(len(counts)))
        counts += np.bincount(digits[prefixes == prefix].astype(int), minlength=len(counts))
    return counts
