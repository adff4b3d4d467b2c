"""This module defines the losses for classification, where `y` holds each row's class index.

A margin is a raw prediction times the sign, 1 or -1, that the label gives it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import ClassVar

import numpy as np
from scipy.special import expit

from sparkml_course.numerics.matrices import Array, row_sums
from sparkml_course.optim.losses.base import Loss, Ramp, SmoothedLoss, Terms


class ClassificationLoss(Loss):
    """A classification loss takes as `y` the class index of each row, counted from zero.

    A subclass implements `Loss.terms`, and is listed in `CLASSIFICATION_LOSSES`. With two classes,
    `raw` has one column, which scores class 1 against class 0. With more it has a column for each
    class, which scores that class against the rest. A `coupled` loss always has a column for each
    class, and scores them jointly.
    """

    # Whether `raw` holds log-odds, so that the model can give probabilities.
    probabilistic: ClassVar[bool] = False

    def best_constant(self, priors: Array) -> Array:
        """Return a good raw prediction for a model without features, where a fit starts.

        `priors` holds each class's fraction of the weight. The result has one value for each column
        of `raw`, so its length sets the number of outputs, and a coupled loss must override this
        method.
        """
        return 2 * (priors[1:] if len(priors) == 2 else priors) - 1


def _signs(y: Array, outputs: int) -> Array:
    """Return rows x outputs of 1 where the output's class is the row's, and -1 elsewhere."""
    positives = np.arange(outputs) if outputs > 1 else 1
    return (y[:, None] == positives) * 2.0 - 1.0


def row_maxima(raw: Array) -> Array:
    """Return each row's maximum, rows x 1.

    NumPy reduces along a short last axis a row at a time, which is ten times slower than this.
    """
    if raw.shape[1] > 16:
        return raw.max(axis=1, keepdims=True)
    return reduce(np.maximum, raw.T)[:, None]


def softmax(raw: Array) -> Array:
    """Return the probabilities of raw predictions, rows x classes, without overflow."""
    odds = np.exp(raw - row_maxima(raw))
    return odds / row_sums(odds)[:, None]


@dataclass(frozen=True)
class Logistic(ClassificationLoss):
    """The logistic loss is `log(1 + exp(-margin))`, for two classes."""

    probabilistic = True

    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        margin = signs * raw
        small = np.exp(-np.abs(margin))
        large = 1 / (1 + small)
        value = np.log1p(small) - np.minimum(margin, 0)
        wrong = np.maximum(small, margin < 0) * large
        return Terms(row_sums(value), -signs * wrong, small * large * large)

    def best_constant(self, priors: Array) -> Array:
        return np.log(priors[1:] / priors[0])

    def gradient(self, y: Array, raw: Array) -> Array:
        return expit(raw) - y[:, None]


@dataclass(frozen=True)
class Softmax(ClassificationLoss):
    """The softmax loss is the cross-entropy of multinomial logistic regression."""

    coupled = probabilistic = True

    def terms(self, y: Array, raw: Array) -> Terms:
        truth = np.arange(len(y)), y
        shifted = raw - row_maxima(raw)
        gradient = np.exp(shifted)
        total = row_sums(gradient)
        value = np.log(total) - shifted[truth]
        gradient /= total[:, None]
        hessian = gradient * (1 - gradient)
        gradient[truth] -= 1
        return Terms(value, gradient, hessian)

    def best_constant(self, priors: Array) -> Array:
        return np.log(priors) - np.log(priors).mean()

    def pair_hessians(self, y: Array, raw: Array) -> Iterable[Array]:
        return (p * q for p, q in combinations(softmax(raw).T.copy(), 2))

    def gradient(self, y: Array, raw: Array) -> Array:
        gradient = softmax(raw)
        gradient[np.arange(len(y)), y] -= 1
        return gradient


@dataclass(frozen=True)
class SquaredHinge(ClassificationLoss):
    """The squared hinge loss is `max(1 - margin, 0)**2`."""

    min_hessian_fraction = 0.3

    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        slack = np.maximum(1 - signs * raw, 0)
        return Terms(row_sums(slack**2), -2 * signs * slack, 2.0 * (slack > 0))


@dataclass(frozen=True)
class Sigmoid(ClassificationLoss):
    """The sigmoid loss is `1 / (1 + exp(margin))`, a smooth count of errors.

    It is bounded, so a distant outlier cannot sway it.
    """

    convex = False

    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        wrong = expit(-signs * raw)
        derivative = wrong * (1 - wrong)
        return Terms(row_sums(wrong), -signs * derivative, derivative)


@dataclass(frozen=True)
class Hinge(SmoothedLoss, ClassificationLoss):
    """The hinge loss of a support vector machine is `max(1 - margin, 0)`."""

    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        value, gradient, hessian = Ramp(1 - signs * raw, self.width).terms()
        return Terms(row_sums(value), -signs * gradient, hessian)

    def gradient(self, y: Array, raw: Array) -> Array:
        signs = _signs(y, raw.shape[1])
        return -signs * Ramp(1 - signs * raw, self.width).gradient

    def duality_gap(self, y: Array, raw: Array) -> Array:
        return row_sums(Ramp(1 - _signs(y, raw.shape[1]) * raw, self.width).duality_gap())


@dataclass(frozen=True)
class WestonWatkins(SmoothedLoss, ClassificationLoss):
    """Weston and Watkins's loss sums a hinge on the true class's lead over each other class."""

    coupled = True

    def _ramp(self, y: Array, raw: Array) -> Ramp:
        truth = np.arange(len(y)), y
        excess = 1 + raw - raw[truth][:, None]
        excess[truth] = -2 * self.width
        return Ramp(excess, self.width)

    def terms(self, y: Array, raw: Array) -> Terms:
        truth = np.arange(len(y)), y
        value, gradient, hessian = self._ramp(y, raw).terms()
        gradient[truth], hessian[truth] = -row_sums(gradient), row_sums(hessian)
        return Terms(row_sums(value), gradient, hessian)

    def pair_hessians(self, y: Array, raw: Array) -> Iterable[Array]:
        hessians = self._ramp(y, raw).terms()[2].T
        pairs = combinations(range(raw.shape[1]), 2)
        return (hessians[one] * (y == other) + hessians[other] * (y == one) for one, other in pairs)

    def duality_gap(self, y: Array, raw: Array) -> Array:
        return row_sums(self._ramp(y, raw).duality_gap())

    def best_constant(self, priors: Array) -> Array:
        return priors - priors.mean()


CLASSIFICATION_LOSSES: dict[str, ClassificationLoss] = {
    "logistic": Logistic(),
    "softmax": Softmax(),
    "hinge": Hinge(),
    "squaredHinge": SquaredHinge(),
    "sigmoid": Sigmoid(),
    "westonWatkins": WestonWatkins(),
}


def classification_loss(name: str, classes: int) -> ClassificationLoss:
    """Return the loss of this name, taking "logistic" as the softmax for over two classes."""
    return CLASSIFICATION_LOSSES["softmax" if name == "logistic" and classes > 2 else name]
