"""This module computes all products of up to `degree` features, for dense or sparse rows.

Terms are ordered by degree, and within a degree by their last factor: a, b, a^2, a*b, b^2. A term's
column follows from its factors alone, so a sparse row costs only the products of its own values.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import comb

import numpy as np
from scipy import sparse

from sparkml_course.numerics.matrices import Array, Matrix, is_dense, stack_columns


@dataclass(frozen=True)
class Polynomial:
    """A polynomial expansion maps rows x `width` to rows x terms. It has no constant term."""

    width: int
    degree: int
    interaction_only: bool = False

    def _count_terms(self, degree: int, features: int) -> int:
        """Return the number of terms of exactly this degree in this many features."""
        return comb(features + (0 if self.interaction_only else degree - 1), degree)

    def term_count(self, features: int | None = None) -> int:
        """Return the number of terms in this many features, or by default in all of them."""
        features = self.width if features is None else features
        return sum(self._count_terms(degree, features) for degree in range(1, self.degree + 1))

    def _extensions(self, row_ends: Array) -> Iterator[tuple[Array, Array]]:
        """Yield, for each degree from two, the two factors of every term.

        `parent` indexes the terms of the degree below, and `last` the entries of the matrix.
        `row_ends` gives, for each entry, where its row's entries end.
        """
        last = np.arange(len(row_ends))
        for _ in range(2, self.degree + 1):
            first = last + self.interaction_only
            counts = row_ends[last] - first
            parent = np.repeat(np.arange(len(last)), counts)
            last = np.arange(len(parent)) + np.repeat(first + counts - np.cumsum(counts), counts)
            yield parent, last

    @cached_property
    def _terms_before(self) -> list[Array]:
        """For each degree from two, element j counts the terms that use only features below j."""
        degrees = range(2, self.degree + 1)
        return [np.array([self._count_terms(d, j) for j in range(self.width + 1)]) for d in degrees]

    @cached_property
    def _dense_steps(self) -> list[tuple[Array, Array]]:
        """For each degree from two, these are each term's parent and last feature, in order."""
        steps, terms = [], np.arange(self.width)
        extensions = self._extensions(np.full(self.width, self.width))
        for (parent, last), offsets in zip(extensions, self._terms_before, strict=True):
            parent = terms[parent]
            terms = parent + offsets[last]
            steps.append((parent[np.argsort(terms)], last[np.argsort(terms)]))
        return steps

    def expand(self, x: Matrix) -> Matrix:
        """Return the terms of each row. The result is sparse if `x` is."""
        parts = [x]
        if is_dense(x):
            for parent, last in self._dense_steps:
                parts.append(parts[-1].take(parent, axis=1) * x.take(last, axis=1))
            return stack_columns(parts)
        rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
        values, terms = x.data, x.indices
        extensions = self._extensions(x.indptr[1:][rows])
        for (parent, last), offsets in zip(extensions, self._terms_before, strict=True):
            values = values[parent] * x.data[last]
            terms = terms[parent] + offsets[x.indices[last]]
            parts.append(sparse.csr_array((values, (rows[last], terms)), (x.shape[0], offsets[-1])))
        return stack_columns(parts).sorted_indices()

    def names(self, features: Sequence[str]) -> list[str]:
        """Return each term's name, such as `a^2*b`, given the features' names."""
        by_degree: list[list[tuple[int, ...]]] = [[(j,) for j in range(self.width)]]
        for parent, last in self._dense_steps:
            by_degree.append([(*by_degree[-1][i], j) for i, j in zip(parent, last, strict=True)])
        return [
            "*".join(features[j] + f"^{power}" * (power > 1) for j, power in Counter(term).items())
            for term in chain.from_iterable(by_degree)
        ]
