"""This module fits linear and quadratic discriminant analysis: a Gaussian for each class.

In one pass, executors gather each class's mean and scatter matrix, features x features. The driver
turns them into whitening matrices. The linear model pools the classes' covariances, and the
quadratic model keeps one for each class.

Shrinkage pulls a covariance towards its own diagonal, so the features' units do not matter.
Directions in which no row varies are dropped. One in which only a class does not vary is given a
small variance, which keeps the probabilities finite.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.state import EncodedState, FitResult
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.data.training import AccumulatorFactory, TrainingData, accumulate
from sparkml_course.errors import InputError
from sparkml_course.models.bayes.core import common
from sparkml_course.models.bayes.core.scatter import (
    Recoding,
    Scatter,
    ScatterAccumulator,
    Scatters,
    check_size,
)
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.numerics.moments import ColumnMoments

LEDOIT_WOLF = -1.0  # the shrinkage that asks for Ledoit and Wolf's estimate
_SINGULAR = 1e-11  # a variance below this fraction of the others is rounding error
_SUBSTITUTE_VARIANCE = 1e-4  # replaces such a variance
_MIN_VARIANCE_RATIO = 1e-7  # a class below this fraction of the pooled variance is scaled alone


@dataclass(frozen=True)
class DiscriminantSettings:
    """The settings choose the model, the covariances' shrinkage and the classes' priors."""

    quadratic: bool
    shrinkage: float = 0.0
    priors: tuple[float, ...] | None = None

    def accumulator_factory(self, encoding: Encoding | None = None) -> AccumulatorFactory:
        """Return the factory of the statistics' accumulator. Numeric rows need no `encoding`."""
        encode = encoding.encode_unclipped if encoding else None
        squares = self.shrinkage == LEDOIT_WOLF
        return partial(ScatterAccumulator, not self.quadratic, squares, encode)


@dataclass(frozen=True)
class DiscriminantState(common.BayesState, EncodedState):
    """A discriminant's state holds its statistics, and the whitened Gaussians that score rows."""

    settings: DiscriminantSettings
    scatters: Scatters
    log_prior: Array
    shrinkages: Array  # as used: one, or one for each class
    center: Array  # the mean of the classes' means, weighted by their priors
    # Features x coordinates: maps to coordinates in which the pooled covariance is the identity.
    # The linear model keeps those in which the classes' means differ, most discriminating first.
    whitening: Array
    centroids: Array  # classes x coordinates
    class_whitenings: Array  # classes x coordinates x coordinates; empty for the linear model
    log_determinants: Array  # of each class's whitened covariance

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

    def projection(self, features: RawFeatures) -> Array:
        """Return the rows' whitened coordinates, rows x coordinates."""
        return self.encoding.product(features, self.whitening, self.center)

    def raw(self, features: RawFeatures) -> Array:
        z = self.projection(features)
        if self.settings.quadratic:
            pairs = zip(self.centroids, self.class_whitenings, strict=True)
            distances = [(((z - centroid) @ matrix) ** 2).sum(axis=1) for centroid, matrix in pairs]
            scores = -(np.column_stack(distances) + self.log_determinants) / 2
            # Without what the classes share, a class's own score ranks rows, as evaluators assume.
            scores -= scores.mean(axis=1, keepdims=True)
        else:
            scores = z @ self.centroids.T - (self.centroids**2).sum(axis=1) / 2
        return common.excluding_absent(scores + self.log_prior, self.log_prior)


def fit_discriminant(
    training: TrainingData,
    classes: Sequence[Any],
    settings: DiscriminantSettings,
    old: DiscriminantState | None = None,
) -> FitResult:
    """Fit a discriminant to the rows, together with those that the model `old` has seen."""
    encoding = Encoding.of(training.data_stats, old.encoding if old else None)
    squares = settings.shrinkage == LEDOIT_WOLF
    size = check_size(encoding.width, len(classes), not (settings.quadratic or squares), squares)
    scatters = training.accumulated
    if not scatters:
        task = partial(accumulate, settings.accumulator_factory(encoding))
        scatters = training.rows.reduce(task, size)
    elif encoding.width > len(scatters.classes[0].mean):  # only the old rows had missing values
        scatters = scatters.recoded(Recoding(training.encoding, encoding))
    earlier = old.scatters.recoded(Recoding(old.encoding, encoding)) if old else None
    moments = encoding.moments(training.data_stats)
    old_moments = earlier.columns if earlier else None
    constants = common.rounded_constants(moments, scatters.columns, old_moments)
    constants = np.setdiff1d(constants, encoding.constant_time_columns)  # an update may need them
    scatters = (earlier + scatters if earlier else scatters).without_spread(constants)
    return FitResult(_state_of(encoding, classes, settings, scatters), "statistics")


