"""This module chooses a job's evaluator, evaluates a model, and writes the results."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from sparkml_course.base.nesting import gives_probabilities, value_of
from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import column, suggestion
from sparkml_course.engine.runtime.files import HadoopPath
from sparkml_course.errors import InputError
from sparkml_course.inspection.columns import final_model
from sparkml_course.metrics import classification, regression
from sparkml_course.metrics.classification import baseline_metrics
from sparkml_course.tuning.evaluators import default_evaluator, is_classifier
from sparkml_course.workflow import report
from sparkml_course.workflow.labeled import LabeledData
from sparkml_course.workflow.output import write_json

_EVALUATED_COLUMNS = "labelCol", "weightCol", "predictionCol", "rawPredictionCol", "probabilityCol"


def check_metric(name: str | None, is_class: bool | None) -> None:
    """Refuse a metric that the task lacks. `is_class` is None if the task is not yet known."""
    known = [] if is_class is False else list(classification.METRICS)
    known += [] if is_class else regression.METRICS
    if name and name not in known:
        raise InputError(f"There is no such metric as '{name}' here. {suggestion(name, known)}")


def _positive_label(labels: Sequence[Any], text: str | None) -> Any:
    """Return the class that the text of `--positive` spells, or None without that option."""
    if text is None:
        return None
    for label in labels:
        spellings = {str(label), str(label).lower() if isinstance(label, bool) else str(label)}
        if isinstance(label, float):
            spellings |= {f"{label:.15g}", f"{label:+.15g}"}
        if text in spellings:
            return label
    raise InputError(f"--positive {text} is none of the classes {list(labels)[:20]}.")


def _default_metric(stages: Sequence[Any], class_count: int) -> str:
    if all(map(gives_probabilities, stages)):
        return "logLoss"
    return "areaUnderROC" if class_count == 2 else "accuracy"


def _evaluator(stages: Sequence[Any], labels: Sequence[Any], options: Namespace) -> Any:
    check_metric(options.metric, is_classifier(stages[0]))
    if not is_classifier(stages[0]):
        return default_evaluator(stages[0], options.metric, stages[1:])
    metric = options.metric or _default_metric(stages, len(labels))
    evaluator = default_evaluator(stages[0], metric, stages[1:])
    positive, costs = _positive_label(labels, options.positive), value_of(stages[0], "costMatrix")
    return evaluator.setParams(positiveLabel=positive, costMatrix=costs)


def evaluator_for(estimators: Sequence[Any], data: LabeledData, options: Namespace) -> Any:
    """Return an evaluator that suits all the estimators, with the job's metric."""
    rows = data.rows.select(column(data.label)).distinct().take(1000) if data.is_class else []
    labels = [label if isinstance(label, str | bool) else float(label) for (label,) in rows]
    return _evaluator(estimators, sorted(labels), options)


def evaluate_model(
    model: Any,
    test: DataFrame,
    options: Namespace,
    folder: str,
    counts: dict[str, int],
    extras: report.ReportExtras,
    is_split: bool,
) -> dict[str, Any]:
    """Write metrics.json and report.html to `folder`, and return the headline metrics and counts.

    `is_split` says that the job split off the test rows itself. A class that training lacks then
    counts as a wrong prediction, whereas in the user's own test file it is an error.
    """
    last = final_model(model)
    classes = getattr(last, "classes", None) or [*map(float, range(getattr(last, "numClasses", 0)))]
    evaluator = _evaluator([last], classes, options)
    scored = model.transform(test)
    names = (value_of(last, param) for param in _EVALUATED_COLUMNS)
    scored = scored.select(*(column(name) for name in names if name in scored.columns))
    facts: dict[str, Any] = dict(counts)
    with derived_columns.cached(scored) as scored:
        if class_report := evaluator.report(scored) if is_classifier(last) else None:
            if not is_split and (unseen := list(class_report.byClass.index[len(classes) :])):
                raise InputError(
                    f"The test label {unseen[0]!r} is none of the classes {classes[:20]}."
                )
            metrics = report.with_clear_names(class_report.metrics)
            class_weights, facts["testRows"] = class_report.byClass["weight"], class_report.rows
            baseline = baseline_metrics(class_weights.to_dict(), class_report.positiveLabel)
            if class_report.positiveLabel is not None:
                facts["positiveLabel"] = class_report.positiveLabel
        else:
            totals = evaluator._totals(scored)
            metrics, facts["testRows"] = evaluator._make_metric().all_values(totals), totals.rows
            variance = float(totals.labels.variance.mean())
            baseline = {"rmse": variance**0.5, "mse": variance, "r2": 0.0}
        result = report.Evaluation(
            model, test, scored, evaluator, metrics, baseline, facts, class_report
        )
        page = report.render(result, extras)
    HadoopPath(test.sparkSession, f"{folder}/report.html").write_text(page)
    write_json(test.sparkSession, f"{folder}/metrics.json", metrics | facts)
    return {name: metrics[name] for name in report.headline_names(metrics, evaluator)} | facts


def print_summary(summary: dict[str, Any], options: Namespace, **others: str) -> None:
    """Print the summary and any other lines, and then the path of the report."""
    for name, value in (summary | others).items():
        print(f"{name}: {value:.6g}" if isinstance(value, float) else f"{name}: {value}")
    print(f"report: {options.output.rstrip('/')}/report.html")
