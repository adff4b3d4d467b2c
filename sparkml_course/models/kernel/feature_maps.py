"""These stages make features whose dot products approximate a kernel, for a linear model to use."""

import uuid
from abc import abstractmethod
from dataclasses import replace

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.estimator import feature_schema
from sparkml_course.base.model import FittedModel
from sparkml_course.base.nesting import value_of
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.persistence import Persistent
from sparkml_course.base.pyspark_bases import Estimator
from sparkml_course.base.running import FitRun
from sparkml_course.base.shared_params import DistanceParams
from sparkml_course.core.state import FitResult, Fitted, State
from sparkml_course.data.columns.schema import Target, TrainingSchema
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames.scoring import OutputColumn
from sparkml_course.models.kernel.core.maps import FeatureMapSettings, fit_fourier, fit_nystroem
from sparkml_course.models.kernel.estimators import map_settings
from sparkml_course.models.kernel.params import GAMMA_DOC, KernelParams


class _MapParams(DistanceParams, Persistent):
    """These are the Params of every kernel feature map."""

    inputCol: TypedParam[str] = declare(
        default="features",
        check=checks.text,
        doc="The input column, which holds Vectors or arrays of numbers. To use raw columns, set "
        "inputCols instead.",
    )
    inputCols: TypedParam[list[str] | None] = declare(
        default=None,
        check=checks.names,
        doc="The raw input columns, of any type that an estimator's featureCols takes. If unset, "
        "inputCol is used.",
    )
    outputCol: TypedParam[str] = declare(
        default="mapped",
        check=checks.text,
        doc="The output column, which holds the new features as Vectors.",
    )
    seed: TypedParam[int] = declare(
        default=0, check=Number(whole=True), doc="The seed of all random draws."
    )


class _MapModel(_MapParams, FittedModel):
    """This is the base of the fitted feature maps."""

    def __repr__(self) -> str:
        state = self._fitted.state if hasattr(self, "_fitted") else None
        shape = f", numFeatures={state.width}, numComponents={state.outputs}" if state else ""
        return f"{type(self).__name__}: uid={self.uid}{shape}"

    def _outputs(self) -> list[OutputColumn]:
        width = self._fitted.state.outputs
        return [OutputColumn("raw", self._value(self.outputCol), VectorUDT(), width)]


class _MapEstimator[M: _MapModel](_MapParams, Estimator[M]):
    """This is the base of the estimators of feature maps, which need no label."""

    @abstractmethod
    def _fit_map(self, training: TrainingData) -> State:
        """Return the state whose `raw` gives the new features."""

    def _fit(self, dataset: DataFrame) -> M:
        features = feature_schema(dataset, self, "inputCol", "inputCols")
        target = Target(uuid.uuid4().hex, "number", False)  # a dummy: the engine needs a label

        def fit(training: TrainingData) -> Fitted:
            result = FitResult(self._fit_map(training), "none")
            fitted = run.fitted(result, training.data_stats, (), training.rows.execution)
            return replace(fitted, target=replace(target, name="", kind="vector"))

        schema = TrainingSchema(features, target, id_name=value_of(self, "idCol") or None)
        labeled = dataset.withColumn(target.name, F.lit(0.0))
        with FitRun(self) as run:
            fitted = fit_frame(labeled, schema, fit, "auto", run.progress)
        model = self._new_model()
        model._restore(fitted)
        return model


class _NystroemParams(_MapParams, KernelParams):
    """These are the Params of `Nystroem`."""

    idCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A column of unique ids that the draw of landmarks follows, so that it does not depend "
        "on the partitioning. If unset, it follows the rows' positions.",
    )


class NystroemModel(_NystroemParams, _MapModel):
    """This model is fitted by `Nystroem`."""


class Nystroem(_NystroemParams, _MapEstimator[NystroemModel]):
    """This stage fits features whose dot products approximate a kernel, by Nystroem's method.

    It draws up to `numComponents` rows as landmarks. A row's features are its kernel values at the
    landmarks, after whitening.

    >>> frame = spark.createDataFrame([([1.0, 2.0],), ([3.0, 1.0],)], ["features"])
    >>> one, other = Nystroem(kernel="linear").fit(frame).transform(frame).collect()
    >>> round(float(one.mapped.dot(other.mapped)), 9)
    5.0
    """

    def _fit_map(self, training: TrainingData) -> State:
        return fit_nystroem(training, (), map_settings(self))


class _FourierParams(_MapParams):
    """These are the Params of `RandomFourierFeatures`."""

    kernel: TypedParam[str] = declare(
        default="rbf",
        check=OneOf("rbf", "laplacian"),
        doc="The kernel that the features' dot products approximate.",
    )
    gamma: TypedParam[float | None] = declare(
        default=None, check=Number(0, above_low=True), doc=GAMMA_DOC
    )
    numComponents: TypedParam[int] = declare(
        default=1000,
        check=Number(1, whole=True),
        doc="The number of features to make. More features approximate the kernel more closely.",
    )


class RandomFourierFeaturesModel(_FourierParams, _MapModel):
    """This model is fitted by `RandomFourierFeatures`."""


class RandomFourierFeatures(_FourierParams, _MapEstimator[RandomFourierFeaturesModel]):
    """This stage approximates a kernel by features that are cosines of random projections.

    The fit learns only the columns' encoding and scale.

    >>> frame = spark.createDataFrame([([0.0],), ([1.0],)], ["features"])
    >>> stage = RandomFourierFeatures(gamma=0.7, numComponents=20_000)
    >>> one, other = stage.fit(frame).transform(frame).collect()
    >>> round(float(one.mapped.dot(other.mapped)), 1)
    0.5
    """

    def _fit_map(self, training: TrainingData) -> State:
        settings = FeatureMapSettings(
            [self._value(self.kernel)],
            [self._value(self.gamma)],
            components=self._value(self.numComponents),
            standardizes=self._value(self.standardization),
            seed=self._value(self.seed),
        )
        return fit_fourier(training, settings)
