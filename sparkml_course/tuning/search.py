"""This module picks the quickest search that gives the scores of refitting on each split."""

from contextlib import suppress
from typing import Any

from pyspark.ml import Pipeline, PipelineModel, Transformer
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import DataFrame

from sparkml_course.data.columns.features_from_arrow import UnknownWidth
from sparkml_course.errors import InputError
from sparkml_course.tuning.plan import SearchPlan, SearchResult
from sparkml_course.tuning.refit_search import search_refitting
from sparkml_course.tuning.staged_search import search_staged, staged_schema


def search(dataset: DataFrame, plan: SearchPlan) -> SearchResult:
    """Score the plan's settings on each split, and fit the chosen one on all the rows."""
    if dataset.isStreaming:
        raise InputError("A model cannot be fitted on a streaming DataFrame.")
    before, last = plan.groups[0].before, plan.groups[0].last
    if len(plan.groups) == 1 and not plan.keeps_models and all(map(_is_row_by_row, before)):
        rows = PipelineModel(before).transform(dataset)
        candidates = [last.copy(setting) for setting in plan.grid]
        with suppress(UnknownWidth):  # an ordinary fit measures the vectors, and tries again
            if schema := staged_schema(rows, candidates, plan.evaluator):
                result = search_staged(rows, plan, candidates, schema)
                if result.best_model and isinstance(plan.estimator, Pipeline):
                    return result._replace(best_model=PipelineModel([*before, result.best_model]))
                return result
    return search_refitting(dataset, plan)


def _is_row_by_row(stage: Any) -> bool:
    """Tell whether a stage is known to learn nothing, and to transform each row by itself."""
    if not isinstance(stage, Transformer) or isinstance(stage, SQLTransformer):
        return False
    return type(stage).__module__ in (
        "pyspark.ml.feature",
        "sparkml_course.transformers.polynomial",
        "sparkml_course.transformers.text",
    )
