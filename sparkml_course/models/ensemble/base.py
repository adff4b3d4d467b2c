"""The base of the estimators that are made of others chooses how its members are fitted."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparkml_course.base.estimator import SupervisedEstimator, learners_of
from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.running import FitRun, with_shared_params
from sparkml_course.core.learner import Learner
from sparkml_course.core.state import FitResult, Fitted
from sparkml_course.data.columns.schema import (
    AuxiliaryColumn,
    FeatureSchema,
    TrainingSchema,
    common_schema,
)
from sparkml_course.data.folds import FoldPlan, group_or_time_column
from sparkml_course.engine.frames import columns, derived_columns
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble import members
from sparkml_course.models.ensemble.core.member_fitter import EnsembleAlgorithm
from sparkml_course.models.ensemble.core.staged_fitter import EnsembleLearner
from sparkml_course.models.ensemble.frame_fitter import FrameMemberFitter


class EnsembleEstimator[M: SupervisedModel](SupervisedEstimator[M]):
    """This is the base of the ensembles. A subclass implements `_algorithm`.

    If the members are all ours and read the same columns, the ensemble is a learner like any other.
    Otherwise each member is fitted on a DataFrame of its own.
    """

    @abstractmethod
    def _algorithm(self) -> EnsembleAlgorithm:
        """Turn this ensemble's Params into the function that fits and combines its members."""

    def _make_learner(self) -> Learner | None:
        if not members.can_share_rows(self):
            return None
        return EnsembleLearner(self._algorithm(), learners_of(members.configured_members(self)))

    def _folds_column(self) -> AuxiliaryColumn | None:
        """Return the group or time column that the folds of out-of-fold predictions follow."""
        shared = members.shared_columns(self) if self.hasParam("numFolds") else {}
        return group_or_time_column(shared.get("groupCol"), shared.get("timeCol"))

    def _fold_plan(self) -> FoldPlan:
        """Return the plan of the out-of-fold predictions. The fit adds the seed and the strata."""
        return FoldPlan(self.getOrDefault("numFolds"), 0, self._folds_column())

    def _check_outputs(self) -> None:
        if names := members.clashing_columns(self):
            raise InputError(
                f"More than one member would write the column '{names[0]}'. Leave it unset, and "
                "set it on one of the fitted ensemble's models."
            )

    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        if not (estimators := members.configured_members(self)):
            return super()._schema(dataset)
        self._check_outputs()
        if not (schema := common_schema([each._schema(dataset) for each in estimators])):
            raise InputError(
                "Give every member its columns in the same way: featuresCol or featureCols."
            )
        return schema.with_auxiliary(self._folds_column())

    def _model(self, fitted: Fitted, training_rows: DataFrame | None) -> M:
        return SupervisedEstimator._model(members.with_members_columns(self), fitted, training_rows)

    def _fit(self, dataset: DataFrame) -> M:
        if members.can_share_rows(self):
            return super()._fit(dataset)
        estimators, algorithm = members.configured_members(self), self._algorithm()
        schema, execution = self._joint_schema(dataset, estimators), self._value(self.execution)
        learner = with_shared_params(self, EnsembleLearner(algorithm, ()))
        keyed = derived_columns.with_keys(dataset, schema.id_name)
        with FitRun(self) as run, derived_columns.cached(keyed) as rows:
            fitter = FrameMemberFitter(learner, estimators, rows, schema, execution, run)
            state = algorithm(fitter)
            message = next(filter(None, run.convergence_messages), None)
            result = FitResult(state, "refitting", (), message)
            fitted = run.fitted(result, fitter.data_stats, fitter.classes, fitter.execution)
        model = self._model(replace(fitted, has_fixed_columns=True), dataset)
        model._restore_parts(fitter.foreign_models)
        return model

    def _joint_schema(self, dataset: DataFrame, estimators: Sequence[Any]) -> TrainingSchema:
        """Return a schema of every column that any member of ours reads."""
        self._check_outputs()
        schemas = [each._schema(dataset) for each in estimators if members.can_share_rows(each)]
        names = list(dict.fromkeys(f.name for schema in schemas for f in schema.features.features))
        features = columns.raw_schema(dataset, names) if names else FeatureSchema((), True)
        resolved = members.with_members_columns(self)
        target = columns.target_of(dataset, resolved.getLabelCol(), self._is_classifier)
        weight, id_name = resolved.getWeightCol() or None, resolved.getIdCol() or None
        schema = TrainingSchema(features, target, weight, id_name)
        return schema.with_auxiliary(self._folds_column())
