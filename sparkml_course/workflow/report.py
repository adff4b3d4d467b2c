"""This module renders report.html, one page that needs no other file.

Jinja escapes all text, and each figure is embedded as an image, so the user's values never become
markup.
"""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from sparkml_course import plot
from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.nesting import stages_of, value_of
from sparkml_course.evaluation import ClassificationReport
from sparkml_course.inspection import permutation_importance
from sparkml_course.inspection.columns import final_model

_SCORE_METRICS = "logLoss", "areaUnderROC", "areaUnderPR", "brierScore"
_CLASS_METRICS = "accuracy", "balancedAccuracy", "precision", "recall", "fMeasure"
_HEADLINE = *_SCORE_METRICS, *_CLASS_METRICS, "rmse", "mae", "r2"
# MLlib's `f1` is weighted over all classes. Beside one class's precision and recall, it would be
# mistaken for their F1.
_CLEARER_NAMES = {"f1": "weightedFMeasure"}
_CAPTIONS = {"fMeasure": "fMeasure (F1)"}
_MAX_PERMUTED_COLUMNS, _PERMUTED_ROWS = 100, 2000


@dataclass
class ReportExtras:
    """The extras are what one job adds to the report, beside the evaluation."""

    notes: list[str] = field(default_factory=list)
    tuned: Any = None  # the validator's model, if the job searched a grid
    leaderboard: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Evaluation:
    """An evaluation holds a model, its test rows and its metrics, as the report shows them."""

    model: Any
    test: DataFrame
    scored: DataFrame
    evaluator: Any
    metrics: dict[str, float]
    baseline: dict[str, float]  # the metrics of the best constant prediction
    facts: dict[str, Any]  # the row counts and the positive label
    class_report: ClassificationReport | None  # None for a regressor


def headline_names(metrics: dict[str, float], evaluator: Any) -> list[str]:
    """Return the names of the metrics to show, starting with the evaluator's own."""
    first = evaluator.getMetricName()
    names = dict.fromkeys([_CLEARER_NAMES.get(first, first), *_HEADLINE])
    return [name for name in names if name in metrics]


def with_clear_names(metrics: dict[str, float]) -> dict[str, float]:
    """Return the metrics under the names that a job writes, which cannot be mistaken."""
    return {_CLEARER_NAMES.get(name, name): value for name, value in metrics.items()}


def _prediction_figures(evaluation: Evaluation) -> Iterator[Any]:
    class_report, evaluator = evaluation.class_report, evaluation.evaluator
    if class_report is None:
        label, prediction = evaluator.getLabelCol(), evaluator.getPredictionCol()
        yield plot.predicted_against_true(evaluation.scored, label, prediction)
        return
    if "areaUnderROC" in evaluation.metrics:
        yield from (plot.roc(class_report), plot.precision_recall(class_report))
    if "logLoss" in evaluation.metrics:
        yield plot.calibration(class_report)
    yield plot.confusion_matrix(class_report)


def _model_figures(evaluation: Evaluation, tuned: Any) -> Iterator[Any]:
    model = final_model(evaluation.model)
    if not isinstance(model, SupervisedModel):
        return
    state, is_alone = model._fitted.state, len(stages_of(evaluation.model)) == 1
    if hasattr(state, "importances"):
        yield plot.importances(model)
    elif is_alone and len(state.schema.column_names()) <= _MAX_PERMUTED_COLUMNS:
        evaluator = evaluation.evaluator
        # An area under a curve is undefined if the sample lacks a class.
        if evaluator.getMetricName().startswith("a"):
            evaluator = evaluator.copy().setMetricName("accuracy")
        table = permutation_importance(model, evaluation.test, evaluator, maxRows=_PERMUTED_ROWS)
        yield plot.importances(table)
    if hasattr(type(model), "coefficientMatrix"):
        yield plot.coefficients(model)
    if len(model.fitReport.objectiveHistory) > 2:
        yield plot.training_curve(model)
    if tuned and len(tuned.results) > 1:
        yield plot.tuning_curve(tuned)


def _image(figure: Any) -> dict[str, str]:
    data = base64.b64encode(figure.svg().encode()).decode()
    return {"title": figure.axes[0].get_title(), "data": data}


def _format_cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(bool(value)).lower()
    if isinstance(value, float):
        return f"{value:.5g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def render(evaluation: Evaluation, extras: ReportExtras) -> str:
    """Return the HTML of the report."""
    model, metrics = final_model(evaluation.model), evaluation.metrics
    names = headline_names(metrics, evaluation.evaluator)
    rows = [(_CAPTIONS.get(n, n), metrics[n], evaluation.baseline.get(n)) for n in names]
    table = pd.DataFrame(rows, columns=["Metric", "Model", "Best constant"])
    prediction_figures = list(_prediction_figures(evaluation))
    sections = [
        {"title": "On held-out rows", "table": table, "figures": prediction_figures},
        {"title": "The model", "figures": list(_model_figures(evaluation, extras.tuned))},
    ]
    if extras.leaderboard:
        table = pd.DataFrame(extras.leaderboard).drop(columns="metric")
        chart = plot.leaderboard(table, evaluation.evaluator.getMetricName())
        sections.append({"title": "Leaderboard", "table": table, "figures": [chart]})
    if extras.tuned and len(extras.tuned.results) > 1:
        sections.append({"title": "Settings tried", "table": extras.tuned.results.head(200)})
    given = [(p.name, str(v)[:1000]) for p, v in model.extractParamMap().items() if model.isSet(p)]
    sections.append({"title": "Params", "table": pd.DataFrame(given, columns=["Param", "Value"])})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"format_cell": _format_cell, "image": _image}
    title = f"{value_of(model, 'labelCol')}, predicted by a {type(model).__name__}"
    return environment.get_template("report.html").render(
        title=title, facts=evaluation.facts, notes=extras.notes, sections=sections
    )
