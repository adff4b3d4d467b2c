"""This module lists the rows of the main table."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.ml import classification as mllib_classification
from pyspark.ml import regression as mllib_regression

from benchmarks import data
from sparkml_course import classification, regression


@dataclass(frozen=True)
class Data:
    """A data set is a named generator of rows, and their number."""

    name: str
    draw: data.Draw
    rows: int


@dataclass(frozen=True)
class Case:
    """A case is one row of the table: a data set, our estimator, and its peer."""

    name: str
    data: Data
    ours: Any
    peer: Any  # None where Spark has no such learner: then the peer is the transfer floor
    method: str = "fit"
    is_long: bool = False  # timed once, after warming up on a sample


def cases() -> list[Case]:
    """Return every case, grouped by data set."""
    tall = Data("2M x 50", partial(data.dense, 50), 2_000_000)
    wide = Data("200k x 600", partial(data.dense, 600), 200_000)
    text = Data("1M x 262,144 sparse", partial(data.words, 1 << 18), 1_000_000)
    small = Data("1,000 x 5", partial(data.dense, 5), 1_000)

    classifiers = classification, mllib_classification

    def pair(name: str, source: Data, class_name: str, solver: str = "auto", **params: Any) -> Case:
        ours, peer = classifiers
        if class_name == "LinearRegression":
            ours, peer, params = regression, mllib_regression, {**params, "labelCol": "value"}
        estimator = getattr(ours, class_name)(solver=solver, **params)
        return Case(name, source, estimator, getattr(peer, class_name)(**params))

    def trees(name: str, class_name: str, **params: Any) -> Case:
        ours, peer = (getattr(module, class_name) for module in classifiers)
        return Case(
            name,
            tall,
            ours(**params),
            peer(maxBins=255, pruneTree=False, **params),
            is_long="numTrees" in params,
        )

    return [
        pair("logistic", tall, "LogisticRegression", regParam=1e-4),
        pair("logistic-sgd", tall, "LogisticRegression", "sgd", regParam=1e-4),
        pair("logistic-l1", tall, "LogisticRegression", regParam=1e-3, elasticNetParam=1.0),
        pair("svm", tall, "LinearSVC", regParam=1e-4),
        pair("ridge", tall, "LinearRegression", regParam=0.01),
        Case("naive-bayes", tall, *(m.NaiveBayes(modelType="gaussian") for m in classifiers)),
        Case("lda", tall, classification.LinearDiscriminantAnalysis(), None),
        Case("qda", tall, classification.QuadraticDiscriminantAnalysis(), None),
        Case("lasso-path", tall, regression.LassoRegression(labelCol="value"), None, "fitPath"),
        trees("tree", "DecisionTreeClassifier", maxDepth=10),
        trees("forest", "RandomForestClassifier", maxDepth=10, numTrees=20),
        pair("ridge-wide", wide, "LinearRegression", regParam=0.01),
        pair("logistic-wide", wide, "LogisticRegression", regParam=1e-3),
        pair("logistic-sparse", text, "LogisticRegression", regParam=0.01),
        Case("naive-bayes-sparse", text, *(m.NaiveBayes() for m in classifiers)),
        pair("svm-sparse", text, "LinearSVC", regParam=0.01),
        pair("logistic-small", small, "LogisticRegression", regParam=1e-3),
    ]
