"""These tests check that a served model gives the numbers of `transform`, without Spark."""

import datetime
import json
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline
from pyspark.ml import classification as mllib
from pyspark.ml import tuning as mllib_tuning
from pyspark.ml.feature import StandardScaler
from scipy import sparse

from sparkml_course import classification as C
from sparkml_course import serving
from sparkml_course.errors import InputError
from sparkml_course.evaluation import ClassificationEvaluator
from sparkml_course.feature import Nystroem, PolynomialFeatures, WordHasher
from sparkml_course.tuning import CrossValidator
from tests.support import assert_example_runs, column_of, frame, problem

X, Y = problem()


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, X, Y)


def served(model, path):
    model.write().overwrite().save(str(path))
    return serving.load(path)


@pytest.mark.parametrize("kind", [C.LogisticRegression, C.GBTClassifier])
def test_every_form_of_raw_rows_gives_transforms_numbers(spark, tmp_path, kind):
    start = datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)
    table = pd.DataFrame(
        {"u": np.where(X[:, 1] > 1, np.nan, X[:, 0]), "kind": np.where(X[:, 2] < Y, "a", None)}
    )
    table["at"] = [start + datetime.timedelta(hours=int(h)) for h in 5 * Y + X[:, 3] % 7]
    table = table.assign(pair=list(X[:, 2:]), row=table.index, label=np.where(Y, "yes", "no"))
    data, names = spark.createDataFrame(pa.Table.from_pandas(table)), ["u", "kind", "at", "pair"]
    params = {"regParam": 0.01} if kind is C.LogisticRegression else {"maxIter": 10}
    model = kind(featureCols=names, threshold=0.3, contributionsCol="shap", **params).fit(data)
    loaded, scored = served(model, tmp_path), model.transform(data)
    p, records = column_of(scored, "probability"), table.to_dict("records")
    many = (
        table,
        pa.Table.from_pandas(table),
        records,
        table.to_dict("list"),
        table[names].to_numpy(),
    )
    for rows in (
        *many,
        table.assign(
            at=table["at"].map(pd.Timestamp.isoformat), kind=table["kind"].astype("category")
        ),
    ):
        assert_allclose(loaded.predict_proba(rows), p, rtol=1e-12)
    for number in range(20):
        for row in records[number], table.iloc[number], [records[number][name] for name in names]:
            assert_allclose(loaded.predict_proba(row), p[number], rtol=1e-12)
    assert_array_equal(loaded.predict(table), column_of(scored))
    assert (loaded.predict(records[0]), loaded.classes) == (
        model.predict(records[0]),
        ["no", "yes"],
    )
    assert_allclose(loaded.predict_log_proba(table), np.log(p))
    assert_allclose(loaded.decision_function(table), column_of(scored, "rawPrediction")[:, 1])
    assert_allclose(loaded.contributions(table), column_of(scored, "shap"), atol=1e-12)
    for change, message in [
        ({"u": "big"}, "'u' must hold a number"),
        ({"pair": [1.0]}, "size 1"),
        ({"u": np.inf}, "infinite"),
        ({"at": 5}, "timestamp"),
    ]:
        with pytest.raises(InputError, match=message):
            loaded.predict(records[0] | change)
    with pytest.raises(InputError, match="no 'kind'"):
        loaded.predict(table.drop(columns="kind"))


def test_rows_on_a_threshold_and_sparse_rows(spark, data, tmp_path):
    model = C.DecisionTreeClassifier().fit(data)
    cuts = model._state.trees.threshold[model._state.trees.column >= 0]
    x = np.random.default_rng(0).choice([0, *cuts, *np.nextafter(cuts, np.inf)], (500, 4))
    expected = column_of(model.transform(frame(spark, x, np.zeros(500))), "probability")
    loaded = served(model, tmp_path)
    assert_array_equal(loaded.predict_proba(x), expected)
    assert_array_equal(loaded.predict_proba(sparse.csr_matrix(x)), expected)


