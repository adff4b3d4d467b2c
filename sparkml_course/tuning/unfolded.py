"""Scores that need no folds: leave-one-out in closed form, and information criteria."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml import Pipeline
from pyspark.sql import DataFrame

from sparkml_course.base.estimator import learners_of
from sparkml_course.core.learner import group_indices
from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.labels import find_classes
from sparkml_course.data.rows.base import Monitor, Rows
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.errors import InputError
from sparkml_course.metrics.held_out import Predict
from sparkml_course.models.linear.core.inference import information_criterion
from sparkml_course.models.linear.core.learners import LinearLearner, LinearRegressorLearner
from sparkml_course.models.linear.core.leave_one_out import ridge_without_each
from sparkml_course.models.neighbors.core.learners import NeighborLearner
from sparkml_course.optim.losses import Squared
from sparkml_course.tuning.evaluators import hearing_for, is_classifier
from sparkml_course.tuning.grids import LearnerGroup, learner_groups
from sparkml_course.tuning.plan import Findings, Plan, Scores
from sparkml_course.tuning.staged import staged_schema

type Scoring = Callable[[Any, LearnerGroup, TrainingData], list[float]]


def search_by_criterion(dataset: DataFrame, plan: Plan, name: str) -> Findings:
    """Score each setting of a linear model by its AIC or BIC on all the rows."""

    def score(stage: Any, group: LearnerGroup, training: TrainingData) -> list[float]:
        learner = group.largest
        assert isinstance(learner, LinearLearner)
        state = learner.fit(*learner.prepare(training)).state
        problem = learner.likelihood_problem(training)
        return [information_criterion(problem, state, name)] * len(group.places)

    def schema_of(rows: DataFrame, stage: Any) -> TrainingSchema:
        if not any(isinstance(learner, LinearLearner) for learner in learners_of([stage])):
            raise InputError(f"{name.upper()} is for linear models, not {type(stage).__name__}.")
        return stage._schema(rows)

    return _search(dataset, plan, schema_of, score)


def search_leaving_one_out(dataset: DataFrame, plan: Plan) -> Findings:
    def schema_of(rows: DataFrame, stage: Any) -> TrainingSchema:
        learner = next(iter(learners_of([stage])), None)
        is_ridge = isinstance(learner, LinearRegressorLearner) and isinstance(
            learner.loss(), Squared
        )
        if not (is_ridge or isinstance(learner, NeighborLearner)):
            raise InputError(
                "Leave-one-out is for ridge regression and nearest neighbours. Use folds."
            )
        if not (schema := staged_schema(rows, [stage], plan.evaluator)):
            raise InputError(
                "Leave-one-out needs a standard evaluator of the estimator's own columns."
            )
        return schema

    if any(hasattr(stage, "fit") for group in plan.groups for stage in group.before):
        raise InputError("Leave-one-out cannot refit a Pipeline's earlier stages. Use folds.")
    return _search(dataset, plan, schema_of, partial(_without_each, plan))


def _without_each(
    plan: Plan, stage: Any, group: LearnerGroup, training: TrainingData
) -> list[float]:
    learner, decisions = group.largest, group.decisions
    state: State
    predict: Predict
    if training.data_stats.rows < 2:
        raise InputError("Leave-one-out needs two rows or more.")
    classes = find_classes(training.data_stats) if is_classifier(stage) else ()
    if isinstance(learner, LinearLearner):
        state, predict = ridge_without_each(training, learner.settings_for(training))
        decisions = decisions[:1]
    else:
        training = replace(training, rows=training.rows.derive(_named))
        state = learner.fit(*learner.prepare(training, classes)).state
        predict = partial(_others_vote, group.options)
    hearing = hearing_for(plan.evaluator, stage)(classes)  # type: ignore[misc]
    values = list(
        map(hearing.judge.value, hearing.totals(training.rows, state, predict, decisions))
    )
    return values * (len(group.places) // len(values))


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
        candidates = [last.copy(plan.grid[place]) for place in group.places]
        for schema, indices in group_indices(schema_of(rows, c) for c in candidates).items():
            groups = learner_groups(learners_of([candidates[index] for index in indices]))
            learn = partial(_score_all, partial(score, candidates[indices[0]]), groups)
            scores = fit_frame(rows, schema, learn, last.getExecution(), Monitor())
            for fitted_once, its_scores in zip(groups, scores, strict=True):
                values[np.array(group.places)[indices][fitted_once.places]] = its_scores
    assert plan.choose is not None
    best = plan.estimator.copy(plan.grid[plan.choose(values[None, :])]).fit(dataset)
    return Findings([Scores(values.tolist(), [], 0, [])], "unfolded", best)


def _score_all(
    score: Callable[..., list[float]], groups: list[LearnerGroup], training: TrainingData
) -> list[list[float]]:
    def work(group: LearnerGroup, rows: Rows[RawBlock]) -> list[float]:
        return score(group, replace(training, rows=rows))

    lanes = min(group.largest.max_concurrent_fits(training.data_stats) for group in groups)
    return run_concurrently(training.rows, [partial(work, group) for group in groups], lanes)
