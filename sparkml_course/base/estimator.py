"""The base of every estimator finds its columns, runs its learner and makes its model."""

import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from typing import Any

from pyspark.ml.param import Params
from pyspark.sql import DataFrame

from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.nesting import value_of
from sparkml_course.base.persistence import Persistent
from sparkml_course.base.pyspark_bases import Estimator
from sparkml_course.base.running import fit_learners, with_shared_params
from sparkml_course.base.shared_params import SupervisedParams
from sparkml_course.core.learner import Learner
from sparkml_course.core.state import Fitted
from sparkml_course.data.columns.features_from_arrow import UnknownWidth
from sparkml_course.data.columns.schema import FeatureSchema, TrainingSchema, common_schema
from sparkml_course.engine.execution.loops import check_barrier
from sparkml_course.engine.frames import columns
from sparkml_course.errors import InputError

_MODELS_PER_BATCH = 16


class SupervisedEstimator[M: SupervisedModel](SupervisedParams, Persistent, Estimator[M]):
    """This is the base of all classifiers and regressors.

    A subclass declares its Params and implements `_make_learner`. It names its model's class as the
    type argument, as in `class LinearSVC(SVCParams, SupervisedEstimator[LinearSVCModel])`.
    """

    @abstractmethod
    def _make_learner(self) -> Learner | None:
        """Turn this estimator's own Params into a learner.

        Only an ensemble returns None, when its members must each be fitted on a DataFrame.
        """

    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[Any]) -> Iterator[tuple[int, M]]:
        """Fit a model for each Param map, and yield pairs of the map's index and the model.

        The fits share one reading of the rows if they read the same columns. They run 16 at a time,
        since the caller need not hold all the models, nor ask for them all.
        """
        columns.check_frame(dataset)
        estimators = [self.copy(extra) for extra in paramMaps]
        batches = batched(estimators, _MODELS_PER_BATCH, strict=False)
        models = (model for batch in batches for model in _fit_batch(batch, dataset))
        return _ThreadSafeIterator(enumerate(models))

    def _fit(self, dataset: DataFrame) -> M:
        learners, schema = learners_of([self]), self._schema(dataset)
        try:
            (fitted,) = fit_learners(self, dataset, schema, learners)
        except UnknownWidth:  # rare, so the job that measures the vectors is not run beforehand
            features = columns.raw_schema(dataset, [f.name for f in schema.features.features])
            (fitted,) = fit_learners(self, dataset, replace(schema, features=features), learners)
        return self._model(fitted, dataset)

    def _model(self, fitted: Fitted, training_rows: DataFrame | None) -> M:
        """Return the model of a fit. It has a summary if the training rows are given."""
        model = self._new_model()
        model._restore(fitted)
        if training_rows is not None:
            model._attach_summary(training_rows, self.copy())
        return model

    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        """Check the Params and the columns that they name, and return what a fit will read."""
        columns.check_frame(dataset)
        (learner,) = learners_of([self])
        if learner.uses_barrier and self._value(self.execution) == "barrier":
            check_barrier(dataset.sparkSession)
        target = columns.target_of(dataset, self._value(self.labelCol), self._is_classifier)
        features = feature_schema(dataset, self, "featuresCol", "featureCols")
        if target.name in (feature.name for feature in features.features):
            raise InputError(f"The label '{target.name}' is among the features. Leave it out.")
        for name in filter(None, map(self._value, (self.groupCol, self.timeCol))):
            columns.find_field(dataset.schema, name)
        weight, id_name = self._value(self.weightCol) or None, self._value(self.idCol) or None
        validation, keeps_ids = learner.validation_column, learner.keeps_ids
        schema = TrainingSchema(features, target, weight, id_name, validation, keeps_ids=keeps_ids)
        if not learner.reads_missing_and_nominal_slots:
            return schema
        features = replace(features, allows_missing=True)
        return replace(schema, features=features, nominals=columns.nominals_of(dataset, features))


def feature_schema(
    dataset: DataFrame, stage: Params, vector_param: str, raw_param: str
) -> FeatureSchema:
    """Return the schema of the one vector column, or of the raw columns, that the Params name."""
    if not (names := value_of(stage, raw_param)):
        return columns.vector_schema(dataset, stage.getOrDefault(vector_param))
    if stage.isSet(vector_param):
        raise InputError(f"Set {vector_param} or {raw_param}, not both.")
    return columns.raw_schema(dataset, names)


def learners_of(stages: Sequence[Any]) -> list[Learner]:
    """Return each stage's learner, or an empty list if any stage has none.

    The estimators of other libraries, Pipelines, and ensembles that hold either have no learner.
    They can only be fitted on a DataFrame.
    """
    learners = []
    for stage in stages:
        if not (learner := isinstance(stage, SupervisedEstimator) and stage._make_learner()):
            return []
        learners.append(with_shared_params(stage, learner))
    return learners


def _fit_batch(estimators: Sequence[Any], dataset: DataFrame) -> Iterable[Any]:
    """Fit the estimators from one reading of the rows if possible, and otherwise one by one."""
    learners = learners_of(estimators)
    if learners and (schema := common_schema([each._schema(dataset) for each in estimators])):
        with suppress(UnknownWidth):  # separate fits recover from it, by measuring the vectors
            fits = fit_learners(estimators[0], dataset, schema, learners)
            return [e._model(fitted, dataset) for e, fitted in zip(estimators, fits, strict=True)]
    return (estimator.fit(dataset) for estimator in estimators)


class _ThreadSafeIterator(Iterator[Any]):
    """This iterator may be read from several threads, as PySpark's validators do.

    After an error every thread gets that error, where a generator would report that it had ended.
    """

    def __init__(self, items: Iterator[Any]) -> None:
        self._items, self._lock, self._error = items, threading.Lock(), list[BaseException]()

    def __next__(self) -> Any:
        with self._lock:
            if not self._error:
                try:
                    return next(self._items)
                except Exception as error:
                    self._error.append(error)
            raise self._error[0]
