"""This module holds deep networks for signals, images and sequences.

They need PyTorch on the driver and the executors, which the extra `[deep]` installs.
"""

from sparkml_course.format.trust import trusting
from sparkml_course.models.neural.estimators import DeepClassifier, DeepRegressor
from sparkml_course.models.neural.models import DeepClassifierModel, DeepRegressorModel

__all__ = [
    "DeepClassifier",
    "DeepClassifierModel",
    "DeepRegressor",
    "DeepRegressorModel",
    "trusting",
]
