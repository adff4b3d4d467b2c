"""Losses as functions of `(y, raw)` alone, where `raw` is rows x outputs."""

from sparkml_course.numerics.losses.base import Loss, SmoothedLoss
from sparkml_course.numerics.losses.classification import (
    ClassLoss,
    Exponential,
    Hinge,
    Logistic,
    Sigmoid,
    Softmax,
    SquaredHinge,
    WestonWatkins,
    softmax,
)
from sparkml_course.numerics.losses.regression import (
    EpsilonInsensitive,
    Huber,
    LogCosh,
    Poisson,
    Quantile,
    Squared,
)

__all__ = [
    "ClassLoss",
    "EpsilonInsensitive",
    "Exponential",
    "Hinge",
    "Huber",
    "LogCosh",
    "Logistic",
    "Loss",
    "Poisson",
    "Quantile",
    "Sigmoid",
    "SmoothedLoss",
    "Softmax",
    "Squared",
    "SquaredHinge",
    "WestonWatkins",
    "softmax",
]
