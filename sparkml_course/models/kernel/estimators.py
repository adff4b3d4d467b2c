"""These are the kernel support vector machines and kernel ridge regression, and their models."""

from typing import Any

from pyspark.ml.linalg import DenseMatrix, DenseVector

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.model import ClassificationModel, SupervisedModel, dense_matrix
from sparkml_course.core.learner import Learner
from sparkml_course.errors import InputError
from sparkml_course.models.kernel import params
from sparkml_course.models.kernel.core.learners import KernelMachineLearner
from sparkml_course.models.kernel.core.maps import FeatureMapSettings
from sparkml_course.models.kernel.core.state import KernelState


class KernelMachineModel(params.KernelMachineParams, SupervisedModel[KernelState]):
    """This is the base of the kernel models, which are weighted sums of kernels at landmarks."""

    @property
    def landmarks(self) -> Any:
        """These are the training rows that have a coefficient, as a NumPy or SciPy array.

        They are encoded and scaled, as the kernel sees them.
        """
        return self._state.points.matrix().copy()

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """This matrix has a row for each class or output, and a column for each landmark.

        A model of two classes has one row.
        """
        return dense_matrix(self._state.coefficients.T)

    @property
    def interceptVector(self) -> DenseVector:
        """This vector has the intercept for each row of `coefficientMatrix`."""
        return DenseVector(self._state.intercepts.copy())

    @property
    def kernelWeights(self) -> list[float]:
        """This lists each kernel's weight, which is learnt if several kernels were given."""
        return [kernel.weight for kernel in self._state.kernels]

    @property
    def gammas(self) -> list[float]:
        """This lists each kernel's gamma, as it was set or as it was derived from the rows."""
        return [kernel.gamma for kernel in self._state.kernels]


class KernelSVCModel(params.KernelSVCParams, KernelMachineModel, ClassificationModel):
    """This model is fitted by `KernelSVC`."""


class KernelRidgeModel(params.KernelRidgeParams, KernelMachineModel):
    """This model is fitted by `KernelRidge`."""


class KernelSVRModel(params.KernelSVRParams, KernelMachineModel):
    """This model is fitted by `KernelSVR`."""


class KernelSVC(params.KernelSVCParams, SupervisedEstimator[KernelSVCModel]):
    """This classifier fits a kernel support vector machine.

    It is exact on up to `numComponents` rows. On more, it draws that many as landmarks (Nystroem's
    method).

    >>> rows = [([0.0, 0.0], 0), ([1.0, 1.0], 0), ([0.0, 1.0], 1), ([1.0, 0.0], 1)]
    >>> KernelSVC().fit(spark.createDataFrame(rows, ["features", "label"])).predict([0.9, 0.1])
    1.0
    """

    def _make_learner(self) -> Learner:
        return _kernel_learner(self, self._value(self.loss))


class KernelRidge(params.KernelRidgeParams, SupervisedEstimator[KernelRidgeModel]):
    """This regressor fits kernel ridge regression, which is penalised least squares with a kernel.

    It is exact on up to `numComponents` rows. On more, it draws that many as landmarks (Nystroem's
    method).

    >>> frame = spark.createDataFrame([(x, x * x * 1.0) for x in range(-5, 6)], ["x", "label"])
    >>> ridge = KernelRidge(featureCols=["x"], kernel="polynomial", degree=2, regParam=1e-9)
    >>> round(ridge.fit(frame).predict([2.5]), 3)
    6.25
    """

    def _make_learner(self) -> Learner:
        return _kernel_learner(self, "squaredError", l1_ratio=self._value(self.elasticNetParam))


class KernelSVR(params.KernelSVRParams, SupervisedEstimator[KernelSVRModel]):
    """This regressor fits kernel support vector regression, which ignores errors up to `epsilon`.

    Its defaults follow the label's scale. It is exact on up to `numComponents` rows. On more, it
    draws that many as landmarks (Nystroem's method).

    >>> frame = spark.createDataFrame([(x / 9, x * x / 81) for x in range(-45, 46)], ["x", "label"])
    >>> round(KernelSVR(featureCols=["x"], epsilon=0.05).fit(frame).predict([2.0]))
    4
    """

    def _make_learner(self) -> Learner:
        return _kernel_learner(self, "epsilonInsensitive", epsilon=self._value(self.epsilon))


def map_settings(stage: params.KernelParams) -> FeatureMapSettings:
    """Return the settings of the landmarks and the kernels, with a gamma for each kernel."""
    kernels, gammas = (
        value if isinstance(value, list) else [value]
        for value in map(stage._value, (stage.kernel, stage.gamma))
    )
    count = max(len(kernels), len(gammas))
    if {len(kernels), len(gammas)} - {1, count}:
        raise InputError(f"There are {len(kernels)} kernels and {len(gammas)} values of gamma.")
    return FeatureMapSettings(
        kernels * (count // len(kernels)),
        gammas * (count // len(gammas)),
        stage._value(stage.degree),
        stage._value(stage.coef0),
        stage._value(stage.numComponents),
        stage._value(stage.standardization),
        stage.getOrDefault("seed"),
    )


def _kernel_learner(stage: params.KernelMachineParams, loss: str, **others: Any) -> Learner:
    return KernelMachineLearner(
        map_settings(stage),
        loss,
        strength=stage._value(stage.regParam),
        fit_intercept=stage._value(stage.fitIntercept),
        max_iter=stage._value(stage.maxIter),
        tol=stage._value(stage.tol),
        **others,
    )
