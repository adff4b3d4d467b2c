"""report.html: one page that needs nothing else. Jinja escapes all text, and figures are images."""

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

_HEADLINE = (
    "logLoss",
    "areaUnderROC",
    "areaUnderPR",
    "brierScore",
    "accuracy",
    "balancedAccuracy",
    "precision",
    "recall",
    "fMeasure",
    "rmse",
    "mae",
    "r2",
)
# MLlib's `f1` weights every class, but beside one class's precision and recall passes for theirs.
_CLEARER_NAMES = {"f1": "weightedFMeasure"}
_CAPTIONS = {"fMeasure": "fMeasure (F1)"}
_MAX_PERMUTED_COLUMNS, _PERMUTED_ROWS = 100, 2000


@dataclass
class Extras:
    """What a job adds to the page."""

    notes: list[str] = field(default_factory=list)
    tuned: Any = None
    leaderboard: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Findings:
    model: Any
    test: DataFrame
    scored: DataFrame
    evaluator: Any
    figures: dict[str, float]
    baseline: dict[str, float]
    facts: dict[str, Any]
    of_classes: ClassificationReport | None


def headline(figures: dict[str, float], evaluator: Any) -> list[str]:
    first = evaluator.getMetricName()
    names = dict.fromkeys([_CLEARER_NAMES.get(first, first), *_HEADLINE])
    return [name for name in names if name in figures]


def unambiguous(figures: dict[str, float]) -> dict[str, float]:
    """The figures that a job writes, under names that cannot be mistaken."""
    return {_CLEARER_NAMES.get(name, name): value for name, value in figures.items()}


def constant_figures(found: ClassificationReport) -> dict[str, float]:
    """Of the best prediction that ignores the features: the held-out rows' own shares."""
    weights = found.byClass["weight"]
    shares = weights[weights > 0] / weights.sum()
    figures = {
        "logLoss": -shares @ np.log(shares),
        "brierScore": (1 - shares @ shares) / (2 if len(weights) == 2 else 1),
        "accuracy": shares.max(),
        "balancedAccuracy": 1 / len(shares),
    }
    if found.positiveLabel is not None:
        figures |= {"areaUnderROC": 0.5, "areaUnderPR": dict(shares).get(found.positiveLabel, 0.0)}
    return figures


def _of_predictions(findings: Findings) -> Iterator[Any]:
    found, evaluator = findings.of_classes, findings.evaluator
    if found is None:
        yield plot.predicted_against_true(
            findings.scored, evaluator.getLabelCol(), evaluator.getPredictionCol()
        )
        return
    if "areaUnderROC" in findings.figures:
        yield from (plot.roc(found), plot.precision_recall(found))
    if "logLoss" in findings.figures:
        yield plot.calibration(found)
    yield plot.confusion_matrix(found)


def _of_model(findings: Findings, tuned: Any) -> Iterator[Any]:
    model = final_model(findings.model)
    if not isinstance(model, SupervisedModel):
        return
    state = model._fitted.state
    if hasattr(state, "importances"):
        yield plot.importances(model)
    elif (
        len(state.schema.column_names()) <= _MAX_PERMUTED_COLUMNS
        and len(stages_of(findings.model)) == 1
    ):
        ranked = findings.evaluator.getMetricName().startswith("a")  # a sample may lack a class
        evaluator = (
            findings.evaluator
            if not ranked
            else findings.evaluator.copy().setMetricName("accuracy")
        )
        yield plot.importances(
            permutation_importance(model, findings.test, evaluator, maxRows=_PERMUTED_ROWS)
        )
    if hasattr(type(model), "coefficientMatrix"):
        yield plot.coefficients(model)
    if len(model.fitReport.objectiveHistory) > 2:
        yield plot.training_curve(model)
    if tuned and len(tuned.results) > 1:
        yield plot.tuning_curve(tuned)


def _image(figure: Any) -> dict[str, str]:
    return {
        "title": figure.axes[0].get_title(),
        "data": base64.b64encode(figure.svg().encode()).decode(),
    }


def _shown(value: Any) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(bool(value)).lower()
    return (
        f"{value:.5g}"
        if isinstance(value, float)
        else f"{value:,}"
        if isinstance(value, int)
        else str(value)
    )


def page(findings: Findings, extras: Extras) -> str:
    model, figures = final_model(findings.model), findings.figures
    names = headline(figures, findings.evaluator)
    metrics = pd.DataFrame(
        [(_CAPTIONS.get(n, n), figures[n], findings.baseline.get(n)) for n in names],
        columns=["Metric", "Model", "Best constant"],
    )
    sections = [
        {"title": "On held-out rows", "table": metrics, "figures": list(_of_predictions(findings))},
        {"title": "The model", "figures": list(_of_model(findings, extras.tuned))},
    ]
    if extras.leaderboard:
        table = pd.DataFrame(extras.leaderboard)
        chart = plot.leaderboard(table, findings.evaluator.getMetricName())
        sections.append(
            {"title": "Leaderboard", "table": table.drop(columns="metric"), "figures": [chart]}
        )
    if extras.tuned and len(extras.tuned.results) > 1:
        sections.append({"title": "Settings tried", "table": extras.tuned.results.head(200)})
    given = [(param.name, str(value)[:1000]) for param, value in model._paramMap.items()]
    sections.append({"title": "Params", "table": pd.DataFrame(given, columns=["Param", "Value"])})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"shown": _shown, "image": _image}
    title = f"{value_of(model, 'labelCol')}, predicted by a {type(model).__name__}"
    return environment.get_template("report.html").render(
        title=title, facts=findings.facts, notes=extras.notes, sections=sections
    )
