"""Classifiers by neighbours, kernels and perceptrons."""

from collections.abc import Sequence
from typing import Any

from sparkml_course.families.kernels import MachineEstimator, MachineModel, MachineParams
from sparkml_course.families.neighbours import NeighbourEstimator, NeighbourModel
from sparkml_course.families.perceptrons import PerceptronEstimator, PerceptronModel
from sparkml_course.inputs.training import Training
from sparkml_course.numerics import losses
from sparkml_course.stage.checks import OneOf
from sparkml_course.stage.model import ClassificationModel
from sparkml_course.stage.params import Setting, setting
from sparkml_course.stage.shared import ClassifierParams, MarginParams


class KNNClassifierModel(NeighbourModel, ClassificationModel):
    """Fitted by `KNNClassifier`."""


class KNNClassifier(NeighbourEstimator[KNNClassifierModel], ClassifierParams):
    """The vote of the k nearest training rows, found exactly.

    >>> rows = [("ann", [0.0, 0.0], "no"), ("bo", [3.0, 4.0], "yes"), ("cy", [3.0, 5.0], "yes")]
    >>> frame = spark.createDataFrame(rows, ["name", "features", "label"])
    >>> model = KNNClassifier(k=2, idCol="name", neighborsCol="near").fit(frame)
    >>> model.transform(frame).first().near
    [Row(id='ann', distance=0.0), Row(id='bo', distance=5.0)]
    """

    _model_type = KNNClassifierModel


class _KernelSVCParams(MarginParams, MachineParams):
    loss: Setting[str] = setting(
        default="hinge",
        check=OneOf("hinge", "squaredHinge", "logistic", "westonWatkins"),
        doc="hinge or squaredHinge, each class against the rest; westonWatkins, all together; or "
        "logistic, which gives probabilities.",
    )

    def _gives_probabilities(self) -> bool:
        return self._value(self.loss) == "logistic"


class KernelSVCModel(_KernelSVCParams, MachineModel, ClassificationModel):
    """Fitted by `KernelSVC`."""


class KernelSVC(_KernelSVCParams, MachineEstimator[KernelSVCModel]):
    """A kernel support vector machine: exact on few rows, by Nystroem's method on many.

    >>> rows = [([0.0, 0.0], 0), ([1.0, 1.0], 0), ([0.0, 1.0], 1), ([1.0, 0.0], 1)]
    >>> KernelSVC().fit(spark.createDataFrame(rows, ["features", "label"])).predict([0.9, 0.1])
    1.0
    """

    _model_type = KernelSVCModel

    def _loss_for(self, training: Training, classes: Sequence[Any]) -> losses.Loss:
        return losses.class_loss(self._value(self.loss), len(classes))


class MultilayerPerceptronClassificationModel(PerceptronModel, ClassificationModel):
    """Fitted by `MultilayerPerceptronClassifier`."""


class MultilayerPerceptronClassifier(
    PerceptronEstimator[MultilayerPerceptronClassificationModel], ClassifierParams
):
    """Fully connected layers under a softmax. It scales its inputs itself.

    >>> rows = [([0.0, 0.0], 0), ([1.0, 1.0], 0), ([0.0, 1.0], 1), ([1.0, 0.0], 1)] * 20
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> MultilayerPerceptronClassifier(hiddenLayers=[16]).fit(frame).predict([0.9, 0.1])
    1.0
    """

    _model_type = MultilayerPerceptronClassificationModel

    def _loss(self) -> losses.Loss:
        return losses.Softmax()
