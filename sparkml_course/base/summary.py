"""This module has the summaries that `model.summary` and `model.evaluate` return, as in MLlib.

Nothing is computed until it is first asked for. The arithmetic is in `metrics/`.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_course.base.nesting import OUTPUT_PARAMS
from sparkml_course.engine.evaluation import evaluate_frame
from sparkml_course.engine.frames import sql_metrics
from sparkml_course.engine.frames.columns import column
from sparkml_course.errors import InputError
from sparkml_course.metrics.classification import ClassificationMetric
from sparkml_course.metrics.confusion_matrix import ConfusionMatrix
from sparkml_course.metrics.predictions import PredictionBatch
from sparkml_course.metrics.ranking import Ranking
from sparkml_course.metrics.regression import RegressionMetric, RegressionTotals, adjusted_r2
from sparkml_course.numerics.matrices import Array


class Summary:
    """A summary describes how a model does on some rows: its training rows, or others."""

    def __init__(self, model: Any, rows: DataFrame, is_training: bool) -> None:
        self._model, self._rows, self._is_training = model.copy(), rows, is_training
        # An output that is switched off, or whose name the rows already have, gets another.
        for param in filter(model.hasParam, OUTPUT_PARAMS):
            if model.getOrDefault(param) in ("", *rows.columns):
                self._model.setParams(**{param: f"{param.removesuffix('Col')}_{model.uid}"})
        self.labelCol: str = model.getLabelCol()
        self.featuresCol: str = model.getFeaturesCol()
        self.weightCol: str | None = model.getWeightCol()
        self.predictionCol: str = self._model.getPredictionCol()

    def __call__(self) -> Self:
        """Return the summary itself.

        In PySpark, `summary` is a method of some models and a property of others, so both must
        work.
        """
        return self

    @cached_property
    def predictions(self) -> DataFrame:
        """The rows, with the model's output columns added."""
        return self._model.transform(self._rows)

    @property
    def objectiveHistory(self) -> list[float]:
        """The objective at each iteration of the fit. Only a training summary has it."""
        self._require_training("objectiveHistory")
        return list(self._model.fitReport.objectiveHistory)

    @property
    def totalIterations(self) -> int:
        """The number of iterations that the fit took. Only a training summary has it."""
        return max(len(self.objectiveHistory) - 1, 0)

    def _require_training(self, what: str) -> None:
        if not self._is_training:
            raise InputError(f"Only the training summary, model.summary, has {what}.")

    def _compute_totals(self, metric: Any) -> Any:
        names = {"label": self.labelCol, "prediction": self.predictionCol, "w": self.weightCol}
        is_class = isinstance(metric, ClassificationMetric)
        return evaluate_frame(self.predictions, metric, PredictionBatch, names, is_class)

    def _table(self, **columns: Any) -> DataFrame:
        return self._rows.sparkSession.createDataFrame(pa.table(columns))


