"""The extension guide's files work when they are used as it describes."""

import importlib
import re
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparkml_course import serving
from sparkml_course.extending import PENALTIES, REGRESSION_LOSSES
from sparkml_course.tuning import CrossValidator
from tests.docs.pages import HOW_TO, examples_of, model_of
from tests.support import column_of


@pytest.fixture
def extended(spark, rows, tmp_path, monkeypatch):
    """Writes one of the how-to's files, runs the example below it, and saves and serves that."""

    def run(name):
        examples = examples_of(HOW_TO)
        place = next(n for n, code in enumerate(examples) if code.startswith(f"# {name}.py"))
        (tmp_path / f"{name}.py").write_text(examples[place])
        spark.sparkContext.addPyFile(str(tmp_path / f"{name}.py"))
        model = model_of(examples[place + 1], rows)
        assert model.fitReport.execution == "jobs"
        model.save(f"{tmp_path}/model")
        scored = type(model).load(f"{tmp_path}/model").transform(rows)
        assert_allclose(
            serving.load(tmp_path / "model").predict(rows.toPandas()), column_of(scored)
        )
        return model

    with patch.dict(REGRESSION_LOSSES), patch.dict(PENALTIES):
        yield run


def test_a_new_loss_is_minimized(extended, rows):
    model, table = extended("pseudo_huber"), rows.toPandas()
    x, b = table[["u", "v"]].to_numpy(), model.coefficients.toArray()
    error = x @ b + model.intercept - table["amount"].to_numpy()
    gradient = x.T @ (error / np.hypot(1, error / 0.5)) / len(x)
    assert_allclose(gradient + 1e-3 * b * x.var(axis=0), 0, atol=1e-5)


def test_a_new_penalty_holds_a_coefficient_at_its_kink(extended, rows):
    u, v = extended("dead_zone").coefficients * rows.toPandas()[["u", "v"]].std()
    assert u == pytest.approx(0.5)
    assert 0 < abs(v) < 0.5


def test_a_new_estimator_fits_and_cross_validates(extended, rows):
    model, table = extended("centroids"), rows.toPandas()
    assert_allclose(model._fitted.state.means[:2].T, table.groupby("late")[["u", "v"]].mean())
    estimator = importlib.import_module("centroids").NearestCentroid(featureCols=["u"])
    assert CrossValidator(estimator=estimator.setLabelCol("late")).fit(rows).avgMetrics[0] > 0.7


def test_the_examples_import_only_the_stable_module():
    imported = set(re.findall(r"from (sparkml_course\S*) import", HOW_TO.read_text()))
    assert imported == {"sparkml_course.extending"}
