"""Take the quickest way that gives the scores of plain refitting."""

from dataclasses import replace
from typing import Any

from pyspark.ml import Pipeline, PipelineModel, Transformer
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import DataFrame

from sparkml_course.data.columns.reader import UnknownWidth
from sparkml_course.errors import InputError
from sparkml_course.tuning.plan import Findings, Plan
from sparkml_course.tuning.refitted import search_refitting
from sparkml_course.tuning.staged import search_staged, staged_schema


def search(dataset: DataFrame, plan: Plan) -> Findings:
    if dataset.isStreaming:
        raise InputError("A model cannot be fitted on a streaming DataFrame.")
    before, last = plan.groups[0].before, plan.groups[0].last
    if len(plan.groups) == 1 and not plan.keeps_models and all(map(_is_row_by_row, before)):
        rows = PipelineModel(before).transform(dataset)
        candidates = [last.copy(setting) for setting in plan.grid]
        try:
            if schema := staged_schema(rows, candidates, plan.evaluator):
                found = search_staged(rows, plan, candidates, schema)
                if found.best_model and isinstance(plan.estimator, Pipeline):
                    return replace(found, best_model=PipelineModel([*before, found.best_model]))
                return found
        except UnknownWidth:
            pass  # a plain fit measures the vectors, and tries again
    return search_refitting(dataset, plan)


def _is_row_by_row(stage: Any) -> bool:
    """Whether it is known to learn nothing, and to make each row's output from that row alone."""
    if not isinstance(stage, Transformer) or isinstance(stage, SQLTransformer):
        return False
    return type(stage).__module__ in (
        "pyspark.ml.feature",
        "sparkml_course.transformers.polynomial",
        "sparkml_course.transformers.text",
    )
