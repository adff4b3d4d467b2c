"""The base of the estimators and models that are made of others."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from pyspark.ml import PipelineModel
from pyspark.sql import DataFrame

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.fit_multiple import is_ours
from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.nesting import Nesting, all_within, stages_of, value_of
from sparkml_course.base.running import warn_of
from sparkml_course.base.shared_params import ClassifierParams, SupervisedParams
from sparkml_course.core.state import FitReport, FitResult, Fitted, State
from sparkml_course.data.columns.schema import FeatureSchema, Holdout, TrainingSchema, common_schema
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.frames import columns, derived_columns
from sparkml_course.engine.runtime.progress import Progress
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter
from sparkml_course.models.ensemble.core.state import GivenState, Member
from sparkml_course.models.ensemble.frame_fitter import GIVEN, FrameMemberFitter, with_output
from sparkml_course.models.ensemble.staged_fitter import StagedMemberFitter

# An ensemble and its members agree on these: whichever has one set lends it to the others.
_SHARED = ("labelCol", "weightCol", "idCol", "groupCol", "timeCol")
_FEATURES = ("featuresCol", "featureCols")
_USUAL_OUTPUTS = ("predictionCol", "rawPredictionCol", "probabilityCol")
_EXTRA_OUTPUTS = ("contributionsCol", "leafCol", "varianceCol", "neighborsCol", "projectionCol")


def _given(stage: Any, names: Sequence[str]) -> dict[str, Any]:
    return {n: stage.getOrDefault(n) for n in names if stage.hasParam(n) and stage.isSet(n)}


def _extra_columns(member: Any) -> list[str]:
    """List the output columns that a member was asked for, beyond its predictions."""
    stages = all_within(stages_of(member)[-1])
    return [name for own in stages for param in _EXTRA_OUTPUTS if (name := value_of(own, param))]


class EnsembleParams(Nesting, SupervisedParams):
    _has_one_model_each = False  # of its estimators, as opposed to many of one

    @abstractmethod
    def _members(self) -> list[Any]:
        """The estimators, as they were given."""

    def _clashing_columns(self) -> list[str]:
        """List the members' extra columns that more than one model would write."""
        names = [name for member in self._members() for name in _extra_columns(member)]
        return [name for name in names if not self._has_one_model_each or names.count(name) > 1]

    def _shared(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for member in self._members():
            own = _given(member, _SHARED if is_ours(member) else _SHARED[:2])
            mine = _given(self, _SHARED) | values
            if name := next((n for n in own if mine.get(n, own[n]) != own[n]), None):
                raise InputError(
                    f"An ensemble has one {name}, not '{mine[name]}' and '{own[name]}'."
                )
            values |= own
        return values | _given(self, _SHARED)

    def _learners(self) -> list[Any]:
        """The estimators, each told of the columns."""
        shared, features, learners = self._shared(), _given(self, _FEATURES), []
        if self.isSet(self.execution):
            shared["execution"] = self._value(self.execution)
        for member in self._members():
            learner, last = member.copy(), stages_of(member)[-1]
            is_alike = isinstance(last, ClassifierParams) == isinstance(self, ClassifierParams)
            if isinstance(last, SupervisedEstimator) and not is_alike:
                raise InputError(
                    f"{type(last).__name__} cannot be a member of {type(self).__name__}."
                )
            own = {} if _given(member, _FEATURES) else features
            if isinstance(member, SupervisedEstimator):
                own |= shared | {
                    "seed": (member._value(member.seed) + self._value(self.seed)) % 2**63
                }
            learners.append(learner._set(**{n: v for n, v in own.items() if member.hasParam(n)}))
        return learners


class EnsembleEstimator[M: SupervisedModel](EnsembleParams, SupervisedEstimator[M]):
    @abstractmethod
    def _combine(self, fitter: MemberFitter) -> State: ...

    def _folds_column(self) -> Holdout | None:
        return None

    def _reads_once(self) -> bool:
        learners = self._learners()
        if not all(map(is_ours, learners)):
            return False
        read = [
            own.getFeatureCols() or [own.getFeaturesCol()]
            for own in (m._resolved() for m in learners)
        ]
        return all(names == read[0] for names in read)

    def _resolved(self) -> Any:
        features = {}
        if self._reads_once():
            features = dict.fromkeys(_FEATURES) | _given(self._learners()[0]._resolved(), _FEATURES)
        return self.copy()._set(**self._shared(), **features)

    def _check_outputs(self) -> None:
        if names := self._clashing_columns():
            raise InputError(
                f"More than one member would write the column '{names[0]}'. Leave it unset, and "
                "set it on one of the fitted ensemble's models."
            )

    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        self._check_outputs()
        schema = common_schema([learner._schema(dataset) for learner in self._learners()])
        if schema is None:
            raise InputError(
                "Give every member its columns in the same way: featuresCol or featureCols."
            )
        return schema.carrying(self._folds_column())

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        fitter = StagedMemberFitter(training, classes)
        return FitResult(
            self._combine(fitter), "members", (), next(iter(fitter.convergence_messages), None)
        )

    def _model(self, fitted: Fitted, dataset: DataFrame | None) -> M:
        return SupervisedEstimator._model(self._resolved(), fitted, dataset)

    def _fit(self, dataset: DataFrame) -> M:
        if self._reads_once():
            return super()._fit(dataset)
        started = time.perf_counter()
        name = type(self).__name__
        schema = self._joint_schema(dataset)
        keyed = derived_columns.with_keys(dataset, schema.id_name)
        with closing(Progress(name)) as progress, derived_columns.cached(keyed) as rows:
            fitter = FrameMemberFitter(self, rows, schema, progress)
            state = self._combine(fitter)
        warn_of(name, fitter.convergence_messages)
        how = (
            progress.passes,
            fitter.execution,
            not fitter.convergence_messages,
            round(time.perf_counter() - started, 3),
        )
        report = FitReport(fitter.data_stats.rows, *how, "refitting", ())
        model: Any = self._model(Fitted(state, schema.target, fitter.classes, report), dataset)
        model._foreign |= fitter.settled
        return model

    def _joint_schema(self, dataset: DataFrame) -> TrainingSchema:
        """With every column that a member of ours reads."""
        self._check_outputs()
        own, ours = self._resolved(), [m._schema(dataset) for m in self._learners() if is_ours(m)]
        names = list(dict.fromkeys(f.name for schema in ours for f in schema.features.features))
        features = columns.raw_schema(dataset, names) if names else FeatureSchema((), True)
        target = columns.target_of(dataset, own.getLabelCol(), isinstance(self, ClassifierParams))
        schema = TrainingSchema(
            features, target, own.getWeightCol() or None, own.getIdCol() or None
        )
        return schema.carrying(self._folds_column())


class EnsembleModel(EnsembleParams, SupervisedModel):
    def _restore(self, fitted: Fitted | None, rows: DataFrame | None = None) -> None:
        self._foreign: dict[str, Any] = {}  # other libraries' models, by their column
        super()._restore(fitted, rows)

    def _parts_to_save(self) -> dict[str, Any]:
        return self._foreign

    def _restore_parts(self, parts: dict[str, Any]) -> None:
        self._foreign |= parts

    @property
    def _is_joint(self) -> bool:
        return self._fitted.report.solver == "refitting"

    @property
    def featureNames(self) -> list[str]:
        return [name for name in super().featureNames if not name.startswith(GIVEN)]

    @property
    def numFeatures(self) -> int:
        return len(self.featureNames) if self._foreign else super().numFeatures

    @property
    def models(self) -> list[Any]:
        """The fitted members. One that took some slots of a vector expects only those."""
        members, learners = self._fitted.state.members, self._learners()  # type: ignore[attr-defined]
        return [self._member_model(m, learners[n % len(learners)]) for n, m in enumerate(members)]

    def _member_model(self, member: Member, learner: Any) -> Any:
        names = [feature.name for feature in member.state.schema.features]
        if isinstance(member.state, GivenState):
            stages = self._foreign[names[0]].stages
            return stages[0] if len(stages) == 1 else self._foreign[names[0]]
        model = learner._model(replace(self._fitted, state=member.state), None)
        return model.setFeatureCols(names) if model.getFeatureCols() else model

    def _feature_schema(self) -> FeatureSchema:
        return self._fitted.state.schema if self._is_joint else super()._feature_schema()

    def _score_one(self, value: Any, extras: Sequence[str] = ()) -> Any:
        if self._foreign:
            raise InputError("A member from another library scores only DataFrames. Use transform.")
        return super()._score_one(value, extras)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        ours, kept = [], {}
        # A model that 0.3.0 fitted may have clashing columns, and still scores without them.
        if any(map(_extra_columns, self._members())) and not self._clashing_columns():
            members = self._fitted.state.members  # type: ignore[attr-defined]
            for member, learner in zip(members, self._learners(), strict=True):
                if isinstance(member.state, GivenState):
                    kept[member.state.schema.features[0].name] = _extra_columns(learner)
                elif _extra_columns(learner):
                    ours.append(self._for_extra_columns(member, learner))
        for name, model in self._foreign.items():
            dataset = with_output(dataset, name, model, kept.get(name, ()))
        return PipelineModel(ours).transform(super()._transform(dataset)).drop(*self._foreign)

    def _for_extra_columns(self, member: Member, learner: Any) -> Any:
        """Return the member's model without its predictions, on the columns that are read now."""
        features = zip(
            self._fitted.state.schema.features, self._feature_schema().features, strict=True
        )
        renamed = {fitted.name: present.name for fitted, present in features}
        model = self._member_model(member, learner)
        model.setFeatureCols([renamed[feature.name] for feature in member.state.schema.features])
        return model._set(**{name: "" for name in _USUAL_OUTPUTS if model.hasParam(name)})
