"""What the perceptron's classifier and regressor share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.ml.linalg import DenseVector

from sparkml_course.base.checks import Bound, Number, OneOf
from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.core.state import FitResult
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.neural.base import (
    NetworkEstimator,
    NetworkLossParams,
    NetworkModel,
    NetworkParams,
    widths,
)
from sparkml_course.models.neural.core.fit import Shape, fit_perceptron
from sparkml_course.models.neural.core.perceptron import ACTIVATIONS, INITIALIZATIONS
from sparkml_course.models.neural.core.state import PerceptronState
from sparkml_course.models.neural.core.training import NetworkSettings
from sparkml_course.optim import losses


class PerceptronParams(NetworkParams):
    hiddenLayers: TypedParam[list[int]] = declare(
        default=[128], check=widths, doc="The number of units in each hidden layer."
    )
    layers: TypedParam[list[int] | None] = declare(
        default=None,
        check=widths,
        doc="Instead, as in MLlib: the input width, the hidden widths and the output width.",
    )
    activation: TypedParam[str] = declare(
        default="relu", check=OneOf(*ACTIVATIONS), doc="Of hidden units: relu, tanh or sigmoid."
    )
    initialization: TypedParam[str] = declare(
        default="auto",
        check=OneOf(*INITIALIZATIONS),
        doc="glorot or he; 'auto' is he for relu and glorot otherwise.",
    )
    initialWeights: TypedParam[Any] = declare(
        default=None, check=Bound(1), doc="Where to start, laid out as a model's `weights`."
    )
    solver: TypedParam[str] = declare(
        default="l-bfgs",
        check=OneOf("l-bfgs", "gd"),
        doc="As in MLlib, stepSize has no effect under 'l-bfgs' if layers is set and optimizer is "
        "not. The optimizer trains the network either way.",
    )
    blockSize: TypedParam[int] = declare(
        default=128, check=Number(1, whole=True), doc="No effect: see batchSize."
    )

    def _settings(self) -> NetworkSettings:
        settings = super()._settings()
        # MLlib's L-BFGS ignores stepSize, so programs written for it may hold any value there.
        is_for_mllib = self._value(self.layers) is not None and not self.isSet(self.optimizer)
        if is_for_mllib and self._value(self.solver) == "l-bfgs":
            return replace(settings, step_size=NetworkSettings.step_size)
        return settings

    def _shape(self) -> Shape:
        layers, hidden = self._value(self.layers), self._value(self.hiddenLayers)
        if layers is not None and (self.isSet(self.hiddenLayers) or len(layers) < 2):
            raise InputError("Set hiddenLayers, or else layers with the input and output widths.")
        return Shape(
            layers[1:-1] if layers else hidden,
            self._value(self.activation),
            self._value(self.dropout),
            self._value(self.initialization),
            (layers[0], layers[-1]) if layers else (),
            self._value(self.initialWeights),
        )


class PerceptronEstimator[M: SupervisedModel](PerceptronParams, NetworkEstimator[M]):
    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return fit_perceptron(training, classes, self._loss(), self._shape(), self._settings())


class PerceptronModel(PerceptronParams, NetworkModel):
    @property
    def _perceptron(self) -> PerceptronState:
        assert isinstance(self._fitted.state, PerceptronState)
        return self._fitted.state

    def getLayers(self) -> list[int]:
        return list(self._perceptron.network.sizes)

    @property
    def weights(self) -> DenseVector:
        """Each layer's weights (inputs x outputs) and then its biases, for unscaled features."""
        return DenseVector(self._perceptron.unscaled_parameters())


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


class MultilayerPerceptronRegressorModel(NetworkLossParams, PerceptronModel):
    """Fitted by `MultilayerPerceptronRegressor`."""


class MultilayerPerceptronRegressor(
    NetworkLossParams, PerceptronEstimator[MultilayerPerceptronRegressorModel]
):
    """Fully connected layers for one or several outputs. It scales inputs and labels itself.

    >>> frame = spark.range(-500, 500).selectExpr("id * 1e6 AS x", "abs(id) AS label")
    >>> round(MultilayerPerceptronRegressor(featureCols=["x"]).fit(frame).predict([-3e8]), -2)
    300.0
    """

    _model_type = MultilayerPerceptronRegressorModel
