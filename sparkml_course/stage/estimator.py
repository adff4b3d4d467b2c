"""The base of every estimator: it reads the columns, runs the learner and makes the model."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from sparkml_course.algorithms.fitted import Fitted, Outcome
from sparkml_course.engine import columns
from sparkml_course.errors import InputError
from sparkml_course.inputs.schema import TrainingSchema
from sparkml_course.inputs.training import Streamed, Training
from sparkml_course.stage.model import SupervisedModel
from sparkml_course.stage.persistence import Persistent
from sparkml_course.stage.running import run_learner
from sparkml_course.stage.shared import ClassifierParams, SupervisedParams

M = TypeVar("M", bound=SupervisedModel)


class SupervisedEstimator(SupervisedParams, Persistent, Estimator[M]):
    _model_type: ClassVar[type[SupervisedModel]]

    @abstractmethod
    def _learn(self, training: Training, classes: Sequence[Any]) -> Outcome:
        """Call the algorithm. A regressor is given no classes."""

    def _streamed(self, schema: TrainingSchema) -> Streamed | None:
        """What to gather in the first pass. Also the place to refuse Params before it."""
        return None

    def _fit(self, dataset: DataFrame) -> M:
        return self._fit_schema(dataset, self._schema(dataset))

    def _fit_schema(self, dataset: DataFrame, schema: TrainingSchema) -> M:
        def learn(training: Training, classes: Sequence[Any]) -> list[Outcome]:
            return [self._learn(training, classes)]

        (fitted,) = run_learner(self, dataset, schema, learn, self._streamed(schema))
        return self._model(fitted, dataset)

    def _model(self, fitted: Fitted, dataset: DataFrame) -> M:
        model: Any = self._model_type()._resetUid(self.uid)
        self._copyValues(model)._restore(fitted, dataset)
        return model

    def _schema(self, dataset: DataFrame) -> TrainingSchema:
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
