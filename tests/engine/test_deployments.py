"""These tests run each program of deployed.py in a Spark of its own."""

import os
import subprocess
import sys

import pytest
from pyspark.find_spark_home import _find_spark_home


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        "executors",
        "shuffled",
        "barrier",
        "sampled",
        "dynamic",
        "small_results",
        "connect",
        "encrypted",
    ],
)
def test_in_a_spark_of_its_own(program, tmp_path):
    # A local cluster's workers keep their files under SPARK_HOME, so lend them a scratch one.
    home = tmp_path / "spark"
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(os.path.join(_find_spark_home(), name))
    (home / "RELEASE").touch()
    (tmp_path / "work").mkdir()
    command = [sys.executable, "-m", "tests.engine.deployed", program, str(tmp_path / "work")]
    environment = os.environ | {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": "2.13"}
    done = subprocess.run(
        command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=280
    )
    assert done.returncode == 0, done.stderr[-4000:]
