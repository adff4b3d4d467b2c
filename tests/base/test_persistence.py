import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import StandardScaler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel
from pyspark.sql import functions as F

from sparkml_course.base import persistence
from sparkml_course.classification import LinearSVCModel, LogisticRegression
from sparkml_course.classification import LogisticRegressionModel as Model
from sparkml_course.engine.runtime import files
from sparkml_course.errors import InputError
from sparkml_course.evaluation import BinaryClassificationEvaluator
from sparkml_course.numerics import chunks
from sparkml_course.tuning import ParamGridBuilder
from sparkml_course.workflow.loading import load_model
from tests.support import ROOT, column_of, frame, problem, scores_of


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *problem())


@pytest.fixture(scope="module")
def models(data):
    return [LogisticRegression(regParam=strength).fit(data) for strength in (0.0, 1.0)]


def test_overwriting_leaves_nothing_of_the_older_model(models, tmp_path):
    path = tmp_path / "a [b] {c} 100% é*"
    models[0].save(str(path))
    with pytest.raises(InputError, match="exists already"):
        models[1].save(str(path))
    models[1].write().overwrite().save(f"file://{path}/")
    assert Model.load(str(path)).coefficients == models[1].coefficients
    assert sorted(child.name[:6] for child in path.iterdir()) == ["metada", "state-"]
    assert len(list(path.glob("metadata/part-*"))) == 1


@pytest.mark.parametrize(
    ("module", "step", "survivor"),
    [(persistence, "_write_state", 0), (persistence, "_write_metadata", 0), (files, "delete", 1)],
)
def test_a_failed_overwrite_leaves_a_whole_model(
    models, tmp_path, monkeypatch, module, step, survivor
):
    def fail(*_):
        raise OSError("disk full")

    models[0].save(str(tmp_path))
    monkeypatch.setattr(module, step, fail)
    with pytest.raises(OSError, match="disk full"):
        models[1].write().overwrite().save(str(tmp_path))
    assert Model.load(str(tmp_path)).coefficients == models[survivor].coefficients
    assert len(list(tmp_path.glob("state-*"))) == 1 + survivor


def test_arrays_are_cut_into_chunks(models, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 20)
    monkeypatch.setattr(persistence, "_FILE_BYTES", 700)
    monkeypatch.setattr(persistence.task_results, "DRIVER_BYTES", 700)
    tmp_path /= "a [b] 100% é*"
    models[0].save(str(tmp_path))
    parts = [pd.read_parquet(io.BytesIO(f.read_bytes())) for f in tmp_path.glob("state-*/part-*")]
    saved = pd.concat(parts)
    assert len(parts) > 1
    assert saved["bytes"].map(len).max() == 20
    assert (saved[saved["buffer"] > 0]["start"] > 0).any()  # buffer 0 is JSON, the rest arrays
    assert Model.load(str(tmp_path)).coefficients == models[0].coefficients


def test_what_cannot_be_loaded_is_named(models, tmp_path):
    with pytest.raises(InputError, match="no saved model"):
        Model.load(str(tmp_path))
    models[0].save(str(tmp_path))
    with pytest.raises(InputError, match=r"holds a sparkml_course\.classification\.Logistic"):
        LinearSVCModel.load(str(tmp_path))
    for part in tmp_path.glob("state-*/part-*"):
        part.unlink()
    with pytest.raises(InputError, match="damaged"):
        Model.load(str(tmp_path))
    metadata = json.loads(next(tmp_path.glob("metadata/part-*")).read_text())
    shutil.rmtree(tmp_path / "metadata")
    (tmp_path / "metadata").write_text(json.dumps(metadata | {"formatVersion": 99}))
    with pytest.raises(InputError, match="newer"):
        Model.load(str(tmp_path))


def test_cross_validation_over_a_pipeline_runs_in_parallel_and_saves(data, tmp_path):
    logistic = LogisticRegression(featuresCol="scaled", execution="jobs", classWeight={1: 2})
    pipeline = Pipeline(stages=[StandardScaler(inputCol="features", outputCol="scaled"), logistic])
    grid = ParamGridBuilder().addGrid(logistic.elasticNetParam, [0, 1])
    validator = CrossValidator(
        estimator=pipeline,
        estimatorParamMaps=grid.addGrid(logistic.regParam, [0.01, 0.2]).build(),
        evaluator=BinaryClassificationEvaluator(),
        numFolds=2,
        seed=1,
    )
    serial, parallel = validator.fit(data), validator.setParallelism(4).fit(data)
    assert_allclose(parallel.avgMetrics, serial.avgMetrics, rtol=1e-12)
    assert len(set(serial.avgMetrics)) > 1
    serial.save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    assert isinstance(loaded.bestModel, PipelineModel)
    assert loaded.getEstimator().getStages()[1].getClassWeight() == [[1, 2.0]]
    assert_array_equal(
        column_of(loaded.transform(data), "probability"),
        column_of(serial.transform(data), "probability"),
    )


@pytest.mark.parametrize(
    "folder", sorted((ROOT / "tests/saved_models").glob("format-*/*")), ids=lambda p: p.name
)
def test_models_saved_by_releases_still_open(spark, folder):
    """Never regenerate these folders: add new ones."""
    expected = json.loads((folder / "expected.json").read_text())
    rows = spark.createDataFrame(expected["rows"], expected["schema"]).withColumn(
        "at", F.to_timestamp("at")
    )
    rows = rows.withColumn("day", F.to_date("day")) if "day" in rows.columns else rows
    model = load_model(spark, str(folder))
    # Deep networks score in single precision, which differs from one CPU to another.
    tolerances = {"rtol": 1e-9, "atol": expected.get("atol", 0)}
    scores, saved = scores_of(model, rows), np.array(expected["scores"])
    last = getattr(model, "bestModel", model)
    if len(getattr(last, "classes", ())) == 2:
        # Format 1's scores of two classes are from before `rawPrediction` ranked rows.
        state = last._fitted.state
        if state.has_probability:
            actual = column_of(model.transform(rows), "probability")
            assert_allclose(actual, state.probability(saved), **tolerances)
        saved = state.raw_prediction(saved)
    assert_allclose(scores, saved, **tolerances)
