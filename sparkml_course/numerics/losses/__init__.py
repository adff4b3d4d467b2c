"""Losses as functions of `(y, raw)` alone, where `raw` is rows x outputs."""

from sparkml_course.numerics.losses.base import Loss, SmoothedLoss
from sparkml_course.numerics.losses.classification import (
    CLASS_LOSSES,
    ClassLoss,
    Exponential,
    Hinge,
    Logistic,
    Sigmoid,
    Softmax,
    SquaredHinge,
    WestonWatkins,
    class_loss,
    softmax,
)
from sparkml_course.numerics.losses.regression import (
    NUMBER_LOSSES,
    EpsilonInsensitive,
    Huber,
    LogCosh,
    Poisson,
    Quantile,
    Squared,
)

__all__ = [
    "CLASS_LOSSES",
    "NUMBER_LOSSES",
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
    "class_loss",
    "softmax",
]
