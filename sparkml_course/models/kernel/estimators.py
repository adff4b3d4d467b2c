"""What kernel machines and kernel feature maps share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf, OneOrSeveral
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.model import ClassificationModel, SupervisedModel, dense_matrix
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import (
    DistanceParams,
    MarginParams,
    SupervisedParams,
)
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.outliers import robust_label_moments
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.kernel.core.functions import KERNELS
from sparkml_course.models.kernel.core.machines import fit_machine
from sparkml_course.models.kernel.core.maps import MAX_COMPONENTS, MapSettings
from sparkml_course.models.kernel.core.state import KernelState
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.optim import losses
from sparkml_course.optim.losses import Loss

GAMMA_DOC = "Scales the kernel's argument. If unset, it makes that about one for typical rows."


class KernelParams(DistanceParams):
    kernel: TypedParam[Any] = declare(
        default="rbf", check=OneOf(*KERNELS), doc=f"One of {', '.join(KERNELS)}."
    )
    gamma: TypedParam[Any] = declare(default=None, check=Number(0, above_low=True), doc=GAMMA_DOC)
    degree: TypedParam[int] = declare(
        default=3, check=Number(1, 100, whole=True), doc="Of the polynomial kernel."
    )
    coef0: TypedParam[float] = declare(
        default=1.0, check=Number(), doc="Added inside the polynomial and sigmoid kernels."
    )
    numComponents: TypedParam[int] = declare(
        default=1000,
        check=Number(1, MAX_COMPONENTS, whole=True),
        doc="How many rows are drawn as landmarks. With no more rows than this, all is exact.",
    )

    def _map_settings(self) -> MapSettings:
        kernels, gammas = (
            value if isinstance(value, list) else [value]
            for value in map(self._value, (self.kernel, self.gamma))
        )
        count = max(len(kernels), len(gammas))
        if {len(kernels), len(gammas)} - {1, count}:
            raise InputError(f"There are {len(kernels)} kernels and {len(gammas)} values of gamma.")
        return MapSettings(
            kernels * (count // len(kernels)),
            gammas * (count // len(gammas)),
            self._value(self.degree),
            self._value(self.coef0),
            self._value(self.numComponents),
            self._value(self.standardization),
            self.getOrDefault("seed"),
        )


class MachineParams(KernelParams, SupervisedParams):
    kernel: TypedParam[Any] = declare(
        default="rbf",
        check=OneOrSeveral(OneOf(*KERNELS)),
        doc=f"One of {', '.join(KERNELS)}; or a list, whose weights are then learnt.",
    )
    gamma: TypedParam[Any] = declare(
        default=None,
        check=OneOrSeveral(Number(0, above_low=True)),
        doc=f"{GAMMA_DOC} A list gives one for each kernel.",
    )
    regParam: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="The penalty's strength beside the mean loss. If unset, from 1 / rows down to a "
        "quarter of that, as the rows outnumber the landmarks.",
    )
    fitIntercept: TypedParam[bool] = declare(
        default=True, check=checks.flag, doc="Whether to fit an intercept, which is not penalised."
    )
    maxIter: TypedParam[int] = declare(
        default=300, check=Number(0, whole=True), doc="Most steps of the solver on all the rows."
    )
    tol: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="Stop when a step would lower the objective by less than this share of it. If unset, "
        "1e-6 for an exact machine and 3e-5 for one that landmarks only approximate.",
    )


class MachineEstimator[M: SupervisedModel](MachineParams, SupervisedEstimator[M]):
    @abstractmethod
    def _loss_for(self, training: TrainingData, classes: Sequence[Any]) -> Loss: ...

    def _usual_strength(self, training: TrainingData) -> float:
        rows = (
            training.data_stats.weight**2 / training.data_stats.squared_weight
        )  # if all weighed alike
        return 1 / (rows * min(max(rows / self._value(self.numComponents), 1), 4))

    def _l1_share(self) -> float:
        return 0.0

    def _streamed(self, schema: TrainingSchema) -> None:
        self._map_settings()

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        strength = self._value(self.regParam) or self._usual_strength(training)
        is_exact = training.data_stats.rows <= self._value(self.numComponents)
        settings = LinearSettings(
            l1=strength * self._l1_share(),
            l2=strength * (1 - self._l1_share()),
            fit_intercept=self._value(self.fitIntercept),
            standardization=False,
            max_iter=self._value(self.maxIter),
            tol=self._value(self.tol) or (1e-6 if is_exact else 3e-5),
        )
        loss = self._loss_for(training, classes)
        return fit_machine(training, classes, loss, self._map_settings(), settings)


class MachineModel(MachineParams, SupervisedModel):
    @property
    def _machine(self) -> KernelState:
        assert isinstance(self._fitted.state, KernelState)
        return self._fitted.state

    @property
    def landmarks(self) -> Any:
        """The rows that have a coefficient, as the kernel sees them: a NumPy or SciPy array."""
        return self._machine.points.matrix().copy()

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """A row for each class or output (one for two classes), a column for each landmark."""
        return dense_matrix(self._machine.coefficients.T)

    @property
    def interceptVector(self) -> DenseVector:
        return DenseVector(self._machine.intercepts.copy())

    @property
    def kernelWeights(self) -> list[float]:
        return [kernel.weight for kernel in self._machine.kernels]

    @property
    def gammas(self) -> list[float]:
        """Each kernel's, as given or as taken from the data."""
        return [kernel.gamma for kernel in self._machine.kernels]


