"""Check that an id column tells the rows apart.

Rows with one id share every random draw, so they fall into one fold and into the same bags. That is
right for a few copies of a row, and ruins the draws when it is a large share of the rows.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array

_NULL_KEY = 42  # Spark's xxhash64 of a null is its seed
_MAX_SHARE = 0.05
_HARMLESS_COPIES = 10
_MAX_COUNTED = 32


@dataclass(frozen=True)
class IdCounts:
    """The number of null ids, and lower bounds on the counts of the commonest ids."""

    rows: int = 0
    nulls: int = 0
    commonest: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, keys: Array) -> IdCounts:
        distinct, counts = np.unique(keys, return_counts=True)
        top = np.argsort(-counts, kind="stable")[:_MAX_COUNTED]
        commonest = Counter(dict(zip(distinct[top].tolist(), counts[top].tolist(), strict=True)))
        return cls(len(keys), int(counts[distinct == _NULL_KEY].sum()), commonest)

    def __add__(self, other: IdCounts) -> IdCounts:
        commonest = Counter(dict((self.commonest + other.commonest).most_common(_MAX_COUNTED)))
        return IdCounts(self.rows + other.rows, self.nulls + other.nulls, commonest)

    def check(self, name: str | None) -> None:
        remedy = "Give every row an id of its own, or leave idCol unset."
        if self.nulls:
            raise InputError(
                f"idCol '{name}' is null in {self.nulls:,} of {self.rows:,} rows. {remedy}"
            )
        copies = max(self.commonest.values(), default=0)
        if copies > max(_HARMLESS_COPIES, _MAX_SHARE * self.rows) or copies == self.rows > 1:
            raise InputError(
                f"idCol '{name}' has one value in {copies:,} of {self.rows:,} rows. {remedy} "
                "To keep rows together, use groupCol."
            )
