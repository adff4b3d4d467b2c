"""Trees, forests and boosting as users meet them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline
from pyspark.ml import classification as mllib_classification
from pyspark.ml import regression as mllib_regression
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from sparkml_course import classification, regression
from sparkml_course.classification import (
    DecisionTreeClassifier,
    ExtraTreesClassifier,
    GBTClassifier,
    RandomForestClassifier,
)
from sparkml_course.errors import InputError
from sparkml_course.regression import AdaBoostRegressor, DecisionTreeRegressor, GBTRegressor
from tests.support import column_of, frame, problem, scores_of


@pytest.fixture(scope="module")
def data(spark):
    x, y = problem(600, 3)
    x = np.round(x / x.std(axis=0) * 3)
    return frame(spark, x, y, w=1.0 + np.arange(600) % 7 / 7).cache()


@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest", "GBT"])
@pytest.mark.parametrize("role", ["Classifier", "Regressor"])
def test_all_that_mllib_offers_is_here(data, family, role):
    modules = (
        (classification, mllib_classification)
        if role == "Classifier"
        else (regression, mllib_regression)
    )
    small = {"maxDepth": 1} | ({"maxIter": 2} if family == "GBT" else {})
    ours, theirs = (getattr(module, family + role)(**small) for module in modules)
    model, peer = ours.fit(data), theirs.fit(data)
    assert type(model).__name__ == type(peer).__name__
    for mine, other in ((ours, theirs), (model, peer)):
        assert not {n for n in dir(other) if not n.startswith("_")} - set(dir(mine))
    defaults = {param.name: value for param, value in theirs.extractParamMap().items()}
    assert ours.setParams(**defaults).fit(data).featureImportances.size == 3


@pytest.mark.parametrize("impurity", ["gini", "entropy", "variance"])
def test_a_tree_is_mllibs(data, impurity):
    params = {
        "impurity": impurity,
        "maxDepth": 3,
        "weightCol": "w",
        "leafCol": "leaf",
        "minInfoGain": 0.005,
    }
    if impurity == "variance":
        stage_types = (DecisionTreeRegressor, mllib_regression.DecisionTreeRegressor)
        extra = {"varianceCol": "variance"}
    else:
        stage_types = (DecisionTreeClassifier, mllib_classification.DecisionTreeClassifier)
        extra = {"pruneTree": False}
    model, peer = (stage_type(**params, **extra).fit(data) for stage_type in stage_types)
    assert (model.depth, model.numNodes) == (peer.depth, peer.numNodes)
    assert_allclose(model.featureImportances.toArray(), peer.featureImportances.toArray())
    scored, expected = model.transform(data), peer.transform(data)
    for name in set(expected.columns) - set(data.columns):
        # Two classes have shares as their raw scores, so that these rank the rows.
        theirs = "probability" if name == "rawPrediction" else name
        assert_allclose(column_of(scored, name), column_of(expected, theirs), atol=1e-9)
    assert model.predictLeaf(Vectors.dense(1, 2, 3)) == peer.predictLeaf(Vectors.dense(1, 2, 3))


def test_the_debug_string_names_features_and_levels(spark):
    rows = (
        [(1.0, "a", "low")] * 3
        + [(3.0, "a", "high"), (None, "a", "high")]
        + [(1.0, "b", "odd"), (3.0, "c", "odd")] * 2
    )
    data = spark.createDataFrame(rows, "size double, kind string, label string")
    model = DecisionTreeClassifier(featureCols=["kind", "size"]).fit(data)
    assert model.toDebugString.splitlines()[1:] == [
        "  If (kind in {b, c})",
        "   Predict: odd",
        "  Else (kind not in {b, c})",
        "   If (size <= 2.0)",
        "    Predict: low",
        "   Else (size > 2.0 or missing)",
        "    Predict: high",
    ]
    assert model.featureNames == ["kind", "size"]
    assert model.pruningPath["numLeaves"].tolist() == [3, 2, 1]
    on_threshold = spark.createDataFrame([(2.0, "a")], "size double, kind string")
    assert model.transform(on_threshold).first().prediction == model.predict(["a", 2.0]) == "low"


def test_indexed_levels_in_a_vector_are_categories(spark):
    data = spark.range(400).select(
        (F.col("id") % 40).cast("string").alias("c"),
        (F.col("id") % 2).alias("label"),
        F.col("id").alias("row"),
    )
    stages = [
        StringIndexer(inputCol="c", outputCol="i"),
        VectorAssembler(inputCols=["row", "i"], outputCol="features"),
    ]
    model = Pipeline(stages=[*stages, DecisionTreeClassifier(maxBins=4)]).fit(data)
    assert model.stages[-1].numNodes == 3
    assert (
        "If (i in {0, 10, 12," in model.stages[-1].toDebugString
        or "If (i in {1, 11, 13," in model.stages[-1].toDebugString
    )
    assert_array_equal(column_of(model.transform(data)), np.arange(400) % 2)


@pytest.mark.parametrize("execution", ["local", "jobs"])
def test_a_vector_may_hold_nan_or_be_null_even_in_a_whole_partition(spark, execution):
    rows = [(None, 9.0)] * 3 + [([1.0, 0.0], 1.0), ([2.0, 0.0], 2.0), ([float("nan"), 0.0], 9.0)]
    data = spark.createDataFrame(
        spark.sparkContext.parallelize(rows, 2), "features array<double>, label double"
    )
    model = DecisionTreeRegressor(execution=execution).fit(data)
    assert column_of(model.transform(data)).tolist() == [row[1] for row in rows]


def test_an_ensemble_is_its_trees(data):
    row = Vectors.dense(1, -2, 0)
    forest = RandomForestClassifier(numTrees=4, leafCol="leaf", computeOutOfBag=True).fit(data)
    assert_allclose(
        forest.predictRaw(row), sum(t.predictProbability(row).toArray() for t in forest.trees)
    )
    assert forest.predictLeaf(row).toArray().tolist() == [t.predictLeaf(row) for t in forest.trees]
    assert forest.totalNumNodes == sum(tree.numNodes for tree in forest.trees)
    assert column_of(forest.transform(data), "leaf").shape == (600, 4)
    assert 0.5 < forest.outOfBagScore < forest.summary.accuracy
    boosted = GBTClassifier(maxIter=3).fit(data)
    prior = np.log(1 / (1 / data.agg(F.mean("label")).first()[0] - 1))
    steps = np.dot(boosted.treeWeights, [tree.predict(row) for tree in boosted.trees])
    assert boosted.predictRaw(row)[1] == pytest.approx(prior + steps)
    assert boosted.toDebugString.count("Tree ") == boosted.getNumTrees == 3


def test_contributions_follow_the_users_columns(spark):
    data = spark.range(500).select(
        F.col("id").alias("row"),
        F.timestamp_seconds(F.col("id") * 86400).alias("at"),
        F.array(F.col("id") % 3, F.lit(1)).alias("v"),
        (F.col("id") % 2).cast("string").alias("c"),
        (F.col("id") % 5).alias("n"),
        (F.col("id") % 3 + 10 * (F.col("id") % 7 == 0).cast("int")).alias("label"),
    )
    model = GBTRegressor(featureCols=["at", "v", "c", "n"], contributionsCol="why").fit(data)
    scored = model.transform(data)
    shares = column_of(scored, "why")
    assert model.contributionNames == ["at", "v_0", "v_1", "c", "n", "(baseline)"]
    assert_allclose(shares.sum(axis=1), column_of(scored), atol=1e-9)
    assert_allclose(shares[:, 1], np.arange(500) % 3 - 1, atol=0.05)
    assert_allclose(model.featureImportances.toArray(), [0.95, 0.05, 0, 0, 0], atol=0.01)


def test_histories_and_evaluation_by_round_agree(data):
    marked = data.withColumn("later", F.col("row") >= 450)
    model = GBTClassifier(validationIndicatorCol="later", patience=3, weightCol="w").fit(marked)
    rounds = model.getNumTrees
    assert len(model.lossHistory) == len(model.validationHistory) == rounds + 4 < 100
    for history, rows in ((model.lossHistory, "NOT later"), (model.validationHistory, "later")):
        assert_allclose(
            model.evaluateEachIteration(marked.where(rows)), 2 * np.array(history[1 : rounds + 1])
        )
    with pytest.raises(InputError, match="not among the model's classes"):
        model.evaluateEachIteration(marked.withColumn("label", F.lit(7)))


def test_a_model_of_no_trees_scores_explains_and_saves(data, tmp_path):
    estimator = GBTRegressor(
        validationFraction=0.3, validationTol=1.0, contributionsCol="why", leafCol="leaf"
    )
    estimator.fit(data).save(str(tmp_path / "model"))
    model = regression.GBTRegressionModel.load(str(tmp_path / "model"))
    first = model.transform(data).first()
    assert (model.getNumTrees, len(first.leaf), model.featureImportances.numNonzeros()) == (0, 0, 0)
    assert first.why.toArray().tolist() == [0, 0, 0, first.prediction]


@pytest.mark.parametrize(
    "stage_type",
    [
        DecisionTreeClassifier,
        RandomForestClassifier,
        GBTClassifier,
        classification.AdaBoostClassifier,
    ],
)
def test_a_declared_class_that_is_absent_is_never_predicted(data, stage_type):
    declared = F.col("label").alias(
        "label", metadata={"ml_attr": {"type": "nominal", "num_vals": 3}}
    )
    rows = data.withColumn("label", F.col("label") * 2).select("row", "features", declared)
    probabilities = column_of(stage_type().fit(rows).transform(rows), "probability")
    assert_allclose(probabilities[:, [0, 2]].sum(axis=1), 1, rtol=1e-12)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (GBTRegressor(quantile=0.9), "belongs to lossType='quantile'"),
        (GBTRegressor(validationFraction=0.1, validationIndicatorCol="w"), "not both"),
        (GBTRegressor(validationFraction=0.1, groupCol="w", timeCol="row"), "not both"),
        (GBTRegressor(validationIndicatorCol="mostly_null"), "'mostly_null' is null in 599 rows"),
        (GBTRegressor(validationFraction=0.1, timeCol="features"), "numbers, dates or"),
        (ExtraTreesClassifier(computeOutOfBag=True), "needs bootstrap"),
        (AdaBoostRegressor(labelCol="pair"), "predicts one number"),
    ],
)
def test_what_cannot_work_is_named(data, estimator, message):
    rows = data.withColumns(
        {"mostly_null": F.when(F.col("row") == 0, True), "pair": F.array("w", "w")}
    )
    with pytest.raises(InputError, match=message):
        estimator.fit(rows)


def test_seeds_matter(data):
    one, same, other = (
        scores_of(RandomForestClassifier(numTrees=2, seed=s).fit(data), data)
        for s in (1, 1, -(2**63))
    )
    assert_array_equal(one, same)
    assert (one != other).mean() > 0.1
