"""The input checks are written once, and so are tested through one or two estimators."""

import datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.errors import PySparkException
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.linalg import SparseVector, Vectors
from pyspark.sql import functions as F

from sparkml_course.classification import LinearClassifier, LinearSVC, LogisticRegression
from sparkml_course.errors import ConvergenceWarning, InputError
from sparkml_course.regression import LinearRegression
from tests.support import column_of, frame, problem, scores_of


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *problem())


@pytest.fixture(scope="module")
def model(data):
    return LogisticRegression().fit(data)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (Vectors.dense(np.nan, 1), "'features' is null or holds NaN in 1 row.*featureCols"),
        (Vectors.sparse(2, {1: np.nan}), "'features' is null or holds NaN in 1 row"),
        (None, "'features' is null or holds NaN in 1 row"),
        (Vectors.dense(1, 2, 3), "size 3 where size 2"),
        (Vectors.dense(1e200, 2), "too large"),
    ],
)
def test_one_bad_vector_in_the_last_partition(spark, last, message):
    rows = [(Vectors.dense(i, i % 3), i % 2) for i in range(9)] + [(last, 0)]
    for estimator in (LogisticRegression(), LinearRegression()):
        with pytest.raises(InputError, match=message):
            estimator.fit(spark.createDataFrame(rows, ["features", "label"]))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"labelCol": "lable"}, "no column 'lable'. Did you mean 'label'"),
        ({"featuresCol": "row"}, "featureCols"),
        ({"featureCols": ["row", "label"]}, "among the features"),
        ({"featureCols": ["row", "ROW"]}, "2 times"),
        ({"featureCols": ["row"], "featuresCol": "features"}, "not both"),
        ({"labelCol": "features"}, "numbers, booleans or strings"),
        ({"weightCol": "features"}, "must hold numbers"),
        ({"thresholds": [1, 1, 1]}, r"shape \(2,\)"),
        ({"threshold": 0.2, "costMatrix": [[0, 1], [1, 0]]}, "not both"),
        ({"threshold": 0.2, "thresholds": [0.5, 0.5]}, "disagree"),
        ({"classWeight": {"yes": 2}}, "names 'yes'"),
        ({"regParam": -1}, "regParam=-1"),
        ({"regParam": float("nan")}, "regParam=nan"),
        ({"featureCols": "row"}, "a list"),
    ],
)
def test_bad_params_are_named(data, params, message):
    with pytest.raises(InputError, match=message):
        LogisticRegression(**params).fit(data)


def test_no_rows_and_no_weight(data):
    with pytest.raises(InputError, match="no rows"):
        LogisticRegression().fit(data.where("row < 0"))
    with pytest.raises(InputError, match="weight of zero"):
        LogisticRegression(weightCol="w").fit(data.withColumn("w", F.lit(0)))


def test_a_fit_that_runs_out_of_steps_says_so(data):
    with pytest.warns(ConvergenceWarning, match="maxIter=1"):
        assert not LogisticRegression(maxIter=1).fit(data).fitReport.converged


def test_scoring_refuses_what_it_cannot_score(spark, data, model):
    with pytest.raises(InputError, match="'rawPrediction' exists"):
        model.transform(model.transform(data))
    with pytest.raises(InputError, match="fitted on a vector"):
        model.transform(data.withColumn("features", F.lit("x")))
    with pytest.raises(PySparkException, match="size 1 where size 4"):
        model.transform(data.withColumn("features", F.array("row"))).collect()
    with pytest.raises(InputError, match="holds NaN"):
        model.predict([1, 2, np.nan, 4])
    out_of_range = SparseVector(4, [1], [1.0])
    out_of_range.indices[0] = 4000
    with pytest.raises(InputError, match="within its size"):
        model.predict(out_of_range)


def test_thresholds_and_costs(data, model):
    p = column_of(model.transform(data), "probability")[:, 1]

    def predicted(**params):
        return column_of(model.copy().setParams(**params).transform(data))

    assert 0 < (p > 0.8).sum() < (p > 0.2).sum()
    assert_array_equal(predicted(threshold=0.8), p > 0.8)
    assert_array_equal(predicted(thresholds=[0.8, 0.2]), p > 0.2)
    assert_array_equal(predicted(thresholds=[1, 0]), p > 0)
    assert_array_equal(predicted(costMatrix=[[0, 1], [4, 0]]), p > 0.2)
    assert model.copy().setThreshold(0.9).setThresholds([3, 1]).getThreshold() == 0.25


def test_the_svm_threshold_is_a_margin(data):
    assert [LinearClassifier(loss=loss).getThreshold() for loss in ("hinge", "logistic")] == [
        0,
        0.5,
    ]
    model = LinearSVC(threshold=1.5).fit(data)
    scored = model.transform(data)
    assert "probability" not in scored.columns
    assert_array_equal(column_of(scored), scores_of(model, data)[:, 1] > 1.5)
    with pytest.raises(InputError, match="needs probabilities"):
        LinearSVC(costMatrix=[[0, 1], [1, 0]]).fit(data)


