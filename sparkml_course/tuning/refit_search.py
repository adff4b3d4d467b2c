"""This module searches a grid of any estimator, by making a DataFrame for each split.

Stages before the last are fitted on each split's training rows, once for all the settings that
leave them alike. If the last stage is ours, its settings then share one reading of that split.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark import inheritable_thread_target
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import RFormula, StringIndexer, StringIndexerModel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.base.nesting import stages_of, value_of
from sparkml_course.base.selected_rows import SelectedRows
from sparkml_course.data.columns.schema import AuxiliaryColumn, Target, TrainingSchema
from sparkml_course.data.folds import FoldPlan, Folds, TrainTestSplit
from sparkml_course.data.labels import find_classes
from sparkml_course.data.rows.base import Monitor
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames import columns, derived_columns
from sparkml_course.engine.frames.columns import KEY
from sparkml_course.engine.frames.derived_columns import cached
from sparkml_course.engine.frames.row_keys import with_positions
from sparkml_course.models.ensemble.members import can_share_rows
from sparkml_course.tuning.evaluators import last_stage
from sparkml_course.tuning.grids import StageGroup
from sparkml_course.tuning.plan import SearchPlan, SearchResult, SplitScores
from sparkml_course.tuning.staged_search import search_staged, staged_schema

FOLD, _DRAW, _SIDE = (f"__sparkml_course_{name}" for name in ("part", "draw", "side"))
# A staged search of one split takes these folds: `_SIDE` is 1 in training rows, 0 in held-out ones.
_BY_SIDE = Folds(FoldPlan(2, column=AuxiliaryColumn(_SIDE, "number")), np.arange(2), np.arange(2))

# A trial is one setting's held-out score, its training score, and its model if that is kept.
type _Trial = tuple[float, float, Any]


def with_keys_for(dataset: DataFrame, plan: SearchPlan, is_snapshot: bool) -> DataFrame:
    """Add the row keys from which the plan's folds are drawn."""
    if plan.fold_plan.column and not plan.fractions:  # no draw follows the keys, so avoid a shuffle
        return derived_columns.with_placeholder(with_positions(dataset))
    return derived_columns.with_keys(dataset, plan.id_name, is_snapshot)


def with_folds(keyed: DataFrame, plan: SearchPlan) -> tuple[DataFrame, Folds]:
    """Add the column `FOLD`, with the fold that a staged search would give each row."""
    first = Pipeline(stages=[*plan.groups[0].before, plan.groups[0].last])
    target = Target(derived_columns.PLACEHOLDER, "number", False)
    if label := plan.stratifies and label_source(first, keyed.columns):
        target = columns.target_of(keyed, label, True)
    weight = value_of(last_stage(first), "weightCol")
    weight = weight if weight in keyed.columns else None
    schema = TrainingSchema(derived_columns.NO_FEATURES, target, weight, plan.id_name or KEY)
    schema = schema.with_auxiliary(plan.fold_plan.column)

    def find_folds(training: TrainingData) -> Folds:
        strata = find_classes(training.data_stats) if label else ()
        return replace(plan.fold_plan, strata=strata).make_folds(training, may_skip_counting=True)

    folds = fit_frame(keyed, schema, find_folds, "auto", Monitor())
    rows = derived_columns.with_fold(keyed, FOLD, schema, folds)
    if plan.fractions:
        rows = derived_columns.with_numeric_column(rows, _DRAW, schema, folds.subsample_draws)
    return rows, folds


def label_source(estimator: Any, available: Sequence[str]) -> str | None:
    """Return the input column that holds the classes, which an earlier stage may index."""
    name = value_of(last_stage(estimator), "labelCol")
    for stage in stages_of(estimator)[:-1]:
        if isinstance(stage, StringIndexer | StringIndexerModel):
            inputs = value_of(stage, "inputCols") or [value_of(stage, "inputCol")]
            outputs = value_of(stage, "outputCols") or [stage.getOutputCol()]
            name = dict(zip(outputs, inputs, strict=True)).get(name, name)
        elif isinstance(stage, RFormula) and stage.getLabelCol() == name and name not in available:
            name = stage.getFormula().partition("~")[0].strip()
    return next((column for column in available if column.lower() == str(name).lower()), None)


