"""This module defines naive Bayes's models of a column given the class.

Each returns log-likelihoods, rows x classes. A missing value says nothing about its own size, so it
adds nothing.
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


def log_probs(counts: Array, smoothing: float) -> Array:
    """Return the smoothed log-probabilities of `counts`, classes x outcomes.

    A class with no count at all gets equal probabilities.
    """
    counts = counts + smoothing
    counts = counts + (counts.sum(axis=1, keepdims=True) == 0)
    return np.log(np.maximum(counts / counts.sum(axis=1, keepdims=True), _MIN_PROBABILITY))


def split_missing(x: Matrix) -> tuple[Matrix, Matrix | None]:
    """Return `x` with zeros for its NaNs, and a matrix of ones where they were, or None."""
    missing = np.isnan(stored_values(x))
    if not missing.any():
        return x, None
    if is_dense(x):
        return np.where(missing, 0, x), missing * 1.0
    parts = np.where(missing, 0, x.data), missing * 1.0
    filled, indicators = (sparse.csr_array((part, x.indices, x.indptr), x.shape) for part in parts)
    return filled, indicators


@dataclass(frozen=True)
class Linear:
    """This model of counts or flags has a log-likelihood that is linear in each value."""

    weights: Array  # classes x columns
    offsets: Array  # classes x columns

    def score(self, x: Matrix) -> Array:
        """Return `x @ weights.T`, plus `offsets` for each value that is not missing."""
        x, missing = split_missing(x)
        scores = x @ self.weights.T + self.offsets.sum(axis=1)
        return scores if missing is None else scores - missing @ self.offsets.T


@dataclass(frozen=True)
class Gaussian:
    """This model has an independent normal distribution for each class and column."""

    means: Array  # classes x columns
    variances: Array  # zero for a constant column, which is ignored

    def score(self, x: Matrix) -> Array:
        """Return the log-likelihoods without the constant in `2 * pi`, as MLlib does."""
        precision = ratio(1, self.variances)
        logs = np.log(np.where(self.variances > 0, self.variances, 1))
        if is_dense(x):
            x, missing = split_missing(x)
            scores = np.empty((len(x), len(logs)))
            for k, mean in enumerate(self.means):
                deviation = x - mean if missing is None else (x - mean) * (1 - missing)
                scores[:, k] = (deviation * deviation) @ precision[k]
            return -(scores + (logs.sum(axis=1) if missing is None else (1 - missing) @ logs.T)) / 2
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
    """A table holds one column's log-likelihoods at some of its values."""

    values: Array  # in ascending order
    logs: Array  # classes x values
    interpolates: bool  # True for a density; otherwise a value that is not listed adds nothing

    def score(self, column: Array) -> Array:
        """Return the log-likelihoods of the column's values, rows x classes."""
        if not len(self.values):
            return np.zeros((len(column), len(self.logs)))
        if self.interpolates:
            scores = np.column_stack([np.interp(column, self.values, logs) for logs in self.logs])
            return np.nan_to_num(scores)
        indices = np.searchsorted(self.values, column).clip(max=len(self.values) - 1)
        return self.logs.T[indices] * (self.values[indices] == column)[:, None]


def kernel_density(histogram: Histogram, counts: Array, factor: float) -> Table:
    """Return each class's density, from Gaussian kernels on the centres of the histogram's bins.

    The bandwidth is `factor` times that of Silverman's rule. `counts` holds each class's effective
    number of rows.
    """
    centers, weights = histogram.starts + histogram.bin_width / 2, histogram.weights.T
    if len(centers) < 2:
        return Table(np.empty(0), np.empty((len(weights), 0)), True)
    overall = _robust_spread(centers, weights.sum(axis=0))
    spreads = np.array([_robust_spread(centers, bins) or overall for bins in weights])
    widths = factor * 0.9 * spreads * np.maximum(counts, 1) ** -0.2
    widths = np.maximum(widths, histogram.bin_width / 2)
    offsets = np.concatenate([-_KNOT_OFFSETS, _KNOT_OFFSETS])
    knots = []
    for bins, width in zip(weights, widths, strict=True):
        grid = 2.0 ** np.floor(np.log2(width / 3))
        knots.append(np.unique(np.round((centers[bins > 0, None] + offsets * width) / grid) * grid))
    values = np.unique(np.concatenate(knots))
    densities = np.empty((len(weights), len(values)))
    for density, bins, width in zip(densities, weights, widths, strict=True):
        masses = ratio(bins, bins.sum()) / (width * np.sqrt(2 * np.pi))
        for start in range(0, len(values), _KNOT_TILE):
            z = (values[start : start + _KNOT_TILE, None] - centers) / width
            density[start : start + _KNOT_TILE] = np.exp(-(z**2) / 2) @ masses
    # A floor common to all classes: far from every row, a column favours none of them.
    return Table(values, np.log(densities + 1e-9 / overall), True)


def _robust_spread(centers: Array, weights: Array) -> float:
    """Return the smaller of the standard deviation and the interquartile range over 1.34."""
    if np.count_nonzero(weights) < 2:
        return 0.0
    masses = weights / weights.sum()
    low, high = centers[np.searchsorted(np.cumsum(masses), [0.25 - 1e-12, 0.75 - 1e-12])]
    near = np.abs(centers - low) <= (20 * (high - low) or np.inf)  # leaves out outliers
    deviation = float(np.sqrt(np.cov(centers[near] - low, aweights=masses[near], ddof=0)))
    return min(deviation, (high - low) / 1.34) or deviation
