"""What the nearest-neighbour classifier and regressor share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import (
    ClassifierParams,
    DistanceParams,
    SupervisedParams,
)
from sparkml_course.core.scoring import Scorer
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.frames.scoring import Output
from sparkml_course.errors import InputError
from sparkml_course.models.neighbors.core.fit import fit_neighbors
from sparkml_course.models.neighbors.core.index import METRICS
from sparkml_course.models.neighbors.core.state import WEIGHTINGS, NeighborState, Vote


class NeighborParams(DistanceParams, SupervisedParams):
    k: TypedParam[int] = declare(
        default=5, check=Number(1, 100_000, whole=True), doc="How many neighbours vote."
    )
    weighting: TypedParam[str] = declare(
        default="uniform",
        check=OneOf(*WEIGHTINGS),
        doc="Of a neighbour's vote: uniform, distance (its inverse) or gaussian.",
    )
    bandwidth: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="The gaussian's standard deviation. If unset, the distance to the k-th neighbour.",
    )
    metric: TypedParam[str] = declare(
        default="euclidean", check=OneOf(*METRICS), doc="euclidean, manhattan or cosine."
    )
    neighborsCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="An output column of the neighbours, nearest first, each an id and a distance.",
    )

    def _vote(self) -> Vote:
        weighting, bandwidth = self._value(self.weighting), self._value(self.bandwidth)
        return Vote(self._value(self.k), weighting, bandwidth)


class NeighborEstimator[M: SupervisedModel](NeighborParams, SupervisedEstimator[M]):
    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        return replace(super()._schema(dataset), keeps_ids=True)

    def _contained(self) -> tuple[tuple[str, ...], int, Any]:
        return ("k", "weighting", "bandwidth"), self._value(self.k), self._vote()

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        metric, standardizes = self._value(self.metric), self._value(self.standardization)
        return fit_neighbors(training, classes, metric, standardizes, self._vote())


class NeighborModel(NeighborParams, SupervisedModel):
    @property
    def _neighbors(self) -> NeighborState:
        assert isinstance(self._fitted.state, NeighborState)
        return self._fitted.state

    def _scorer(self) -> Scorer:
        if self._value(self.metric) != self._neighbors.metric:
            raise InputError(f"This model was fitted with metric='{self._neighbors.metric}'.")
        return replace(super()._scorer(), options=self._vote())

    def _outputs(self) -> list[Output]:
        id_type = T.StringType() if self._neighbors.has_text_ids else T.LongType()
        pair = T.StructType().add("id", id_type).add("distance", T.DoubleType())
        found = Output("neighbours", self._value(self.neighborsCol), T.ArrayType(pair))
        return [*super()._outputs(), found]

    def _values_per_row(self) -> int:
        return self._value(self.k) * (2 + (1 if self._fitted.classes else self._neighbors.outputs))


class KNNClassifierModel(NeighborModel, ClassificationModel):
    """Fitted by `KNNClassifier`."""


class KNNClassifier(NeighborEstimator[KNNClassifierModel], ClassifierParams):
    """The vote of the k nearest training rows, found exactly.

    >>> rows = [("ann", [0.0, 0.0], "no"), ("bo", [3.0, 4.0], "yes"), ("cy", [3.0, 5.0], "yes")]
    >>> frame = spark.createDataFrame(rows, ["name", "features", "label"])
    >>> model = KNNClassifier(k=2, idCol="name", neighborsCol="near").fit(frame)
    >>> model.transform(frame).first().near
    [Row(id='ann', distance=0.0), Row(id='bo', distance=5.0)]
    """

    _model_type = KNNClassifierModel


class KNNRegressorModel(NeighborModel):
    """Fitted by `KNNRegressor`."""


class KNNRegressor(NeighborEstimator[KNNRegressorModel]):
    """The mean label of the k nearest training rows, found exactly.

    >>> frame = spark.createDataFrame([(0, 1.0), (4, 5.0), (9, 0.0)], "x int, label double")
    >>> KNNRegressor(featureCols=["x"], k=2, weighting="distance").fit(frame).predict([1])
    2.0
    """

    _model_type = KNNRegressorModel
