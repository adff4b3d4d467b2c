"""Evaluators that take every figure in one pass. MLlib's others are passed through."""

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
from sparkml_course.metrics import classification as of_classes
from sparkml_course.metrics import regression
from sparkml_course.metrics.classification import ClassificationMetric, ClassificationTotals
from sparkml_course.metrics.predictions import Predicted
from sparkml_course.metrics.regression import RegressionMetric
from sparkml_course.numerics.matrices import ratio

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

_CURVE_POINTS = 1000


def _label(value: Any) -> Any:
    value = np.asarray(value).item()
    return value if isinstance(value, str | bool) else Number()(value)


class _Evaluator(Persistent, pyspark_bases.Evaluator):
    labelCol: TypedParam[str] = declare(default="label", check=checks.text, doc="The true values.")
    predictionCol: TypedParam[str] = declare(
        default="prediction", check=checks.text, doc="The predicted values."
    )
    weightCol: TypedParam[str | None] = declare(
        default=None, check=checks.text, doc="How much each row counts."
    )

    def _columns(self) -> dict[str, str | None]:
        names = {"label": "labelCol", "prediction": "predictionCol", "w": "weightCol"}
        return {role: value_of(self, name) for role, name in names.items()}


class RegressionEvaluator(_Evaluator):
    """As MLlib's; it also takes array labels, and `metrics` gives every figure at once.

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
        default=0.5, check=Number(0, 1), doc="The quantile that pinballLoss judges."
    )
    epsilon: TypedParam[float] = declare(
        default=1.0,
        check=Number(0, above_low=True),
        doc="The error at which huberLoss turns straight, or up to which epsilonInsensitiveLoss "
        "is zero.",
    )

    def isLargerBetter(self) -> bool:
        return self._value(self.metricName) in ("r2", "var")

    def metrics(self, dataset: DataFrame) -> dict[str, float]:
        """Return the usual figures and `metricName`; `r2` only where the label varies."""
        return self._judge().figures(self._totals(dataset))

    def _judge(self, known: Sequence[Any] = ()) -> RegressionMetric:
        names = "metricName", "throughOrigin", "quantile", "epsilon"
        return RegressionMetric(*(value_of(self, name) for name in names))

    def _totals(self, dataset: DataFrame) -> regression.RegressionTotals:
        return evaluate_frame(
            check_frame(dataset), self._judge(), Predicted, self._columns(), False
        )

    def _evaluate(self, dataset: DataFrame) -> float:
        return self._judge().value(self._totals(dataset))


@dataclass(frozen=True)
class ClassificationReport:
    """Everything that one pass over the predictions tells. Tables are pandas DataFrames."""

    _judge: ClassificationMetric
    _totals: ClassificationTotals

    @property
    def rows(self) -> int:
        return self._totals.rows

    @property
    def metrics(self) -> dict[str, float]:
        """Those that the outputs allow."""
        return self._judge.figures(self._totals)

    @property
    def positiveLabel(self) -> Any:
        labels = self._judge.classes or self._judge.confusion(self._totals)[0]
        place = self._judge.positive_place(labels)
        return None if place is None else labels[place]

    @property
    def confusionMatrix(self) -> pd.DataFrame:
        labels, confusion = self._judge.confusion(self._totals)
        axes = (pd.Index(labels, name=name) for name in ("label", "prediction"))
        return pd.DataFrame(confusion.weights, *axes)

    @property
    def byClass(self) -> pd.DataFrame:
        labels, found = self._judge.confusion(self._totals)
        columns = {"precision": found.precision, "recall": found.recall, "f1": found.f_measure()}
        return pd.DataFrame(
            columns | {"weight": found.weights.sum(axis=1)}, pd.Index(labels, name="label")
        )

    def _curve(self) -> pd.DataFrame:
        replace(self._judge, metric="areaUnderROC").value(self._totals)  # says what is lacking
        ranking = self._totals.ranking
        rates = {"FPR": ranking.false_positive_rate, "recall": ranking.recall}
        table = pd.DataFrame(rates | {"precision": ranking.precision})
        progress = (table["FPR"] + table["recall"]) * _CURVE_POINTS // 2
        return table if len(table) <= _CURVE_POINTS else table[~progress.duplicated(keep="last")]

    @property
    def roc(self) -> pd.DataFrame:
        curve = self._curve()
        return pd.DataFrame({"FPR": [0, *curve["FPR"]], "TPR": [0, *curve["recall"]]})

    @property
    def pr(self) -> pd.DataFrame:
        return self._curve()[["recall", "precision"]].reset_index(drop=True)

    @property
    def calibration(self) -> pd.DataFrame:
        """For each bin with rows: the mean probability, how often it came true, and the weight."""
        replace(self._judge, metric="calibrationError").value(self._totals)
        weight, claimed, hits = self._totals.calibration
        columns = {"probability": ratio(claimed, weight), "observed": ratio(hits, weight)}
        return pd.DataFrame(columns | {"weight": weight})[weight > 0]

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value:.4g}" for name, value in self.metrics.items())
        return f"ClassificationReport(rows={self.rows}, {shown})"


class ClassificationEvaluator(_Evaluator):
    """For any number of classes and any type of label. `report` gives every figure at once.

    >>> rows = [("no", "no"), ("no", "yes"), ("yes", "yes"), ("yes", "yes")]
    >>> frame = spark.createDataFrame(rows, ["label", "prediction"])
    >>> report = ClassificationEvaluator(costMatrix=[[0, 8], [1, 0]]).report(frame)
    >>> report.metrics["accuracy"], report.metrics["bayesRisk"], report.positiveLabel
    (0.75, 2.0, 'yes')
    """

    metricName: TypedParam[str] = declare(
        default="accuracy",
        check=OneOf(*of_classes.METRICS),
        doc=f"One of {', '.join(of_classes.METRICS)}.",
    )
    rawPredictionCol: TypedParam[str] = declare(
        default="rawPrediction",
        check=checks.text,
        doc="Ranks the rows if there are no probabilities.",
    )
    probabilityCol: TypedParam[str] = declare(
        default="probability", check=checks.text, doc="Read if it is there."
    )
    classes: TypedParam[list[Any] | None] = declare(
        default=None,
        check=checks.OneOrSeveral(_label),
        doc="The labels in the vectors' order. Our models note them; otherwise 0, 1, 2 and so on.",
    )
    positiveLabel: TypedParam[Any] = declare(
        default=None,
        check=_label,
        doc="The class of precision, recall and the curves. If unset, the second of two; with "
        "more, precision and recall are plain means over the classes.",
    )
    costMatrix: TypedParam[list[list[float]] | None] = declare(
        default=None,
        check=checks.square_matrix,
        doc="For bayesRisk: [i][j] is the cost of predicting j for i.",
    )
    beta: TypedParam[float] = declare(
        default=1.0, check=Number(0, above_low=True), doc="Recall's weight in fMeasure."
    )
    numBins: TypedParam[int] = declare(
        default=10, check=Number(1, 10_000, whole=True), doc="Of probability, for calibration."
    )
    eps: TypedParam[float] = declare(
        default=1e-15,
        check=Number(0, 0.5, above_low=True),
        doc="The least probability that logLoss counts.",
    )

    def isLargerBetter(self) -> bool:
        return self._value(self.metricName) not in of_classes.LOSSES

    def report(self, dataset: DataFrame) -> ClassificationReport:
        return ClassificationReport(*self._hear(check_frame(dataset), None))

    def metrics(self, dataset: DataFrame) -> dict[str, float]:
        return self.report(dataset).metrics

    def _judge(self, known: Sequence[Any]) -> ClassificationMetric:
        names = "metricName", "positiveLabel", "costMatrix", "beta", "numBins", "eps"
        return ClassificationMetric(tuple(known), *(value_of(self, name) for name in names))

    def _hear(
        self, dataset: DataFrame, metric: str | None
    ) -> tuple[ClassificationMetric, ClassificationTotals]:
        names, vector = self._columns(), None
        if metric not in of_classes.OF_PREDICTION:
            for role, param in ("raw", self.rawPredictionCol), ("probability", self.probabilityCol):
                name = self._value(param)
                if name and (self.isSet(param) or name in dataset.columns):
                    vector = role, name
        names |= [vector] if vector else []
        known = self._value(self.classes) or classes_of(
            find_field(dataset.schema, str(names["prediction"]))
        )
        if vector and not known:
            known = _numbered(dataset, vector[1])
        judge = replace(self._judge(known), metric=metric)
        return judge, evaluate_frame(dataset, judge, Predicted, names, is_class=True)

    def _evaluate(self, dataset: DataFrame) -> float:
        judge, totals = self._hear(dataset, self._value(self.metricName))
        return judge.value(totals)


def _numbered(dataset: DataFrame, name: str) -> list[float]:
    size = find_field(dataset.schema, name).metadata.get("ml_attr", {}).get("num_attrs")
    if not size:
        if not (first := dataset.select(column(name)).first()):
            raise InputError("There are no rows with weight to measure on.")
        size = len(first[0]) if hasattr(first[0], "__len__") else 2
    return list(map(float, range(size)))
