"""Search a grid of any estimator, on a DataFrame for each split.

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
from sparkml_course.base.subsets import Subset
from sparkml_course.data.columns.schema import Holdout, Target, TrainingSchema
from sparkml_course.data.folds import FoldPlan, Folds, Split
from sparkml_course.data.labels import find_classes
from sparkml_course.data.rows.base import Monitor
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames import columns, derived_columns
from sparkml_course.engine.frames.columns import KEY
from sparkml_course.engine.frames.identity import with_positions
from sparkml_course.models.ensemble.members import can_share_rows
from sparkml_course.tuning.evaluators import last_stage
from sparkml_course.tuning.grids import StageGroup
from sparkml_course.tuning.plan import Findings, Plan, Scores
from sparkml_course.tuning.staged import search_staged, staged_schema

PART, _DRAW, _SIDE = (f"__sparkml_course_{name}" for name in ("part", "draw", "side"))
_BY_SIDE = Folds(FoldPlan(2, column=Holdout(_SIDE, "number")), np.arange(2), np.arange(2))


def with_keys_for(dataset: DataFrame, plan: Plan, is_snapshot: bool) -> DataFrame:
    if plan.folding.column and not plan.shares:  # no draw follows the keys, so spare any shuffle
        return derived_columns.with_nothing(with_positions(dataset))
    return derived_columns.with_keys(dataset, plan.id_name, is_snapshot)


def with_parts(keyed: DataFrame, plan: Plan) -> tuple[DataFrame, Folds]:
    """With each row's part in `PART`: the one that a staged search would give it."""
    first = Pipeline(stages=[*plan.groups[0].before, plan.groups[0].last])
    label = label_source(first, keyed.columns) if plan.stratifies else None
    target = (
        columns.target_of(keyed, label, True)
        if label
        else Target(derived_columns.NOTHING, "number", False)
    )
    weight = value_of(last_stage(first), "weightCol")
    schema = TrainingSchema(
        derived_columns.NO_FEATURES,
        target,
        weight if weight in keyed.columns else None,
        plan.id_name or KEY,
    )
    schema = schema.carrying(plan.folding.column)

    def cut(training: TrainingData) -> Folds:
        strata = find_classes(training.data_stats) if label else ()
        return replace(plan.folding, strata=strata).cut(training, may_trust_chance=True)

    folds = fit_frame(keyed, schema, cut, "auto", Monitor())
    parted = derived_columns.with_part(keyed, PART, schema, folds)
    return (
        derived_columns.with_number(parted, _DRAW, schema, folds.draws) if plan.shares else parted
    ), folds


def label_source(estimator: Any, available: Sequence[str]) -> str | None:
    """The input's column of classes, which an earlier stage may have numbered."""
    name = value_of(last_stage(estimator), "labelCol")
    for stage in stages_of(estimator)[:-1]:
        if isinstance(stage, StringIndexer | StringIndexerModel):
            sources = value_of(stage, "inputCols") or [value_of(stage, "inputCol")]
            made = value_of(stage, "outputCols") or [stage.getOutputCol()]
            name = dict(zip(made, sources, strict=True)).get(name, name)
        elif isinstance(stage, RFormula) and stage.getLabelCol() == name and name not in available:
            name = stage.getFormula().partition("~")[0].strip()
    return next((own for own in available if own.lower() == str(name).lower()), None)


def search_refitting(dataset: DataFrame, plan: Plan) -> Findings:
    with derived_columns.cached(with_keys_for(dataset, plan, is_snapshot=True)) as keyed:
        parted, folds = with_parts(keyed, plan)
        found = [_try_split(parted, plan, split) for split in plan.splits(folds)]
    if not plan.choose:
        return Findings(found, "refitted")
    best = plan.grid[plan.choose(np.array([scores.held_out for scores in found]))]
    return Findings(found, "refitted", plan.estimator.copy(best).fit(dataset))


def _try_split(parted: DataFrame, plan: Plan, split: Split) -> Scores:
    """Training rows see no held-out row. Held-out rows see those too, but no later period."""
    is_trained, is_judged = F.col(PART).isin(list(split.trained)), F.col(PART) == split.judged
    is_drawn = F.col(_DRAW) < split.share if plan.shares else F.lit(True)
    ours = PART, _DRAW, KEY, derived_columns.NOTHING
    train = Subset.of(parted.where(is_trained), is_drawn, ours)
    test = Subset.of(parted.where(is_trained | is_judged), is_judged, ours)
    found = Scores([0.0] * len(plan.grid), [0.0] * len(plan.grid), 0, [None] * len(plan.grid))
    with derived_columns.cached(train.rows) as trained, derived_columns.cached(test.rows) as judged:
        train, test = replace(train, rows=trained), replace(test, rows=judged)
        for group in plan.groups:
            own_plan = replace(plan, grid=[plan.grid[place] for place in group.places], choose=None)
            scores = _try_last_stage(train, test, own_plan, group)
            for number, place in enumerate(group.places):
                for mine, theirs in zip(
                    (*found[:2], found.models), (*scores[:2], scores.models), strict=True
                ):
                    mine[place] = theirs[number] if theirs else None
        return found._replace(training_rows=trained.count() if plan.shares else 0)


def _try_last_stage(train: Subset, test: Subset, plan: Plan, group: StageGroup) -> Scores:
    """The plan's grid holds the settings of the group."""
    fitted = train.fit(group.before)
    rows = train.transformed(fitted)
    if can_share_rows(group.last) and not (plan.keeps_models or plan.shares):
        candidates = [group.last.copy(setting) for setting in plan.grid]
        judged = test.transformed(fitted)
        both = rows.withColumn(_SIDE, F.lit(1)).unionByName(judged.withColumn(_SIDE, F.lit(0)))
        both = both.select(
            *(columns.column(f.name).alias(f.name, metadata=f.metadata) for f in rows.schema),
            _SIDE,
        )
        if schema := staged_schema(both, candidates, plan.evaluator):
            return search_staged(both, plan, candidates, schema, _BY_SIDE).by_split[0]
    models = group.last.fitMultiple(rows, plan.grid)

    def judge(_: int) -> tuple[int, float, float, Any]:
        place, model = next(models)
        stages = [*fitted, model.copy(plan.grid[place])]
        held_out = plan.evaluator.evaluate(test.transformed(stages))
        trained = plan.evaluator.evaluate(train.transformed(stages)) if plan.shares else held_out
        whole = PipelineModel([*fitted, model]) if isinstance(plan.estimator, Pipeline) else model
        return place, held_out, trained, whole if plan.keeps_models else None

    turns = range(len(plan.grid))
    if plan.parallelism > 1:
        with ThreadPoolExecutor(plan.parallelism) as pool:
            results = list(pool.map(inheritable_thread_target(rows.sparkSession)(judge), turns))
    else:
        results = list(map(judge, turns))
    _, held_out, trained, kept = map(list, zip(*sorted(results, key=lambda r: r[0]), strict=True))
    return Scores(held_out, trained, 0, kept)
