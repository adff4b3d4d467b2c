"""This module has evaluators that compute all their metrics in one pass over the predictions.

MLlib's other evaluators are re-exported unchanged. The arithmetic is in `metrics/`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.evaluation import (
    BinaryClassificationEvaluator,
    ClusteringEvaluator,
    Evaluator,
    MulticlassClassificationEvaluator,
    MultilabelClassificationEvaluator,
    RankingEvaluator,
)
from pyspark.sql import DataFrame

from sparkml_course.base import checks, pyspark_bases
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.nesting import value_of
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.persistence import Persistent
from sparkml_course.engine.evaluation import evaluate_frame
from sparkml_course.engine.frames.columns import check_frame, column, find_field
from sparkml_course.engine.frames.scoring import classes_of
from sparkml_course.errors import InputError
from sparkml_course.metrics import classification, regression
from sparkml_course.metrics.classification import ClassificationMetric, ClassificationTotals
from sparkml_course.metrics.predictions import NO_ROWS_MESSAGE, PredictionBatch
from sparkml_course.metrics.regression import RegressionMetric

__all__ = [
    "BinaryClassificationEvaluator",
    "ClassificationEvaluator",
    "ClassificationReport",
    "ClusteringEvaluator",
    "Evaluator",
    "MulticlassClassificationEvaluator",
    "MultilabelClassificationEvaluator",
    "RankingEvaluator",
    "RegressionEvaluator",
]


def _check_label(value: Any) -> Any:
    value = np.asarray(value).item()
    return value if isinstance(value, str | bool) else Number()(value)


class _Evaluator(Persistent, pyspark_bases.Evaluator):
    """This base class declares the columns that both evaluators read."""

    labelCol: TypedParam[str] = declare(
        default="label", check=checks.text, doc="The column of true values."
    )
    predictionCol: TypedParam[str] = declare(
        default="prediction", check=checks.text, doc="The column of predicted values."
    )
    weightCol: TypedParam[str | None] = declare(
        default=None, check=checks.text, doc="The column of row weights. If unset, each is one."
    )

    def _columns(self) -> dict[str, str | None]:
        """Return the column for each field of a `PredictionBatch`."""
        names = {"label": "labelCol", "prediction": "predictionCol", "w": "weightCol"}
        return {role: value_of(self, name) for role, name in names.items()}


class RegressionEvaluator(_Evaluator):
    """This evaluator measures a regressor's predictions, as MLlib's does.

    It also takes array labels, and `metrics` returns all the usual metrics from one pass.

    >>> frame = spark.createDataFrame([(1.0, 2.0), (5.0, 4.0)], ["label", "prediction"])
    >>> RegressionEvaluator().evaluate(frame), RegressionEvaluator().metrics(frame)["r2"]
    (1.0, 0.75)
    """

    metricName: TypedParam[str] = declare(
        default="rmse",
        check=OneOf(*regression.METRICS),
        doc=f"One of {', '.join(regression.METRICS)}.",
    )
    throughOrigin: TypedParam[bool] = declare(
        default=False, check=checks.flag, doc="Whether r2 is about zero, not about the mean."
    )
    quantile: TypedParam[float] = declare(
        default=0.5, check=Number(0, 1), doc="The quantile that pinballLoss evaluates."
    )
    epsilon: TypedParam[float] = declare(
        default=1.0,
        check=Number(0, above_low=True),
        doc="The error at which huberLoss becomes linear, or up to which epsilonInsensitiveLoss "
        "is zero.",
    )

    def isLargerBetter(self) -> bool:
        """Return whether a larger value of `metricName` is better, as it is for r2 and var."""
        return self._value(self.metricName) in ("r2", "var")

    def metrics(self, dataset: DataFrame) -> dict[str, float]:
        """Return rmse, mse, mae, var and `metricName` by name, and r2 if the label varies."""
        return self._make_metric().all_values(self._totals(dataset))

    def _make_metric(self, classes: Sequence[Any] = ()) -> RegressionMetric:
        """Return the Spark-free metric. `classes` is unused, but tuning passes it to both kinds."""
        names = "metricName", "throughOrigin", "quantile", "epsilon"
        return RegressionMetric(*(value_of(self, name) for name in names))

    def _totals(self, dataset: DataFrame) -> regression.RegressionTotals:
        frame, metric = check_frame(dataset), self._make_metric()
        return evaluate_frame(frame, metric, PredictionBatch, self._columns(), is_class=False)

    def _evaluate(self, dataset: DataFrame) -> float:
        return self._make_metric().value(self._totals(dataset))


@dataclass(frozen=True)
class ClassificationReport:
    """A classification report holds all that one pass over the predictions tells.

    `ClassificationEvaluator.report` returns it. Its tables are pandas DataFrames.
    """

    _metric: ClassificationMetric
    _totals: ClassificationTotals

    @property
    def rows(self) -> int:
        """The number of rows that were evaluated."""
        return self._totals.rows

    @property
    def metrics(self) -> dict[str, float]:
        """Every metric that the model's outputs allow, by name."""
        return self._metric.all_values(self._totals)

    @property
    def positiveLabel(self) -> Any:
        """The class that precision, recall and the curves refer to, or None if there is none."""
        labels = self._metric.classes or self._metric.confusion(self._totals)[0]
        index = self._metric.positive_index(labels)
        return None if index is None else labels[index]

    @property
    def confusionMatrix(self) -> pd.DataFrame:
        """The weight of the rows, with a row for each label and a column for each prediction."""
        labels, confusion = self._metric.confusion(self._totals)
        axes = (pd.Index(labels, name=name) for name in ("label", "prediction"))
        return pd.DataFrame(confusion.weights, *axes)

    @property
    def byClass(self) -> pd.DataFrame:
        """The precision, recall, f1 and weight of each class."""
        labels, matrix = self._metric.confusion(self._totals)
        columns = {"precision": matrix.precision, "recall": matrix.recall, "f1": matrix.f_measure()}
        columns["weight"] = matrix.weights.sum(axis=1)
        return pd.DataFrame(columns, pd.Index(labels, name="label"))

    def _require(self, name: str) -> ClassificationTotals:
        """Return the totals, or raise the error that says what they lack for this metric."""
        replace(self._metric, name=name).value(self._totals)
        return self._totals

    @property
    def roc(self) -> pd.DataFrame:
        """The ROC curve, as the columns FPR and TPR, in at most about 1,000 points."""
        fpr, recall, _ = self._require("areaUnderROC").ranking.thinned_curve()
        return pd.DataFrame({"FPR": [0, *fpr], "TPR": [0, *recall]})

    @property
    def pr(self) -> pd.DataFrame:
        """The precision-recall curve, as the columns recall and precision."""
        _, recall, precision = self._require("areaUnderROC").ranking.thinned_curve()
        return pd.DataFrame({"recall": recall, "precision": precision})

    @property
    def calibration(self) -> pd.DataFrame:
        """The mean probability, the observed frequency and the weight of each bin with rows."""
        probability, observed, weight = self._require("calibrationError").calibration_curve()
        columns = {"probability": probability, "observed": observed, "weight": weight}
        return pd.DataFrame(columns)[weight > 0]

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value:.4g}" for name, value in self.metrics.items())
        return f"ClassificationReport(rows={self.rows}, {shown})"


