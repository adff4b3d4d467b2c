"""Fit an ensemble's members one DataFrame at a time: MLlib's, pipelines, or ours on other columns.

Another library's model joins as a `GivenState`: it transforms the DataFrame first, and its output
column is one more feature of the ensemble.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.ml import PipelineModel
from pyspark.ml.feature import VectorSlicer
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.base.estimator import learners_of
from sparkml_course.base.nesting import stages_of, value_of
from sparkml_course.base.running import FitRun
from sparkml_course.base.subsets import Subset
from sparkml_course.core.learner import Learner
from sparkml_course.data.columns.schema import Feature, FeatureSchema, TrainingSchema
from sparkml_course.data.columns.selection import Selection
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames import columns, derived_columns
from sparkml_course.engine.frames.columns import KEY, column
from sparkml_course.engine.frames.measures import class_place, weight_of
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble.core.member_fitter import (
    MemberFitter,
    MemberSpec,
    Weighting,
    class_factors,
)
from sparkml_course.models.ensemble.core.state import GivenState, Member

GIVEN = "__sparkml_course_given_"
_LABEL, _FACTOR, _WEIGHT = (f"__sparkml_course_{name}" for name in ("label", "factor", "weight"))


def with_output(frame: DataFrame, name: str, model: Any, kept: Sequence[str] = ()) -> DataFrame:
    """Add the column of another library's model that the ensemble reads, and any `kept` ones."""
    scored = model.transform(frame)
    output = F.col(name) if dict(scored.dtypes)[name] != "double" else F.array(name)
    return scored.select(*map(column, [*frame.columns, *kept]), output.alias(name))


