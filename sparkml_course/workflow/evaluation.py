"""Measure a model on held-out rows, and write metrics.json and report.html."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from sparkml_course.base.nesting import gives_probabilities, value_of
from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import column, suggestion
from sparkml_course.errors import InputError
from sparkml_course.evaluation import ClassificationReport
from sparkml_course.inspection.columns import final_model
from sparkml_course.metrics import classification, regression
from sparkml_course.tuning.evaluators import is_classifier, usual_evaluator
from sparkml_course.workflow import report
from sparkml_course.workflow.labelled import Labelled
from sparkml_course.workflow.output import write_json, write_text


def check_metric(name: str | None, is_class: bool | None) -> None:
    known = [
        *classification.METRICS * (is_class is not False),
        *regression.METRICS * (not is_class),
    ]
    if name and name not in known:
        raise InputError(f"There is no such metric as '{name}' here. {suggestion(name, known)}")


def positive_label(labels: Sequence[Any], typed: str | None) -> Any:
    for label in labels if typed is not None else ():
        spellings = {str(label), str(label).lower() if isinstance(label, bool) else str(label)}
        if isinstance(label, float):
            spellings |= {f"{label:.15g}", f"{label:+.15g}"}
        if typed in spellings:
            return label
    if typed is not None:
        raise InputError(f"--positive {typed} is none of the classes {list(labels)[:20]}.")
    return None


def _default_metric(stages: Sequence[Any], count: int) -> str:
    if all(map(gives_probabilities, stages)):
        return "logLoss"
    return "areaUnderROC" if count == 2 else "accuracy"


def _evaluator(stages: Sequence[Any], labels: Sequence[Any], options: Namespace) -> Any:
    check_metric(options.metric, is_classifier(stages[0]))
    if not is_classifier(stages[0]):
        return usual_evaluator(stages[0], options.metric, stages[1:])
    metric = options.metric or _default_metric(stages, len(labels))
    evaluator = usual_evaluator(stages[0], metric, stages[1:])
    costs = value_of(stages[0], "costMatrix")
    return evaluator.setParams(
        positiveLabel=positive_label(labels, options.positive), costMatrix=costs
    )


def evaluator_for(estimators: Sequence[Any], data: Labelled, options: Namespace) -> Any:
    """One by which all of them can be judged."""
    found = data.rows.select(column(data.label)).distinct().take(1000) if data.is_class else []
    labels = [v if isinstance(v, str | bool) else float(v) for (v,) in found]
    return _evaluator(estimators, sorted(labels), options)


def judge(
    model: Any,
    test: DataFrame,
    options: Namespace,
    folder: str,
    counts: dict[str, int],
    extras: report.Extras,
    is_split: bool,
) -> dict[str, Any]:
    """A class that training lacks is an error in a test file, but only a miss after a split."""
    last = final_model(model)
    known = getattr(last, "classes", None) or list(
        map(float, range(getattr(last, "numClasses", 0)))
    )
    evaluator = _evaluator([last], known, options)
    names = (
        value_of(last, p)
        for p in ("labelCol", "weightCol", "predictionCol", "rawPredictionCol", "probabilityCol")
    )
    scored = model.transform(test)
    with derived_columns.cached(
        scored.select(*(column(n) for n in names if n in scored.columns))
    ) as scored:
        found: ClassificationReport | None = None
        if is_classifier(last):
            found = evaluator.report(scored)
            if not is_split and (strays := list(found.byClass.index[len(known) :])):
                raise InputError(
                    f"The test label {strays[0]!r} is none of the classes {known[:20]}."
                )
            figures, rows = report.unambiguous(found.metrics), found.rows
            baseline = report.constant_figures(found)
        else:
            totals = evaluator._totals(scored)
            figures, rows = evaluator._judge().figures(totals), totals.rows
            spread = float(totals.labels.variance.mean())
            baseline = {"rmse": spread**0.5, "mse": spread, "r2": 0.0}
        facts: dict[str, Any] = counts | {"testRows": rows}
        if found and found.positiveLabel is not None:
            facts["positiveLabel"] = found.positiveLabel
        findings = report.Findings(model, test, scored, evaluator, figures, baseline, facts, found)
        write_text(test.sparkSession, f"{folder}/report.html", report.page(findings, extras))
    write_json(test.sparkSession, f"{folder}/metrics.json", figures | facts)
    return {name: figures[name] for name in report.headline(figures, evaluator)} | facts


def announce(figures: dict[str, Any], options: Namespace, **others: str) -> None:
    for name, value in (figures | others).items():
        print(f"{name}: {value:.6g}" if isinstance(value, float) else f"{name}: {value}")
    print(f"report: {options.output.rstrip('/')}/report.html")
