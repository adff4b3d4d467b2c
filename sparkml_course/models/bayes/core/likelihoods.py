"""Naive Bayes's models of a column given the class. Each scores rows x classes, in logarithms.

A missing value says nothing about its own size, so it adds nothing.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sparkml_course.numerics.histogram import Histogram
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, ratio, squared, stored_values

# Stands in for the logarithm of zero, so that a row impossible in every class still has a winner.
_MIN_PROBABILITY = 1e-300
_KNOT_OFFSETS = np.array([0, 0.5, 1, 2, 3, 4.5, 7])
_KNOT_TILE = 1024


def log_shares(counts: Array, smoothing: float) -> Array:
    """Classes x outcomes. A class with no count at all gets even shares."""
    counts = counts + smoothing
    counts = counts + (counts.sum(axis=1, keepdims=True) == 0)
    return np.log(np.maximum(counts / counts.sum(axis=1, keepdims=True), _MIN_PROBABILITY))


def split_missing(x: Matrix) -> tuple[Matrix, Matrix | None]:
    """`x` without NaNs, and ones where they were, if anywhere."""
    gaps = np.isnan(stored_values(x))
    if not gaps.any():
        return x, None
    if is_dense(x):
        return np.where(gaps, 0, x), gaps * 1.0
    parts = np.where(gaps, 0, x.data), gaps * 1.0
    filled, marks = (sparse.csr_array((part, x.indices, x.indptr), x.shape) for part in parts)
    return filled, marks


@dataclass(frozen=True)
class Linear:
    """Counts or flags: `x @ slopes`, plus `offsets` for each value that is there."""

    slopes: Array  # classes x columns
    offsets: Array

    def score(self, x: Matrix) -> Array:
        x, gaps = split_missing(x)
        scores = x @ self.slopes.T + self.offsets.sum(axis=1)
        return scores if gaps is None else scores - gaps @ self.offsets.T


@dataclass(frozen=True)
class Gaussian:
    means: Array  # classes x columns
    variances: Array  # zero for a constant column, which is ignored

    def score(self, x: Matrix) -> Array:
        """As in MLlib, without the constant in `2 * pi`."""
        precision = ratio(1, self.variances)
        logs = np.log(np.where(self.variances > 0, self.variances, 1))
        if is_dense(x):
            x, gaps = split_missing(x)
            scores = np.empty((len(x), len(logs)))
            for k, mean in enumerate(self.means):
                gap = x - mean if gaps is None else (x - mean) * (1 - gaps)
                scores[:, k] = (gap * gap) @ precision[k]
            return -(scores + (logs.sum(axis=1) if gaps is None else (1 - gaps) @ logs.T)) / 2
        # Expanding the square keeps rows sparse, but loses a mean that dwarfs the spread.
        far = (self.means**2 * precision > 1e6).any(axis=0)
        precision, logs = precision * ~far, logs * ~far
        near = Linear(self.means * precision, -(self.means**2 * precision + logs) / 2)
        scores = near.score(x) - squared(split_missing(x)[0]) @ precision.T / 2
        for columns in np.array_split(np.flatnonzero(far), 1 + far.sum() // 256):
            part = Gaussian(self.means[:, columns], self.variances[:, columns])
            scores += part.score(x[:, columns].toarray())
        return scores


@dataclass(frozen=True)
class Table:
    """One column's logarithms at some values: read exactly, or between them for a density."""

    values: Array
    logs: Array  # classes x values
    interpolates: bool

    def score(self, column: Array) -> Array:
        if not len(self.values):
            return np.zeros((len(column), len(self.logs)))
        if self.interpolates:
            scores = np.column_stack([np.interp(column, self.values, logs) for logs in self.logs])
            return np.nan_to_num(scores)
        places = np.searchsorted(self.values, column).clip(max=len(self.values) - 1)
        return self.logs.T[places] * (self.values[places] == column)[:, None]


def kernel_density(histogram: Histogram, counts: Array, factor: float) -> Table:
    """Gaussian kernels on the bins' centres, by Silverman's rule. `counts` are effective rows."""
    centers, weights = histogram.starts + histogram.bin_width / 2, histogram.weights.T
    if len(centers) < 2:
        return Table(np.empty(0), np.empty((len(weights), 0)), True)
    overall = _robust_spread(centers, weights.sum(axis=0))
    spreads = np.array([_robust_spread(centers, own) or overall for own in weights])
    widths = factor * 0.9 * spreads * np.maximum(counts, 1) ** -0.2
    widths = np.maximum(widths, histogram.bin_width / 2)
    offsets = np.concatenate([-_KNOT_OFFSETS, _KNOT_OFFSETS])
    knots = []
    for own, width in zip(weights, widths, strict=True):
        grid = 2.0 ** np.floor(np.log2(width / 3))
        knots.append(np.unique(np.round((centers[own > 0, None] + offsets * width) / grid) * grid))
    values = np.unique(np.concatenate(knots))
    densities = np.empty((len(weights), len(values)))
    for density, own, width in zip(densities, weights, widths, strict=True):
        shares = ratio(own, own.sum()) / (width * np.sqrt(2 * np.pi))
        for start in range(0, len(values), _KNOT_TILE):
            gaps = (values[start : start + _KNOT_TILE, None] - centers) / width
            density[start : start + _KNOT_TILE] = np.exp(-(gaps**2) / 2) @ shares
    # A floor common to all classes: far from every row, a column has no say.
    return Table(values, np.log(densities + 1e-9 / overall), True)


def _robust_spread(centers: Array, weights: Array) -> float:
    if np.count_nonzero(weights) < 2:
        return 0.0
    shares = weights / weights.sum()
    low, high = centers[np.searchsorted(np.cumsum(shares), [0.25 - 1e-12, 0.75 - 1e-12])]
    near = np.abs(centers - low) <= (20 * (high - low) or np.inf)  # an outlier has no say
    deviation = float(np.sqrt(np.cov(centers[near] - low, aweights=shares[near], ddof=0)))
    return min(deviation, (high - low) / 1.34) or deviation
