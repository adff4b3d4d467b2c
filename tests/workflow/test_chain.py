"""These tests cover prepare, compare, the report, and steps chained by the run job."""

import base64
import json
import re
from argparse import Namespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sparkml_course import serving
from sparkml_course.engine.runtime.deadline import OutOfTime, time_limit
from sparkml_course.regression import GBTRegressor
from sparkml_course.workflow import chain
from sparkml_course.workflow.command import main
from sparkml_course.workflow.loading import load_model
from tests.support import ROOT, frame, problem


def test_prepare_splits_stably_and_flags_columns(job, table, tmp_path):
    table = pd.concat([table.assign(same=1), table.assign(same=1)[:10]])
    table.to_csv(tmp_path / "a.csv", index=False)
    table[::-1].to_csv(tmp_path / "b.csv", index=False)
    for name in "ab":
        job(f"prepare --input @{name}.csv --label late --output @{name}")
    train, test, again = (
        pd.read_parquet(tmp_path / item) for item in ("a/train", "a/test", "b/test")
    )
    assert sorted(test["id"]) == sorted(again["id"])
    assert sorted([*train["id"], *test["id"]]) == sorted(table["id"])
    assert_allclose(test["late"].value_counts(), table["late"].value_counts() / 5, atol=1)
    columns = json.loads((tmp_path / "a/profile.json").read_text())["columns"]
    flags = {name: item["flags"] for name, item in columns.items() if item["flags"]}
    assert flags == {"id": ["id"], "same": ["constant"], "amount": ["leak"]}
    assert (columns["the.size"]["missing"], columns["day"]["kind"]) == (19, "date")


def test_text_is_hashed_ids_are_left_out_and_serving_agrees(spark, job, table, tmp_path, caplog):
    notes = [
        f"Flight {n} was {'BAD' if late == 'yes' else 'fine'}, they said"
        for n, late in enumerate(table["late"])
    ]
    table = table.assign(note=notes, kind=table["kind"].replace("a", "plain")).drop(
        columns="amount"
    )
    table.to_csv(tmp_path / "in.csv", index=False)
    line = "train --input @in.csv --label late --estimator LogisticRegression --param regParam=0.01"
    assert job(f"{line} --output @out")["accuracy"] == 1
    assert "'id' is left out" in caplog.text
    other = table.assign(kind=table["kind"].replace("plain", " PLAIN")).rename(columns=str.upper)
    other[other.columns[::-1]].to_csv(tmp_path / "other.csv", index=False, na_rep="?")
    job("predict --model @out --input @other.csv --output @scored")
    scored = pd.read_parquet(tmp_path / "scored")
    assert list(scored.columns) == [
        *other.columns[::-1],
        "rawPrediction",
        "probability",
        "prediction",
    ]
    expected = [item["values"] for item in scored["probability"]]
    assert_allclose(serving.load(tmp_path / "out/model").predict_proba(table), expected)
    texts = pd.read_csv(tmp_path / "other.csv", dtype=str)
    assert_allclose(serving.load(tmp_path / "out").predict_proba(texts), expected)
    assert_allclose(serving.load(tmp_path / "out").predict_proba(texts.iloc[0]), expected[0])


def test_the_page_stands_alone_and_users_text_stays_text(job, table, tmp_path):
    nasty = "<script>alert(1)</script>$\\frac{$"
    table = table.assign(late=table["late"].replace("yes", nasty)).rename(
        columns={"kind": "<b>&", "late": "<i>"}
    )
    table.to_parquet(tmp_path / "in.parquet")
    job(
        "train --input @in.parquet --label <i> --exclude amount,day "
        "--estimator LogisticRegression --output @out"
    )
    page = (tmp_path / "out/report.html").read_text()
    assert not re.search("<(script|i>|link)|http", page.replace("http-equiv", ""))
    assert "Best constant" in page
    images = [
        ElementTree.fromstring(base64.b64decode(data)) for data in re.findall('base64,(.*?)"', page)
    ]
    words = " ".join(" ".join(image.itertext()) for image in images)
    for part in (
        nasty,
        "<b>&",
        "ROC",
        "Precision",
        "Calibration",
        "Confusion",
        "Coefficients",
        "Permutation",
    ):
        assert part in words