class ClassificationSummary(Summary):
    """A classification summary gives a classifier's metrics and curves, under MLlib's names.

    Lists follow the order of `labels`. The curves need two classes, and take the second as the
    positive one.
    """

    @property
    def probabilityCol(self) -> str:
        """The column of `predictions` that holds the probabilities."""
        return self._model.getProbabilityCol()

    @property
    def scoreCol(self) -> str:
        """The column that ranks the rows: the probabilities if there are any, or the raw scores."""
        probabilistic = self._model._gives_probabilities()
        return self.probabilityCol if probabilistic else self._model.getRawPredictionCol()

    @property
    def labels(self) -> list[Any]:
        """The model's classes."""
        return self._model.classes

    @cached_property
    def _confusion(self) -> ConfusionMatrix:
        """The confusion matrix, in which labels outside the classes come last."""
        metric = ClassificationMetric(tuple(self.labels), "accuracy")
        return metric.confusion(self._compute_totals(metric))[1]

    @property
    def accuracy(self) -> float:
        """The weighted fraction of the rows that are predicted correctly."""
        return self._confusion.accuracy

    @property
    def precisionByLabel(self) -> list[float]:
        """The precision of each class."""
        return self._confusion.precision[: len(self.labels)].tolist()

    @property
    def recallByLabel(self) -> list[float]:
        """The recall, or true positive rate, of each class."""
        return self._confusion.recall[: len(self.labels)].tolist()

    @property
    def falsePositiveRateByLabel(self) -> list[float]:
        """The false positive rate of each class."""
        return self._confusion.false_positive_rate[: len(self.labels)].tolist()

    def fMeasureByLabel(self, beta: float = 1.0) -> list[float]:
        """Return the F-measure of each class. A larger `beta` favours recall."""
        return self._confusion.f_measure(beta)[: len(self.labels)].tolist()

    @property
    def weightedPrecision(self) -> float:
        """The mean precision, with each class weighted by the weight of its rows."""
        return self._confusion.weighted(self._confusion.precision)

    @property
    def weightedRecall(self) -> float:
        """The mean recall, with each class weighted by the weight of its rows."""
        return self._confusion.weighted(self._confusion.recall)

    @property
    def weightedFalsePositiveRate(self) -> float:
        """The mean false positive rate, with each class weighted by the weight of its rows."""
        return self._confusion.weighted(self._confusion.false_positive_rate)

    def weightedFMeasure(self, beta: float = 1.0) -> float:
        """Return the mean F-measure, with each class weighted by the weight of its rows."""
        return self._confusion.weighted(self._confusion.f_measure(beta))

    truePositiveRateByLabel = recallByLabel
    weightedTruePositiveRate = weightedRecall

    @cached_property
    def _ranking(self) -> Ranking:
        if len(self.labels) != 2:
            raise InputError(f"The curves need two classes, and there are {len(self.labels)}.")
        label, weight = column(self.labelCol), sql_metrics.weight_of(self.weightCol)
        score = vector_to_array(column(self.scoreCol))[1]
        index = sql_metrics.class_index(label, self.labels)
        return sql_metrics.ranking(self.predictions, score, index == 1, weight)

    @property
    def areaUnderROC(self) -> float:
        """The exact area under the ROC curve."""
        return self._ranking.area_under_roc

    @property
    def roc(self) -> DataFrame:
        """The ROC curve from (0, 0) to (1, 1), as the columns FPR and TPR."""
        fpr, tpr = self._ranking.false_positive_rate, self._ranking.recall
        return self._table(FPR=np.r_[0, fpr, 1], TPR=np.r_[0, tpr, 1])

    @property
    def pr(self) -> DataFrame:
        """The precision-recall curve from zero recall, as the columns recall and precision."""
        recall, precision = self._ranking.recall, self._ranking.precision
        return self._table(recall=np.r_[0, recall], precision=np.r_[precision[0], precision])

    def _by_threshold(self, name: str, values: Array) -> DataFrame:
        return self._table(threshold=self._ranking.thresholds, **{name: values})

    @property
    def precisionByThreshold(self) -> DataFrame:
        """The precision at each threshold, as the columns threshold and precision."""
        return self._by_threshold("precision", self._ranking.precision)

    @property
    def recallByThreshold(self) -> DataFrame:
        """The recall at each threshold, as the columns threshold and recall."""
        return self._by_threshold("recall", self._ranking.recall)

    @property
    def fMeasureByThreshold(self) -> DataFrame:
        """The F1 score at each threshold, as the columns threshold and F-Measure."""
        return self._by_threshold("F-Measure", self._ranking.f1)


class RegressionSummary(Summary):
    """A regression summary gives a regressor's errors and residuals, under MLlib's names."""

    @cached_property
    def _totals(self) -> RegressionTotals:
        return self._compute_totals(RegressionMetric())

    def _metric_value(self, name: str) -> float:
        return RegressionMetric(name, through_origin=not self._has_intercept).value(self._totals)

    @property
    def _has_intercept(self) -> bool:
        return not self._model.hasParam("fitIntercept") or self._model.getFitIntercept()

    @property
    def numInstances(self) -> int:
        """The number of rows."""
        return self._totals.rows

    @property
    def meanSquaredError(self) -> float:
        """The weighted mean of the squared errors."""
        return self._metric_value("mse")

    @property
    def rootMeanSquaredError(self) -> float:
        """The square root of `meanSquaredError`."""
        return self._metric_value("rmse")

    @property
    def meanAbsoluteError(self) -> float:
        """The weighted mean of the absolute errors."""
        return self._metric_value("mae")

    @property
    def explainedVariance(self) -> float:
        """The weighted mean squared distance of the predictions from the mean label."""
        return self._metric_value("var")

    @property
    def r2(self) -> float:
        """The coefficient of determination.

        As in MLlib, it is taken about zero rather than the mean if the model has no intercept.
        """
        return self._metric_value("r2")

    @property
    def degreesOfFreedom(self) -> int:
        """The number of rows, less the number of features and any intercept."""
        return self.numInstances - self._model.numFeatures - self._has_intercept

    @property
    def r2adj(self) -> float:
        """R² adjusted for the number of features, or NaN if there are no degrees of freedom."""
        return adjusted_r2(self.r2, self.numInstances - self._has_intercept, self.degreesOfFreedom)

    @property
    def devianceResiduals(self) -> list[float]:
        """The smallest and the largest residual, each times the square root of its row's weight."""
        is_array = self._model._fitted.target.kind == "vector"
        residuals = self._residuals if is_array else F.array(self._residuals)
        root = F.sqrt(sql_metrics.weight_of(self.weightCol))
        extremes = F.min(root * F.array_min(residuals)), F.max(root * F.array_max(residuals))
        return list(self.predictions.agg(*extremes).collect()[0])

    @property
    def residuals(self) -> DataFrame:
        """Each row's label minus its prediction, as the column residuals."""
        return self.predictions.select(self._residuals.alias("residuals"))

    @property
    def _residuals(self) -> Column:
        label, prediction = column(self.labelCol), column(self.predictionCol)
        if self._model._fitted.target.kind == "vector":
            return F.zip_with(label, prediction, lambda y, predicted: y - predicted)
        return label.cast("double") - prediction
