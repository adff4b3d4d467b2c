"""What all networks share: the Params of training, and their histories."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame

from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import SupervisedParams, ValidationParams
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.engine.execution.loops import check_barrier
from sparkml_course.models.neural.core.batches import Perturbations
from sparkml_course.models.neural.core.state import NetworkState
from sparkml_course.models.neural.core.training import OPTIMIZERS, NetworkSettings
from sparkml_course.optim import losses
from sparkml_course.optim.losses import Loss

_NETWORK_LOSSES = {
    "squaredError": losses.Squared(),
    "absolute": losses.EpsilonInsensitive(width=1e-3),
    "huber": losses.Huber(),
    "logCosh": losses.LogCosh(),
}


def widths(value: Any) -> list[int]:
    return list(map(Number(1, whole=True), TypeConverters.toList(value)))


class NetworkParams(ValidationParams, SupervisedParams):
    """Of training, whatever the network."""

    maxIter: TypedParam[int] = declare(
        default=100, check=Number(0, whole=True), doc="The most epochs: passes over all the rows."
    )
    tol: TypedParam[float] = declare(
        default=2e-3,
        check=Number(0),
        doc="Training winds down once `patience` epochs have together lowered the loss by less "
        "than this share of the first epoch's.",
    )
    optimizer: TypedParam[str] = declare(
        default="adam", check=OneOf(*OPTIMIZERS), doc=f"One of {', '.join(OPTIMIZERS)}."
    )
    stepSize: TypedParam[float] = declare(
        default=0.1,
        check=Number(0, above_low=True),
        doc="The first learning rate, which each layer divides by the root of its inputs' number.",
    )
    batchSize: TypedParam[int | None] = declare(
        default=None,
        check=Number(1, whole=True),
        doc="The rows behind one step of one task. If unset, it follows the number of rows.",
    )
    regParam: TypedParam[float | None] = declare(
        default=None, check=Number(0), doc="The strength of weight decay. If unset, 0.3 / rows."
    )
    elasticNetParam: TypedParam[float] = declare(
        default=0.0, check=Number(0, 1), doc="The share of that penalty that is L1; the rest is L2."
    )
    dropout: TypedParam[float] = declare(
        default=0.0, check=Number(0, 0.99), doc="The share of hidden units left out of each step."
    )
    inputNoise: TypedParam[float] = declare(
        default=0.0, check=Number(0), doc="The deviation of noise added to each scaled input."
    )
    adversarialRadius: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="Also train on each scaled row moved this far in the direction that hurts most.",
    )
    virtualAdversarialRadius: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="Penalise the most that the outputs change within this distance of each scaled row.",
    )

    def _settings(self) -> NetworkSettings:
        sizes = self.inputNoise, self.adversarialRadius, self.virtualAdversarialRadius
        return NetworkSettings(
            optimizer=self._value(self.optimizer),
            step_size=self._value(self.stepSize),
            batch_rows=self._value(self.batchSize),
            epochs=self._value(self.maxIter),
            strength=self._value(self.regParam),
            l1_share=self._value(self.elasticNetParam),
            perturbations=Perturbations(*map(self._value, sizes)),
            held_out_fraction=self._value(self.validationFraction),
            patience=self._value(self.patience),
            tolerance=self._value(self.tol),
            seed=self._value(self.seed),
        )


class NetworkLossParams(NetworkParams):
    loss: TypedParam[str] = declare(
        default="squaredError",
        check=OneOf(*_NETWORK_LOSSES),
        doc=f"One of {', '.join(_NETWORK_LOSSES)}, on the label in its standard deviations.",
    )

    def _loss(self) -> losses.Loss:
        return _NETWORK_LOSSES[self._value(self.loss)]


class NetworkEstimator[M: SupervisedModel](NetworkParams, SupervisedEstimator[M]):
    @abstractmethod
    def _loss(self) -> Loss: ...

    @abstractmethod
    def _shape(self) -> Any: ...

    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        self._shape()
        if self._value(self.execution) == "barrier":
            check_barrier(dataset.sparkSession)
        return replace(super()._schema(dataset), holdout=self._holdout())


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
