"""What kernel machines and kernel feature maps share."""

from typing import Any

from pyspark.ml.linalg import DenseMatrix, DenseVector

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.model import ClassificationModel, SupervisedModel, dense_matrix
from sparkml_course.core.learner import Learner
from sparkml_course.errors import InputError
from sparkml_course.models.kernel.core.learners import KernelMachineLearner
from sparkml_course.models.kernel.core.maps import MapSettings
from sparkml_course.models.kernel.core.state import KernelState
from sparkml_course.models.kernel.params import (
    KernelMachineParams,
    KernelParams,
    KernelRidgeParams,
    KernelSVCParams,
    KernelSVRParams,
)


class KernelMachineModel(KernelMachineParams, SupervisedModel[KernelState]):
    @property
    def landmarks(self) -> Any:
        """The rows that have a coefficient, as the kernel sees them: a NumPy or SciPy array."""
        return self._state.points.matrix().copy()

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """A row for each class or output (one for two classes), a column for each landmark."""
        return dense_matrix(self._state.coefficients.T)

    @property
    def interceptVector(self) -> DenseVector:
        return DenseVector(self._state.intercepts.copy())

    @property
    def kernelWeights(self) -> list[float]:
        return [kernel.weight for kernel in self._state.kernels]

    @property
    def gammas(self) -> list[float]:
        """Each kernel's, as given or as taken from the data."""
        return [kernel.gamma for kernel in self._state.kernels]


class KernelSVCModel(KernelSVCParams, KernelMachineModel, ClassificationModel):
    """Fitted by `KernelSVC`."""


class KernelRidgeModel(KernelRidgeParams, KernelMachineModel):
    """Fitted by `KernelRidge`."""


class KernelSVRModel(KernelSVRParams, KernelMachineModel):
    """Fitted by `KernelSVR`."""


class KernelSVC(KernelSVCParams, SupervisedEstimator[KernelSVCModel]):
    """A kernel support vector machine: exact on few rows, by Nystroem's method on many.

    >>> rows = [([0.0, 0.0], 0), ([1.0, 1.0], 0), ([0.0, 1.0], 1), ([1.0, 0.0], 1)]
    >>> KernelSVC().fit(spark.createDataFrame(rows, ["features", "label"])).predict([0.9, 0.1])
    1.0
    """

    def _make_learner(self) -> Learner:
        return _kernel_learner(self, self._value(self.loss))


class KernelRidge(KernelRidgeParams, SupervisedEstimator[KernelRidgeModel]):
    """Kernel least squares: exact on few rows, by Nystroem's method on many.

    >>> frame = spark.createDataFrame([(x, x * x * 1.0) for x in range(-5, 6)], ["x", "label"])
    >>> ridge = KernelRidge(featureCols=["x"], kernel="polynomial", degree=2, regParam=1e-9)
    >>> round(ridge.fit(frame).predict([2.5]), 3)
    6.25
    """

    def _make_learner(self) -> Learner:
        return _kernel_learner(self, "squaredError", l1_ratio=self._value(self.elasticNetParam))


class KernelSVR(KernelSVRParams, SupervisedEstimator[KernelSVRModel]):
    """Support vector regression. Its defaults follow the label's scale.

    >>> frame = spark.createDataFrame([(x / 9, x * x / 81) for x in range(-45, 46)], ["x", "label"])
    >>> round(KernelSVR(featureCols=["x"], epsilon=0.05).fit(frame).predict([2.0]))
    4
    """

    def _make_learner(self) -> Learner:
        return _kernel_learner(self, "epsilonInsensitive", epsilon=self._value(self.epsilon))


def map_settings(stage: KernelParams) -> MapSettings:
    """Return the settings of the landmarks and the kernels, with a gamma for each kernel."""
    kernels, gammas = (
        value if isinstance(value, list) else [value]
        for value in map(stage._value, (stage.kernel, stage.gamma))
    )
    count = max(len(kernels), len(gammas))
    if {len(kernels), len(gammas)} - {1, count}:
        raise InputError(f"There are {len(kernels)} kernels and {len(gammas)} values of gamma.")
    return MapSettings(
        kernels * (count // len(kernels)),
        gammas * (count // len(gammas)),
        stage._value(stage.degree),
        stage._value(stage.coef0),
        stage._value(stage.numComponents),
        stage._value(stage.standardization),
        stage.getOrDefault("seed"),
    )


def _kernel_learner(stage: KernelMachineParams, loss: str, **others: Any) -> Learner:
    return KernelMachineLearner(
        map_settings(stage),
        loss,
        strength=stage._value(stage.regParam),
        fit_intercept=stage._value(stage.fitIntercept),
        max_iter=stage._value(stage.maxIter),
        tol=stage._value(stage.tol),
        **others,
    )