def test_output_columns_can_be_renamed_or_left_out(data, model):
    odd = data.withColumnsRenamed({"features": "x.y", "row": "a b"})
    names = {"featuresCol": "x.y", "predictionCol": "p.1", "probabilityCol": ""}
    scored = model.copy().setParams(**names).transform(odd)
    assert scored.columns == [*odd.columns, "rawPrediction", "p.1"]
    assert scored.where("`p.1` = 1").count() == column_of(model.transform(data)).sum()


def test_metadata_gives_names_and_classes(spark):
    rows = [(i % 7, i % 5, "abc"[i % 3]) for i in range(60)]
    raw = spark.createDataFrame(rows, "u int, v int, name string")
    indexed = StringIndexer(inputCol="name", outputCol="label").fit(raw).transform(raw)
    data = VectorAssembler(inputCols=["u", "v"], outputCol="features").transform(indexed)
    for estimator in (LogisticRegression(), LinearSVC()):
        model = estimator.fit(data.where("label != 1"))
        assert (model.classes, model.featureNames) == ([0, 1, 2], ["u", "v"])
        assert set(column_of(model.transform(data))) <= {0, 2}
    assert LogisticRegression().fit(data.where("label = 2")).predictProbability([1, 1])[2] == 1


def test_missing_numbers_and_unseen_levels(spark):
    rows = [(1.0, "a", 1.0), (2.0, "a", 2.0), (6.0, "a", 6.0), (3.0, "b", 13.0)]
    data = spark.createDataFrame(rows, "x double, c string, label double")
    model = LinearRegression(featureCols=["c", "x"]).fit(data)
    assert model.featureNames == ["c=a", "c=b", "x"]
    assert_allclose(model.coefficients, [0, 10, 1], atol=1e-9)
    assert model.predict({"x": None, "c": "a"}) == pytest.approx(3)
    assert model.predict(["new", 0]) == model.predict([None, 0]) == pytest.approx(2.5)
    with_missing = data.union(spark.createDataFrame([(None, "a", 50.0)], data.schema))
    model = LinearRegression(featureCols=["c", "x"]).fit(with_missing)
    assert model.featureNames[-1] == "x is missing"
    assert model.predict({"x": None, "c": "a"}) == pytest.approx(50)


def test_null_vectors_among_raw_columns_are_imputed(spark):
    rows = [(None, 9.0)] * 4 + [(Vectors.sparse(9, {2: i}), float(i)) for i in range(1, 5)]
    data = spark.createDataFrame(rows, ["v", "label"])
    model = LinearRegression(featureCols=["v"]).fit(data)
    assert_allclose(column_of(model.transform(data)), [9] * 4 + [1, 2, 3, 4])


@pytest.mark.parametrize(("zone", "hour"), [("Asia/Tokyo", 21), ("GMT-3", 9), ("Z", 12)])
def test_the_time_zone_stays_with_the_model(spark, zone, hour):
    noon = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
    rows = [(noon, 1.0), (noon + datetime.timedelta(hours=1), 2.0)]
    other = spark.newSession()
    other.conf.set("spark.sql.session.timeZone", zone)
    model = LinearRegression(featureCols=["at"]).fit(other.createDataFrame(rows, ["at", "label"]))
    assert model.featureNames[1:4] == ["at.month=1", "at.weekday=Mon", f"at.hour={hour}"]
    assert_allclose(
        column_of(model.transform(spark.createDataFrame(rows, ["at", "label"]))), [1, 2]
    )


def test_an_array_label_gives_an_array(spark):
    x, y = problem(classes=0)
    data = frame(spark, x, np.column_stack([y, 2 * x[:, 1]]))
    model = LinearRegression().fit(data)
    assert_allclose(column_of(model.transform(data))[:, 1], 2 * x[:, 1], atol=1e-9)
    assert model.coefficientMatrix.numRows == len(model.predict(x[0])) == 2


def test_transform_is_one_evaluation_even_under_a_filter(data, model):
    scored = model.copy({model.threshold: 0.3}).transform(data).where("prediction = 1")
    assert scored._jdf.queryExecution().executedPlan().toString().count("ArrowEvalPython") == 1


def test_transform_works_straight_on_parquet(spark, data, model, tmp_path):
    data.write.parquet(str(tmp_path / "in"))
    stored = spark.read.parquet(str(tmp_path / "in"))
    assert model.transform(stored).orderBy("row").collect() == model.transform(data).collect()


def test_transform_works_on_a_stream(spark, data, model, tmp_path):
    data.write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(data.schema).parquet(str(tmp_path / "in"))
    writer = model.transform(stream).writeStream.format("memory").queryName("scored")
    assert writer.trigger(availableNow=True).start().awaitTermination(60)
    assert_array_equal(column_of(spark.table("scored")), column_of(model.transform(data)))


def test_a_missing_value_in_a_row_of_zero_weight_changes_nothing(spark):
    rows = [(1.0, 1.0, 3.0), (2.0, 1.0, 5.0), (None, 0.0, 9.0), (3.0, 1.0, 7.0)]
    data = spark.createDataFrame(rows, ["x", "w", "label"]).coalesce(1)
    assert LinearRegression(featureCols=["x"], weightCol="w").fit(data).predict(
        [4]
    ) == pytest.approx(9)
