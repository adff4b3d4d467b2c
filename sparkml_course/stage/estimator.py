"""The base of every estimator: it reads the columns, runs the learner and makes the model."""

import time
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import closing
from typing import Any, ClassVar, TypeVar

from pyspark.ml import Estimator
from pyspark.sql import DataFrame

from sparkml_course.algorithms.fitted import FitReport, Fitted, Outcome
from sparkml_course.engine import columns
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.progress import Progress
from sparkml_course.errors import ConvergenceWarning, InputError
from sparkml_course.inputs.labels import find_classes, weigh_classes
from sparkml_course.inputs.schema import TrainingSchema
from sparkml_course.inputs.training import Streamed, Training
from sparkml_course.stage.model import SupervisedModel, decision_of
from sparkml_course.stage.persistence import Persistent
from sparkml_course.stage.shared import ClassifierParams, SupervisedParams

M = TypeVar("M", bound=SupervisedModel)


class SupervisedEstimator(SupervisedParams, Persistent, Estimator[M]):
    _model_type: ClassVar[type[SupervisedModel]]

    @abstractmethod
    def _learn(self, training: Training, classes: Sequence[Any]) -> Outcome:
        """Call the algorithm. A regressor is given no classes."""

    def _classes(self, training: Training) -> tuple[Training, tuple[Any, ...]]:
        return training, ()

    def _streamed(self) -> Streamed | None:
        return None

    def _fit(self, dataset: DataFrame) -> M:
        started, name = time.perf_counter(), type(self).__name__
        schema = self._schema(dataset)

        def learn(training: Training) -> tuple[Fitted, str | None]:
            training, classes = self._classes(training)
            outcome, rows = self._learn(training, classes), training.rows
            report = FitReport(
                training.survey.rows,
                rows.monitor.passes,
                rows.execution,
                outcome.trouble is None,
                round(time.perf_counter() - started, 3),
                outcome.solver,
                outcome.history,
            )
            return Fitted(outcome.state, schema.target, classes, report), outcome.trouble

        with closing(Progress(name)) as progress:
            execution = self._value(self.execution)
            fitted, trouble = fit_frame(
                dataset, schema, learn, execution, progress, self._streamed()
            )
        if trouble:
            warnings.warn(f"{name} did not converge: {trouble}", ConvergenceWarning, stacklevel=3)
        model: Any = self._model_type()._resetUid(self.uid)
        self._copyValues(model)._restore(fitted)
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


class Classifier(ClassifierParams, SupervisedEstimator[M]):
    @abstractmethod
    def _gives_probabilities(self) -> bool: ...

    def _classes(self, training: Training) -> tuple[Training, tuple[Any, ...]]:
        classes = find_classes(training.survey)
        decision_of(self).check(classes, self._gives_probabilities())
        return weigh_classes(training, classes, self._value(self.classWeight)), classes
