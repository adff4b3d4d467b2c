"""A date or timestamp is a position in time as well as parts of the calendar."""

import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from sparkml_course import classification as C
from sparkml_course import inspection, serving
from sparkml_course import regression as R
from sparkml_course.data.columns.features_from_python import read_columns
from sparkml_course.data.columns.raw import Categorical, RawBlock
from sparkml_course.data.columns.schema import Feature, FeatureSchema, Target, TrainingSchema
from sparkml_course.data.columns.times import wall_clock
from sparkml_course.errors import InputError
from tests.conformance.test_conformance import CLASSIFIERS, distributed, every_estimator, may_warn
from tests.support import column_of, fit_result, training_of_shards

FIRST = datetime.date(2020, 1, 1)
# One of each family, since the others of it read their rows in the same way.
DISTRIBUTED = (
    R.LinearRegression,
    R.DecisionTreeRegressor,
    R.GBTRegressor,
    R.KNNRegressor,
    R.KernelRidge,
    R.MultilayerPerceptronRegressor,
    R.VotingRegressor,
    C.NaiveBayes,
    C.LinearDiscriminantAnalysis,
)


def daily(days, seed=0):
    """Return sales that rise by 100 a year, and by 10 at weekends."""
    rng, dates = np.random.default_rng(seed), [FIRST + datetime.timedelta(int(d)) for d in days]
    sales = 100 * np.array(days) / 365.2425 + [10 * (date.weekday() > 4) for date in dates]
    table = pd.DataFrame({"day": dates, "x": rng.normal(size=len(dates))})
    return table.assign(label=sales + rng.normal(size=len(dates)), row=table.index)


def frame_of(spark, table):
    return spark.createDataFrame(pa.Table.from_pandas(table)).coalesce(2)


@pytest.fixture(scope="module")
def sales(spark):
    return frame_of(spark, daily(range(1461)))


@may_warn
@every_estimator
def test_every_estimator_learns_a_trend(spark, stage_type):
    table = daily(range(1461))
    if stage_type in CLASSIFIERS:
        table["label"] = table["label"] > 200
    data = frame_of(spark, table)
    execution = distributed(stage_type) if stage_type in DISTRIBUTED else "local"
    model = stage_type(featureCols=["day"], execution=execution).fit(data)
    assert model.fitReport.execution == execution
    predicted = column_of(model.transform(data))
    if stage_type in CLASSIFIERS:
        assert (predicted == table["label"]).mean() > 0.9
    else:
        assert ((predicted - table["label"]) ** 2).mean() < 0.1 * table["label"].var()
    assert model.predict([table["day"][700]]) == pytest.approx(predicted[700])


@pytest.mark.parametrize("placeholder", ["9999-12-31", "1900-01-01", "0001-01-01"])
def test_a_placeholder_date_does_not_hide_a_trend(sales, placeholder):
    day = F.when(F.col("row") == 700, F.lit(placeholder).cast("date")).otherwise(F.col("day"))
    estimator = R.LinearRegression(featureCols=["day"], execution="jobs")
    model = estimator.fit(sales.withColumn("day", day))
    assert model.coefficients[model.featureNames.index("day.year")] == pytest.approx(100, abs=0.2)


def test_a_linear_trend_is_by_the_year_and_goes_on_for_as_long_again(sales):
    model = R.LinearRegression(featureCols=["day", "x"], contributionsCol="shap").fit(sales)
    assert model.featureNames[:2] == ["day.year", "day.month=1"]
    assert model.coefficients[0] == pytest.approx(100, rel=0.002)
    later = daily([1500, 2500])
    for row in later.to_dict("records"):
        assert model.predict(row) == pytest.approx(row["label"], abs=3)
    assert model.predict(["2399-12-31", 0]) == pytest.approx(800, abs=3)
    assert model.predict(["9999-12-31", 0]) == pytest.approx(200, abs=3)  # missing, so the mean
    assert model.contributionNames == ["day", "x", "(baseline)"]
    shap = column_of(model.transform(sales), "shap")
    assert_allclose(shap.sum(axis=1), column_of(model.transform(sales)), atol=1e-6)
    assert shap[:, 0].std() > 100 > 1 > shap[:, 1].std()