def _state_of(
    encoding: Encoding, classes: Sequence[Any], settings: DiscriminantSettings, scatters: Scatters
) -> DiscriminantState:
    """Return the model that the statistics give, with an output for each of `classes`."""
    width, indices = encoding.width, [list(classes).index(label) for label in scatters.labels]
    weights, dof = np.zeros((2, len(classes)))
    deviations = np.zeros((len(classes), width))
    weights[indices] = [scatter.moments.weight for scatter in scatters.classes]
    squared_weights = np.array([scatter.squared_weight for scatter in scatters.classes])
    dof[indices] = common.degrees_of_freedom(weights[indices], squared_weights)
    log_prior = common.log_priors(weights, settings.priors)
    priors, first = np.exp(log_prior), scatters.classes[0].mean
    deviations[indices] = [scatter.mean - first for scatter in scatters.classes]
    center = first + priors @ deviations
    deviations[indices] -= center - first

    products = [scatter.moments.products for scatter in scatters.classes]
    within = scatters.pooled if scatters.pooled is not None else sum(products)[:width, :width]  # type: ignore[index]
    shrinkages = np.array([_shrinkage(settings, scatters.classes)])
    pooled = _shrunk_covariance(within / (dof.sum() or 1), shrinkages[0])
    ignored = encoding.constant_time_columns
    pooled[ignored] = pooled[:, ignored] = deviations[:, ignored] = 0
    whitening = _whitening(pooled, deviations.T * (weights / weights.sum()) @ deviations)
    class_whitenings, log_determinants = np.empty(0), np.zeros(len(classes))
    if settings.quadratic:
        shrinkages = np.zeros(len(classes))
        class_whitenings = np.tile(np.eye(whitening.shape[1]), (len(classes), 1, 1))
        for index, scatter in zip(indices, scatters.classes, strict=True):
            if dof[index]:  # a class of one row keeps the pooled covariance
                shrinkages[index] = _shrinkage(settings, [scatter])
                covariance = scatter.moments.products[:width, :width] / dof[index]
                covariance = _shrunk_covariance(covariance, shrinkages[index])
                variances, axes = _class_axes(covariance, scatter.columns, pooled, whitening)
                class_whitenings[index] = axes / np.sqrt(variances)
                log_determinants[index] = np.log(variances).sum()
    else:
        whitening = whitening @ _discriminant_axes(deviations @ whitening, priors, len(indices) - 1)
        if whitening.size:
            # Signs are arbitrary; fix them so that equal statistics give equal projections.
            whitening *= np.where((deviations @ whitening)[max(indices)] < 0, -1, 1)
    whitening = np.ascontiguousarray(whitening)
    return DiscriminantState(
        encoding,
        settings,
        scatters,
        log_prior,
        shrinkages,
        center,
        whitening,
        deviations @ whitening,
        class_whitenings,
        log_determinants,
    )


def _shrunk_covariance(covariance: Array, shrinkage: float) -> Array:
    return (1 - shrinkage) * covariance + shrinkage * np.diag(covariance.diagonal())


def _principal_axes(covariance: Array) -> tuple[Array, Array]:
    """Return the variances and axes of a covariance whose typical variance is one."""
    variances, axes = np.linalg.eigh(covariance)
    return np.where(variances > _SINGULAR, variances, _SUBSTITUTE_VARIANCE), axes


def _class_axes(
    covariance: Array, columns: ColumnMoments, pooled: Array, whitening: Array
) -> tuple[Array, Array]:
    """Return the variances and axes of a class's covariance, in the whitened coordinates."""
    std = np.sqrt(covariance.diagonal() * (columns.variance > 0))
    if not ((std > 0) & (std**2 < _MIN_VARIANCE_RATIO * pooled.diagonal())).any():
        return _principal_axes(whitening.T @ covariance @ whitening)
    # Another class's outlier has set the pooled scale, so the rank is found in this class's own
    # units. The singular values of a square root keep the digits that eigenvalues would lose.
    values, vectors = np.linalg.eigh(covariance * np.outer(*[ratio(1, std)] * 2))
    root = std[:, None] * vectors * np.sqrt(values * (values > _SINGULAR))
    axes, sizes, _ = np.linalg.svd(whitening.T @ root, full_matrices=False)
    return np.where(sizes > _SINGULAR, sizes**2, _SUBSTITUTE_VARIANCE), axes


def _whitening(within: Array, between: Array) -> Array:
    """Return the features x coordinates matrix that turns `within` into the identity."""
    total = within + between
    scale = ratio(1, np.sqrt(total.diagonal().clip(0)))
    values, vectors = np.linalg.eigh(total * scale * scale[:, None])
    varies = values > _SINGULAR
    basis = scale[:, None] * vectors[:, varies] / np.sqrt(values[varies])
    variances, axes = _principal_axes(basis.T @ within @ basis)
    return basis @ axes / np.sqrt(variances)


def _discriminant_axes(centroids: Array, priors: Array, count: int) -> Array:
    """Return up to `count` axes along which the whitened centroids differ, widest first."""
    if not centroids.size:
        return np.empty((centroids.shape[1], 0))
    return np.linalg.svd(centroids * np.sqrt(priors)[:, None], full_matrices=False)[2][:count].T


def _shrinkage(settings: DiscriminantSettings, scatters: Sequence[Scatter]) -> float:
    """Return the shrinkage that the settings give, or else Ledoit and Wolf's estimate.

    The estimate is for the rows centred by class and scaled to unit variance.
    """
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
