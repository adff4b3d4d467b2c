"""This module checks that an id column tells the rows apart.

Rows with one id share every random draw, so they fall into one fold and into the same bootstrap
samples. That is right for a few copies of a row, but ruins the draws for a large part of the rows.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array

_NULL_KEY = 42  # Spark's xxhash64 of a null is its seed
_MAX_COPY_FRACTION = 0.05
_HARMLESS_COPIES = 10
_MAX_COUNTED = 32


@dataclass(frozen=True)
class IdCounts:
    """Id counts hold the number of null ids, and lower bounds on the counts of the commonest."""

    rows: int = 0
    nulls: int = 0
    commonest: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, keys: Array) -> IdCounts:
        """Return the counts of one block, from the hashes of its ids."""
        distinct, counts = np.unique(keys, return_counts=True)
        top = np.argsort(-counts, kind="stable")[:_MAX_COUNTED]
        commonest = Counter(dict(zip(distinct[top].tolist(), counts[top].tolist(), strict=True)))
        return cls(len(keys), int(counts[distinct == _NULL_KEY].sum()), commonest)

    def __add__(self, other: IdCounts) -> IdCounts:
        commonest = Counter(dict((self.commonest + other.commonest).most_common(_MAX_COUNTED)))
        return IdCounts(self.rows + other.rows, self.nulls + other.nulls, commonest)

    def check(self, name: str | None) -> None:
        """Refuse the id column `name` if it has nulls, or one value in too many rows."""
        remedy = "Give every row an id of its own, or leave idCol unset."
        if self.nulls:
            raise InputError(
                f"idCol '{name}' is null in {self.nulls:,} of {self.rows:,} rows. {remedy}"
            )
        copies = max(self.commonest.values(), default=0)
        max_copies = max(_HARMLESS_COPIES, _MAX_COPY_FRACTION * self.rows)
        if copies > max_copies or copies == self.rows > 1:
            raise InputError(
                f"idCol '{name}' has one value in {copies:,} of {self.rows:,} rows. {remedy} "
                "To keep rows together, use groupCol."
            )