def search_refitting(dataset: DataFrame, plan: SearchPlan) -> SearchResult:
    """Score the settings on a DataFrame for each split, and fit the chosen one on all the rows."""
    with cached(with_keys_for(dataset, plan, is_snapshot=True)) as keyed:
        rows, folds = with_folds(keyed, plan)
        by_split = [_score_split(rows, plan, split) for split in plan.splits(folds)]
    return SearchResult(by_split, "refitted", plan.refit(dataset, by_split))


def _score_split(rows: DataFrame, plan: SearchPlan, split: TrainTestSplit) -> SplitScores:
    """Score every setting on one split.

    A stage that makes lags sees only training rows while it transforms those. For held-out rows it
    sees the training rows too, but no later period.
    """
    in_train, in_test = F.col(FOLD).isin(list(split.training_folds)), F.col(FOLD) == split.test_fold
    is_drawn = F.col(_DRAW) < split.fraction if plan.fractions else F.lit(True)
    added_columns = FOLD, _DRAW, KEY, derived_columns.PLACEHOLDER
    train = SelectedRows.of(rows.where(in_train), is_drawn, added_columns)
    test = SelectedRows.of(rows.where(in_train | in_test), in_test, added_columns)
    trials: dict[int, _Trial] = {}
    with cached(train.rows) as train_rows, cached(test.rows) as test_rows:
        train, test = replace(train, rows=train_rows), replace(test, rows=test_rows)
        for group in plan.groups:
            trials |= zip(group.indices, _score_group(train, test, plan, group), strict=True)
        row_count = train.rows.count() if plan.fractions else 0
    scores, training_scores, models = zip(*(trials[i] for i in sorted(trials)), strict=True)
    return SplitScores(list(scores), training_scores, row_count, models)


def _score_group(
    train: SelectedRows, test: SelectedRows, plan: SearchPlan, group: StageGroup
) -> list[_Trial]:
    """Fit the earlier stages once, and return a trial for each of the group's settings."""
    grid, fitted = [plan.grid[index] for index in group.indices], train.fit(group.before)
    rows = train.transformed(fitted)
    if can_share_rows(group.last) and not (plan.keeps_models or plan.fractions):
        candidates = [group.last.copy(setting) for setting in grid]
        both = _union_of_sides(rows, test.transformed(fitted))
        if schema := staged_schema(both, candidates, plan.evaluator):
            result = search_staged(both, replace(plan, choose=None), candidates, schema, _BY_SIDE)
            return [(score, score, None) for score in result.by_split[0].held_out]
    models, trials = group.last.fitMultiple(rows, grid), dict[int, _Trial]()

    def score_next_model(_: object) -> None:
        index, model = next(models)  # in any order
        stages = [*fitted, model.copy(grid[index])]
        score = plan.evaluator.evaluate(test.transformed(stages))
        on_train = plan.evaluator.evaluate(train.transformed(stages)) if plan.fractions else score
        model = PipelineModel([*fitted, model]) if isinstance(plan.estimator, Pipeline) else model
        trials[index] = score, on_train, model if plan.keeps_models else None

    if plan.parallelism > 1:
        with ThreadPoolExecutor(plan.parallelism) as pool:
            list(pool.map(inheritable_thread_target(rows.sparkSession)(score_next_model), grid))
    else:
        for setting in grid:
            score_next_model(setting)
    return [trials[index] for index in range(len(grid))]


def _union_of_sides(train: DataFrame, test: DataFrame) -> DataFrame:
    """Return both sets of rows, marked in `_SIDE`, with the training columns' metadata."""
    both = train.withColumn(_SIDE, F.lit(1)).unionByName(test.withColumn(_SIDE, F.lit(0)))
    originals = (columns.column(f.name).alias(f.name, metadata=f.metadata) for f in train.schema)
    return both.select(*originals, _SIDE)
