"""The manual's examples run, its links lead somewhere, and its API page lacks no public name."""

import importlib
import re
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from sparkml_course import classification, regression, serving
from sparkml_course.inspection.columns import final_model
from sparkml_course.optim.losses import REGRESSION_LOSSES
from sparkml_course.optim.nonsmooth import PENALTIES
from sparkml_course.tuning import CrossValidator
from tests.support import ROOT, column_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
HOW_TO = ROOT / "docs/extending.md"


def examples_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def rows(spark):
    u, v, noise = np.random.default_rng(0).normal(size=(3, 200))
    table = {"u": u, "v": v, "kind": np.where(v > 0, "a", "b"), "amount": u + v + noise}
    return spark.createDataFrame(pa.table(table | {"late": u + noise > 0}))


def model_of(code, rows):
    names = {**vars(classification), **vars(regression), "rows": rows}
    exec(code, names)
    return names["model"]


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(examples_of(page))
        if page != HOW_TO
    ],
)
def test_the_example_runs_and_leaves_a_fitted_model(rows, tmp_path, code):
    model = model_of(code.replace('"models/', f'"{tmp_path}/'), rows)
    assert final_model(model).fitReport.rows >= 200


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
    slope = x.T @ (error / np.hypot(1, error / 0.5)) / len(x)
    assert_allclose(slope + 1e-3 * b * x.var(axis=0), 0, atol=1e-5)


def test_a_new_penalty_holds_a_coefficient_at_its_corner(extended, rows):
    u, v = extended("dead_zone").coefficients * rows.toPandas()[["u", "v"]].std()
    assert u == pytest.approx(0.5)
    assert 0 < abs(v) < 0.5


def test_a_new_estimator_fits_and_cross_validates(extended, rows):
    model, table = extended("centroids"), rows.toPandas()
    assert_allclose(model._fitted.state.means[:2].T, table.groupby("late")[["u", "v"]].mean())
    estimator = importlib.import_module("centroids").NearestCentroid(featureCols=["u"])
    assert CrossValidator(estimator=estimator.setLabelCol("late")).fit(rows).avgMetrics[0] > 0.7


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "name",
    [
        "classification",
        "regression",
        "deep",
        "feature",
        "tuning",
        "evaluation",
        "inspection",
        "io",
        "plot",
        "serving",
    ],
)
def test_the_api_page_has_every_public_name(name):
    module, page = importlib.import_module(f"sparkml_course.{name}"), ROOT / "docs/api.md"
    names = getattr(module, "__all__", None) or [n for n in dir(module) if n[0].isupper()]
    ours = [n for n in names if getattr(module, n).__module__.startswith("sparkml_course")]
    assert ours
    assert not [n for n in ours if not (n.endswith("Model") or f"`{n}" in page.read_text())]
