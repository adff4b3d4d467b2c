"""The models of perceptrons and deep networks give their weights and training histories."""

from pyspark.ml.linalg import DenseVector

from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.models.neural.core.state import NetworkState, PerceptronState
from sparkml_course.models.neural.params import (
    DeepParams,
    NetworkLossParams,
    NetworkParams,
    PerceptronParams,
)


class NetworkModel(NetworkParams, SupervisedModel):
    @property
    def lossHistory(self) -> list[float]:
        """Each epoch's mean loss while it trained; a regressor's is of the scaled label."""
        return list(self.fitReport.objectiveHistory)

    @property
    def validationHistory(self) -> list[float]:
        """The mean loss on the held-out rows after each epoch."""
        assert isinstance(self._fitted.state, NetworkState)
        return list(self._fitted.state.validation_history)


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


class MultilayerPerceptronRegressorModel(NetworkLossParams, PerceptronModel):
    """Fitted by `MultilayerPerceptronRegressor`."""


class _DeepModel(DeepParams, NetworkModel):
    @property
    def numParameters(self) -> int:
        return self._fitted.state.network.size  # type: ignore[attr-defined]


class DeepClassifierModel(_DeepModel, ClassificationModel):
    """Fitted by `DeepClassifier`."""


class DeepRegressorModel(NetworkLossParams, _DeepModel):
    """Fitted by `DeepRegressor`."""
