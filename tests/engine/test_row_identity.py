"""Held-out rows stay out of training, however the source is read again."""

import itertools
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet
from pyspark.ml import regression as mllib
from pyspark.sql import functions as F

from sparkml_course import classification as C
from sparkml_course import regression as R
from sparkml_course.data.ids import IdCounts
from sparkml_course.engine.execution.stores import FileRows
from sparkml_course.engine.frames import derived_columns, row_keys
from sparkml_course.engine.frames.columns import KEY
from sparkml_course.errors import InputError
from sparkml_course.evaluation import ClassificationEvaluator
from sparkml_course.tuning import CrossValidator, TrainValidationSplit
from tests.engine.support import fit_on, reordered
from tests.support import frame, problem, staged_files

pytestmark = pytest.mark.usefixtures("leaves_nothing_behind")
ROWS = 2000
NEAREST = C.KNNClassifier(k=1, featureCols=["u", "v"])


@pytest.fixture(scope="module")
def noise(spark, tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("noise") / "rows.parquet"
    table = {"id": np.arange(ROWS), "u": rng.normal(size=ROWS), "v": rng.normal(size=ROWS)}
    parquet.write_table(
        pa.table(table | {"label": rng.integers(2, size=ROWS)}), path, row_group_size=200
    )
    return spark.read.parquet(str(path))


def ids(rows):
    return [row.id for row in rows.select("id").collect()]


@pytest.mark.parametrize(
    "arrange",
    [lambda rows: rows, lambda rows: rows.repartition(3), reordered],
    ids=["files", "shuffled", "reordered"],
)
def test_assigned_folds_are_disjoint_and_complete_however_they_are_read(spark, noise, arrange):
    assigned = TrainValidationSplit(estimator=NEAREST).assignFolds(arrange(noise))
    train, test = assigned.where("fold = -1"), assigned.where("fold = 0")
    model, trained = NEAREST.fit(train), ids(train)
    spark.conf.set("spark.sql.files.maxPartitionBytes", "10000")  # as more executors would
    try:
        held_out = ids(test.where(F.col("id") < 700)) + ids(test.where("id >= 700"))
        accuracy = ClassificationEvaluator().evaluate(model.transform(test))
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert sorted(trained + held_out) == list(range(ROWS))
    assert len(held_out) == ROWS // 4
    assert 0.43 < accuracy < 0.57


def test_an_id_that_is_only_a_position_leaks_no_row(noise):
    rows = reordered(noise).withColumn("position", F.monotonically_increasing_id())
    assigned = TrainValidationSplit(estimator=NEAREST, idCol="position").assignFolds(rows)
    sides = ids(assigned.where("fold = -1")) + ids(assigned.where("fold = 0"))
    assert sorted(sides) == list(range(ROWS))


def test_assigned_folds_are_those_of_the_fit_where_the_order_is_fixed(noise):
    ridge = R.RidgeRegression(featureCols=["u", "v"])
    validator = TrainValidationSplit(estimator=ridge)
    assigned = validator.assignFolds(noise)
    error = ridge.fit(assigned.where("fold = -1")).evaluate(assigned.where("fold = 0"))
    assert validator.fit(noise).validationMetrics == [pytest.approx(error.rootMeanSquaredError)]
    assert assigned.where(noise.id < 5).count() == 5


def test_each_assignment_of_folds_reads_the_source_anew(spark, tmp_path):
    def read(batches):
        for _ in batches:
            yield from parquet.read_table(tmp_path / "rows.parquet").to_batches()

    rows = spark.range(1, numPartitions=1).mapInArrow(read, "label long").repartition(2)
    for count in 10, 20:
        parquet.write_table(pa.table({"label": np.arange(count)}), tmp_path / "rows.parquet")
        assert CrossValidator(estimator=R.RidgeRegression()).assignFolds(rows).count() == count


def test_duplicates_are_shared_out_among_the_folds(spark):
    rows = spark.range(0, 1200, 1, 2).selectExpr("id % 3 AS u", "id % 2 AS v", "id % 2 AS label")
    assigned = CrossValidator(estimator=NEAREST, numFolds=4).assignFolds(rows.repartition(3))
    counts = assigned.groupBy("u", "label", "fold").count().toPandas()
    assert set(counts.groupby(["label", "fold"])["count"].sum()) == {150}
    assert len(counts) == 24
    assert counts["count"].between(30, 70).all()


def test_content_keys_follow_the_values_of_any_columns(spark):
    """Spark's hash skips nulls, so (1, null) and (null, 1) hash alike."""
    rows = [(1, None), (None, 1), (1, None), (2, 2)]

    def keyed(rows, *others):
        data = spark.createDataFrame(rows, "a int, b int").coalesce(1).selectExpr("*", *others)
        collected = row_keys.with_content_keys(data, KEY).collect()
        return {row[KEY]: row[:2] for row in collected}

    for others in ["map(1, a + b) AS `odd.name`"], ["1 AS twice", "2 AS twice"]:
        forwards = keyed(rows, *others)
        assert len(forwards) == 4
        assert forwards == keyed([rows[1], rows[3], rows[0], rows[2]], *others)


@pytest.mark.parametrize("is_cached", [False, True])
def test_cached_keys_survive_the_loss_of_the_cache(noise, is_cached):
    """The folds and bags of Pipelines and of other libraries' estimators follow these keys."""
    source = reordered(noise.repartition(2, "id"))
    with derived_columns.cached(
        derived_columns.with_keys(source.cache() if is_cached else source, None)
    ) as cached:
        before = dict(cached.select("id", KEY).collect())
    source.unpersist()
    assert before == dict(cached.select("id", KEY).collect())
    assert len(set(before.values())) == ROWS


def losing_files(scratch, before_passes):
    """Delete the staged files just before each of these passes, counted from zero."""
    reduce, passes = FileRows.reduce, itertools.count()

    def lose_and_reduce(rows, task, result_bytes=0):
        if next(passes) in before_passes:
            for path in staged_files(scratch):
                path.unlink()
        return reduce(rows, task, result_bytes)

    return patch.object(FileRows, "reduce", lose_and_reduce)


def test_losing_files_between_fitting_and_scoring_leaks_no_row(noise, scratch, caplog):
    validator = TrainValidationSplit(
        estimator=NEAREST.copy().setExecution("jobs"), evaluator=ClassificationEvaluator()
    )
    with losing_files(scratch, {3}):  # after the folds, the data statistics and the fit
        (accuracy,) = validator.fit(reordered(noise)).validationMetrics
    assert 0.43 < accuracy < 0.57
    assert "in a fixed order" in caplog.text


def test_a_row_keeps_its_key_through_every_later_loss(spark, scratch):
    """Bags, early stopping and every other draw follow the key."""
    x = np.arange(600.0)[:, None] % 200
    data = reordered(frame(spark, x, x[:, 0]))

    def keys_of(blocks):
        return [pair for b in blocks for pair in zip(b.key.tolist(), b.label[:, 0], strict=True)]

    def learn(training):
        return training.rows, [sorted(training.rows.reduce(keys_of)) for _ in range(2)]

    with losing_files(scratch, {1, 3}):
        rows, (before, after) = fit_on(data, learn)
    assert isinstance(rows, FileRows)
    assert before == after
    assert len(dict(before)) == 600


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("CAST(NULL AS STRING)", "is null in 400 of 400 rows"),
        ("IF(row = 7, NULL, row)", "is null in 1 of 400 rows"),
        ("'same'", "one value in 400 of 400 rows"),
        ("IF(row < 100, double('NaN'), row)", "one value in 100 of 400 rows"),
    ],
)
def test_an_id_that_does_not_tell_rows_apart_is_refused(spark, expression, message):
    data = frame(spark, *problem(classes=0)).withColumn("key", F.expr(expression))
    with pytest.raises(InputError, match=f"idCol 'key' .*{message}"):
        R.RandomForestRegressor(idCol="key", execution="jobs").fit(data)


def test_every_user_of_an_id_checks_it(spark):
    data = frame(spark, *problem(classes=0)).withColumn("key", F.lit(None).cast("long"))
    validator = CrossValidator(estimator=mllib.LinearRegression(), idCol="key")
    bagging = R.BaggingRegressor(estimator=mllib.LinearRegression(), idCol="key")
    for use in validator.fit, validator.assignFolds, bagging.fit:
        with pytest.raises(InputError, match="idCol 'key' is null"):
            use(data)


def test_a_few_copies_of_each_id_are_allowed_in_any_blocks():
    keys = np.repeat(np.arange(100, 1100, dtype=np.uint64), 20)
    counts = sum(map(IdCounts.of, np.array_split(keys, 7)), IdCounts())
    counts.check("id")
    assert_allclose([counts.rows, max(counts.commonest.values())], [20_000, 20])
    with pytest.raises(InputError, match="one value"):
        sum(map(IdCounts.of, np.array_split(keys % np.uint64(9), 7)), IdCounts()).check("id")
