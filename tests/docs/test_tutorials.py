"""Each tutorial runs from top to bottom, and its results are the ones that its text describes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparkml_course import serving
from sparkml_course.errors import InputError
from tests.docs.pages import examples_of, saving_under
from tests.support import ROOT, column_of


@pytest.fixture
def run(spark, tmp_path):
    """Return a function that runs a tutorial's code blocks in order and returns its variables."""

    def run(name):
        names = {}
        for code in examples_of(ROOT / f"docs/tutorials/{name}.md"):
            exec(saving_under(tmp_path, code), names)
        return names

    return run


def test_first_model(run):
    names = run("first-model")
    model, served, test = names["model"], names["served"], names["test"]
    assert model.classes == [False, True]
    assert model.getNumTrees < model.getMaxIter()
    assert names["metrics"]["areaUnderROC"] == pytest.approx(0.8, abs=0.05)

    km, carrier, day = names["importances"]["importance"][["km", "carrier", "day"]]
    assert km > carrier > 10 * abs(day)

    expected = column_of(names["scored"], "probability")
    assert_allclose(column_of(names["loaded"].transform(test), "probability"), expected)
    assert_allclose(served.predict_proba(test.toArrow()), expected)
    assert served.predict(names["long_trip"]) is True
    assert served.predict(names["short_trip"]) is False


def test_from_mllib(run, tmp_path):
    names = run("from-mllib")
    original, switched = names["original"].stages[-1], names["switched"].stages[-1]
    assert type(original).__module__.startswith("pyspark")
    assert type(switched).__module__.startswith("sparkml_course")
    assert_allclose(switched.coefficients.toArray(), original.coefficients.toArray(), atol=1e-3)
    assert names["original_auc"] > 0.8
    assert names["switched_auc"] == pytest.approx(names["original_auc"], abs=1e-3)
    assert names["raw_auc"] == pytest.approx(names["original_auc"], abs=0.01)

    # Three plans, the months, and the indicator of missing months.
    assert np.count_nonzero(names["model"].coefficients.toArray()) == 5
    assert 0.2 < names["served"].predict_proba(names["new_customer"])[1] < 0.6
    names["switched"].save(str(tmp_path / "switched"))
    with pytest.raises(InputError, match="StringIndexer"):
        serving.load(tmp_path / "switched")


def test_from_xgboost(run):
    names = run("from-xgboost")
    losses, stopped, explained = names["losses"], names["stopped"], names["explained"]
    assert len(losses) == 3
    assert max(losses.values()) < 1.02 * min(losses.values()) < 0.5

    assert stopped.getNumTrees == np.argmin(stopped.validationHistory) < 1000
    assert len(stopped.validationHistory) == 1 + stopped.getNumTrees + stopped.getPatience()

    assert names["model"].contributionNames == [*names["features"], "(baseline)"]
    assert sum(explained.shap) == pytest.approx(explained.rawPrediction[1])
