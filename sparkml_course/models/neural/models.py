"""The models of perceptrons and deep networks give their weights and training histories."""

from pyspark.ml.linalg import DenseVector

from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.models.neural import params
from sparkml_course.models.neural.core.deep.fit import DeepState
from sparkml_course.models.neural.core.state import NetworkState, PerceptronState


class NetworkModel[S: NetworkState](params.NetworkParams, SupervisedModel[S]):
    """This is the base of the models of all neural networks."""

    @property
    def lossHistory(self) -> list[float]:
        """This lists each epoch's mean training loss. A regressor's is of the scaled label."""
        return list(self.fitReport.objectiveHistory)

    @property
    def validationHistory(self) -> list[float]:
        """This lists the mean loss on the held-out rows after each epoch."""
        return list(self._state.validation_history)


class PerceptronModel(params.PerceptronParams, NetworkModel[PerceptronState]):
    """This is the base of the models of multilayer perceptrons."""

    def getLayers(self) -> list[int]:
        """Return the width of each layer of the fitted network, from the input to the output."""
        return list(self._state.network.sizes)

    @property
    def weights(self) -> DenseVector:
        """This vector has each layer's weights (inputs x outputs) and then its biases.

        They apply to the unscaled features.
        """
        return DenseVector(self._state.unscaled_parameters())


class MultilayerPerceptronClassificationModel(PerceptronModel, ClassificationModel):
    """This model is fitted by `MultilayerPerceptronClassifier`."""


class MultilayerPerceptronRegressorModel(params.NetworkLossParams, PerceptronModel):
    """This model is fitted by `MultilayerPerceptronRegressor`."""


class _DeepModel(params.DeepParams, NetworkModel[DeepState]):
    """This is the base of the models of deep networks."""

    @property
    def numParameters(self) -> int:
        """This is the number of trained weights in the network."""
        return self._state.network.size


class DeepClassifierModel(_DeepModel, ClassificationModel):
    """This model is fitted by `DeepClassifier`."""


class DeepRegressorModel(params.NetworkLossParams, _DeepModel):
    """This model is fitted by `DeepRegressor`."""
