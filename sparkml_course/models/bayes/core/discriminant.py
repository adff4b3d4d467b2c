"""Linear and quadratic discriminant analysis: a Gaussian for each class.

Shrinkage pulls a covariance towards its own diagonal, so the features' units do not matter.
Directions in which no row varies are dropped; one in which only a class does not is given a small
variance, which keeps the probabilities finite.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.state import EncodedState, FitResult
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.encoding import Encoding
from sparkml_course.data.training import AccumulatorFactory, TrainingData, accumulate
from sparkml_course.errors import InputError
from sparkml_course.models.bayes.core.priors import (
    excluding_absent,
    log_priors,
    rounded_constants,
    unbiased_weights,
)
from sparkml_course.models.bayes.core.scatter import (
    Recoding,
    Scatter,
    ScatterAccumulator,
    Scatters,
    check_size,
)
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.optim.losses import softmax

LEDOIT_WOLF = -1.0
_SINGULAR = 1e-11  # a variance below this share of the others is rounding error
_STAND_IN_VARIANCE = 1e-4
_DWARFED = 1e-7  # a class's variance, as a share of the pooled one


@dataclass(frozen=True)
class DiscriminantSettings:
    quadratic: bool
    shrinkage: float = 0.0
    priors: tuple[float, ...] | None = None

    def accumulator_factory(self, encoding: Encoding | None = None) -> AccumulatorFactory:
        encode = encoding.encode_with_all_times if encoding else None
        return partial(
            ScatterAccumulator, not self.quadratic, self.shrinkage == LEDOIT_WOLF, encode
        )


@dataclass(frozen=True)
class DiscriminantState(EncodedState):
    settings: DiscriminantSettings
    scatters: Scatters
    log_prior: Array
    shrinkages: Array  # as used: one, or one for each class
    center: Array
    # To coordinates in which the pooled covariance is the identity. For the linear model, only
    # those in which the classes' means differ, the most telling first.
    whitening: Array
    centroids: Array  # classes x coordinates
    class_whitenings: Array  # classes x coordinates x coordinates; empty for the linear model
    log_determinants: Array

    def __post_init__(self) -> None:
        classes, size = self.centroids.shape
        if not (
            self.whitening.shape == (self.encoding.width, size) == (*self.center.shape, size)
            and self.log_prior.shape == self.log_determinants.shape == (classes,)
            and self.class_whitenings.shape in ((classes, size, size), (0,))
        ):
            raise InputError("The discriminant's arrays do not match.")

    @property
    def outputs(self) -> int:
        return len(self.log_prior)

    @property
    def has_probability(self) -> bool:
        return True

    def probability(self, raw: Array) -> Array:
        return softmax(raw)

    def projection(self, features: RawFeatures) -> Array:
        return self.encoding.product(features, self.whitening, self.center)

    def raw(self, features: RawFeatures) -> Array:
        z = self.projection(features)
        if self.settings.quadratic:
            pairs = zip(self.centroids, self.class_whitenings, strict=True)
            distances = [(((z - centroid) @ own) ** 2).sum(axis=1) for centroid, own in pairs]
            scores = -(np.column_stack(distances) + self.log_determinants) / 2
            # Without what the classes share, a class's own score ranks rows, as evaluators assume.
            scores -= scores.mean(axis=1, keepdims=True)
        else:
            scores = z @ self.centroids.T - (self.centroids**2).sum(axis=1) / 2
        return excluding_absent(scores + self.log_prior, self.log_prior)


def fit_discriminant(
    training: TrainingData,
    classes: Sequence[Any],
    settings: DiscriminantSettings,
    old: DiscriminantState | None = None,
) -> FitResult:
    encoding = Encoding.of(training.data_stats, old.encoding if old else None)
    squares = settings.shrinkage == LEDOIT_WOLF
    size = check_size(encoding.width, len(classes), not (settings.quadratic or squares), squares)
    scatters = training.accumulated
    if not scatters:
        scatters = training.rows.reduce(
            partial(accumulate, settings.accumulator_factory(encoding)), size
        )
    elif encoding.width > len(scatters.classes[0].mean):  # only the old rows had gaps
        scatters = scatters.recoded(Recoding(training.encoding, encoding))
    earlier = old.scatters.recoded(Recoding(old.encoding, encoding)) if old else None
    surveyed = encoding.moments(training.data_stats)
    constants = rounded_constants(surveyed, scatters.columns, earlier.columns if earlier else None)
    constants = np.setdiff1d(constants, encoding.constant_time_columns)  # an update may need them
    scatters = (earlier + scatters if earlier else scatters).without_spread(constants)
    return FitResult(_solve(encoding, classes, settings, scatters), "statistics")


def _solve(
    encoding: Encoding, classes: Sequence[Any], settings: DiscriminantSettings, scatters: Scatters
) -> DiscriminantState:
    width, places = encoding.width, [list(classes).index(label) for label in scatters.labels]
    weights = np.zeros(len(classes))
    spare = np.zeros(len(classes))
    gaps = np.zeros((len(classes), width))
    weights[places] = [scatter.moments.weight for scatter in scatters.classes]
    spare[places] = unbiased_weights(
        weights[places], np.array([s.squared_weight for s in scatters.classes])
    )
    log_prior = log_priors(weights, settings.priors)
    shares, first = np.exp(log_prior), scatters.classes[0].mean
    gaps[places] = [scatter.mean - first for scatter in scatters.classes]
    center = first + shares @ gaps
    gaps[places] -= center - first

    products = [scatter.moments.products for scatter in scatters.classes]
    within = scatters.pooled if scatters.pooled is not None else sum(products)[:width, :width]  # type: ignore[index]
    shrinkages = np.array([_shrinkage(settings, scatters.classes)])
    pooled = _prox(within / (spare.sum() or 1), shrinkages[0])
    ignored = encoding.constant_time_columns
    pooled[ignored] = pooled[:, ignored] = gaps[:, ignored] = 0
    whitening = _whitening(pooled, gaps.T * (weights / weights.sum()) @ gaps)
    class_whitenings, log_determinants = np.empty(0), np.zeros(len(classes))
    if settings.quadratic:
        shrinkages = np.zeros(len(classes))
        class_whitenings = np.tile(np.eye(whitening.shape[1]), (len(classes), 1, 1))
        for place, scatter in zip(places, scatters.classes, strict=True):
            if spare[place]:  # a class of one row keeps the pooled covariance
                shrinkages[place] = _shrinkage(settings, [scatter])
                own = _prox(
                    scatter.moments.products[:width, :width] / spare[place], shrinkages[place]
                )
                variances, axes = _class_axes(own, scatter.columns, pooled, whitening)
                class_whitenings[place] = axes / np.sqrt(variances)
                log_determinants[place] = np.log(variances).sum()
    else:
        whitening = whitening @ _discriminant_axes(gaps @ whitening, shares, len(places) - 1)
        if whitening.size:
            # Signs are arbitrary; fix them so that equal statistics give equal projections.
            centroids = gaps @ whitening
            whitening *= np.where(centroids[max(places)] < 0, -1, 1)
    whitening = np.ascontiguousarray(whitening)
    return DiscriminantState(
        encoding,
        settings,
        scatters,
        log_prior,
        shrinkages,
        center,
        whitening,
        gaps @ whitening,
        class_whitenings,
        log_determinants,
    )


def _prox(covariance: Array, shrinkage: float) -> Array:
    return (1 - shrinkage) * covariance + shrinkage * np.diag(covariance.diagonal())


def _axes(covariance: Array) -> tuple[Array, Array]:
    """Of a covariance in coordinates where a usual variance is one."""
    variances, axes = np.linalg.eigh(covariance)
    return np.where(variances > _SINGULAR, variances, _STAND_IN_VARIANCE), axes


def _class_axes(
    own: Array, columns: ColumnMoments, pooled: Array, whitening: Array
) -> tuple[Array, Array]:
    """Return the variances and axes of a class's covariance, in the whitened coordinates."""
    spread = np.sqrt(own.diagonal() * (columns.variance > 0))
    if not ((spread > 0) & (spread**2 < _DWARFED * pooled.diagonal())).any():
        return _axes(whitening.T @ own @ whitening)
    # Another class's outlier has set the pooled scale, so the rank is judged in this class's own
    # units. The singular values of a square root keep the digits that eigenvalues would lose.
    values, vectors = np.linalg.eigh(own * np.outer(*[ratio(1, spread)] * 2))
    root = spread[:, None] * vectors * np.sqrt(values * (values > _SINGULAR))
    axes, sizes, _ = np.linalg.svd(whitening.T @ root, full_matrices=False)
    return np.where(sizes > _SINGULAR, sizes**2, _STAND_IN_VARIANCE), axes


