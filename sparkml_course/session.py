"""A SparkSession for a laptop, in one line."""

import os
import sys
from collections.abc import Mapping

from pyspark.sql import SparkSession

# By default Spark runs generated methods that are too large for the JVM to compile, as those that
# type a few dozen columns are. That takes three times as long.
QUICK_SQL = {"spark.sql.codegen.hugeMethodLimit": "8000"}


def local_spark(
    cores: int | None = None, memory: str = "4g", settings: Mapping[str, str] | None = None
) -> SparkSession:
    """The running session, or else a local one that listens on this machine alone.

    Its workers are this Python, and it shuffles into few partitions. `settings` are Spark's own.
    """
    if active := SparkSession.getActiveSession():
        return active
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    options = {
        "spark.master": f"local[{cores or '*'}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": memory,
        "spark.log.level": "ERROR",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
        "spark.sql.shuffle.partitions": str(2 * (cores or os.cpu_count() or 1)),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.config(
        map={**options, **QUICK_SQL, **(settings or {})}
    ).getOrCreate()
