"""Features whose dot products approximate a kernel, for any linear model to follow."""

import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.persistence import Persistent
from sparkml_course.base.pyspark_bases import Estimator, Model
from sparkml_course.base.shared_params import DistanceParams
from sparkml_course.core.scoring import Scorer
from sparkml_course.core.state import FitReport, Fitted, State
from sparkml_course.data.columns.schema import FeatureSchema, Target, TrainingSchema
from sparkml_course.data.rows.base import Monitor
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames import columns
from sparkml_course.engine.frames.scoring import Output, score_frame
from sparkml_course.engine.runtime.sharing import share
from sparkml_course.errors import InputError
from sparkml_course.models.kernel.core.maps import MapSettings, fit_fourier, fit_nystroem
from sparkml_course.models.kernel.estimators import GAMMA_DOC, KernelParams


class _MapParams(DistanceParams, Persistent):
    inputCol: TypedParam[str] = declare(
        default="features", check=checks.text, doc="A column of Vectors or of arrays of numbers."
    )
    inputCols: TypedParam[list[str] | None] = declare(
        default=None, check=checks.names, doc="Instead of inputCol: raw columns of any type."
    )
    outputCol: TypedParam[str] = declare(
        default="mapped", check=checks.text, doc="A Vector column."
    )
    seed: TypedParam[int] = declare(default=0, check=Number(whole=True), doc="Seeds random draws.")


class _MapModel(_MapParams, Model):
    def _state_to_save(self) -> Fitted:
        return self._fitted

    def _restore(self, fitted: Fitted | None) -> None:
        if not isinstance(fitted, Fitted):
            raise InputError("it has no fitted state.")
        self._fitted = fitted

    def _feature_schema(self) -> FeatureSchema:
        names = self._value(self.inputCols)
        return self._fitted.state.schema.renamed(names or [self._value(self.inputCol)])

    def __repr__(self) -> str:
        state = self._fitted.state if hasattr(self, "_fitted") else None
        shape = f", numFeatures={state.width}, numComponents={state.outputs}" if state else ""
        return f"{type(self).__name__}: uid={self.uid}{shape}"

    def _transform(self, dataset: DataFrame) -> DataFrame:
        state, schema = self._fitted.state, self._feature_schema()
        output = Output("raw", self._value(self.outputCol), VectorUDT(), state.outputs)
        scorer = partial(_map, share(dataset.sparkSession, self._fitted))
        return score_frame(dataset, schema, scorer, [output])


def _map(fitted: Callable[[], Fitted], arrays: Sequence[pa.Array]) -> Any:
    return Scorer(fitted())(arrays)


class _MapEstimator(_MapParams, Estimator[Any]):
    _model_type: ClassVar[type[_MapModel]]

    @abstractmethod
    def _learn(self, training: TrainingData) -> State: ...

    def _fit(self, dataset: DataFrame) -> _MapModel:
        started, names = time.perf_counter(), self._value(self.inputCols)
        if names and self.isSet(self.inputCol):
            raise InputError("Set inputCol or inputCols, not both.")
        if names:
            features = columns.raw_schema(dataset, names)
        else:
            features = columns.vector_schema(dataset, self._value(self.inputCol))
        target = Target(uuid.uuid4().hex, "number", False)  # the engine wants a label

        def learn(training: TrainingData) -> Fitted:
            state, rows = self._learn(training), training.rows
            how = rows.monitor.passes, rows.execution, True, time.perf_counter() - started
            report = FitReport(training.data_stats.rows, *how, "none", ())
            return Fitted(state, replace(target, name="", kind="vector"), (), report)

        identity = self._value(self.idCol) if isinstance(self, _NystroemParams) else None
        schema = TrainingSchema(features, target, id_name=identity or None)
        fitted = fit_frame(
            dataset.withColumn(target.name, F.lit(0.0)), schema, learn, "auto", Monitor()
        )
        model: Any = self._copyValues(self._model_type()._resetUid(self.uid))
        model._restore(fitted)
        return model


class _NystroemParams(_MapParams, KernelParams):
    idCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A unique id that the draw of landmarks follows, instead of a row's position.",
    )


class NystroemModel(_NystroemParams, _MapModel):
    """Fitted by `Nystroem`."""


class Nystroem(_NystroemParams, _MapEstimator):
    """Whitened similarities to rows drawn at random: at most `numComponents` of them.

    >>> frame = spark.createDataFrame([([1.0, 2.0],), ([3.0, 1.0],)], ["features"])
    >>> one, other = Nystroem(kernel="linear").fit(frame).transform(frame).collect()
    >>> round(float(one.mapped.dot(other.mapped)), 9)
    5.0
    """

    _model_type = NystroemModel

    def _learn(self, training: TrainingData) -> State:
        return fit_nystroem(training, (), self._map_settings())


class _FourierParams(_MapParams):
    kernel: TypedParam[str] = declare(
        default="rbf", check=OneOf("rbf", "laplacian"), doc="rbf or laplacian."
    )
    gamma: TypedParam[float | None] = declare(
        default=None, check=Number(0, above_low=True), doc=GAMMA_DOC
    )
    numComponents: TypedParam[int] = declare(
        default=1000, check=Number(1, whole=True), doc="How many features to make."
    )


class RandomFourierFeaturesModel(_FourierParams, _MapModel):
    """Fitted by `RandomFourierFeatures`."""


class RandomFourierFeatures(_FourierParams, _MapEstimator):
    """Cosines of random projections. The fit learns only the columns' encoding and scale.

    >>> frame = spark.createDataFrame([([0.0],), ([1.0],)], ["features"])
    >>> stage = RandomFourierFeatures(gamma=0.7, numComponents=20_000)
    >>> one, other = stage.fit(frame).transform(frame).collect()
    >>> round(float(one.mapped.dot(other.mapped)), 1)
    0.5
    """

    _model_type = RandomFourierFeaturesModel

    def _learn(self, training: TrainingData) -> State:
        settings = MapSettings(
            [self._value(self.kernel)],
            [self._value(self.gamma)],
            components=self._value(self.numComponents),
            standardizes=self._value(self.standardization),
            seed=self._value(self.seed),
        )
        return fit_fourier(training, settings)
