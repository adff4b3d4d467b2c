"""MLlib's summaries of a model on some rows. Each figure is computed when first asked for."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine.evaluation import evaluate_frame
from sparkml_course.engine.frames import measures
from sparkml_course.engine.frames.columns import column
from sparkml_course.errors import InputError
from sparkml_course.metrics.classification import ClassificationMetric
from sparkml_course.metrics.confusion import Confusion, Ranking
from sparkml_course.metrics.predictions import Predicted
from sparkml_course.metrics.regression import RegressionMetric, RegressionTotals
from sparkml_course.numerics.matrices import Array, ratio

_OUTPUT_PARAMS = ("predictionCol", "rawPredictionCol", "probabilityCol")


class Summary:
    def __init__(self, model: Any, rows: DataFrame, is_training: bool) -> None:
        self._model, self._rows, self._is_training = model.copy(), rows, is_training
        # An output that is switched off, or whose name the rows already have, gets another.
        for param in filter(model.hasParam, _OUTPUT_PARAMS):
            if model.getOrDefault(param) in ("", *rows.columns):
                self._model.setParams(**{param: f"{param.removesuffix('Col')}_{model.uid}"})
        self.labelCol: str = model.getLabelCol()
        self.featuresCol: str = model.getFeaturesCol()
        self.weightCol: str | None = model.getWeightCol()
        self.predictionCol: str = self._model.getPredictionCol()

    def __call__(self) -> Self:
        """In PySpark, `summary` is a method of some models and a property of others."""
        return self

    @cached_property
    def predictions(self) -> DataFrame:
        return self._model.transform(self._rows)

    @property
    def objectiveHistory(self) -> list[float]:
        self._require_training("objectiveHistory")
        return list(self._model.fitReport.objectiveHistory)

    @property
    def totalIterations(self) -> int:
        return max(len(self.objectiveHistory) - 1, 0)

    def _require_training(self, what: str) -> None:
        if not self._is_training:
            raise InputError(f"Only the training summary, model.summary, has {what}.")

    def _totals_by(self, judge: Any) -> Any:
        names = {"label": self.labelCol, "prediction": self.predictionCol, "w": self.weightCol}
        return evaluate_frame(
            self.predictions, judge, Predicted, names, isinstance(judge, ClassificationMetric)
        )

    def _table(self, **columns: Any) -> DataFrame:
        return self._rows.sparkSession.createDataFrame(pa.table(columns))


class ClassificationSummary(Summary):
    """The curves need two classes, and take the second as the positive one."""

    @property
    def probabilityCol(self) -> str:
        return self._model.getProbabilityCol()

    @property
    def scoreCol(self) -> str:
        probabilistic = self._model._gives_probabilities()
        return self.probabilityCol if probabilistic else self._model.getRawPredictionCol()

    @property
    def labels(self) -> list[Any]:
        return self._model.classes

    @cached_property
    def _confusion(self) -> Confusion:
        """Labels outside the classes come after them."""
        judge = ClassificationMetric(tuple(self.labels), "accuracy")
        return judge.confusion(self._totals_by(judge))[1]

    @property
    def accuracy(self) -> float:
        return self._confusion.accuracy

    @property
    def precisionByLabel(self) -> list[float]:
        return self._confusion.precision[: len(self.labels)].tolist()

    @property
    def recallByLabel(self) -> list[float]:
        return self._confusion.recall[: len(self.labels)].tolist()

    @property
    def falsePositiveRateByLabel(self) -> list[float]:
        return self._confusion.false_positive_rate[: len(self.labels)].tolist()

    def fMeasureByLabel(self, beta: float = 1.0) -> list[float]:
        return self._confusion.f_measure(beta)[: len(self.labels)].tolist()

    @property
    def weightedPrecision(self) -> float:
        return self._confusion.weighted(self._confusion.precision)

    @property
    def weightedRecall(self) -> float:
        return self._confusion.weighted(self._confusion.recall)

    @property
    def weightedFalsePositiveRate(self) -> float:
        return self._confusion.weighted(self._confusion.false_positive_rate)

    def weightedFMeasure(self, beta: float = 1.0) -> float:
        return self._confusion.weighted(self._confusion.f_measure(beta))

    truePositiveRateByLabel = recallByLabel
    weightedTruePositiveRate = weightedRecall

    @cached_property
    def _ranking(self) -> Ranking:
        if len(self.labels) != 2:
            raise InputError(f"The curves need two classes, and there are {len(self.labels)}.")
        label, weight = column(self.labelCol), measures.weight_of(self.weightCol)
        score = vector_to_array(column(self.scoreCol))[1]
        place = measures.class_place(label, self.labels)
        return measures.ranking(self.predictions, score, place == 1, weight)

    @property
    def areaUnderROC(self) -> float:
        return self._ranking.area_under_roc

    @property
    def roc(self) -> DataFrame:
        ranking = self._ranking
        return self._table(
            FPR=np.r_[0, ranking.false_positive_rate, 1], TPR=np.r_[0, ranking.recall, 1]
        )

    @property
    def pr(self) -> DataFrame:
        recall, precision = self._ranking.recall, self._ranking.precision
        return self._table(recall=np.r_[0, recall], precision=np.r_[precision[0], precision])

    def _by_threshold(self, name: str, values: Array) -> DataFrame:
        return self._table(threshold=self._ranking.thresholds, **{name: values})

    @property
    def precisionByThreshold(self) -> DataFrame:
        return self._by_threshold("precision", self._ranking.precision)

    @property
    def recallByThreshold(self) -> DataFrame:
        return self._by_threshold("recall", self._ranking.recall)

    @property
    def fMeasureByThreshold(self) -> DataFrame:
        recall, precision = self._ranking.recall, self._ranking.precision
        return self._by_threshold("F-Measure", ratio(2 * precision * recall, precision + recall))


class RegressionSummary(Summary):
    @cached_property
    def _totals(self) -> RegressionTotals:
        return self._totals_by(RegressionMetric())

    def _figure(self, name: str) -> float:
        return RegressionMetric(name, through_origin=not self._has_intercept).value(self._totals)

    @property
    def _has_intercept(self) -> bool:
        return not self._model.hasParam("fitIntercept") or self._model.getFitIntercept()

    @property
    def numInstances(self) -> int:
        return self._totals.rows

    @property
    def meanSquaredError(self) -> float:
        return self._figure("mse")

    @property
    def rootMeanSquaredError(self) -> float:
        return self._figure("rmse")

    @property
    def meanAbsoluteError(self) -> float:
        return self._figure("mae")

    @property
    def explainedVariance(self) -> float:
        return self._figure("var")

    @property
    def r2(self) -> float:
        """As in MLlib, about zero rather than the mean where there is no intercept."""
        return self._figure("r2")

    @property
    def degreesOfFreedom(self) -> int:
        return self.numInstances - self._model.numFeatures - self._has_intercept

    @property
    def r2adj(self) -> float:
        spare = self.degreesOfFreedom
        return (
            1 - (1 - self.r2) * (self.numInstances - self._has_intercept) / spare
            if spare > 0
            else np.nan
        )

    @property
    def devianceResiduals(self) -> list[float]:
        """The least and the greatest residual, each times the root of its row's weight."""
        is_array = self._model._fitted.target.kind == "vector"
        residuals = self._residuals if is_array else F.array(self._residuals)
        root = F.sqrt(measures.weight_of(self.weightCol))
        extremes = F.min(root * F.array_min(residuals)), F.max(root * F.array_max(residuals))
        return list(self.predictions.agg(*extremes).collect()[0])

    @property
    def residuals(self) -> DataFrame:
        return self.predictions.select(self._residuals.alias("residuals"))

    @property
    def _residuals(self) -> Column:
        label, guess = column(self.labelCol), column(self.predictionCol)
        if self._model._fitted.target.kind == "vector":
            return F.zip_with(label, guess, lambda y, g: y - g)
        return label.cast("double") - guess
