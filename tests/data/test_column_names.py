"""A column's name stays text wherever it goes into SQL."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sparkml_course import inspection, io
from sparkml_course.engine.frames.columns import quoted
from sparkml_course.feature import LagFeatures, PolynomialFeatures
from sparkml_course.regression import LinearRegression
from sparkml_course.workflow.command import main
from tests.support import column_of

NAMES = ["price${cur}", "${env:HOME}", "${spark.master}", "$${a}{b}", "a${", "b}`.c", "${${x}}"]


@pytest.fixture(scope="module")
def table():
    values = np.random.default_rng(0).normal(size=(60, len(NAMES) + 1)).round(3)
    table = pd.DataFrame(values, columns=["price", *NAMES])
    return table.assign(label=table[NAMES] @ np.arange(len(NAMES), 0.0, -1), row=table.index)


@pytest.mark.parametrize("substitutes", ["true", "false"])
def test_names_are_not_read_as_variables(spark, table, substitutes):
    data = spark.createDataFrame(table)
    spark.conf.set("spark.sql.variable.substitute", substitutes)
    try:
        assert data.selectExpr(*map(quoted, NAMES)).columns == NAMES
        model = LinearRegression(featureCols=NAMES).fit(data)
        assert_allclose(model.coefficients, np.arange(len(NAMES), 0, -1))
        assert_allclose(column_of(model.transform(data)), table["label"])
    finally:
        spark.conf.unset("spark.sql.variable.substitute")


def test_feature_stages_and_inspection_read_the_named_column(spark, table):
    data, name = spark.createDataFrame(table), NAMES[0]
    expanded = PolynomialFeatures(inputCols=[name]).transform(data)
    assert_allclose(column_of(expanded, "polynomial")[:, 0], table[name])
    lagged = LagFeatures(inputCols=[name], timeCol="row", step=1, numLags=1).transform(data)
    assert_allclose(column_of(lagged, "lags")[1:, 0], table[name][:-1])
    model = LinearRegression(featureCols=NAMES).fit(data)
    for index in 0, 5:
        column = NAMES[index]
        curve = inspection.partial_dependence(model, data, column, {column: [0.0, 1.0]})
        assert np.diff(curve["prediction"]) == pytest.approx(model.coefficients[index])


def test_files_and_jobs_keep_the_names(spark, table, tmp_path):
    table = table.drop(columns="row").assign(**{"kind${x}": ["a", "b"] * 30})
    table.to_csv(tmp_path / "rows.csv", index=False)
    pd.testing.assert_frame_equal(io.read(spark, str(tmp_path / "rows.csv")).toPandas(), table)
    given = ["--label", "label", "--input"]
    assert main(["prepare", *given, f"{tmp_path}/rows.csv", "--output", f"{tmp_path}/data"]) == 0
    fit = ["--estimator", "LinearRegression", "--output", f"{tmp_path}/out"]
    assert main(["train", *given, f"{tmp_path}/data/train", *fit]) == 0
    assert json.loads((tmp_path / "out/metrics.json").read_text())["r2"] > 0.999
