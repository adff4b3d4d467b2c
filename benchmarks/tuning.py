"""This benchmark times cross-validation beside PySpark's, and beside one fit of ours."""

from functools import partial
from statistics import median
from typing import Any

from pyspark.ml import classification as mllib
from pyspark.ml import evaluation as mllib_evaluation
from pyspark.ml import tuning as mllib_tuning
from pyspark.sql import SparkSession

from benchmarks import data
from benchmarks.report import header, row, timed
from sparkml_course import classification, evaluation, regression, tuning

STRENGTHS = [1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0]


def _search(
    module: Any, estimator: Any, evaluator: Any, name: str = "regParam", values: Any = None
) -> Any:
    grid = [{estimator.getParam(name): value} for value in values or STRENGTHS]
    return module.CrossValidator(
        estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, numFolds=5
    )


def _best(result: Any) -> str:
    if isinstance(result, float):
        return f"{result:.6f}"
    scores = getattr(result, "avgMetrics", None)
    return f"{min(scores):.5f} to {max(scores):.5f}" if scores else ""


def compare_tuning(spark: SparkSession, chosen: list[str], repeats: int) -> None:
    train = data.frame(spark, partial(data.dense, 40), 800_000, seed=1).cache()
    auc = mllib_evaluation.BinaryClassificationEvaluator()
    ridge = regression.RidgeRegression(labelCol="value")
    rmse = evaluation.RegressionEvaluator(labelCol="value")
    boosting = classification.GBTClassifier(maxIter=20)
    scored = (
        classification.LogisticRegression().fit(train).transform(train).drop("features").cache()
    )
    mllib.LogisticRegression().fit(train)
    ours, peer = (
        _search(t, c.LogisticRegression(), auc)
        for t, c in ((tuning, classification), (mllib_tuning, mllib))
    )
    rounds = _search(tuning, boosting, auc, "maxIter", [5, 10, 15, 20])
    area = evaluation.ClassificationEvaluator(metricName="areaUnderROC")
    works = {
        "logistic": (partial(ours.fit, train), "PySpark's over MLlib", partial(peer.fit, train)),
        "ridge": (
            partial(_search(tuning, ridge, rmse).fit, train),
            "one fit of ours",
            partial(ridge.fit, train),
        ),
        "boosting": (partial(rounds.fit, train), "one fit of ours", partial(boosting.fit, train)),
        "auc": (partial(area.evaluate, scored), "MLlib's evaluator", partial(auc.evaluate, scored)),
    }
    header("Work", "Ours, s", "Beside", "Seconds", "Ratio", "Our scores", "Its scores")
    for name in chosen or works:
        work, beside, other = works[name]
        is_long = name in ("logistic", "boosting")
        work()
        runs = [timed(work) for _ in range(1 if name == "boosting" else repeats)]
        others = [timed(other) for _ in range(1 if is_long else repeats + 1)][-repeats:]
        seconds, theirs = (median(run[0] for run in side) for side in (runs, others))
        ratio = f"{seconds / theirs:.2f} fits" if "ours" in beside else f"{theirs / seconds:.1f}x"
        row(
            name,
            f"{seconds:.2f}",
            beside,
            f"{theirs:.2f}",
            ratio,
            _best(runs[0][1]),
            _best(others[0][1]),
        )
