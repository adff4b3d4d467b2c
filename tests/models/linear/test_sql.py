"""Narrow linear models are scored in SQL; everything must be as it is in Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.errors import PySparkException
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from sparkml_course.classification import LinearSVC, LogisticRegression
from sparkml_course.io.error_messages import input_error_message
from sparkml_course.models.linear import sql
from sparkml_course.regression import RidgeRegression
from tests.support import column_of, frame, problem


def crossings(scored):
    plan = scored._jdf.queryExecution().executedPlan().toString()
    return plan.count("EvalPython") + plan.count("MapInArrow")


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (LogisticRegression(), ["it's", 'a "b" \\']),
        (LogisticRegression(family="multinomial"), [False, True]),
        (LogisticRegression(), [2, 5, 1_000_000]),
        (LinearSVC(), [-1, 1, 7]),
        (RidgeRegression(), [0.5, 2.0]),
        (RidgeRegression(), [[0.5, 1.0], [2.0, -3.0]]),
    ],
)
def test_sql_and_python_agree(spark, monkeypatch, estimator, labels):
    x, y = problem(classes=len(labels))
    model = estimator.setRegParam(0.01).fit(frame(spark, x, np.array(labels)[y.astype(int)]))
    vectors = [*map(Vectors.dense, x[:30]), Vectors.dense(1e6 * x[0]), Vectors.sparse(4, {})]
    vectors.append(Vectors.sparse(4, {1: 2.0, 3: -1.0}))
    data = spark.createDataFrame(enumerate(vectors), ["row", "features"])
    in_sql = model.transform(data)
    monkeypatch.setattr(sql, "MAX_COEFFICIENTS", 0)
    in_python = model.transform(data)
    assert (crossings(in_sql), crossings(in_python) > 0) == (0, True)
    for mine, theirs in zip(in_sql.schema, in_python.schema, strict=True):
        assert (mine.simpleString(), mine.metadata) == (theirs.simpleString(), theirs.metadata)
        actual, expected = column_of(in_sql, mine.name), column_of(in_python, mine.name)
        if actual.dtype.kind == "f":
            assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)
        else:
            assert actual.tolist() == expected.tolist()


def test_a_bad_row_is_an_error_that_names_the_cause(spark):
    model = LogisticRegression().fit(frame(spark, *problem(width=2)))
    for values, cause in [
        (None, "is null or holds NaN"),
        ([1.0, None], "is null or holds NaN"),
        ([np.nan, 1.0], "is null or holds NaN"),
        ([1.0, -np.inf], "is infinite"),
        ([1.0], "has a row of size 1 where size 2"),
        ([1.0, 2.0, 3.0], "has a row of size 3 where size 2"),
    ]:
        data = spark.createDataFrame([([1.0, 1.0],), (values,)], "`it's {x}` array<double>")
        with pytest.raises(PySparkException) as error:
            model.setFeaturesCol("it's {x}").transform(data).select("prediction").collect()
        assert input_error_message(error.value).startswith(f"Column 'it's {{x}}' {cause}")


def test_rows_that_the_user_removed_are_never_scored(spark, tmp_path):
    x, y = problem(200, 2)
    model = LogisticRegression().fit(frame(spark, x, y))
    rows = [(i, i % 4, Vectors.dense(row) if i % 4 else None) for i, row in enumerate(x)]
    spark.createDataFrame(rows, ["row", "part", "features"]).write.parquet(str(tmp_path / "rows"))
    raw = spark.read.parquet(str(tmp_path / "rows"))
    kept = spark.range(1, 4).toDF("part")
    expected = sum(model.predict(row) == 1 for _, part, row in rows if part)
    assert 0 < expected < 150
    for scored in [
        model.transform(raw.dropna()),
        model.transform(raw.join(kept, "part")),
        model.transform(raw.join(kept, "part", "semi")),
        model.transform(
            raw.withColumn("features", F.unwrap_udt(F.col("features"))["values"]).dropna()
        ),
        model.transform(raw).where("features IS NOT NULL"),
    ]:
        assert crossings(scored) == 0
        assert scored.where("prediction = 1").count() == expected
    ones = spark.createDataFrame([(1.0,)], ["prediction"])
    assert model.transform(raw.join(kept, "part")).join(ones, "prediction").count() == expected
    plan = model.transform(raw).where("part = 1")._jdf.queryExecution().executedPlan().toString()
    assert "EqualTo(part,1)" in plan  # a filter on another column still reaches the files
