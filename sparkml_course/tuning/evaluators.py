"""This module makes default evaluators, and turns ours or MLlib's into metrics of staged rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.ml import evaluation as mllib

from sparkml_course.base.nesting import OUTPUT_PARAMS, gives_probabilities, stages_of, value_of
from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.errors import InputError
from sparkml_course.evaluation import ClassificationEvaluator, RegressionEvaluator
from sparkml_course.metrics.held_out import HeldOutEvaluation
from sparkml_course.models.ensemble.members import with_members_columns
from sparkml_course.tuning.default_metric import metric_params

# These metrics of MLlib have other names in our evaluator.
_OUR_NAMES = {
    "weightedTruePositiveRate": "weightedRecall",
    "truePositiveRateByLabel": "recall",
    "recallByLabel": "recall",
    "precisionByLabel": "precision",
    "fMeasureByLabel": "fMeasure",
    "falsePositiveRateByLabel": "falsePositiveRate",
}

# Both take the classes, which are known only once the rows have been read.
type EvaluationFactory = Callable[[Sequence[Any]], HeldOutEvaluation]
type _MetricFactory = Callable[[Sequence[Any]], Any]


def last_stage(estimator: Any) -> Any:
    """Return the stage that predicts. An ensemble gets the column Params that its members set."""
    return with_members_columns(stages_of(estimator)[-1])


def is_classifier(estimator: Any) -> bool:
    """Tell whether an estimator or Pipeline, of any library, predicts classes."""
    return stages_of(estimator)[-1].hasParam("rawPredictionCol")


def default_evaluator(estimator: Any, metric: str | None = None, others: Sequence[Any] = ()) -> Any:
    """Return an evaluator of the estimator's columns, which suits the `others` too.

    The default metric is a regressor's loss. For a classifier it is cross-entropy, or accuracy
    where there are no probabilities.
    """
    last = last_stage(estimator)
    if not last.hasParam("labelCol"):
        raise InputError(f"{type(last).__name__} has no label, so it needs an evaluator.")
    names = {n: value_of(last, n) for n in ("labelCol", "weightCol", "predictionCol")}
    if not is_classifier(last):
        evaluator = RegressionEvaluator(**metric_params([last, *others]), **names)
        return evaluator.setParams(metricName=metric) if metric else evaluator
    has_probability = all(map(gives_probabilities, [last, *others]))
    vector = "probabilityCol" if has_probability else "rawPredictionCol"
    metric = metric or ("logLoss" if has_probability else "accuracy")
    return ClassificationEvaluator(metricName=metric, **names, **{vector: value_of(last, vector)})


def weight_column_of(evaluator: Any) -> AuxiliaryColumn | None:
    """Return the evaluator's weight column, which need not be the estimator's."""
    name = value_of(evaluator, "weightCol")
    return AuxiliaryColumn(name, "number") if name else None


def evaluation_for(evaluator: Any, estimator: Any) -> EvaluationFactory | None:
    """Return what computes the evaluator's metric on staged rows, without a DataFrame.

    Return None unless the evaluator is a standard one that reads the estimator's label and outputs.
    """
    stage = last_stage(estimator)
    find_metric = _classification_metric if is_classifier(stage) else _regression_metric
    make = find_metric(evaluator, stage)
    if make is None or evaluator.getLabelCol() != stage.getLabelCol():
        return None
    weights = weight_column_of(evaluator)
    return lambda classes: HeldOutEvaluation(make(classes), tuple(classes), weights)


def _reads_outputs(evaluator: Any, stage: Any, *params: str) -> bool:
    return all(value_of(evaluator, name) == value_of(stage, name) for name in params)


def _regression_metric(evaluator: Any, stage: Any) -> _MetricFactory | None:
    if not _reads_outputs(evaluator, stage, "predictionCol"):
        return None
    # Types are compared exactly, here and below, since a subclass may compute anything.
    if type(evaluator) is mllib.RegressionEvaluator:
        params = {name: value_of(evaluator, name) for name in ("metricName", "throughOrigin")}
        if params["metricName"] == "r2" and weight_column_of(evaluator):
            return None  # MLlib's weighted r2 is not the usual ratio of weighted squares
        return RegressionEvaluator(**params)._make_metric
    return evaluator._make_metric if type(evaluator) is RegressionEvaluator else None


def _classification_metric(evaluator: Any, stage: Any) -> _MetricFactory | None:
    cls, reads = type(evaluator), partial(_reads_outputs, evaluator, stage)
    if cls is ClassificationEvaluator and reads(*OUTPUT_PARAMS) and not evaluator.getClasses():
        return evaluator._make_metric
    if cls is mllib.MulticlassClassificationEvaluator and reads("predictionCol", "probabilityCol"):
        name = evaluator.getMetricName()
        ours = ClassificationEvaluator(
            metricName=_OUR_NAMES.get(name, name),
            positiveLabel=evaluator.getMetricLabel() if name.endswith("ByLabel") else None,
            beta=evaluator.getBeta(),
            eps=evaluator.getEps(),
        )
        return ours._make_metric
    if cls is mllib.BinaryClassificationEvaluator:
        vectors = {stage.getRawPredictionCol(): "raw"}
        if gives_probabilities(stage):
            vectors[stage.getProbabilityCol()] = "probability"
        if ranks_by := vectors.get(evaluator.getRawPredictionCol()):
            return partial(_ranking_metric, evaluator.getMetricName(), ranks_by)
    return None


def _ranking_metric(metric: str, ranks_by: str, classes: Sequence[Any]) -> Any:
    evaluator = ClassificationEvaluator(metricName=metric)
    return replace(evaluator._make_metric(classes), ranks_by=ranks_by)
