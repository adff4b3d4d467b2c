"""The base of every estimator: it reads the columns, runs the learner and makes the model."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from pyspark.sql import DataFrame

from sparkml_course.base.fit_multiple import Locked, fit_each
from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.persistence import Persistent
from sparkml_course.base.pyspark_bases import Estimator
from sparkml_course.base.running import run_learner
from sparkml_course.base.shared_params import ClassifierParams, SupervisedParams
from sparkml_course.core.state import FitResult, Fitted
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import AccumulatorFactory, TrainingData
from sparkml_course.engine.frames import columns
from sparkml_course.errors import InputError


class SupervisedEstimator[M: SupervisedModel](SupervisedParams, Persistent, Estimator[M]):
    _model_type: ClassVar[type[SupervisedModel]]

    @abstractmethod
    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        """Call the algorithm. A regressor is given no classes."""

    def _streamed(self, schema: TrainingSchema) -> AccumulatorFactory | None:
        """What to gather in the first pass. Also the place to refuse Params before it."""
        return None

    def _lanes(self, data_stats: DataStatistics) -> int:
        """How many fits like this one can be under way at once, sharing their passes."""
        return 1

    def _contained(self) -> tuple[tuple[str, ...], int, Any]:
        """Where a model holds those of smaller settings: the Params that may differ, this one's
        size, and its option for `State.submodel_scores`."""
        return (), 0, None

    def _containment_key(self) -> Any:
        """Return what two settings must also share for one's model to hold the other's."""
        return None

    def _reads_once(self) -> bool:
        """Whether `_learn` is all that a fit takes."""
        return True

    def _resolved(self) -> Any:
        """With every column's Param set as the model's will be."""
        return self

    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[Any]) -> Iterator[tuple[int, M]]:
        """Settings that read the same columns share one reading of the rows."""
        columns.check_frame(dataset)
        return Locked(enumerate(fit_each([self.copy(extra) for extra in paramMaps], dataset)))

    def _fit(self, dataset: DataFrame) -> M:
        return self._fit_schema(dataset, self._schema(dataset))

    def _fit_schema(self, dataset: DataFrame, schema: TrainingSchema) -> M:
        def learn(training: TrainingData, classes: Sequence[Any]) -> list[FitResult]:
            return [self._learn(training, classes)]

        (fitted,) = run_learner(self, dataset, schema, learn, self._streamed(schema))
        return self._model(fitted, dataset)

    def _model(self, fitted: Fitted, dataset: DataFrame | None) -> M:
        model: Any = self._model_type()._resetUid(self.uid)
        self._copyValues(model)._restore(fitted, dataset)
        return model

    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        columns.check_frame(dataset)
        names = self._value(self.featureCols)
        if names and self.isSet(self.featuresCol):
            raise InputError("Set featuresCol or featureCols, not both.")
        target = columns.target_of(
            dataset, self._value(self.labelCol), isinstance(self, ClassifierParams)
        )
        if names:
            features = columns.raw_schema(dataset, names)
        else:
            features = columns.vector_schema(dataset, self._value(self.featuresCol))
        if target.name in (feature.name for feature in features.features):
            raise InputError(f"The label '{target.name}' is among the features. Leave it out.")
        for name in filter(None, map(self._value, (self.groupCol, self.timeCol))):
            columns.find_field(dataset.schema, name)
        weight, identity = self._value(self.weightCol), self._value(self.idCol)
        return TrainingSchema(features, target, weight or None, identity or None)
