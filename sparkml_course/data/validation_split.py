"""This module decides which rows a learner holds out for validation, as for early stopping."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.matrices import Array

_DIGIT_BITS = 16


@dataclass(frozen=True)
class ValidationSplit:
    """A validation split, called on a block, returns a mask of the rows that are held out.

    They are the rows that an indicator column flags, or a `fraction` of the rows: random rows,
    random groups, or the latest in time.
    """

    column: AuxiliaryColumn | None = None
    fraction: float = 0.0
    seed: int = 0
    first_time: int = 0  # the earliest time that is held out, as `_sortable_bits` gives it

    @classmethod
    def of(cls, training: TrainingData, fraction: float, seed: int) -> ValidationSplit:
        """Return the split that the schema asks for. One by time takes four passes, others none."""
        column = training.data_stats.schema.validation_column
        if column and column.kind == "time":
            return cls(column, fraction, seed, _find_first_time(training, column, fraction))
        return cls(column, fraction, seed)

    @property
    def kind(self) -> str:
        """What the split goes by: "row", "group", "time" or "indicator"."""
        return self.column.kind if self.column else "row"

    @property
    def is_enabled(self) -> bool:
        """Whether the user has asked for any rows to be held out."""
        return self.kind == "indicator" or self.fraction > 0

    def check(self, training_rows: float, held_out_rows: float | None = None) -> None:
        """Refuse a split that leaves no training rows, or none of the wanted validation rows."""
        if not training_rows:
            raise InputError("Every row is held out for validation, and none is left to train on.")
        if self.is_enabled and held_out_rows == 0:
            raise InputError(
                "No row is held out for validation. Mark some, or raise validationFraction."
            )

    def __call__(self, block: RawBlock) -> Array:
        if not self.is_enabled:
            return np.zeros(len(block), bool)
        if self.column is None:
            return uniform(block.key, self.seed) < self.fraction
        values = block.auxiliary[self.column]
        if self.kind == "group":
            return uniform(values.astype(np.uint64), self.seed) < self.fraction
        if self.kind == "time":
            return _sortable_bits(values) >= np.uint64(self.first_time)
        return values != 0


def _sortable_bits(times: Array) -> Array:
    """Return unsigned integers that sort in the same order as these doubles."""
    bits = (times + 0.0).view(np.uint64)
    return np.where(times < 0, ~bits, bits | np.uint64(1 << 63))


def _find_first_time(training: TrainingData, column: AuxiliaryColumn, fraction: float) -> int:
    """Return the exact time from which the latest `fraction` of the rows starts.

    This is a radix selection: each pass finds the next 16 bits of the answer.
    """
    prefix, wanted = 0, None  # the digits found so far, and the rows to hold out that have them
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        task = partial(_count_digits, column, prefix, shift)
        counts = training.rows.reduce(task, 8 << _DIGIT_BITS)
        wanted = max(1, round(fraction * counts.sum())) if wanted is None else wanted
        from_top = np.cumsum(counts[::-1])
        skipped = int(np.searchsorted(from_top, wanted))
        digit = len(counts) - 1 - skipped
        prefix, wanted = (prefix << _DIGIT_BITS) + digit, wanted - from_top[skipped] + counts[digit]
    return prefix


def _count_digits(
    column: AuxiliaryColumn, prefix: int, shift: int, blocks: Iterable[RawBlock]
) -> Array:
    """Return a histogram of the digit at `shift`, over the times whose higher bits are `prefix`."""
    counts = np.zeros(1 << _DIGIT_BITS, np.int64)
    for block in blocks:
        heads = _sortable_bits(block.auxiliary[column][block.w > 0]) >> np.uint64(shift)
        prefixes, digits = np.divmod(heads, np.uint64(len(counts)))
        counts += np.bincount(digits[prefixes == prefix].astype(int), minlength=len(counts))
    return counts
