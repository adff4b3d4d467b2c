"""All products of up to `degree` features, dense or sparse.

Terms go by degree, and within one by their last factor: a, b, a^2, a*b, b^2. A term's place
follows from its factors alone, so a sparse row costs only the products of its own values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np
from scipy import sparse

from sparkml_course.numerics.matrices import Array, Matrix, is_dense, stack_columns


@dataclass(frozen=True)
class Polynomial:
    width: int
    degree: int
    interaction_only: bool = False

    def _count(self, degree: int, features: int) -> int:
        return comb(features + (0 if self.interaction_only else degree - 1), degree)

    def term_count(self, features: int | None = None) -> int:
        features = self.width if features is None else features
        return sum(self._count(degree, features) for degree in range(1, self.degree + 1))

    def _extensions(self, row_ends: Array) -> Iterator[tuple[Array, Array]]:
        """For each degree from two: which lower term, and which entry of its row, make each term.

        `row_ends` gives, for each entry, where its row's entries end.
        """
        last = np.arange(len(row_ends))
        for _ in range(2, self.degree + 1):
            first = last + self.interaction_only
            counts = row_ends[last] - first
            lower = np.repeat(np.arange(len(last)), counts)
            last = np.arange(len(lower)) + np.repeat(first + counts - np.cumsum(counts), counts)
            yield lower, last

    @cached_property
    def _terms_before(self) -> list[Array]:
        """By degree, how many terms use only the features before each."""
        degrees = range(2, self.degree + 1)
        return [np.array([self._count(d, j) for j in range(self.width + 1)]) for d in degrees]

    @cached_property
    def _dense_steps(self) -> list[tuple[Array, Array]]:
        steps, places = [], np.arange(self.width)
        extensions = self._extensions(np.full(self.width, self.width))
        for (lower, last), before in zip(extensions, self._terms_before, strict=True):
            lower = places[lower]
            places = lower + before[last]
            steps.append((lower[np.argsort(places)], last[np.argsort(places)]))
        return steps

    def expand(self, x: Matrix) -> Matrix:
        parts = [x]
        if is_dense(x):
            for lower, last in self._dense_steps:
                parts.append(parts[-1].take(lower, axis=1) * x.take(last, axis=1))
            return stack_columns(parts)
        rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
        values, places = x.data, x.indices
        extensions = self._extensions(x.indptr[1:][rows])
        for (lower, last), before in zip(extensions, self._terms_before, strict=True):
            values, places = values[lower] * x.data[last], places[lower] + before[x.indices[last]]
            parts.append(sparse.csr_array((values, (rows[last], places)), (x.shape[0], before[-1])))
        return stack_columns(parts).sorted_indices()

    def names(self, features: Sequence[str]) -> list[str]:
        levels: list[list[tuple[int, ...]]] = [[(j,) for j in range(self.width)]]
        for lower, last in self._dense_steps:
            levels.append([(*levels[-1][i], j) for i, j in zip(lower, last, strict=True)])
        return [
            "*".join(
                features[j] + f"^{term.count(j)}" * (term.count(j) > 1) for j in dict.fromkeys(term)
            )
            for level in levels
            for term in level
        ]