@pytest.mark.parametrize("validator", [CrossValidator, mllib_tuning.CrossValidator])
def test_a_tuned_pipeline_is_served_without_pyspark(data, tmp_path, validator):
    stages = [
        PolynomialFeatures(),
        Nystroem(inputCol="polynomial", numComponents=20),
        C.KNNClassifier(featuresCol="mapped"),
    ]
    params = {
        "estimatorParamMaps": [{stages[-1].k: 7}],
        "evaluator": ClassificationEvaluator(),
        "numFolds": 2,
    }
    model = validator(estimator=Pipeline(stages=stages), **params).fit(data)
    model.save(str(tmp_path / "model"))
    program = (
        "import sys, json; sys.modules['pyspark'] = sys.modules['py4j'] = None\n"
        "from sparkml_course.serving import load\n"
        "model, rows = load(sys.argv[1]), json.load(sys.stdin)\n"
        "print([*model.predict_proba(rows).tolist(), model.predict_proba(rows[0]).tolist()])"
    )
    command = [sys.executable, "-c", program, tmp_path / "model"]
    done = subprocess.run(
        command, input=json.dumps(X.tolist()), capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    expected = column_of(model.transform(data), "probability")
    assert_allclose(json.loads(done.stdout), [*expected, expected[0]])


def test_stages_of_the_jvm_are_refused_by_name(data, tmp_path):
    scaled = Pipeline(
        stages=[StandardScaler(inputCol="features", outputCol="scaled"), C.NaiveBayes()]
    )
    voting = C.VotingClassifier(estimators=[C.NaiveBayes(), mllib.LogisticRegression(maxIter=1)])
    for estimator, name in (scaled, "StandardScalerModel"), (voting, "LogisticRegressionModel"):
        with pytest.raises(InputError, match=f"{name} .* needs Spark"):
            served(estimator.fit(data), tmp_path)


def test_damaged_new_and_strange_folders(data, tmp_path):
    served(C.NaiveBayes().fit(data), tmp_path)
    metadata = json.loads(next(tmp_path.glob("metadata/part-*")).read_text())
    shutil.rmtree(tmp_path / "metadata")
    for change, message in [
        ({"formatVersion": 99}, "newer"),
        ({"class": "this.Module"}, "needs Spark"),
        ({"state": metadata["state"] | {"sha256": "0"}}, "damaged"),
        ({"state": metadata["state"] | {"folder": "../x"}}, "damaged"),
    ]:
        (tmp_path / "metadata").write_text(json.dumps(metadata | change))
        with pytest.raises(InputError, match=message):
            serving.load(tmp_path)
    assert "this" not in sys.modules
    (tmp_path / "metadata").write_text(json.dumps(metadata))
    part = next(tmp_path.glob("state-*/part-*"))
    part.write_bytes(part.read_bytes()[:-99])
    with pytest.raises(InputError, match="damaged"):
        serving.load(tmp_path)
    with pytest.raises(InputError, match="no saved model"):
        serving.load(tmp_path / "absent")


def test_words_hash_as_saved_models_expect(spark):
    assert_example_runs(spark, WordHasher)
    rows = spark.createDataFrame([("Ｃafé, CAFE\u0301 £5 東京",), (None,)], ["text"])  # noqa: RUF001
    counts, empty = (row.words for row in WordHasher().transform(rows).collect())
    expected = {
        zlib.crc32(w.encode()) % 2**14: 1 + (w == "café") for w in ("café", "£", "5", "東", "京")
    }
    assert (dict(zip(counts.indices, counts.values, strict=True)), empty.numNonzeros()) == (
        expected,
        0,
    )


def test_mlflow_logs_and_loads_a_pipeline(data, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    import mlflow.spark

    model = Pipeline(stages=[PolynomialFeatures(), C.NaiveBayes(featuresCol="polynomial")]).fit(
        data
    )
    params = {"dfs_tmpdir": str(tmp_path / "dfs")}
    with mlflow.start_run():
        logged = mlflow.spark.log_model(
            model, "model", pip_requirements=["sparkml-course"], **params
        )
    loaded = mlflow.spark.load_model(logged.model_uri, **params)
    assert_array_equal(*(column_of(m.transform(data), "probability") for m in (loaded, model)))
