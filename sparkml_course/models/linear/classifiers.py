"""Linear classifiers."""

from collections.abc import Sequence
from typing import Any

from sparkml_course.base.checks import OneOf
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.fit_multiple import lanes_for_small_models
from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import ClassifierParams, MarginParams
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.linear.base import LinearModel, LinearParams
from sparkml_course.models.linear.core.classifier import fit_classifier
from sparkml_course.models.linear.core.combinations import supported_solvers
from sparkml_course.models.linear.summary import LinearClassificationSummary
from sparkml_course.optim import losses


class _ClassifierParams(LinearParams, ClassifierParams):
    def _loss(self, classes: Sequence[Any]) -> losses.ClassificationLoss:
        return losses.classification_loss(self.getOrDefault("loss"), len(classes))

    def _gives_probabilities(self) -> bool:
        return self._loss(()).probabilistic


class _LinearClassifier[M: SupervisedModel](_ClassifierParams, SupervisedEstimator[M]):
    def _streamed(self, schema: TrainingSchema) -> None:
        supported_solvers(self._loss(()), self._settings())

    def _lanes(self, data_stats: DataStatistics) -> int:
        return lanes_for_small_models(data_stats)

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return fit_classifier(training, classes, self._loss(classes), self._settings())


class _LinearClassificationModel(_ClassifierParams, LinearModel, ClassificationModel):
    _summary_type = LinearClassificationSummary


class _LogisticParams(_ClassifierParams):
    family: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", "binomial", "multinomial"),
        doc="'auto' is binomial for two classes and multinomial (softmax) for more.",
    )

    def _loss(self, classes: Sequence[Any]) -> losses.ClassificationLoss:
        family = self._value(self.family)
        if family == "binomial" and len(classes) > 2:
            raise InputError(f"family='binomial' needs two classes, and there are {len(classes)}.")
        return losses.CLASSIFICATION_LOSSES[
            "softmax" if family == "multinomial" or len(classes) > 2 else "logistic"
        ]


class LogisticRegressionModel(_LogisticParams, _LinearClassificationModel):
    """Fitted by `LogisticRegression`."""


class LogisticRegression(_LogisticParams, _LinearClassifier[LogisticRegressionModel]):
    """Binary and multinomial logistic regression, with an L2, L1 or elastic-net penalty.

    >>> rows = [(1.0, "a", "no"), (2.0, "b", "no"), (3.0, "a", "yes"), (4.0, None, "yes")]
    >>> frame = spark.createDataFrame(rows, "size double, kind string, label string")
    >>> model = LogisticRegression(featureCols=["size", "kind"], regParam=0.1).fit(frame)
    >>> model.predict({"size": 3.5, "kind": "a"})
    'yes'
    """

    _model_type = LogisticRegressionModel


class _SVCParams(MarginParams, _ClassifierParams):
    loss: TypedParam[str] = declare(
        default="hinge", check=OneOf("hinge", "squaredHinge"), doc="'hinge' or 'squaredHinge'."
    )


class LinearSVCModel(_SVCParams, _LinearClassificationModel):
    """Fitted by `LinearSVC`."""


class LinearSVC(_SVCParams, _LinearClassifier[LinearSVCModel]):
    """A linear support vector machine; with several classes, each against the rest.

    >>> rows = [([0.0, 0.0], 2), ([4.0, 0.0], 5), ([0.0, 4.0], 9)]
    >>> frame = spark.createDataFrame(rows, "features array<double>, label int")
    >>> LinearSVC(regParam=0.01).fit(frame).predict([3.0, 0.5])
    5.0
    """

    _model_type = LinearSVCModel


class _AnyLossParams(MarginParams, _ClassifierParams):
    loss: TypedParam[str] = declare(
        default="logistic",
        check=OneOf.keys_of(losses.CLASSIFICATION_LOSSES),
        doc=f"One of {', '.join(losses.CLASSIFICATION_LOSSES)}. "
        "With more than two classes, logistic is the softmax.",
    )


class LinearClassifierModel(_AnyLossParams, _LinearClassificationModel):
    """Fitted by `LinearClassifier`."""


class LinearClassifier(_AnyLossParams, _LinearClassifier[LinearClassifierModel]):
    """A linear classifier under any loss and penalty.

    >>> rows = [([0.0, 0.0], "a"), ([4.0, 0.0], "b"), ([0.0, 4.0], "c")]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> classifier = LinearClassifier(loss="westonWatkins", penalty="lasso", regParam=0.01)
    >>> classifier.fit(frame).predict([0.5, 3.0])
    'c'
    """

    _model_type = LinearClassifierModel