class FrameMemberFitter(MemberFitter):
    """This fitter makes a DataFrame for each member, so the member may be of any library."""

    def __init__(
        self,
        ensemble: Learner,
        estimators: Sequence[Any],
        frame: DataFrame,
        schema: TrainingSchema,
        execution: str,
        run: FitRun,
    ) -> None:
        """`frame` has keys and is cached. `schema` has every column that a member of ours reads."""
        self._ensemble, self._estimators, self._run = ensemble, estimators, run
        self._rows, self._scored, self._execution = frame, frame, execution
        self._base, self._schema = schema.features, replace(schema, id_name=schema.id_name or KEY)
        self._models: dict[str, Any] = {}
        self.foreign_models: dict[str, Any] = {}  # those that `finish` kept, by their column
        self.estimator_count, self.seed = len(estimators), ensemble.seed
        fit_frame(frame, self._readable, self._find_classes, execution, run.progress)

    def _find_classes(self, training: TrainingData) -> None:
        weighted, self.classes = self._ensemble.prepare(training)
        self._class_factors = class_factors(training, weighted, self.classes)
        self.data_stats, self.execution = training.data_stats, training.rows.execution

    @property
    def _readable(self) -> TrainingSchema:
        has_features = self._schema.features.features
        return (
            self._schema
            if has_features
            else replace(self._schema, features=derived_columns.NO_FEATURES)
        )

    def on_rows[T](self, work: Callable[[TrainingData], T]) -> T:
        def learn(training: TrainingData) -> T:
            return work(self._ensemble.prepare(training, self.classes)[0])

        return fit_frame(self._scored, self._readable, learn, self._execution, self._run.progress)

    def count_columns(self) -> int:
        if not (name := value_of(self._estimators[0], "featuresCol")):  # as in a Pipeline
            return 0
        return columns.raw_schema(self._rows, [name]).features[0].numeric_width

    def fit(self, specs: Sequence[MemberSpec]) -> list[Member]:
        return list(map(self._fit_member, specs))

    def _weighted(self, spec: MemberSpec) -> DataFrame:
        weighting, rows = spec.weighting, self._rows.withColumn(_FACTOR, F.lit(1.0))
        if weighting and weighting.is_whole:  # it needs no feature, and no member's output
            light = replace(self._schema, features=derived_columns.NO_FEATURES)
            rows = derived_columns.with_number(self._rows, _FACTOR, light, weighting.factors)
        elif weighting:
            rows = derived_columns.with_number(
                self._scored, _FACTOR, self._readable, weighting.factors
            )
        weight = weight_of(self._schema.weight_name) * F.col(_FACTOR)
        if self._class_factors is not None:
            weight *= F.get(F.lit(self._class_factors.tolist()), self._label)
        rows = rows.withColumn(_WEIGHT, weight)
        return rows.where(F.col(_FACTOR) > 0) if weighting and weighting.holds_out else rows

    @property
    def _label(self) -> Any:
        label = column(self._schema.target.name)
        return class_place(label, self.classes) if self.classes else label

    def _fit_member(self, spec: MemberSpec) -> Member:
        estimator = self._estimators[spec.estimator]
        if not (learners := learners_of([estimator])):
            return self._fit_foreign(estimator, spec)
        learner, schema = learners[0].reseeded(spec.seed_offset), estimator._schema(self._rows)
        schema = replace(schema, weight_name=_WEIGHT, id_name=schema.id_name or KEY)
        fit = partial(self._run.fit, learner, known_classes=self.classes)
        rows = self._weighted(spec).where(F.col(_WEIGHT) > 0)
        state = fit_frame(rows, schema, fit, estimator.getExecution(), self._run.progress).state
        return Member(state, Selection.of_features(self._base, state.schema), learner.decision)

    def _fit_foreign(self, estimator: Any, spec: MemberSpec) -> Member:
        name, stages = GIVEN + uuid.uuid4().hex[:8], stages_of(estimator)
        last, before = stages[-1].copy(), stages[:-1]
        if spec.seed_offset and last.hasParam("seed"):
            last._set(seed=(last.getSeed() + spec.seed_offset) % 2**63)
        outputs = [
            p for p in ("probabilityCol", "rawPredictionCol", "predictionCol") if last.hasParam(p)
        ]
        wanted = outputs[0] if self.classes else "predictionCol"
        if self.classes and wanted == "predictionCol":
            raise InputError(f"{type(last).__name__} is not a classifier.")
        last._set(labelCol=_LABEL, **{p: name if p == wanted else f"{name}_{p}" for p in outputs})
        if spec.columns is not None:
            slicer = VectorSlicer(inputCol=last.getFeaturesCol(), outputCol=f"{name}_in")
            before = [slicer.setIndices(spec.columns.tolist())]
            last._set(featuresCol=f"{name}_in")
        nominal = {"ml_attr": {"type": "nominal", "num_vals": max(2, len(self.classes))}}
        label = self._label.cast("double").alias(_LABEL, metadata=nominal if self.classes else {})
        subset = Subset.of(self._weighted(spec).select("*", label), F.col(_WEIGHT) > 0)
        fitted = subset.fit(before)
        rows = self._with_weights_for(last, spec.weighting, subset.transformed(fitted))
        model = PipelineModel([*fitted, last.fit(rows)])
        self._models[name], self._scored = model, with_output(self._scored, name, model)
        schema = FeatureSchema((Feature(name, "vector", len(self.classes) or 1),), False)
        features = (*self._schema.features.features, *schema.features)
        self._schema = replace(self._schema, features=replace(self._base, features=features))
        state = GivenState(schema, wanted == "probabilityCol")
        return Member(state, Selection.of_features(self._schema.features, schema))

    def _with_weights_for(
        self, learner: Any, weighting: Weighting | None, rows: DataFrame
    ) -> DataFrame:
        if learner.hasParam("weightCol"):
            learner._set(weightCol=_WEIGHT)
            return rows
        is_weighted = self._schema.weight_name or self._class_factors is not None
        if is_weighted or (weighting and not weighting.is_whole):
            raise InputError(f"{type(learner).__name__} takes no weights, and this fit needs them.")
        return rows.withColumn(
            _FACTOR, F.explode(F.array_repeat(F.lit(1), F.col(_FACTOR).cast("int")))
        )

    def finish(self, members: Sequence[Member]) -> tuple[FeatureSchema, tuple[Member, ...]]:
        given = [m.state.schema.features[0] for m in members if isinstance(m.state, GivenState)]
        self.foreign_models = {feature.name: self._models[feature.name] for feature in given}
        schema = replace(self._base, features=(*self._base.features, *given))
        return schema, tuple(
            replace(m, selection=Selection.of_features(schema, m.state.schema)) for m in members
        )
