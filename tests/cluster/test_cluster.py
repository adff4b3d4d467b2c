"""These tests use a standalone master and two workers that have only what is shipped to them."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pandas as pd
import pytest

from tests.support import ROOT, problem

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
SCRIPTS = {"EXTRAS": "dev"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run(command, status=0, cwd=ROOT, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | SCRIPTS | variables
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=800
    )
    assert done.returncode == status, (done.stdout + done.stderr)[-6000:]
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    variables = {"CLUSTER_DIR": str(folder), "CLUSTER_PORT": str(free_port())}
    run(["scripts/pack", folder / "environment.tar.gz", "psutil"])
    master = run(["scripts/cluster", "start"], **variables).split()[-1]
    yield folder, master
    run(["scripts/cluster", "stop"], **variables)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(variables["CLUSTER_PORT"])))


def submit(cluster, *arguments, **options):
    folder, master = cluster
    command = ["scripts/submit", "conf/standalone.conf", "--master", master, *arguments]
    return run(command, ARCHIVE=str(folder / "environment.tar.gz"), **options)


@pytest.mark.parametrize(
    ("program", "settings"),
    [
        ("faults", []),
        (
            "speculation",
            [
                "spark.speculation=true",
                "spark.speculation.quantile=0.5",
                "spark.speculation.multiplier=1",
                "spark.locality.wait=0",
            ],
        ),
    ],
)
def test_fits_end_with_the_undisturbed_model(cluster, tmp_path, program, settings):
    options = [word for setting in settings for word in ("--conf", setting)]
    submit(cluster, *options, "tests/cluster/programs.py", program, cluster[0], tmp_path)


@pytest.fixture
def train(tmp_path):
    x, y = problem()
    pd.DataFrame(x).assign(y=y).add_prefix("c").to_parquet(tmp_path / "in.parquet")
    files = ["--input", tmp_path / "in.parquet", "--output", tmp_path / "out"]
    return [
        *files,
        "--label",
        "cy",
        "--estimator",
        "LogisticRegression",
        "--param",
        "execution=jobs",
    ]


def test_executors_without_the_package_get_one_clear_error(cluster, train, tmp_path):
    """One Python has another release of the package, and the other has no packages at all."""
    (tmp_path / "old/sparkml_course").mkdir(parents=True)
    (tmp_path / "old/sparkml_course/__init__.py").write_text("__version__ = '0.0.1'")
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\nPYTHONPATH={tmp_path}/old:$PYTHONPATH exec {sys.executable} "$@"'
    )
    python.chmod(0o755)
    options = ["--properties-file", "conf/standalone.conf", "--master", cluster[1]]
    command = [ROOT / ".venv/bin/spark-submit", *options, "jobs/train.py", *train]
    for path, message in (
        (python, "sparkml_course 0.0.1"),
        (sys._base_executable, "lacks a package"),
    ):
        output = run(command, 2, PYSPARK_PYTHON=str(path), PYSPARK_DRIVER_PYTHON=sys.executable)
        assert message in output
        assert "Traceback" not in output
        assert "\tat " not in output


def test_every_family_works_through_a_connect_server(cluster, tmp_path):
    folder, master = cluster
    port, log = free_port(), (tmp_path / "server.log").open("w")
    settings = [
        f"spark.connect.grpc.binding.port={port}",
        "spark.connect.grpc.binding.address=127.0.0.1",
    ]
    command = [
        ROOT / ".venv/bin/spark-submit",
        "--properties-file",
        ROOT / "conf/standalone.conf",
        "--master",
        master,
    ]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += [*(word for setting in settings for word in ("--conf", setting)), "spark-internal"]
    with log, subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log) as server:
        try:
            while server.poll() is None:
                with (
                    suppress(ConnectionRefusedError),
                    socket.create_connection(("127.0.0.1", port)),
                ):
                    break
                time.sleep(0.5)
            assert server.poll() is None, (tmp_path / "server.log").read_text()
            program = [sys.executable, "tests/cluster/programs.py", "connect", folder, tmp_path]
            run(program, SPARK_REMOTE=f"sc://127.0.0.1:{port}")
        finally:
            server.terminate()


def test_the_wheel_and_a_git_url_run_the_train_job_outside_the_checkout(train, tmp_path):
    source, pip = tmp_path / "source", [sys.executable, "-m", "pip", "--quiet"]
    shutil.copytree(
        ROOT / "sparkml_course",
        source / "sparkml_course",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test"],
    ):
        run(["git", *step], cwd=source)
    run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{source.as_uri()}"])
    site = tmp_path / "site"
    run([*pip, "install", "--no-deps", "--target", site, next(tmp_path.glob("*.whl"))])
    # As where nothing may be written: Numba can make no cache beside the code, nor in a home.
    for folder in [path.parent for path in site.glob("sparkml_course/**/__init__.py")]:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    (tmp_path / "tmp").mkdir()
    unwritable = {
        "NUMBA_CACHE_DIR": "",
        "XDG_CACHE_HOME": "/dev/null/cache",
        "TMPDIR": str(tmp_path / "tmp"),
        "PYTHONPATH": str(site),
    }
    run([sys.executable, site / "bin/sparkml-course", "train", *train], cwd=tmp_path, **unwritable)
    assert json.loads((tmp_path / "out/metrics.json").read_text())["areaUnderROC"] > 0.7
    assert (tmp_path / "out/report.html").exists()
    assert list(tmp_path.glob("tmp/sparkml-course-compiled-*/**/*.nbi"))
