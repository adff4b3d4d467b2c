"""Fit an ensemble's members one DataFrame at a time: MLlib's, pipelines, or ours on other columns.

Another library's model joins as a `GivenState`: it transforms the DataFrame first, and its output
column is one more feature of the ensemble.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorSlicer
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.base.fit_multiple import is_ours
from sparkml_course.base.nesting import stages_of, value_of
from sparkml_course.base.running import learn_alongside, with_classes
from sparkml_course.base.shared_params import decision_of
from sparkml_course.base.subsets import Subset
from sparkml_course.data.columns.schema import Feature, FeatureSchema, TrainingSchema
from sparkml_course.data.columns.selection import Selection
from sparkml_course.data.rows.base import Monitor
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
from sparkml_course.models.ensemble.staged_fitter import reseeded
from sparkml_course.numerics.matrices import Array

GIVEN = "__sparkml_course_given_"
_LABEL, _FACTOR, _WEIGHT = (f"__sparkml_course_{name}" for name in ("label", "factor", "weight"))


def with_output(frame: DataFrame, name: str, model: Any, kept: Sequence[str] = ()) -> DataFrame:
    """Add the column of another library's model that the ensemble reads, and any `kept` ones."""
    scored = model.transform(frame)
    output = F.col(name) if dict(scored.dtypes)[name] != "double" else F.array(name)
    return scored.select(*map(column, [*frame.columns, *kept]), output.alias(name))


class FrameMemberFitter(MemberFitter):
    def __init__(
        self, ensemble: Any, frame: DataFrame, schema: TrainingSchema, monitor: Monitor
    ) -> None:
        """`frame` has keys and is cached; `schema` has every column that a member of ours reads."""
        self._ensemble, self._rows, self._scored, self._monitor = ensemble, frame, frame, monitor
        self._base, self._schema = schema.features, replace(schema, id_name=schema.id_name or KEY)
        self._models: dict[str, Any] = {}
        self.settled: dict[str, Any] = {}  # the other libraries' models, by their column
        self.convergence_messages: list[str] = []
        self._class_factors: Array | None = None
        self.classes, self.data_stats, self.execution = fit_frame(
            frame, self._readable, self._look, ensemble.getExecution(), monitor
        )

    def _look(self, training: TrainingData) -> tuple[Any, ...]:
        weighted, classes = with_classes(self._ensemble, training)
        self._class_factors = class_factors(training, weighted, classes)
        return classes, training.data_stats, training.rows.execution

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
            return work(with_classes(self._ensemble, training, self.classes)[0])

        execution = self._ensemble.getExecution()
        return fit_frame(self._scored, self._readable, learn, execution, self._monitor)

    def count_columns(self) -> int:
        learner = self._ensemble._learners()[0]
        if isinstance(learner, Pipeline) or not (name := value_of(learner, "featuresCol")):
            return 0
        return columns.raw_schema(self._rows, [name]).features[0].numeric_width

    def fit(self, orders: Sequence[MemberSpec]) -> list[Member]:
        return [(self._ours if is_ours(o.learner) else self._foreign)(o) for o in orders]

    def _weighted(self, order: MemberSpec) -> DataFrame:
        weighting, rows = order.weighting, self._rows.withColumn(_FACTOR, F.lit(1.0))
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

    def _ours(self, order: MemberSpec) -> Member:
        learner = reseeded(order.learner, order.draw)
        own = learner._schema(self._rows)
        schema = replace(own, weight_name=_WEIGHT, id_name=own.id_name or KEY)
        learn = partial(learn_alongside, learner, known=self.classes)
        rows = self._weighted(order).where(F.col(_WEIGHT) > 0)
        outcome = fit_frame(rows, schema, learn, learner.getExecution(), self._monitor)
        self.convergence_messages += filter(None, [outcome.convergence_message])
        selection = Selection.of_features(self._base, outcome.state.schema)
        return Member(outcome.state, selection, decision_of(learner))

    def _foreign(self, order: MemberSpec) -> Member:
        name, stages = GIVEN + uuid.uuid4().hex[:8], stages_of(order.learner)
        last, before = reseeded(stages[-1], order.draw).copy(), stages[:-1]
        outputs = [
            p for p in ("probabilityCol", "rawPredictionCol", "predictionCol") if last.hasParam(p)
        ]
        wanted = outputs[0] if self.classes else "predictionCol"
        if self.classes and wanted == "predictionCol":
            raise InputError(f"{type(last).__name__} is not a classifier.")
        last._set(labelCol=_LABEL, **{p: name if p == wanted else f"{name}_{p}" for p in outputs})
        if order.columns is not None:
            slicer = VectorSlicer(inputCol=last.getFeaturesCol(), outputCol=f"{name}_in")
            before = [slicer.setIndices(order.columns.tolist())]
            last._set(featuresCol=f"{name}_in")
        nominal = {"ml_attr": {"type": "nominal", "num_vals": max(2, len(self.classes))}}
        label = self._label.cast("double").alias(_LABEL, metadata=nominal if self.classes else {})
        subset = Subset.of(self._weighted(order).select("*", label), F.col(_WEIGHT) > 0)
        fitted = subset.fit(before)
        rows = self._with_weights_for(last, order.weighting, subset.transformed(fitted))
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

    def settle(self, members: Sequence[Member]) -> tuple[FeatureSchema, tuple[Member, ...]]:
        given = [m.state.schema.features[0] for m in members if isinstance(m.state, GivenState)]
        self.settled = {feature.name: self._models[feature.name] for feature in given}
        schema = replace(self._base, features=(*self._base.features, *given))
        return schema, tuple(
            replace(m, selection=Selection.of_features(schema, m.state.schema)) for m in members
        )
