"""These tests run train and predict on files, good and bad."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from sparkml_course.workflow.loading import load_model
from tests.support import ROOT

TRAIN = "train --label late --features the.size,kind --estimator LogisticRegression --output @out"


def test_train_then_predict_agree_with_scikit_learns_metrics(job, table, tmp_path):
    table[:200].to_csv(tmp_path / "train.csv", index=False, na_rep="NA")
    table[200:].to_csv(tmp_path / "test.csv", index=False)
    reported = job(f"{TRAIN} --input @train.csv --test @test.csv --param regParam=0.01")
    printed = job.printed
    job("predict --model @out --input @test.csv --output @scored --format csv")
    scored = pd.read_csv(next(tmp_path.glob("scored/*.csv")), dtype={"id": str})
    assert list(scored.columns[:6]) == list(table.columns)
    assert list(scored["id"]) == list(table["id"][200:])
    assert set(scored["kind"]) == {"a", "b, c", "'=1+1"}
    truth, p = scored["late"] == "yes", scored["probability_yes"]
    assert reported["areaUnderROC"] == pytest.approx(metrics.roc_auc_score(truth, p))
    assert reported["logLoss"] == pytest.approx(metrics.log_loss(truth, p))
    assert reported["weightedFMeasure"] == pytest.approx(
        metrics.f1_score(truth, p > 0.5, average="weighted")
    )
    assert reported["fMeasure"] == pytest.approx(metrics.f1_score(truth, p > 0.5))
    assert "f1" not in reported
    assert f"fMeasure: {reported['fMeasure']:.6g}" in printed
    assert f"{reported['fMeasure']:.5g}" in (tmp_path / "out/report.html").read_text()
    assert reported["accuracy"] == pytest.approx((scored["late"] == scored["prediction"]).mean())
    assert (reported["trainRows"], reported["testRows"], reported["positiveLabel"]) == (
        200,
        100,
        "yes",
    )


def test_files_as_people_save_them_give_the_same_model(spark, job, table, tmp_path):
    table.to_parquet(tmp_path / "clean.parquet")
    table.to_csv(
        tmp_path / "excel.csv",
        index=False,
        sep=";",
        decimal=",",
        encoding="utf-8-sig",
        lineterminator="\r\n",
    )
    table.assign(note=["x"] * 299 + ['two\n"lines"']).to_csv(
        tmp_path / "tabs.tsv.gz", index=False, sep="\t", na_rep="?"
    )
    with open(tmp_path / "excel.csv", "a") as file:
        file.write(";;;;;\r\n\r\n")
    results = []
    for name in ("clean.parquet", "excel.csv", "tabs.tsv.gz"):
        reported = job(f"{TRAIN} --input @{name} --test @{name} --overwrite")
        results.append(
            [reported["trainRows"], *load_model(spark, str(tmp_path / "out")).coefficients]
        )
    assert results[1] == pytest.approx(results[0])
    assert results[2] == pytest.approx(results[0])


def test_regression_held_out_by_time(spark, job, table, tmp_path):
    table.to_csv(tmp_path / "in.csv")
    line = "train --input @in.csv --label amount --exclude id,late --estimator RidgeRegression"
    reported = job(f"{line} --time day --output @out")
    job("predict --model @out/model --input @in.csv --output @scored")
    latest = pd.read_parquet(tmp_path / "scored").sort_values("day")[-60:]
    truth = latest["amount"].astype(float)
    assert reported["testRows"] == 60
    assert load_model(spark, str(tmp_path / "out")).getFeatureCols() == ["the.size", "kind"]
    assert reported["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(truth, latest["prediction"])
    )
    assert reported["r2"] == pytest.approx(metrics.r2_score(truth, latest["prediction"]))


def test_groups_stay_together_and_null_labels_are_counted(job, table, tmp_path):
    partly_labeled = table.assign(
        group=np.arange(300) // 10, late=table["late"].where(table.index >= 20)
    )
    partly_labeled.to_parquet(tmp_path / "in.parquet")
    line = f"{TRAIN} --input @in.parquet --group group --positive no"
    assert "null in 20 rows" in job(line, refused=True)
    reported = job(f"{line} --drop-null-labels")
    assert (reported["droppedRows"], reported["positiveLabel"]) == (20, "no")
    assert reported["trainRows"] + reported["testRows"] == 280
    assert reported["testRows"] % 10 == 0
    assert reported["areaUnderROC"] > 0.6


@pytest.mark.parametrize("last_feature", ["", " 9:1"])
def test_libsvm_test_files_may_be_narrower_or_wider(job, tmp_path, last_feature):
    (tmp_path / "train.libsvm").write_text("+1 1:1 4:1\n-1 2:1\n" * 5)
    (tmp_path / "test.libsvm").write_text(f"+1 1:3\n-1 2:1{last_feature}\n")
    line = "train --input @train.libsvm --label label --estimator LinearSVC --param regParam=0.1"
    assert job(f"{line} --test @test.libsvm --output @out")["accuracy"] == 1
    job("predict --model @out --input @test.libsvm --output @scored --format csv")
    assert list(pd.read_csv(next(tmp_path.glob("scored/*.csv")))["prediction"]) == [1, -1]


GOOD = "x,y\n" + "1.5,a\n2.5,b\n3,a\n4,b\n" * 10


@pytest.mark.parametrize(
    ("text", "extra", "message"),
    [
        (GOOD, "--label z", "no column 'z'"),
        (GOOD, "--estimator Logistic", "no estimator 'Logistic'"),
        (GOOD, "--param regparam=1", "Did you mean 'regParam'"),
        (GOOD, "--input @absent.csv", "no file at"),
        (GOOD, "--input-format parquet", "arquet"),
        (GOOD, "--input-format libsvm --label label", "LIBSVM"),
        (GOOD, "--output @. --overwrite", "which this job reads"),
        (GOOD, "--estimator LinearRegression", "holds 'a'"),
        (GOOD + "oops,a\n", "", "holds 'oops'"),
        (GOOD + '"1,234",a\n', "", "holds '1,234'"),
        (GOOD + "inf,a\n" * 9, "", "'x' is infinite"),
        (GOOD + "1,a,surplus\n", "", "more or fewer fields"),
        (GOOD + '1,"a\n2,"b\n', "", "must be doubled"),
        ("x;y\n1.200;a\n3.400;b\n", "", "Give --decimal"),
        ("x,y\n1,a\n2,b\n#DIV/0!,a\n", "", "holds '#DIV/0!'"),
        (GOOD[4:], "", "--columns"),
        (GOOD, "--metric rmse", "no such metric"),
        (GOOD, "--positive c", "none of the classes"),
        ("x,y\n" + "01/02/2024,a\n" * 9, "", "--dates day-first"),
        ("x,x,y\n1,2,a\n", "", "'x' 2 times"),
        ("x,y\n", "", "no rows"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_input_gets_one_message(job, tmp_path, text, extra, message):
    (tmp_path / "in.csv").write_text(text)
    line = f"train --input @in.csv --label y --estimator LogisticRegression --output @out {extra}"
    error = job(line, refused=True)
    assert message in error
    assert "\tat " not in error
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_spark_submit_runs_the_scripts(table, tmp_path):
    table.to_csv(tmp_path / "in.csv", index=False)
    program = shutil.which("spark-submit", path=Path(sys.executable).parent) or "spark-submit"

    def submit(line):
        script, *arguments = line.replace("@", "").split()
        options = ["--properties-file", ROOT / "conf/local.conf", ROOT / f"jobs/{script}.py"]
        command = [program, *options, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=140)

    trained = submit(f"{TRAIN} --input in.csv --param execution=jobs")
    assert trained.returncode == 0, trained.stdout + trained.stderr
    assert "execution: jobs" in trained.stdout
    table.drop(columns="kind").to_csv(tmp_path / "other.csv", index=False)
    refused = submit("predict --model out --input other.csv --output scored")
    assert refused.returncode == 2
    assert "error: There is no column 'kind'" in refused.stdout + refused.stderr
    assert "\tat " not in refused.stdout + refused.stderr


def test_a_missing_java_gets_one_line(tmp_path):
    environment = {"PATH": "/usr/bin:/bin", "JAVA_HOME": str(tmp_path)}
    done = subprocess.run([ROOT / "scripts/demo"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "Java 17" in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "compare",
        "compare --race-rows 50 --test @in.parquet",
        "compare --group kind",
        "prepare",
        "train --estimator GBTClassifier",
        "tune --estimator KNNClassifier --grid k=1,3",
    ],
)
def test_a_label_that_is_an_id_is_refused_before_any_fit(job, table, tmp_path, caplog, line):
    table.to_parquet(tmp_path / "in.parquet")
    message = job(f"{line} --input @in.parquet --label id --output @out", refused=True)
    assert message.startswith("error: Label column 'id' looks like an id")
    assert "300 distinct values in 300 rows" in message
    assert "winner" not in job.printed
    assert "failed" not in caplog.text
