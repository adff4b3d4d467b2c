"""This module fits an ensemble's members one at a time, each on a DataFrame.

That serves members that cannot share one reading of the rows: MLlib's estimators, Pipelines, and
estimators of ours that read different columns. A foreign model, one that has no learner, joins as a
`ForeignState`. It transforms the DataFrame first, and its output column becomes one more feature of
the ensemble.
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
from sparkml_course.base.nesting import OUTPUT_PARAMS, stages_of, value_of
from sparkml_course.base.running import FitRun
from sparkml_course.base.selected_rows import SelectedRows
from sparkml_course.core.learner import Learner
from sparkml_course.data.columns.schema import Feature, FeatureSchema, TrainingSchema
from sparkml_course.data.columns.selection import ColumnSelection
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames import columns, derived_columns
from sparkml_course.engine.frames.columns import KEY, column
from sparkml_course.engine.frames.sql_metrics import class_index, weight_of
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter, MemberSpec, Weighting
from sparkml_course.models.ensemble.core.state import ForeignState, Member
from sparkml_course.models.ensemble.members import clear_label_and_weight_within

# This starts the name of a foreign member's output column. Saved models hold such names.
FOREIGN_PREFIX = "__sparkml_course_given_"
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
        """Take a cached frame with row keys, and a schema of every column that our members read."""
        self._ensemble, self._estimators, self._run = ensemble, estimators, run
        frame = frame.drop(_FACTOR)  # an outer ensemble's, which is already part of the weights
        self._rows, self._scored, self._execution = frame, frame, execution
        self._input_features = schema.features
        self._schema = replace(schema, id_name=schema.id_name or KEY)
        self._models: dict[str, Any] = {}
        self.foreign_models: dict[str, Any] = {}  # those that `finish` kept, by their column
        self.estimator_count, self.seed = len(estimators), ensemble.seed
        fit_frame(frame, self._scored_schema, self._find_classes, execution, run.progress)

    def _find_classes(self, training: TrainingData) -> None:
        weighted, self.classes = self._ensemble.prepare(training)
        self._class_factors = self.class_factors(training, weighted)
        self.data_stats, self.execution = training.data_stats, training.rows.execution

    @property
    def _scored_schema(self) -> TrainingSchema:
        """This schema reads the inputs of our members and the outputs of the foreign ones."""
        return self._schema if self._schema.features.features else self._featureless_schema

    @property
    def _featureless_schema(self) -> TrainingSchema:
        return replace(self._schema, features=derived_columns.NO_FEATURES)

    def on_rows[T](self, work: Callable[[TrainingData], T]) -> T:
        def learn(training: TrainingData) -> T:
            return work(self._ensemble.prepare(training, self.classes)[0])

        progress = self._run.progress
        return fit_frame(self._scored, self._scored_schema, learn, self._execution, progress)

    def count_columns(self) -> int:
        if not (name := value_of(self._estimators[0], "featuresCol")):  # as in a Pipeline
            return 0
        return columns.raw_schema(self._rows, [name]).features[0].numeric_width

    def fit(self, specs: Sequence[MemberSpec]) -> list[Member]:
        return list(map(self._fit_member, specs))

    def _weighted(self, weighting: Weighting | None) -> DataFrame:
        """Return the rows with the weighting's factor in `_FACTOR`, and the weight in `_WEIGHT`."""
        rows = self._rows.withColumn(_FACTOR, F.lit(1.0))
        if weighting:
            rows, schema = self._scored, self._scored_schema
            if weighting.is_integer:  # it needs no feature, and no member's output
                rows, schema = self._rows, self._featureless_schema
            rows = derived_columns.with_numeric_column(rows, _FACTOR, schema, weighting.factors)
        weight = weight_of(self._schema.weight_name) * F.col(_FACTOR)
        if self._class_factors is not None:
            weight *= F.get(F.lit(self._class_factors.tolist()), self._label)
        rows = rows.withColumn(_WEIGHT, weight)
        return rows.where(F.col(_FACTOR) > 0) if weighting and weighting.holds_out else rows

    @property
    def _label(self) -> Any:
        label = column(self._schema.target.name)
        return class_index(label, self.classes) if self.classes else label

    def _fit_member(self, spec: MemberSpec) -> Member:
        estimator = self._estimators[spec.estimator]
        if not (learners := learners_of([estimator])):
            return self._fit_foreign(estimator, spec)
        learner, schema = learners[0].reseeded(spec.seed_offset), estimator._schema(self._rows)
        schema = replace(schema, weight_name=_WEIGHT, id_name=schema.id_name or KEY)
        fit = partial(self._run.fit, learner, known_classes=self.classes)
        rows = self._weighted(spec.weighting).where(F.col(_WEIGHT) > 0)
        state = fit_frame(rows, schema, fit, estimator.getExecution(), self._run.progress).state
        selection = ColumnSelection.of_features(self._input_features, state.schema)
        return Member(state, selection, learner.decision)

    def _fit_foreign(self, estimator: Any, spec: MemberSpec) -> Member:
        """Fit a foreign estimator, and add its model's output to the rows that `on_rows` reads."""
        name, stages = FOREIGN_PREFIX + uuid.uuid4().hex[:8], stages_of(estimator)
        last, before = stages[-1].copy(), stages[:-1]
        if spec.seed_offset and last.hasParam("seed"):
            last._set(seed=(last.getSeed() + spec.seed_offset) % 2**63)
        output_param = self._redirect_columns(last, name)
        if spec.columns is not None:
            slicer = VectorSlicer(inputCol=last.getFeaturesCol(), outputCol=f"{name}_in")
            before = [slicer.setIndices(spec.columns.tolist())]
            last._set(featuresCol=f"{name}_in")
        nominal = {"ml_attr": {"type": "nominal", "num_vals": max(2, len(self.classes))}}
        label = self._label.cast("double").alias(_LABEL, metadata=nominal if self.classes else {})
        # The column is there already if this ensemble is itself a member of another.
        labeled = self._weighted(spec.weighting).withColumn(_LABEL, label)
        subset = SelectedRows.of(labeled, F.col(_WEIGHT) > 0)
        fitted = subset.fit(before)
        rows = self._with_weights_for(last, spec.weighting, subset.transformed(fitted))
        model = PipelineModel([*fitted, last.fit(rows)])
        self._models[name], self._scored = model, with_output(self._scored, name, model)
        schema = FeatureSchema((Feature(name, "vector", len(self.classes) or 1),), False)
        features = (*self._schema.features.features, *schema.features)
        extended = replace(self._input_features, features=features)
        self._schema = replace(self._schema, features=extended)
        state = ForeignState(schema, output_param == "probabilityCol")
        return Member(state, ColumnSelection.of_features(extended, schema))

    def _redirect_columns(self, estimator: Any, name: str) -> str:
        """Make the estimator read `_LABEL` and write `name`, and return that output's Param."""
        outputs = list(filter(estimator.hasParam, OUTPUT_PARAMS))
        used = outputs[0] if self.classes else "predictionCol"
        if self.classes and used == "predictionCol":
            raise InputError(f"{type(estimator).__name__} is not a classifier.")
        names = {param: name if param == used else f"{name}_{param}" for param in outputs}
        estimator._set(labelCol=_LABEL, **names)
        clear_label_and_weight_within(estimator)
        return used

    def _with_weights_for(
        self, estimator: Any, weighting: Weighting | None, rows: DataFrame
    ) -> DataFrame:
        """Give the estimator the weights, or repeat the rows if it has no `weightCol`."""
        if estimator.hasParam("weightCol"):
            estimator._set(weightCol=_WEIGHT)
            return rows
        is_weighted = self._schema.weight_name or self._class_factors is not None
        if is_weighted or (weighting and not weighting.is_integer):
            raise InputError(
                f"{type(estimator).__name__} takes no weights, and this fit needs them."
            )
        copies = F.array_repeat(F.lit(1), F.col(_FACTOR).cast("int"))
        return rows.withColumn(_FACTOR, F.explode(copies))

    def finish(self, members: Sequence[Member]) -> tuple[FeatureSchema, tuple[Member, ...]]:
        foreign = [m.state.schema.features[0] for m in members if isinstance(m.state, ForeignState)]
        self.foreign_models = {feature.name: self._models[feature.name] for feature in foreign}
        schema = replace(self._input_features, features=(*self._input_features.features, *foreign))
        select = partial(ColumnSelection.of_features, schema)
        return schema, tuple(replace(m, selection=select(m.state.schema)) for m in members)