def _whitening(within: Array, between: Array) -> Array:
    total = within + between
    scale = ratio(1, np.sqrt(total.diagonal().clip(0)))
    values, vectors = np.linalg.eigh(total * scale * scale[:, None])
    varies = values > _SINGULAR
    basis = scale[:, None] * vectors[:, varies] / np.sqrt(values[varies])
    variances, axes = _axes(basis.T @ within @ basis)
    return basis @ axes / np.sqrt(variances)


def _discriminant_axes(centroids: Array, shares: Array, most: int) -> Array:
    if not centroids.size:
        return np.empty((centroids.shape[1], 0))
    return np.linalg.svd(centroids * np.sqrt(shares)[:, None], full_matrices=False)[2][:most].T


def _shrinkage(settings: DiscriminantSettings, scatters: Sequence[Scatter]) -> float:
    """Ledoit and Wolf's estimate, on the rows centred by class and scaled to unit variance."""
    if settings.shrinkage != LEDOIT_WOLF:
        return settings.shrinkage
    width, moments = len(scatters[0].mean), [s.about(s.mean).moments for s in scatters]
    weight = sum(m.weight for m in moments)
    covariance = sum(m.products[:width, :width] for m in moments) / weight
    precision = ratio(1, np.diagonal(covariance))
    fourth = sum(
        precision @ m.products[width:, width:] @ precision
        + m.weight * (precision @ m.mean[width:]) ** 2
        for m in moments
    )
    squares = precision @ covariance**2 @ precision
    noise = (fourth / weight - squares) * sum(s.squared_weight for s in scatters) / weight**2
    signal = squares - np.count_nonzero(precision)
    return float(np.clip(noise / signal, 0, 1)) if signal > 1e-12 else 0.0