@pytest.mark.parametrize("estimator_type", [R.KNNRegressor, R.KernelRidge, R.GBTRegressor])
def test_other_models_take_a_later_date_for_the_last_that_they_saw(sales, estimator_type):
    model = estimator_type(featureCols=["day"]).fit(sales)
    soon, late = (model.predict([day]) for day in ("2024-12-02", "2052-12-02"))  # Mondays
    assert soon == late == pytest.approx(390, abs=50)


@may_warn
@pytest.mark.parametrize("days", [0.2, 7, 30, 365, 500])
@pytest.mark.parametrize(
    "stage_type",
    [
        C.LogisticRegression,
        C.NaiveBayes,
        C.LinearDiscriminantAnalysis,
        C.QuadraticDiscriminantAnalysis,
    ],
)
def test_a_time_that_tells_nothing_does_not_spoil_the_next_period(stage_type, days):
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(int(2 * days * 86_400), size=8000))
    x, at = rng.normal(size=8000), pa.array(1_672_531_200 + seconds, pa.timestamp("s"))
    y = 1.0 * (2 * x + rng.logistic(size=8000) > 0)

    def accuracy(uses_position):
        features = Feature("at", "timestamp", uses_position=uses_position), Feature("x", "number")
        schema = TrainingSchema(FeatureSchema(features, True), Target("y", "number", True))
        rows = read_columns(schema.features, {"at": at, "x": x})
        block = RawBlock(
            rows, Categorical.of(pa.array(y)), np.ones(8000), np.arange(8000, dtype="u8")
        )
        earlier, later = block.take(np.arange(4000)), block.take(np.arange(4000, 8000))
        state = fit_result(stage_type(), training_of_shards(schema, [[earlier]]), (0.0, 1.0)).state
        return (state.raw(later.features).argmax(axis=1) == y[4000:]).mean()

    assert accuracy(True) > accuracy(False) - 0.03


def test_a_peak_at_the_end_of_each_month_is_no_trend(spark):
    table = daily(range(731))
    table["label"] = [10.0 * (day.day > 25) for day in table["day"]]
    model = R.LinearRegression(featureCols=["day"]).fit(frame_of(spark, table[:366]))
    assert_allclose(column_of(model.transform(frame_of(spark, table[366:]))), 1.8, atol=1.5)


def test_a_date_is_one_column_to_trees_and_to_inspection(sales):
    names = {"featureCols": ["day", "x"], "contributionsCol": "shap", "maxIter": 30}
    model = R.GBTRegressor(monotoneConstraints={"x": 1}, **names).fit(sales)
    assert model.featureNames == ["day", "x"]
    assert model.featureImportances[0] > 0.95
    assert "day.year <= 202" in model.toDebugString
    scored = model.transform(sales)
    assert_allclose(column_of(scored, "shap").sum(axis=1), column_of(scored))
    assert (np.diff([model.predict(["2021-06-01", x]) for x in range(-3, 4)]) >= 0).all()
    losses = inspection.permutation_importance(model, sales, repeats=1)["importance"]
    assert losses["day"] > 100 > 1 > losses["x"]
    curve = inspection.partial_dependence(model, sales, "day", numValues=4)["prediction"]
    assert (np.diff(curve) > 80).all()
    with pytest.raises(InputError, match="'day' has unordered levels"):  # its months and weekdays
        R.GBTRegressor(monotoneConstraints={"day": 1}, **names).fit(sales)


def test_missing_dates_beside_sparse_vectors_and_under_bagging(spark):
    table = daily(range(0, 1461, 3))
    rows = [
        (None if r.row % 50 == 0 else r.day, Vectors.sparse(40, {r.row % 40: 1}), r.label, r.row)
        for r in table.itertuples()
    ]
    data, names = spark.createDataFrame(rows, ["day", "v", "label", "row"]), ["day", "v"]
    linear = R.RidgeRegression(featureCols=names, regParam=1e-6)
    bagged = R.BaggingRegressor(estimator=linear, featureCols=names, featureFraction=0.99)
    for estimator in (linear, bagged):
        model = estimator.fit(data)
        errors = column_of(model.transform(data)) - table["label"]
        assert np.median(np.abs(errors)) < 15
        assert model.predict(["9999-12-31", np.zeros(40)]) < 1000
    assert "day.year is missing" in linear.fit(data).featureNames


