"""This package defines losses as functions of the labels `y` and the raw predictions `raw` alone.

`raw` is rows x outputs, before any link function. `base.Loss` says how to write a loss.
"""

# ruff: noqa: F401
from sparkml_course.optim.losses.base import Loss, SmoothedLoss
from sparkml_course.optim.losses.classification import (
    CLASSIFICATION_LOSSES,
    ClassificationLoss,
    Hinge,
    Logistic,
    Sigmoid,
    Softmax,
    SquaredHinge,
    WestonWatkins,
    classification_loss,
    softmax,
)
from sparkml_course.optim.losses.regression import (
    REGRESSION_LOSSES,
    EpsilonInsensitive,
    Huber,
    LogCosh,
    Quantile,
    Squared,
)
