"""Losses as functions of `(y, raw)` alone, where `raw` is rows x outputs."""

from sparkml_course.numerics.losses.base import Loss, SmoothedLoss
from sparkml_course.numerics.losses.classification import (
    ClassLoss,
    Hinge,
    Logistic,
    Sigmoid,
    Softmax,
    SquaredHinge,
    WestonWatkins,
    softmax,
)
from sparkml_course.numerics.losses.regression import EpsilonInsensitive, Huber, LogCosh, Squared

__all__ = [
    "ClassLoss",
    "EpsilonInsensitive",
    "Hinge",
    "Huber",
    "LogCosh",
    "Logistic",
    "Loss",
    "Sigmoid",
    "SmoothedLoss",
    "Softmax",
    "Squared",
    "SquaredHinge",
    "WestonWatkins",
    "softmax",
]
