import os
import sys
from pathlib import Path

import findspark
import pytest
from hypothesis import settings

from tests.support import ROOT, SHARED_DATA, cached_count, staged_files

if "SPARK_HOME" in os.environ:
    findspark.init()
os.environ.update(
    PYSPARK_PYTHON=sys.executable,
    PYTHONPATH=os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    SPARK_LOCAL_IP="127.0.0.1",
    SPARK_CONF_DIR=str(ROOT / "conf"),
)
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    """Spark's local folder, where staged files go."""
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="session")
def spark(scratch, tmp_path_factory):
    from pyspark.sql import SparkSession

    os.environ.pop("SPARK_LOCAL_DIRS", None)
    options = {
        "spark.local.dir": str(scratch),
        "spark.driver.memory": "3g",
        # Short queries run quicker without the optimising compiler competing for two cores.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m",
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master("local[2,3]").config(map=options).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture
def leaves_nothing_behind(spark, scratch):
    cached = cached_count(spark)
    yield
    assert (staged_files(scratch), cached_count(spark)) == ([], cached)


@pytest.fixture(scope="session")
def shared_data() -> Path:
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the public data sets are not at {SHARED_DATA}")
    return SHARED_DATA
