"""These are the learners of the linear classifiers and regressors."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.learner import Learner, concurrent_fits_of_small_models
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import AccumulatorFactory, TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core import regressor
from sparkml_course.models.linear.core.classifier import classification_problem, fit_classifier
from sparkml_course.models.linear.core.least_squares import MomentsAccumulator
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.models.linear.core.solver_choice import supported_solvers
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.optim import losses
from sparkml_course.optim.losses import Logistic, Loss, Softmax, Squared


@dataclass(frozen=True)
class LinearLearner(Learner):
    """This is the base of the linear learners, which minimise a loss plus a penalty."""

    settings: LinearSettings
    loss_name: str

    def __post_init__(self) -> None:
        supported_solvers(self.loss(()), self.settings)

    @abstractmethod
    def loss(self, classes: Sequence[Any]) -> Loss:
        """Return the loss, which may depend on the number of classes."""

    def settings_for(self, training: TrainingData) -> LinearSettings:
        """Return the settings of a fit to these rows."""
        return replace(self.settings, seed=self.seed)

    def max_concurrent_fits(self, data_stats: DataStatistics) -> int:
        return concurrent_fits_of_small_models(data_stats)

    def likelihood_loss(self, classes: Sequence[Any]) -> Squared | Logistic | Softmax:
        """Return the loss, and refuse one that is not a negative log-likelihood."""
        if not isinstance(loss := self.loss(classes), Squared | Logistic | Softmax):
            raise InputError(
                "Standard errors, p-values, AIC and BIC need squared or logistic loss."
            )
        return loss

    def likelihood_problem(self, training: TrainingData) -> Problem:
        """Return the problem from which standard errors and information criteria follow."""
        training, classes = self.prepare(training)
        loss, settings = self.likelihood_loss(classes), self.settings_for(training)
        if isinstance(loss, Squared):
            return regressor.regression_problem(training, loss, settings)
        return classification_problem(training, classes, loss, settings)


@dataclass(frozen=True)
class LinearClassifierLearner(LinearLearner):
    """This learner fits a linear classifier."""

    is_binary: bool = False  # whether more than two classes are an error

    def loss(self, classes: Sequence[Any]) -> losses.ClassificationLoss:
        if self.is_binary and len(classes) > 2:
            raise InputError(f"family='binomial' needs two classes, and there are {len(classes)}.")
        return losses.classification_loss(self.loss_name, len(classes))

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return fit_classifier(training, classes, self.loss(classes), self.settings_for(training))


@dataclass(frozen=True)
class LinearRegressorLearner(LinearLearner):
    """This learner fits a linear regressor, in one pass where the loss is squared."""

    epsilon: float

    def loss(self, classes: Sequence[Any] = ()) -> Loss:
        if self.loss_name == "huber" and not self.epsilon:
            raise InputError("loss='huber' needs an epsilon above zero; or use 'absolute'.")
        return losses.REGRESSION_LOSSES[self.loss_name](self.epsilon)

    def accumulator(self, schema: TrainingSchema) -> AccumulatorFactory | None:
        max_width = regressor.max_one_pass_width(self.loss(), self.settings)
        is_one_pass = max_width and schema.features.is_all_numeric
        return partial(MomentsAccumulator, max_width) if is_one_pass else None

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return regressor.fit_regressor(training, self.loss(), self.settings_for(training))


@dataclass(frozen=True)
class MLlibRegressorLearner(LinearRegressorLearner):
    """This learner follows MLlib's `LinearRegression` where that departs from the textbook.

    Under the squared loss, the L2 penalty is divided by the label's standard deviation. Under
    Huber's, the scale of the errors is learnt too.
    """

    def settings_for(self, training: TrainingData) -> LinearSettings:
        label, settings = training.data_stats.label, super().settings_for(training)
        assert isinstance(label, ColumnMoments)
        if self.loss_name != "squaredError":
            return settings
        spread = float(np.sqrt(label.variance.mean()) or np.abs(label.mean).mean() or 1)
        return replace(settings, l2=settings.l2 / spread)

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        if self.loss_name != "huber":
            return super().fit(training, classes)
        if not self.epsilon > 1:
            raise InputError("LinearRegression's huber loss needs an epsilon above 1.")
        return regressor.fit_scaled_huber(training, self.epsilon, self.settings_for(training))
