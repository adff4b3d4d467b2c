"""Values from outside Spark give the numbers of `transform`, or an error that names the cause."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import PipelineModel

from sparkml_course import serving
from sparkml_course.data.columns.features_from_python import read_columns, read_record
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.errors import InputError
from sparkml_course.regression import LinearRegression
from sparkml_course.workflow.command import main
from tests.support import column_of


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    flag, code = rng.choice(["True", "False"], 80), rng.choice(["007", "012", "1", "01"], 80)
    table = pd.DataFrame({"x": rng.normal(size=80), "flag": flag, "code": code})
    label = table["x"] + 10 * (flag == "True") + 100 * (code == "007")
    return table.assign(label=label, row=table.index)


@pytest.fixture(scope="module")
def models(spark, table, tmp_path_factory):
    model = LinearRegression(featureCols=["x", "flag", "code"]).fit(spark.createDataFrame(table))
    model.save(path := str(tmp_path_factory.mktemp("saved") / "model"))
    return model, serving.load(path)


@pytest.mark.parametrize(("name", "kind"), [("flag", "bool"), ("code", "int64")])
def test_text_that_pandas_has_typed_is_refused(spark, table, models, name, kind):
    (model, served), text = models, table.to_csv(index=False)
    typed = table.assign(**{name: pd.read_csv(io.StringIO(text))[name]})
    records = typed.to_dict("records")
    for score, rows in [
        (served.predict, typed),
        (served.predict, typed.astype({name: "category"})),
        (served.predict, pa.Table.from_pandas(typed)),
        (served.predict, typed[served.columns].to_numpy()),
        (served.predict, records),
        (served.predict, records[0]),
        (model.predict, records[0]),
    ]:
        with pytest.raises(InputError, match=f"'{name}' must hold text.* of type {kind}"):
            score(rows)
    with pytest.raises(InputError, match=f"'{name}' is of type"):
        model.transform(spark.createDataFrame(typed))
    as_advised = pd.read_csv(io.StringIO(text), dtype={"flag": str, "code": str})
    expected = column_of(model.transform(spark.createDataFrame(table)))
    assert_allclose(served.predict(as_advised), expected)


def test_rows_with_names_are_read_by_name(table, models):
    model, served = models
    shuffled = table[["code", "flag", "x"]]
    for row in shuffled.iloc[0], next(shuffled.itertuples(index=False)):
        assert_allclose([model.predict(row), served.predict(row)], table["label"][0])
    for rows in list(shuffled.itertuples()), shuffled.to_records():
        assert_allclose(served.predict(rows), table["label"])
    for row, message in [(shuffled, "not a DataFrame"), ("abc", "not a str"), (1.0, "not a float")]:
        with pytest.raises(InputError, match=message):
            model.predict(row)
    with pytest.raises(InputError, match="no 'code'"):
        served.predict(table[["x", "flag", "label"]].iloc[0])
    with pytest.raises(InputError, match="2 columns are named 'x'"):
        served.predict(pa.table([[1.0], [2.0], ["True"], ["1"]], ["x", "x", "flag", "code"]))


def test_a_jobs_model_finds_the_level_that_a_number_was(spark, table, tmp_path):
    table.drop(columns="row").to_csv(tmp_path / "rows.csv", index=False)
    line = "train --input @rows.csv --label label --estimator LinearRegression --output @out"
    assert main([*line.replace("@", f"{tmp_path}/").split(), "--categories", "flag,code"]) == 0
    served, typed = serving.load(tmp_path / "out"), pd.read_csv(tmp_path / "rows.csv")
    clear = typed[typed["code"] != 1]
    for rows in clear, clear.astype({"code": float}), clear.to_dict("records"):
        assert_allclose(served.predict(rows), clear["label"])
    assert served.predict(clear.iloc[0]) == pytest.approx(clear["label"].iloc[0])
    with pytest.raises(InputError, match=r"'code' must hold text.*int 1, which may be '01' or '1'"):
        served.predict(typed)
    with pytest.raises(InputError, match=r"'flag' must hold text.*int 1"):
        served.predict(clear.assign(flag=1))


def read(kind, values):
    schema = FeatureSchema((Feature("c", kind, 2 if kind == "vector" else None),), True)
    return schema, read_columns(schema, {"c": values})


@pytest.mark.parametrize("kind", ["number", "category", "date", "timestamp", "vector"])
@pytest.mark.parametrize("null", [None, np.nan, pd.NA, pd.NaT])
def test_every_null_is_missing(kind, null):
    schema, many = read(kind, [null])
    for features in many, read_record(schema, {"c": null}):
        assert np.isnan(features.x).all()
        assert features.x.shape == (1, schema.numeric_width)
        assert [c.codes[0] for c in features.categories] == [-1] * len(schema.category_names)


@pytest.mark.parametrize(
    ("kind", "values", "reason"),
    [
        ("number", [datetime.date(2024, 1, 1)], "date32"),
        ("number", pd.to_timedelta([1], "D").to_series(), "duration"),
        ("number", [2**70], "too large"),
        ("category", [1.5], "double"),
        ("category", [b"a"], "binary"),
        ("category", ["a", 7], "int"),
        ("category", [datetime.date(2024, 1, 1)], "date32"),
        ("date", [20240101], "int"),
        ("date", ["2024-01-05T00:00:00Z"], "zone"),
        ("date", pd.Series(pd.to_datetime(["2024-01-05"], utc=True)), "zone"),
        ("timestamp", pa.array([datetime.time(12)]), "time"),
        ("timestamp", ["01/02/2024"], "01/02/2024"),
        ("vector", np.ones((1, 2), complex), "complex"),
        ("vector", np.ones((1, 2), "datetime64[D]"), "datetime64"),
        ("vector", [{"a": 1, "b": 2}], "dict"),
        ("vector", ["[1, 2]"], "str"),
        ("vector", pa.array([{"a": 1, "b": 2}]), "values"),
    ],
)
def test_a_value_of_another_kind_is_named(kind, values, reason):
    with pytest.raises(InputError, match=f"Column 'c' must hold .*{reason}"):
        read(kind, values)


def test_masked_values_are_missing():
    masked = np.ma.array([[1.0, 2.0]], mask=[[False, True]])
    assert np.isnan(read("vector", masked)[1].x).tolist() == [[False, True]]
    assert np.isnan(read("number", masked[0])[1].x).tolist() == [[False], [True]]


def test_decimals_are_the_doubles_that_spark_makes_of_them(spark):
    values = [Decimal(int(n)) / 10**6 for n in np.random.default_rng(0).integers(10**17, size=200)]
    rows = spark.createDataFrame([(value,) for value in values], "c decimal(18, 6)")
    expected = [row[0] for row in rows.selectExpr("CAST(c AS DOUBLE)").collect()]
    assert read("number", values)[1].x[:, 0].tolist() == expected


def test_mlflows_python_function_gives_the_numbers_of_transform(
    spark, table, models, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    import mlflow.pyfunc
    import mlflow.spark

    monkeypatch.setenv("MLFLOW_DFS_TMP", str(tmp_path / "dfs"))
    path = str(tmp_path / "saved")
    mlflow.spark.save_model(PipelineModel([models[0]]), path, pip_requirements=["sparkml-course"])
    function = mlflow.pyfunc.load_model(path)
    assert_allclose(function.predict(table), table["label"])
    with pytest.raises(InputError, match="'flag' is of type boolean"):
        function.predict(pd.read_csv(io.StringIO(table.to_csv(index=False))))
