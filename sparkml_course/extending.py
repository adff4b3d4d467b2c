"""This is the one stable import for adding a loss, a penalty or an estimator.

The other inner modules may change between releases. The manual's page on extending has examples.
"""

from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import ClassifierParams, MarginParams, SupervisedParams
from sparkml_course.core.learner import Learner, Submodel
from sparkml_course.core.state import EncodedState, FitResult, State
from sparkml_course.data.labels import class_numbers, class_totals
from sparkml_course.data.training import TrainingData
from sparkml_course.format.codec import saved
from sparkml_course.numerics.matrices import ratio
from sparkml_course.optim.losses.base import Loss, SmoothedLoss, Terms
from sparkml_course.optim.losses.classification import CLASSIFICATION_LOSSES, ClassificationLoss
from sparkml_course.optim.losses.regression import REGRESSION_LOSSES
from sparkml_course.optim.nonsmooth import PENALTIES, NonSmoothPenalty

__all__ = [
    "CLASSIFICATION_LOSSES",
    "PENALTIES",
    "REGRESSION_LOSSES",
    "ClassificationLoss",
    "ClassificationModel",
    "ClassifierParams",
    "EncodedState",
    "FitResult",
    "Learner",
    "Loss",
    "MarginParams",
    "NonSmoothPenalty",
    "Number",
    "OneOf",
    "SmoothedLoss",
    "State",
    "Submodel",
    "SupervisedEstimator",
    "SupervisedModel",
    "SupervisedParams",
    "Terms",
    "TrainingData",
    "TypedParam",
    "class_numbers",
    "class_totals",
    "declare",
    "ratio",
    "saved",
]
