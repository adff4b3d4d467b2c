"""A pytest plugin that gives your own tests the fixture `spark`.

Put `pytest_plugins = ["sparkml_course.testing"]` in your top conftest.py.
"""

from collections.abc import Iterator

import pytest
from pyspark.sql import SparkSession

from sparkml_course.session import local_spark


@pytest.fixture(scope="session")
def spark_settings() -> dict[str, str]:
    """Define a fixture of this name to add settings of your own."""
    return {}


@pytest.fixture(scope="session")
def spark(
    spark_settings: dict[str, str], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[SparkSession]:
    """On two cores and in UTC, with its files under pytest's temporary folder."""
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
