"""This module is a pytest plugin that gives your own tests the fixture `spark`.

Put `pytest_plugins = ["sparkml_course.testing"]` in your top conftest.py.
"""

from collections.abc import Iterator

import pytest
from pyspark.sql import SparkSession

from sparkml_course.session import local_spark


@pytest.fixture(scope="session")
def spark_settings() -> dict[str, str]:
    """Return extra Spark properties for the `spark` fixture. By default there are none.

    To add your own, define a session-scoped fixture of this name that returns a dict.
    """
    return {}


@pytest.fixture(scope="session")
def spark(
    spark_settings: dict[str, str], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[SparkSession]:
    """Yield one local SparkSession for the whole test run, and stop it at the end.

    It has two cores and a 2 GB heap, uses the time zone UTC, and keeps its files under pytest's
    temporary folder. `spark_settings` overrides any of these.
    """
    settings = {
        # Short queries run quicker without the optimising compiler competing for the cores.
        "spark.driver.extraJavaOptions": (
            "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m -XX:+UseParallelGC"
        ),
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.local.dir": str(tmp_path_factory.mktemp("spark")),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    session = local_spark(2, "2g", settings | spark_settings)
    yield session
    session.stop()
