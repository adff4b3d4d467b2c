import ast
import json
import subprocess
import sys

import pytest

from tests.conformance.test_conformance import CLASSIFIERS
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def run(spark, tmp_path, monkeypatch):
    """Runs a notebook's cells as Jupyter would, but on the tests' Spark; gives its variables."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        names, pictures = {"display": lambda figure: pictures.append(figure.svg())}, []
        for cell in json.loads((ROOT / f"examples/{name}.ipynb").read_text())["cells"]:
            if cell["cell_type"] == "code":
                *body, last = ast.parse("".join(cell["source"])).body
                shown = last.value if isinstance(last, ast.Expr) else None
                exec(compile(ast.Module(body + [last] * (not shown), []), name, "exec"), names)
                value = shown and eval(compile(ast.Expression(shown), name, "eval"), names)
                pictures += [value.svg()] if hasattr(value, "svg") else []
        assert len(pictures) >= 3
        return names

    yield run
    spark.catalog.clearCache()


def test_flights(run):
    names = run("flights")
    assert names["report"].metrics["areaUnderROC"] > 0.74
    assert names["served"].classes == [False, True]


def test_gallery(run):
    names = run("gallery")
    assert {type(model).__name__ for model in names["classifiers"]} == {
        kind.__name__ for kind in CLASSIFIERS
    }
    assert names["accuracies"]["KernelSVC"] > names["accuracies"]["LogisticRegression"] > 0.8


def test_electricity(run, shared_data, monkeypatch):
    monkeypatch.setenv("ELECTRICITY_CSV", str(shared_data / "raw/drahi_x_hourly.csv.gz"))
    names = run("electricity")
    assert names["rises"]["accuracy"].max() > 0.65
    assert names["changes"]["r2"].min() > 0.1


def test_the_fixture_serves_a_users_own_tests(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["sparkml_course.testing"]')
    (tmp_path / "test_own.py").write_text("def test(spark): assert spark.range(3).count() == 3")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert "1 passed" in done.stdout, done.stdout
