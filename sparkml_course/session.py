"""This module starts a SparkSession that suits a laptop."""

import os
import sys
from collections.abc import Mapping

from pyspark.sql import SparkSession

# By default Spark runs generated methods even if they are too large for the JVM to compile, which
# takes three times as long. The methods that parse a few dozen text columns are that large.
CODEGEN_SETTINGS = {"spark.sql.codegen.hugeMethodLimit": "8000"}


def local_spark(
    cores: int | None = None, memory: str = "4g", settings: Mapping[str, str] | None = None
) -> SparkSession:
    """Return the active SparkSession, or start a local one that listens only on this machine.

    `cores` is the number of tasks that run at once, by default one for each core. `memory` is the
    JVM's heap, such as `"4g"`. `settings` are further Spark properties, and override these. If a
    session is active already, all three are ignored.

    A new session runs this Python in its workers, shuffles into two partitions for each core, logs
    only errors, and has no web UI.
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
    builder = SparkSession.builder.config(map={**options, **CODEGEN_SETTINGS, **(settings or {})})
    return builder.getOrCreate()
