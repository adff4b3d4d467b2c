"""This module fits feature maps whose dot products approximate a kernel.

Both map rows x features to rows x components. Nystroem's map takes one pass, in which executors
sample the landmarks; the driver then eigendecomposes their Gram matrix, landmarks x landmarks, and
may drop components. Random Fourier features are drawn on the driver, with no pass of their own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, optimize

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.feature_scaling import FeatureScaler
from sparkml_course.data.labels import encode_labels
from sparkml_course.data.rows.base import merge
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.kernel.core.functions import Kernel, Landmarks
from sparkml_course.models.kernel.core.gamma import default_gamma
from sparkml_course.models.kernel.core.state import FourierState, KernelState
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.matrices import Array, ratio, to_best_format
from sparkml_course.numerics.stored import StoredMatrix

MAX_COMPONENTS = 8000
MAX_FREQUENCIES = 1 << 26
_MIN_EIGENVALUE = 1e-12  # relative to the largest
_MAX_DIAGONAL_RATIO = 100.0  # relative to the median of the Gram matrix's diagonal
_MAX_ALIGNED_ROWS = 2000


@dataclass(frozen=True)
class FeatureMapSettings:
    """These settings choose the kernels that a feature map approximates, and its size."""

    kernels: Sequence[str] = ("rbf",)
    gammas: Sequence[float | None] = (None,)  # one for each kernel; None takes the default
    degree: int = 3
    coef0: float = 1.0
    components: int = 1000
    standardizes: bool | None = None
    seed: int = 0

    def kernels_for(self, training: TrainingData, scaler: FeatureScaler) -> list[Kernel]:
        """Return the kernels, with a default gamma from the data wherever none is set."""
        return [
            Kernel(name, gamma or default_gamma(name, training, scaler), self.degree, self.coef0)
            for name, gamma in zip(self.kernels, self.gammas, strict=True)
        ]


@dataclass(frozen=True)
class _LandmarkSample:
    """A landmark sample keeps the `size` rows with the lowest random draws, however it merges."""

    rows: Block
    size: int
    seed: int

    def __add__(self, other: _LandmarkSample) -> _LandmarkSample:
        rows = concatenate([self.rows, other.rows])
        return replace(self, rows=rows.take(_lowest_draws(rows.key, self.seed, self.size)))


def _lowest_draws(keys: Array, seed: int, count: int) -> Array:
    return np.argsort(uniform(keys, seed), kind="stable")[:count]


def _sample_landmarks(
    scaler: FeatureScaler, classes: Sequence[Any], size: int, seed: int, blocks: Iterable[RawBlock]
) -> _LandmarkSample:
    def sample(block: RawBlock) -> _LandmarkSample:
        has_weight = np.flatnonzero(block.w)
        raw = block.take(has_weight[_lowest_draws(block.key[has_weight], seed, size)])
        rows = Block(scaler.points(raw.features), encode_labels(classes, raw), raw.w, raw.key)
        return _LandmarkSample(rows, size, seed)

    return merge(map(sample, blocks))


def fit_nystroem(
    training: TrainingData,
    classes: Sequence[Any],
    settings: FeatureMapSettings,
    whitens: bool = True,
) -> KernelState:
    """Sample the landmarks in one pass, and return the Nystroem feature map.

    If `whitens` is false, the features are the kernel values themselves.
    """
    scaler = FeatureScaler.for_distances(training, settings.standardizes)
    task = partial(_sample_landmarks, scaler, classes, settings.components, settings.seed)
    data_stats = training.data_stats
    result_bytes = 12 * settings.components * data_stats.stored_values // data_stats.rows
    rows = training.rows.reduce(task, result_bytes).rows
    points, kernels = to_best_format(rows.x), settings.kernels_for(training, scaler)
    count = len(rows.w)
    if len(kernels) > 1:
        subset = replace(rows, x=points).take(np.arange(min(count, _MAX_ALIGNED_ROWS)))
        kernels = _weight_by_alignment(kernels, subset, len(classes))
    projection = _whitening(Landmarks(points).gram(kernels, points)) if whitens else np.eye(count)
    coefficients, intercepts = np.ascontiguousarray(projection), np.zeros(projection.shape[1])
    return KernelState(scaler, tuple(kernels), StoredMatrix.of(points), coefficients, intercepts)


def _whitening(gram: Array) -> Array:
    """Return the matrix that turns kernel values against the landmarks into Nystroem features."""
    # An outlier's eigenvalue would make all the others look like rounding error. Scaling a
    # landmark down leaves the features' dot products as they are.
    diagonal = np.abs(gram.diagonal())
    limit = _MAX_DIAGONAL_RATIO * np.median(diagonal) or np.inf
    scales = np.maximum(diagonal / limit, 1)[:, None] ** -0.5
    values, vectors = linalg.eigh(gram * scales * scales.T, driver="evd")
    # An indefinite kernel, such as the sigmoid, keeps its positive part.
    kept = np.flatnonzero(values > max(_MIN_EIGENVALUE * values[-1], 0))[::-1]
    if not len(kept):
        return np.zeros((len(gram), 1))
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
    return vectors[:, kept] * (signs[kept] / np.sqrt(values[kept])) * scales


def _weight_by_alignment(kernels: Sequence[Kernel], rows: Block, class_count: int) -> list[Kernel]:
    """Weight the kernels by centred kernel alignment (Cortes and others, 2012).

    The weights give the non-negative sum that is most like the labels' own kernel. It is scaled so
    that a row's kernel value with itself exceeds that with other rows by one, on average.
    """
    weights, landmarks = rows.w / rows.w.sum(), Landmarks(rows.x)
    labels = rows.y[:, None] == np.unique(rows.y) if class_count else rows.y
    labels = (labels - weights @ labels) * np.sqrt(weights)[:, None]
    grams = []
    for kernel in kernels:
        gram = landmarks.gram([kernel], rows.x)
        gram -= weights @ gram
        gram -= (gram @ weights)[:, None]
        grams.append(gram * np.sqrt(np.outer(weights, weights)))
    scales = ratio(1, np.array([gram.trace() for gram in grams]))
    design = np.column_stack([gram.ravel() for gram in grams])
    design *= scales
    target = (labels @ labels.T).ravel()
    mix = optimize.nnls(design, target / (np.linalg.norm(target) or 1))[0]
    mix = mix / mix.sum() if mix.any() else np.full(len(kernels), 1 / len(kernels))
    return [replace(k, weight=float(w)) for k, w in zip(kernels, mix * scales, strict=True)]


def fit_fourier(training: TrainingData, settings: FeatureMapSettings) -> FourierState:
    """Draw random Fourier features for one RBF or Laplacian kernel."""
    scaler = FeatureScaler.for_distances(training, settings.standardizes)
    (kernel,) = settings.kernels_for(training, scaler)
    shape = (scaler.encoding.width, settings.components)
    if shape[0] * shape[1] > MAX_FREQUENCIES:
        raise InputError(
            f"{shape[0]:,} features times {shape[1]:,} components are more than the "
            f"{MAX_FREQUENCIES:,} frequencies allowed. Use fewer, or Nystroem."
        )
    rng = np.random.default_rng(settings.seed % 2**64)
    if kernel.name == "rbf":
        frequencies = rng.normal(size=shape) * np.sqrt(2 * kernel.gamma)
    else:
        frequencies = rng.standard_cauchy(shape) * kernel.gamma
    return FourierState(scaler, frequencies, rng.uniform(0, 2 * np.pi, settings.components))
