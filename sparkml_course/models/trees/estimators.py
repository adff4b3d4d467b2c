"""How trees, forests and boosting read a DataFrame and call their algorithms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.model import SupervisedModel
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.reader import UnknownWidth
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.execution.loops import check_barrier
from sparkml_course.engine.frames import columns
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.boosting import fit_boosting
from sparkml_course.models.trees.core.fit import fit_forest, fit_tree
from sparkml_course.models.trees.core.schedule import Schedule
from sparkml_course.models.trees.params import (
    BoostingParams,
    ForestParams,
    MergingParams,
    RoundsParams,
    SingleTreeParams,
    TreeParams,
)


class TreeEstimator[M: SupervisedModel](TreeParams, SupervisedEstimator[M]):
    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        if isinstance(self, RoundsParams) and self._value(self.execution) == "barrier":
            check_barrier(dataset.sparkSession)
        schema = super()._schema(dataset)
        features = replace(schema.features, allows_missing=True)
        return replace(schema, features=features, nominals=columns.nominals_of(dataset, features))

    def _fit(self, dataset: DataFrame) -> M:
        try:
            return super()._fit(dataset)
        except UnknownWidth:  # rare, so the job that measures it is not run beforehand
            features = columns.raw_schema(dataset, [self._value(self.featuresCol)])
            return self._fit_schema(dataset, replace(self._schema(dataset), features=features))

    def _merges_alike(self) -> bool:
        return isinstance(self, MergingParams) and self._value(self.pruneTree)


class SingleTreeEstimator[M: SupervisedModel](SingleTreeParams, TreeEstimator[M]):
    def _lanes(self, data_stats: DataStatistics) -> int:
        return 4

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return fit_tree(training, classes, self._settings(), self._alpha(), self._merges_alike())


class ForestEstimator[M: SupervisedModel](ForestParams, TreeEstimator[M]):
    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        settings = self._settings()
        if self._value(self.computeOutOfBag) and not settings.bootstrap and settings.rate == 1:
            raise InputError("computeOutOfBag needs bootstrap, or a subsamplingRate below 1.")
        return super()._schema(dataset)

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        out_of_bag = self._value(self.computeOutOfBag)
        return fit_forest(training, classes, self._settings(), out_of_bag, self._merges_alike())


class BoostingEstimator[M: SupervisedModel](BoostingParams, TreeEstimator[M]):
    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        return replace(super()._schema(dataset), holdout=self._holdout())

    def _contained(self) -> tuple[tuple[str, ...], int, Any]:
        if self._holdout() or self._value(self.validationFraction):  # the best round would differ
            return super()._contained()
        return ("maxIter",), self._value(self.maxIter), self._value(self.maxIter)

    def _containment_key(self) -> Any:
        rounds, step = self._value(self.maxIter), self._value(self.stepSize)
        return Schedule.of(rounds, step, self.getOrDefault("lossType"))

    def _loss_parameter(self) -> float | None:
        return None

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        loss = self.getOrDefault("lossType")
        return fit_boosting(training, classes, self._settings(), loss, self._loss_parameter())
