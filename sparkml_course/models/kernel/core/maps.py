"""Features whose dot products approximate a kernel: Nystroem's, and random Fourier features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, optimize

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.labels import labels_of
from sparkml_course.data.rows.base import merge
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.scaling import FeatureScaler
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.kernel.core.functions import Kernel, Landmarks
from sparkml_course.models.kernel.core.gamma import default_gamma
from sparkml_course.models.kernel.core.state import FourierState, KernelState
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.matrices import Array, in_best_form, ratio
from sparkml_course.numerics.stored import StoredMatrix

MAX_COMPONENTS = 8000
MAX_FREQUENCIES = 1 << 26
_MIN_EIGENVALUE = 1e-12  # as a share of the largest
_MAX_DIAGONAL_RATIO = 100.0  # to the median landmark's similarity to itself
_MAX_ALIGNED_ROWS = 2000


@dataclass(frozen=True)
class MapSettings:
    kernels: Sequence[str] = ("rbf",)
    gammas: Sequence[float | None] = (None,)  # one for each kernel
    degree: int = 3
    coef0: float = 1.0
    components: int = 1000
    standardizes: bool | None = None
    seed: int = 0

    def kernels_for(self, training: TrainingData, scaler: FeatureScaler) -> list[Kernel]:
        """A default gamma makes the kernel's argument about one for typical rows."""
        return [
            Kernel(name, gamma or default_gamma(name, training, scaler), self.degree, self.coef0)
            for name, gamma in zip(self.kernels, self.gammas, strict=True)
        ]


@dataclass(frozen=True)
class _Drawn:
    """The rows with the lowest draws."""

    rows: Block
    most: int
    seed: int

    def __add__(self, other: _Drawn) -> _Drawn:
        rows = concatenate([self.rows, other.rows])
        return replace(self, rows=rows.take(_lowest(rows.key, self.seed, self.most)))


def _lowest(keys: Array, seed: int, most: int) -> Array:
    return np.argsort(uniform(keys, seed), kind="stable")[:most]


def _draw(
    scaler: FeatureScaler, classes: Sequence[Any], most: int, seed: int, blocks: Iterable[RawBlock]
) -> _Drawn:
    def drawn(block: RawBlock) -> _Drawn:
        weighty = np.flatnonzero(block.w)
        raw = block.take(weighty[_lowest(block.key[weighty], seed, most)])
        return _Drawn(
            Block(scaler.points(raw.features), labels_of(classes, raw), raw.w, raw.key), most, seed
        )

    return merge(map(drawn, blocks))


def fit_nystroem(
    training: TrainingData, classes: Sequence[Any], settings: MapSettings, whitens: bool = True
) -> KernelState:
    """Unless it `whitens`, the features are the similarities themselves."""
    scaler, data_stats = (
        FeatureScaler.for_distances(training, settings.standardizes),
        training.data_stats,
    )
    task = partial(_draw, scaler, classes, settings.components, settings.seed)
    rows = training.rows.reduce(
        task, 12 * settings.components * data_stats.stored_values // data_stats.rows
    ).rows
    points, kernels = in_best_form(rows.x), settings.kernels_for(training, scaler)
    if len(kernels) > 1:
        kernels = _aligned(
            kernels,
            replace(rows, x=points).take(np.arange(min(len(rows.w), _MAX_ALIGNED_ROWS))),
            len(classes),
        )
    projection = (
        _whitening(Landmarks(points).gram(kernels, points)) if whitens else np.eye(len(rows.w))
    )
    intercepts = np.zeros(projection.shape[1])
    return KernelState(
        scaler,
        tuple(kernels),
        StoredMatrix.of(points),
        np.ascontiguousarray(projection),
        intercepts,
    )


def _whitening(gram: Array) -> Array:
    """Return the matrix that turns similarities to the landmarks into Nystroem's features."""
    # A wild landmark's eigenvalue would make all the others look like rounding error. Scaling a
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


def _aligned(kernels: Sequence[Kernel], rows: Block, classes: int) -> list[Kernel]:
    """The non-negative mix most like the labels' own kernel (Cortes and others, 2012).

    It is scaled so that a row's similarity to itself exceeds that to others by one, on average.
    """
    shares, landmarks = rows.w / rows.w.sum(), Landmarks(rows.x)
    labels = rows.y[:, None] == np.unique(rows.y) if classes else rows.y
    labels = (labels - shares @ labels) * np.sqrt(shares)[:, None]
    grams = []
    for kernel in kernels:
        gram = landmarks.gram([kernel], rows.x)
        gram -= shares @ gram
        gram -= (gram @ shares)[:, None]
        grams.append(gram * np.sqrt(np.outer(shares, shares)))
    sizes = ratio(1, np.array([gram.trace() for gram in grams]))
    design = np.column_stack([gram.ravel() * size for gram, size in zip(grams, sizes, strict=True)])
    target = (labels @ labels.T).ravel()
    mix = optimize.nnls(design, target / (np.linalg.norm(target) or 1))[0]
    mix = mix / mix.sum() if mix.any() else np.full(len(kernels), 1 / len(kernels))
    return [replace(k, weight=float(w)) for k, w in zip(kernels, mix * sizes, strict=True)]


def fit_fourier(training: TrainingData, settings: MapSettings) -> FourierState:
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
