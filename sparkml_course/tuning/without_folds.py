"""This module scores settings without folds: by exact leave-one-out, or by AIC or BIC.

Each setting is fitted once on all the rows, and then scored on the executors. Ridge regression's
leave-one-out errors follow from the rows' leverages. Nearest neighbours leave each row out of its
own search.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml import Pipeline
from pyspark.sql import DataFrame

from sparkml_course.base.estimator import learners_of
from sparkml_course.core.learner import Learner, group_indices
from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.labels import find_classes
from sparkml_course.data.rows.base import Monitor, Rows
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.errors import InputError
from sparkml_course.metrics.held_out import RawScorer
from sparkml_course.models.linear.core.inference import information_criterion
from sparkml_course.models.linear.core.learners import LinearLearner, LinearRegressorLearner
from sparkml_course.models.linear.core.leave_one_out import ridge_leave_one_out
from sparkml_course.models.neighbors.core.learners import NeighborLearner
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import Squared
from sparkml_course.tuning.evaluators import evaluation_for, is_classifier
from sparkml_course.tuning.grids import LearnerGroup, learner_groups
from sparkml_course.tuning.plan import SearchPlan, SearchResult, SplitScores
from sparkml_course.tuning.staged_search import staged_schema

# This scores a group of learners, given one of their stages. A single score stands for them all.
type _Scorer = Callable[[Any, LearnerGroup, TrainingData], list[float]]


def search_by_criterion(dataset: DataFrame, plan: SearchPlan, name: str) -> SearchResult:
    """Score each setting of a linear model by its AIC or BIC on all the rows."""

    def schema_of(rows: DataFrame, stage: Any) -> TrainingSchema:
        if not any(isinstance(learner, LinearLearner) for learner in learners_of([stage])):
            raise InputError(f"{name.upper()} is for linear models, not {type(stage).__name__}.")
        return stage._schema(rows)

    def score(stage: Any, group: LearnerGroup, training: TrainingData) -> list[float]:
        learner = group.largest
        assert isinstance(learner, LinearLearner)
        state = learner.fit(*learner.prepare(training)).state
        return [information_criterion(learner.likelihood_problem(training), state, name)]

    return _search(dataset, plan, schema_of, score)


def search_leaving_one_out(dataset: DataFrame, plan: SearchPlan) -> SearchResult:
    """Score each setting by predicting every row from all the others, with one fit."""

    def schema_of(rows: DataFrame, stage: Any) -> TrainingSchema:
        if not any(map(_has_leave_one_out, learners_of([stage]))):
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
    return _search(dataset, plan, schema_of, partial(_leave_one_out_scores, plan.evaluator))


def _has_leave_one_out(learner: Learner) -> bool:
    is_ridge = isinstance(learner, LinearRegressorLearner) and isinstance(learner.loss(), Squared)
    return is_ridge or isinstance(learner, NeighborLearner)


def _leave_one_out_scores(
    evaluator: Any, stage: Any, group: LearnerGroup, training: TrainingData
) -> list[float]:
    learner, decisions = group.largest, group.decisions
    state: State
    predict: RawScorer
    if training.data_stats.rows < 2:
        raise InputError("Leave-one-out needs two rows or more.")
    classes = find_classes(training.data_stats) if is_classifier(stage) else ()
    if isinstance(learner, LinearLearner):
        state, predict = ridge_leave_one_out(training, learner.settings_for(training))
        decisions = decisions[:1]
    else:
        training = replace(training, rows=training.rows.map_blocks(_with_ids))
        state = learner.fit(*learner.prepare(training, classes)).state
        predict = partial(_scores_from_other_rows, group.options)
    evaluation = evaluation_for(evaluator, stage)(classes)  # type: ignore[misc]
    totals = evaluation.totals(training.rows, state, predict, decisions)
    return list(map(evaluation.metric.value, totals))


def _with_ids(block: RawBlock) -> RawBlock:
    """Give rows without ids their keys as ids, so that none is taken for its own neighbour."""
    ids = pa.array(block.key.view(np.int64)) if block.ids is None else block.ids
    return replace(block, ids=ids)


def _scores_from_other_rows(votes: Sequence[Any], state: Any, block: RawBlock) -> list[Any]:
    return state.submodel_scores_without(block.features, block.ids, votes)


def _search(
    dataset: DataFrame,
    plan: SearchPlan,
    schema_of: Callable[[DataFrame, Any], TrainingSchema],
    score: _Scorer,
) -> SearchResult:
    """Score every setting. Those with the same earlier stages and columns share one reading."""
    scores = np.zeros(len(plan.grid))
    for group in plan.groups:
        rows = Pipeline(stages=group.before).fit(dataset).transform(dataset)
        stages = [group.last.copy(plan.grid[index]) for index in group.indices]
        for schema, indices in group_indices(schema_of(rows, stage) for stage in stages).items():
            learn = partial(_score_stages, score, [stages[index] for index in indices])
            in_grid = [group.indices[index] for index in indices]
            scores[in_grid] = fit_frame(rows, schema, learn, group.last.getExecution(), Monitor())
    by_split = [SplitScores(scores.tolist())]
    return SearchResult(by_split, "unfolded", plan.refit(dataset, by_split))


def _score_stages(score: _Scorer, stages: Sequence[Any], training: TrainingData) -> Array:
    """Return a score for each of some stages that read the same rows."""

    def score_group(group: LearnerGroup, rows: Rows[RawBlock]) -> None:
        scores[group.indices] = score(stages[0], group, replace(training, rows=rows))

    groups, scores = learner_groups(learners_of(stages)), np.zeros(len(stages))
    limit = min(group.largest.max_concurrent_fits(training.data_stats) for group in groups)
    run_concurrently(training.rows, [partial(score_group, group) for group in groups], limit)
    return scores
