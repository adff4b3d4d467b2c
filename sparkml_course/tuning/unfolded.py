"""Scores that need no folds: leave-one-out in closed form, and information criteria."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml import Pipeline
from pyspark.sql import DataFrame

from sparkml_course.base.running import learn_alongside, with_classes
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.labels import find_classes
from sparkml_course.data.rows.base import Monitor, Rows
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.errors import InputError
from sparkml_course.metrics.held_out import Predict
from sparkml_course.models.linear.base import LinearParams
from sparkml_course.models.linear.core.inference import information_criterion
from sparkml_course.models.linear.core.leave_one_out import ridge_without_each
from sparkml_course.models.linear.summary import likelihood_problem
from sparkml_course.models.neighbors.estimators import NeighborEstimator
from sparkml_course.optim.losses import Squared
from sparkml_course.tuning.evaluators import hearing_for, is_classifier
from sparkml_course.tuning.plan import Findings, Plan, Scores
from sparkml_course.tuning.staged import Family, families, staged_schema

type Scoring = Callable[[Family, TrainingData], list[float]]


def search_by_criterion(dataset: DataFrame, plan: Plan, name: str) -> Findings:
    def score(family: Family, training: TrainingData) -> list[float]:
        learner = family.largest
        state = learn_alongside(learner, training, ()).state
        problem = likelihood_problem(learner, *with_classes(learner, training))
        return [information_criterion(problem, state, name)] * len(family.places)

    def schema_of(rows: DataFrame, learner: Any) -> TrainingSchema:
        if not isinstance(learner, LinearParams):
            raise InputError(f"{name.upper()} is for linear models, not {type(learner).__name__}.")
        return learner._schema(rows)  # type: ignore[attr-defined]

    return _search(dataset, plan, schema_of, score)


def search_leaving_one_out(dataset: DataFrame, plan: Plan) -> Findings:
    def schema_of(rows: DataFrame, learner: Any) -> TrainingSchema:
        is_linear = isinstance(learner, LinearParams) and not is_classifier(learner)
        if not (
            isinstance(learner, NeighborEstimator)
            or (is_linear and isinstance(learner._loss(), Squared))
        ):
            raise InputError(
                "Leave-one-out is for ridge regression and nearest neighbours. Use folds."
            )
        if not (schema := staged_schema(rows, [learner], plan.evaluator)):
            raise InputError(
                "Leave-one-out needs a standard evaluator of the estimator's own columns."
            )
        return schema

    if any(hasattr(stage, "fit") for group in plan.groups for stage in group.before):
        raise InputError("Leave-one-out cannot refit a Pipeline's earlier stages. Use folds.")
    return _search(dataset, plan, schema_of, partial(_without_each, plan.evaluator))


def _without_each(evaluator: Any, family: Family, training: TrainingData) -> list[float]:
    learner = family.largest
    predict: Predict
    if training.data_stats.rows < 2:
        raise InputError("Leave-one-out needs two rows or more.")
    classes = find_classes(training.data_stats) if is_classifier(learner) else ()
    if isinstance(learner, NeighborEstimator):
        training = replace(training, rows=training.rows.derive(_named))
        state = learn_alongside(learner, training, classes).state
        predict = partial(_others_vote, family.options)
    else:
        state, predict = ridge_without_each(training, learner._settings_for(training))
    hearing = hearing_for(evaluator, learner)(classes)  # type: ignore[misc]
    decisions = family.decisions if isinstance(learner, NeighborEstimator) else family.decisions[:1]
    values = list(
        map(hearing.judge.value, hearing.totals(training.rows, state, predict, decisions))
    )
    return values * (len(family.places) // len(values))


def _named(block: RawBlock) -> RawBlock:
    return (
        block if block.ids is not None else replace(block, ids=pa.array(block.key.view(np.int64)))
    )


def _others_vote(votes: Sequence[Any], state: Any, block: RawBlock) -> list[Any]:
    return state.submodel_scores_without(block.features, block.ids, votes)


def _search(
    dataset: DataFrame,
    plan: Plan,
    schema_of: Callable[[DataFrame, Any], TrainingSchema],
    score: Scoring,
) -> Findings:
    """Settings that read the same columns from the same earlier stages share one reading."""
    values = np.zeros(len(plan.grid))
    for group in plan.groups:
        rows, last = Pipeline(stages=group.before).fit(dataset).transform(dataset), group.last
        by_schema: dict[TrainingSchema, list[int]] = {}
        for place in group.places:
            by_schema.setdefault(schema_of(rows, last.copy(plan.grid[place])), []).append(place)
        for schema, places in by_schema.items():
            found = families([last.copy(plan.grid[place]) for place in places])
            learn = partial(_score_all, score, found)
            scores = fit_frame(rows, schema, learn, last.getExecution(), Monitor())
            for family, own in zip(found, scores, strict=True):
                values[np.array(places)[family.places]] = own
    assert plan.choose is not None
    best = plan.estimator.copy(plan.grid[plan.choose(values[None, :])]).fit(dataset)
    return Findings([Scores(values.tolist(), [], 0, [])], "unfolded", best)


def _score_all(score: Scoring, found: list[Family], training: TrainingData) -> list[list[float]]:
    def work(family: Family, rows: Rows[RawBlock]) -> list[float]:
        return score(family, replace(training, rows=rows))

    lanes = min(family.largest._lanes(training.data_stats) for family in found)
    return run_concurrently(training.rows, [partial(work, family) for family in found], lanes)