class _KernelSVCParams(MarginParams, MachineParams):
    loss: TypedParam[str] = declare(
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

    def _loss_for(self, training: TrainingData, classes: Sequence[Any]) -> losses.Loss:
        return losses.classification_loss(self._value(self.loss), len(classes))


class _KernelRidgeParams(MachineParams):
    elasticNetParam: TypedParam[float] = declare(
        default=0.0,
        check=Number(0, 1),
        doc="Above zero, the penalty falls on the landmarks' coefficients instead of the kernel's "
        "norm, and this share of it is L1, which drops landmarks.",
    )


class KernelRidgeModel(_KernelRidgeParams, MachineModel):
    """Fitted by `KernelRidge`."""


class KernelRidge(_KernelRidgeParams, MachineEstimator[KernelRidgeModel]):
    """Kernel least squares: exact on few rows, by Nystroem's method on many.

    >>> frame = spark.createDataFrame([(x, x * x * 1.0) for x in range(-5, 6)], ["x", "label"])
    >>> ridge = KernelRidge(featureCols=["x"], kernel="polynomial", degree=2, regParam=1e-9)
    >>> round(ridge.fit(frame).predict([2.5]), 3)
    6.25
    """

    _model_type = KernelRidgeModel

    def _loss_for(self, training: TrainingData, classes: Sequence[Any]) -> losses.Loss:
        return losses.Squared()

    def _l1_share(self) -> float:
        return self._value(self.elasticNetParam)


class _KernelSVRParams(MachineParams):
    epsilon: TypedParam[float | None] = declare(
        default=None,
        check=Number(0),
        doc="Errors up to this cost nothing. If unset, a tenth of the label's standard deviation.",
    )


class KernelSVRModel(_KernelSVRParams, MachineModel):
    """Fitted by `KernelSVR`."""


def _label_spread(training: TrainingData) -> float:
    return float(np.sqrt(robust_label_moments(training).variance.mean())) or 1.0


class KernelSVR(_KernelSVRParams, MachineEstimator[KernelSVRModel]):
    """Support vector regression. Its defaults follow the label's scale.

    >>> frame = spark.createDataFrame([(x / 9, x * x / 81) for x in range(-45, 46)], ["x", "label"])
    >>> round(KernelSVR(featureCols=["x"], epsilon=0.05).fit(frame).predict([2.0]))
    4
    """

    _model_type = KernelSVRModel

    def _usual_strength(self, training: TrainingData) -> float:
        return super()._usual_strength(training) / _label_spread(training)

    def _loss_for(self, training: TrainingData, classes: Sequence[Any]) -> losses.Loss:
        epsilon = self._value(self.epsilon)
        return losses.EpsilonInsensitive(
            epsilon=_label_spread(training) / 10 if epsilon is None else epsilon
        )
