"""The models of perceptrons and deep networks give their weights and training histories."""

from pyspark.ml.linalg import DenseVector

from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.models.neural.core.deep.fit import DeepState
from sparkml_course.models.neural.core.state import NetworkState, PerceptronState
from sparkml_course.models.neural.params import (
    DeepParams,
    NetworkLossParams,
    NetworkParams,
    PerceptronParams,
)


class NetworkModel[S: NetworkState](NetworkParams, SupervisedModel[S]):
    @property
    def lossHistory(self) -> list[float]:
        """Each epoch's mean loss while it trained; a regressor's is of the scaled label."""
        return list(self.fitReport.objectiveHistory)

    @property
    def validationHistory(self) -> list[float]:
        """The mean loss on the held-out rows after each epoch."""
        return list(self._state.validation_history)


class PerceptronModel(PerceptronParams, NetworkModel[PerceptronState]):
    def getLayers(self) -> list[int]:
        return list(self._state.network.sizes)

    @property
    def weights(self) -> DenseVector:
        """Each layer's weights (inputs x outputs) and then its biases, for unscaled features."""
        return DenseVector(self._state.unscaled_parameters())


class MultilayerPerceptronClassificationModel(PerceptronModel, ClassificationModel):
    """Fitted by `MultilayerPerceptronClassifier`."""


class MultilayerPerceptronRegressorModel(NetworkLossParams, PerceptronModel):
    """Fitted by `MultilayerPerceptronRegressor`."""


class _DeepModel(DeepParams, NetworkModel[DeepState]):
    @property
    def numParameters(self) -> int:
        return self._state.network.size


class DeepClassifierModel(_DeepModel, ClassificationModel):
    """Fitted by `DeepClassifier`."""


class DeepRegressorModel(NetworkLossParams, _DeepModel):
    """Fitted by `DeepRegressor`."""