class ClassificationEvaluator(_Evaluator):
    """This evaluator measures a classifier, for any number of classes and any type of label.

    `report` returns every metric, the confusion matrix and the curves from one pass.

    >>> rows = [("no", "no"), ("no", "yes"), ("yes", "yes"), ("yes", "yes")]
    >>> frame = spark.createDataFrame(rows, ["label", "prediction"])
    >>> report = ClassificationEvaluator(costMatrix=[[0, 8], [1, 0]]).report(frame)
    >>> report.metrics["accuracy"], report.metrics["bayesRisk"], report.positiveLabel
    (0.75, 2.0, 'yes')
    """

    metricName: TypedParam[str] = declare(
        default="accuracy",
        check=OneOf(*classification.METRICS),
        doc=f"One of {', '.join(classification.METRICS)}.",
    )
    rawPredictionCol: TypedParam[str] = declare(
        default="rawPrediction",
        check=checks.text,
        doc="The column of raw scores, which ranks the rows if there are no probabilities.",
    )
    probabilityCol: TypedParam[str] = declare(
        default="probability", check=checks.text, doc="The column of probabilities, if it exists."
    )
    classes: TypedParam[list[Any] | None] = declare(
        default=None,
        check=checks.OneOrSeveral(_check_label),
        doc="The labels, in the order of the score vectors. If unset, those that this library's "
        "models record in the prediction column, or else 0, 1, 2 and so on.",
    )
    positiveLabel: TypedParam[Any] = declare(
        default=None,
        check=_check_label,
        doc="The class of precision, recall and the curves. If unset, the second of two; with "
        "more, precision and recall are unweighted means over the classes.",
    )
    costMatrix: TypedParam[list[list[float]] | None] = declare(
        default=None,
        check=checks.square_matrix,
        doc="The costs for bayesRisk: [i][j] is the cost of predicting class j for class i.",
    )
    beta: TypedParam[float] = declare(
        default=1.0, check=Number(0, above_low=True), doc="The weight of recall in fMeasure."
    )
    numBins: TypedParam[int] = declare(
        default=10, check=Number(1, 10_000, whole=True), doc="The number of calibration bins."
    )
    eps: TypedParam[float] = declare(
        default=1e-15,
        check=Number(0, 0.5, above_low=True),
        doc="The bound for logLoss, which clips each probability to [eps, 1 - eps].",
    )

    def isLargerBetter(self) -> bool:
        """Return whether a larger value of `metricName` is better; for losses, it is not."""
        return self._value(self.metricName) not in classification.LOSSES

    def report(self, dataset: DataFrame) -> ClassificationReport:
        """Return the metrics, confusion matrix and curves of a scored DataFrame, in one pass."""
        return ClassificationReport(*self._compute_totals(check_frame(dataset), None))

    def metrics(self, dataset: DataFrame) -> dict[str, float]:
        """Return every metric that the DataFrame's columns allow, by name."""
        return self.report(dataset).metrics

    def _make_metric(self, classes: Sequence[Any]) -> ClassificationMetric:
        """Return the Spark-free metric for these classes."""
        names = "metricName", "positiveLabel", "costMatrix", "beta", "numBins", "eps"
        return ClassificationMetric(tuple(classes), *(value_of(self, name) for name in names))

    def _compute_totals(
        self, dataset: DataFrame, metric_name: str | None
    ) -> tuple[ClassificationMetric, ClassificationTotals]:
        """Return the metric and its totals. With no `metric_name`, they serve every metric."""
        names, vector = self._columns(), None
        if metric_name not in classification.FROM_PREDICTION:
            for role, param in ("raw", self.rawPredictionCol), ("probability", self.probabilityCol):
                name = self._value(param)
                if name and (self.isSet(param) or name in dataset.columns):
                    vector = role, name
        names |= [vector] if vector else []
        prediction = find_field(dataset.schema, str(names["prediction"]))
        classes = self._value(self.classes) or classes_of(prediction)
        if vector and not classes:
            classes = _default_classes(dataset, vector[1])
        wanted = replace(self._make_metric(classes), name=metric_name)
        return wanted, evaluate_frame(dataset, wanted, PredictionBatch, names, is_class=True)

    def _evaluate(self, dataset: DataFrame) -> float:
        metric, totals = self._compute_totals(dataset, self._value(self.metricName))
        return metric.value(totals)


def _default_classes(dataset: DataFrame, name: str) -> list[float]:
    """Return the classes 0, 1, 2 and so on, one for each entry of the vector column `name`."""
    size = find_field(dataset.schema, name).metadata.get("ml_attr", {}).get("num_attrs")
    if not size:
        if not (first := dataset.select(column(name)).first()):
            raise InputError(NO_ROWS_MESSAGE)
        size = len(first[0]) if hasattr(first[0], "__len__") else 2
    return list(map(float, range(size)))
