"""Evaluators, ours or MLlib's, as judges of staged rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.ml import evaluation as mllib

from sparkml_course.base.nesting import gives_probabilities, stages_of, value_of
from sparkml_course.data.columns.schema import Holdout
from sparkml_course.errors import InputError
from sparkml_course.evaluation import ClassificationEvaluator, RegressionEvaluator
from sparkml_course.metrics.held_out import HeldOutEvaluation
from sparkml_course.models.ensemble.members import with_members_columns
from sparkml_course.tuning.default_metric import metric_params

_OUR_NAMES = {
    "weightedTruePositiveRate": "weightedRecall",
    "truePositiveRateByLabel": "recall",
    "recallByLabel": "recall",
    "precisionByLabel": "precision",
    "fMeasureByLabel": "fMeasure",
    "falsePositiveRateByLabel": "falsePositiveRate",
}
_OUTPUTS = ("predictionCol", "rawPredictionCol", "probabilityCol")


def last_stage(estimator: Any) -> Any:
    """With the columns that an ensemble takes from its members."""
    return with_members_columns(stages_of(estimator)[-1])


def is_classifier(estimator: Any) -> bool:
    return last_stage(estimator).hasParam("rawPredictionCol")


def usual_evaluator(estimator: Any, metric: str | None = None, rivals: Sequence[Any] = ()) -> Any:
    """Return an evaluator of the estimator's columns, which suits its `rivals` too.

    The default metric is a regressor's loss. For a classifier it is cross-entropy, or accuracy
    where there are no probabilities.
    """
    last = last_stage(estimator)
    if not last.hasParam("labelCol"):
        raise InputError(f"{type(last).__name__} has no label, so it needs an evaluator.")
    names = {n: value_of(last, n) for n in ("labelCol", "weightCol", "predictionCol")}
    if not is_classifier(last):
        evaluator = RegressionEvaluator(**metric_params([last, *rivals]), **names)
        return evaluator.setParams(metricName=metric) if metric else evaluator
    has_probability = all(map(gives_probabilities, [last, *rivals]))
    vector = "probabilityCol" if has_probability else "rawPredictionCol"
    metric = metric or ("logLoss" if has_probability else "accuracy")
    return ClassificationEvaluator(metricName=metric, **names, **{vector: value_of(last, vector)})


def weights_of(evaluator: Any) -> Holdout | None:
    name = value_of(evaluator, "weightCol")
    return Holdout(name, "number") if name else None


def hearing_for(
    evaluator: Any, learner: Any
) -> Callable[[Sequence[Any]], HeldOutEvaluation] | None:
    """Given the classes. None unless the evaluator reads the learner's label and outputs."""
    learner, judge = last_stage(learner), _judge_for(evaluator, last_stage(learner))
    if judge is None or evaluator.getLabelCol() != learner.getLabelCol():
        return None
    return lambda classes: HeldOutEvaluation(judge(classes), tuple(classes), weights_of(evaluator))


def _judge_for(evaluator: Any, learner: Any) -> Callable[[Sequence[Any]], Any] | None:
    kind = type(evaluator)  # a subclass may do anything

    def reads(*params: str) -> bool:
        return all(value_of(evaluator, name) == value_of(learner, name) for name in params)

    if not is_classifier(learner):
        if kind not in (RegressionEvaluator, mllib.RegressionEvaluator) or not reads(
            "predictionCol"
        ):
            return None
        if kind is RegressionEvaluator:
            return evaluator._judge
        params = {name: evaluator.getOrDefault(name) for name in ("metricName", "throughOrigin")}
        if params["metricName"] == "r2" and weights_of(evaluator):
            return None  # MLlib's is not the plain ratio of weighted squares
        return RegressionEvaluator(**params)._judge
    if kind is ClassificationEvaluator and reads(*_OUTPUTS) and not evaluator.getClasses():
        return evaluator._judge
    if kind is mllib.MulticlassClassificationEvaluator and reads("predictionCol", "probabilityCol"):
        name = evaluator.getMetricName()
        ours = ClassificationEvaluator(
            metricName=_OUR_NAMES.get(name, name),
            positiveLabel=evaluator.getMetricLabel() if name.endswith("ByLabel") else None,
            beta=evaluator.getBeta(),
            eps=evaluator.getEps(),
        )
        return ours._judge
    if kind is mllib.BinaryClassificationEvaluator:
        vectors = {learner.getRawPredictionCol(): "raw"}
        if gives_probabilities(learner):
            vectors[learner.getProbabilityCol()] = "probability"
        if ranks_by := vectors.get(evaluator.getRawPredictionCol()):
            return partial(_ranking_judge, evaluator.getMetricName(), ranks_by)
    return None


def _ranking_judge(metric: str, ranks_by: str, classes: Sequence[Any]) -> Any:
    return replace(ClassificationEvaluator(metricName=metric)._judge(classes), ranks_by=ranks_by)