def test_a_failing_or_slow_family_does_not_end_the_comparison(job, table, tmp_path):
    table.to_parquet(tmp_path / "in.parquet")
    line = "compare --input @in.parquet --label late --exclude amount,day --output @out --overwrite"
    job(f"{line} --estimators LinearSVC,NaiveBayes,KNNClassifier --metric logLoss")
    board = json.loads((tmp_path / "out/leaderboard.json").read_text())
    assert [entry["status"][:6] for entry in board] == ["winner", "finish", "failed"]
    assert board[0]["score"] < board[1]["score"]
    assert "needs probabilities" in job.printed
    job(f"{line} --budget 0.001")
    board = json.loads((tmp_path / "out/leaderboard.json").read_text())
    assert [entry["status"] for entry in board] == ["winner", *["out of time"] * 7]


@pytest.mark.parametrize("execution", ["local", "jobs"])
def test_a_time_limit_ends_a_running_fit(spark, leaves_nothing_behind, execution):
    endless = GBTRegressor(maxIter=1_000_000, execution=execution)
    with pytest.raises(OutOfTime), time_limit(spark, 2):
        endless.fit(frame(spark, *problem(classes=0)))


def test_the_worked_example_runs_and_evaluate_repeats_its_metrics(spark, job, table, tmp_path):
    table.rename(columns={"amount": "value"}).drop(columns="late").to_json(
        tmp_path / "in.jsonl", orient="records", lines=True
    )
    job(f"run --config {ROOT}/conf/tune.toml --input @in.jsonl --output @run")
    tuned = json.loads((tmp_path / "run/tune/metrics.json").read_text())
    assert job(
        "evaluate --model @run/tune --input @run/prepare/test --output @out"
    ) == pytest.approx(tuned)
    assert load_model(spark, f"{tmp_path}/run/tune").getLossType() == "absolute"
    assert "Settings tried" in (tmp_path / "run/tune/report.html").read_text()
    scored = pd.read_csv(next(tmp_path.glob("run/predict/*.csv")))
    assert {"id", "value", "prediction"} < set(scored.columns)
    assert "exists already" in job(
        f"run --config {ROOT}/conf/tune.toml --input @in.jsonl --output @run", True
    )


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('job = "train"\nestimater = "X"', "Did you mean 'estimator'"),
        ('job = "trian"', "Did you mean 'train'"),
        ('job = "train"', "required: --estimator"),
        ('job = "tune"\nestimator = "KNNClassifier"\ngrid = { K = [1] }', "no Param 'K'"),
        ('job = "prepare"', "Two steps"),
        ("job = ", "cannot be read"),
    ],
)
def test_a_mistake_in_any_step_is_found_before_the_first_runs(job, tmp_path, step, message):
    (tmp_path / "run.toml").write_text(
        f'label = "y"\n[[step]]\njob = "prepare"\n[[step]]\n{step}\n'
    )
    assert message in job("run --config @run.toml --input @absent.csv --output @out", refused=True)


def test_the_flights_example_is_valid():
    steps = chain.plan(
        Namespace(config=ROOT / "conf/flights.toml", input=None, output=None, overwrite=False)
    )
    assert [item.input.rpartition("/")[2] for _, item in steps] == ["flights.csv", "train", "test"]


@pytest.mark.parametrize("name", [*chain.STEPS, "run"])
def test_every_job_has_a_script_and_help(capsys, name):
    assert f'main(["{name}"' in (ROOT / f"jobs/{name}.py").read_text()
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert "--overwrite" in capsys.readouterr().out


def test_a_clean_file_is_read_once(spark, job, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(150_000, 4)), columns=list("abcd")).assign(
        y=rng.choice(["p", "q"], 150_000)
    )
    table.to_csv(tmp_path / "in.csv", index=False)

    def bytes_read():
        return (
            spark._jvm.org.apache.hadoop.fs.FileSystem.getGlobalStorageStatistics()
            .get("file")
            .getLong("bytesRead")
        )

    before = bytes_read()
    job("train --input @in.csv --label y --estimator NaiveBayes --output @out")
    assert 1 <= (bytes_read() - before) / (tmp_path / "in.csv").stat().st_size < 1.2


def test_raw_adult_files_whose_test_labels_end_in_a_dot(job, shared_data):
    files = (
        f"--input {shared_data}/raw/adult_train.csv.gz --test {shared_data}/raw/adult_test.csv.gz"
    )
    metrics = job(f"train {files} --label target --estimator GBTClassifier --output @out")
    assert (metrics["testRows"], metrics["positiveLabel"]) == (16_281, ">50K")
    assert metrics["areaUnderROC"] > 0.92
