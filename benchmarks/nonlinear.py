"""This benchmark times kNN, perceptrons and kernel machines beside their peers, once each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import faiss
import numpy as np
import pandas as pd
from pyspark.ml import classification as mllib
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sklearn import metrics, neighbors, neural_network, pipeline, preprocessing, svm

from benchmarks import data
from benchmarks.public import TABLES
from benchmarks.report import arrays, header, row, timed
from sparkml_course.classification import KernelSVC, KNNClassifier, MultilayerPerceptronClassifier
from sparkml_course.numerics.matrices import Array

Result = tuple[str, float, str]  # competitor, seconds, quality


def _cached(spark: SparkSession, rows: int, seed: int) -> DataFrame:
    frame = data.frame(spark, partial(data.curved, 40), rows, seed).cache()
    frame.count()
    return frame


def _accuracy(scored: DataFrame) -> str:
    return f"accuracy {scored.agg(F.avg(F.expr('int(prediction = label)'))).first()[0]:.5f}"


def _by_broadcast(fit: Callable[[Array, Array], Any], train: DataFrame, test: DataFrame) -> str:
    shared = train.sparkSession.sparkContext.broadcast(fit(*arrays(train)))

    @F.pandas_udf("double")
    def predict(rows: pd.Series) -> pd.Series:
        return pd.Series(shared.value(np.stack(rows)))

    return _accuracy(test.withColumn("prediction", predict(vector_to_array("features"))))


def _faiss_votes(x: Array, y: Array, queries: Array) -> Array:
    return 1.0 * (y[faiss.knn(queries.astype(np.float32), x, 10)[1]].mean(axis=1) > 0.5)


def _neighbors(spark: SparkSession) -> Iterator[Result]:
    train, test = _cached(spark, 200_000, 1), _cached(spark, 40_000, 2)
    works = {
        "ours": lambda a, b: _accuracy(KNNClassifier(k=10).fit(a).transform(b)),
        "scikit-learn in a pandas UDF": partial(
            _by_broadcast, lambda x, y: neighbors.KNeighborsClassifier(10).fit(x, y).predict
        ),
        "faiss, flat, in a pandas UDF": partial(
            _by_broadcast, lambda x, y: partial(_faiss_votes, x.astype(np.float32), y)
        ),
    }
    for name, work in works.items():
        work(train, test.sample(0.02))
        yield name, *timed(partial(work, train, test))


def _perceptron(spark: SparkSession) -> Iterator[Result]:
    train, test = _cached(spark, 800_000, 1), _cached(spark, 80_000, 2)
    evaluator = BinaryClassificationEvaluator(rawPredictionCol="probability", numBins=0)
    for name, kind in (
        ("ours", MultilayerPerceptronClassifier),
        ("MLlib", mllib.MultilayerPerceptronClassifier),
    ):
        kind(layers=[40, 64, 2], maxIter=2).fit(train.sample(0.1))
        seconds, model = timed(partial(kind(layers=[40, 64, 2]).fit, train))
        yield name, seconds, f"AUC {evaluator.evaluate(model.transform(test)):.5f}"
    peer = neural_network.MLPClassifier([64], random_state=0)
    fit, (x, y) = pipeline.make_pipeline(preprocessing.StandardScaler(), peer).fit, arrays(test)
    seconds, model = timed(partial(fit, *arrays(train)))
    auc = metrics.roc_auc_score(y, model.predict_proba(x)[:, 1])
    yield "scikit-learn, scaled, one process", seconds, f"AUC {auc:.5f}"


def _on_table(spark: SparkSession, estimator: Any, table: Any) -> Result:
    train = table.frame(spark, False).repartition(2).cache()
    train.count()
    estimator.copy().setExecution("jobs").fit(train.sample(0.005))
    seconds, model = timed(partial(estimator.fit, train))
    name = f"ours ({model.fitReport.execution})"
    return name, seconds, _accuracy(model.transform(table.frame(spark, True)))


def _kernel_svm(spark: SparkSession) -> Iterator[Result]:
    table = TABLES["ijcnn1"]()
    table = replace(table, is_test=np.random.default_rng(0).permutation(len(table.y)) >= 100_000)
    yield _on_table(spark, KernelSVC(), table)
    seconds, model = timed(partial(svm.SVC().fit, *table.part(False)))
    yield "scikit-learn's SVC", seconds, f"accuracy {model.score(*table.part(True)):.5f}"


def _fashion(spark: SparkSession) -> Iterator[Result]:
    yield _on_table(spark, MultilayerPerceptronClassifier(), TABLES["fashion"]())


COMPARISONS = {
    "knn": _neighbors,
    "perceptron": _perceptron,
    "kernel-svm": _kernel_svm,
    "fashion": _fashion,
}


def compare_nonlinear(spark: SparkSession, names: Sequence[str]) -> None:
    header("Work", "By", "Seconds", "Held out")
    for name in names or COMPARISONS:
        for competitor, seconds, quality in COMPARISONS[name](spark):
            row(name, competitor, f"{seconds:.1f}", quality)
        spark.catalog.clearCache()