@pytest.mark.parametrize("stage_type", [C.NaiveBayes, C.LinearDiscriminantAnalysis])
def test_an_update_extends_the_span(sales, stage_type):
    data = sales.withColumn("label", F.col("label") + 30 * F.col("x") > 150)
    first = stage_type(featureCols=["day"]).fit(data.where("row < 200"))
    models = first.update(data.where("row >= 200")), stage_type(featureCols=["day"]).fit(data)
    assert_allclose(*(column_of(m.transform(data), "probability") for m in models), atol=1e-6)


@pytest.mark.parametrize("model_type", ["multinomial", "bernoulli", "categorical"])
def test_a_position_is_no_count_to_naive_bayes(sales, model_type):
    data = sales.withColumn("label", F.col("label") > 200)
    model = C.NaiveBayes(featureCols=["day"], modelType=model_type).fit(data)
    assert model.modelTypes == {"day": "gaussian"}
    assert [model.predict([day]) for day in ("2020-06-01", "2023-06-01")] == [False, True]


def hour_model(spark, zone):
    """Return a model that predicts the hour on the zone's clock, and its session."""
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", zone)
    at = F.timestamp_seconds(1_704_067_200 + F.col("id") * 3600 * 25)
    data = session.range(0, 400, 1, 1).select(at.alias("at"), F.hour(at).alias("label"))
    return R.LinearRegression(featureCols=["at"]).fit(data), session


@pytest.mark.parametrize(("zone", "behind"), [("America/New_York", 4), ("PST", 7)])
def test_noon_is_noon_however_it_is_written(spark, tmp_path, zone, behind):
    model, session = hour_model(spark, zone)
    model.save(str(tmp_path / "model"))
    served = serving.load(tmp_path / "model")
    texts = [
        "2024-07-01T12:00:00",
        f"2024-07-01T12:00:00-0{behind}:00",
        f"2024-07-01T{12 + behind}:00:00Z",
        f"2040-07-01T{12 + behind}:00:00Z",
        f"2040-01-01T{13 + behind}:00:00Z",
        f"9999-07-01T{12 + behind}:00:00Z",
    ]
    for given in (texts, texts[::-1]):
        times = list(map(datetime.datetime.fromisoformat, given))
        for column in (given, times, pa.array(given), pd.Series(times, dtype=object)):
            assert_allclose(served.predict({"at": column}), 12, atol=1e-6)
        assert_allclose([model.predict([text]) for text in given], 12, atol=1e-6)
    rows = session.createDataFrame([(text,) for text in texts], "at string")
    rows = rows.select(F.col("at").cast("timestamp"))
    assert_allclose(column_of(model.transform(rows)), 12, atol=1e-6)
    collected = rows.select(F.col("at").cast("timestamp_ntz")).first()
    assert_allclose([model.predict(collected), served.predict([collected])[0]], 12, atol=1e-6)
    mixed = [datetime.date(2024, 7, 1), datetime.datetime(2024, 7, 1, 12)]
    assert_allclose(served.predict({"at": mixed}), [0, 12], atol=1e-6)


def test_the_clock_is_sparks_in_every_zone_that_java_abbreviates(spark):
    zones = [*spark._jvm.java.time.ZoneId.SHORT_IDS, "GMT+8", "UTC-03:30", "+05:30:00", "Z"]
    seconds = [1_705_000_000, 1_720_000_000, 2_210_000_000, 2_225_000_000]  # in 2024 and 2040
    rows = [(zone, second) for zone in zones for second in seconds]
    local = "unix_seconds(from_utc_timestamp(timestamp_seconds(second), zone))"
    expected = spark.createDataFrame(rows, "zone string, second long").selectExpr(local).collect()
    instants = pa.array(seconds, pa.timestamp("s", "UTC"))
    actual = [wall_clock(instants, zone).view(pa.int64()).to_numpy() // 10**6 for zone in zones]
    assert_array_equal(np.ravel(actual), [row[0] for row in expected])


def test_the_clock_changes_on_the_minute_after_2037():
    start = datetime.datetime(2041, 3, 10, 6, 30, tzinfo=datetime.UTC)
    instants = [start + datetime.timedelta(minutes=minute) for minute in range(60)]
    expected = [at.astimezone(ZoneInfo("America/New_York")).replace(tzinfo=None) for at in instants]
    assert {time.hour for time in expected} == {1, 3}
    actual = wall_clock(pa.array([None, *instants]), "America/New_York")
    assert actual.to_pylist() == [None, *expected]
