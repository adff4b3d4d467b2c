"""Networks for signals, images and sequences. They need PyTorch: the extra `[deep]`."""

from sparkml_course.format.trust import trusting
from sparkml_course.models.neural.deep import (
    DeepClassifier,
    DeepClassifierModel,
    DeepRegressor,
    DeepRegressorModel,
)

__all__ = [
    "DeepClassifier",
    "DeepClassifierModel",
    "DeepRegressor",
    "DeepRegressorModel",
    "trusting",
]
