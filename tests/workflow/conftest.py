"""These fixtures give the jobs' tests a small table, and a way to run a job."""

import json

import numpy as np
import pandas as pd
import pytest

from sparkml_course.workflow.command import main


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    size, kind = rng.normal(size=300).round(2), rng.choice(["a", "b, c", "=1+1"], 300)
    amount = (size + (kind == "a") + rng.normal(size=300)).round(2)
    days = pd.date_range("2024-01-01", periods=300).strftime("%Y-%m-%d")
    columns = {"id": [f"{i:03}" for i in range(300)], "the.size": size, "kind": kind, "day": days}
    table = pd.DataFrame(columns | {"amount": amount, "late": np.where(amount > 0.5, "yes", "no")})
    table.loc[::17, "the.size"] = np.nan
    return table


@pytest.fixture
def job(spark, tmp_path, capsys, leaves_nothing_behind):
    """Return a function that runs a job's command line, in which @ is the test's folder.

    The function returns the job's metrics, or its error message if `refused` is set.
    """

    def run(line, refused=False, keeps_draft=False):
        status = main(line.replace("@", f"{tmp_path}/").split())
        run.printed, error = capsys.readouterr()
        assert status == (2 if refused else 0), error
        assert len(list(tmp_path.glob("**/*.writing-*"))) == keeps_draft
        metrics = tmp_path / "out/metrics.json"
        return error if refused else metrics.exists() and json.loads(metrics.read_text())

    return run
