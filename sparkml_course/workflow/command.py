"""This module is the command `sparkml-course JOB ...`, which the scripts in jobs/ also call."""

import logging
import os
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkml_course.errors import ClusterError, InputError, UntrustedCode
from sparkml_course.io.error_messages import input_error_message
from sparkml_course.session import CODEGEN_SETTINGS
from sparkml_course.workflow import chain

_JOBS = {**chain.STEPS, "run": chain}


def _parser() -> ArgumentParser:
    parser = ArgumentParser("sparkml-course")
    commands = parser.add_subparsers(dest="job", required=True)
    for name, job in _JOBS.items():
        job.add_arguments(commands.add_parser(name, help=job.__doc__, description=job.__doc__))
    return parser


def _start_spark(job: str) -> SparkSession:
    if active := SparkSession.getActiveSession():
        return active
    # Local workers must be this interpreter, which has the package, not the first on the PATH.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Spark's progress bar, which is on outside spark-submit, would break into the job's lines.
    settings: dict[str, Any] = CODEGEN_SETTINGS | {"spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.appName(f"sparkml-course {job}").config(map=settings).getOrCreate()
    # A failed task's stack trace would bury the message; a real failure is still raised.
    spark.sparkContext.setLogLevel("OFF")
    return spark


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one job, and return the exit status: 0, or 2 after a message about bad input."""
    options = _parser().parse_args(arguments)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("sparkml_course").setLevel(logging.INFO)
    # The warning concerns PySpark's conversions to and from pandas, which no job uses.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    spark = _start_spark(options.job)
    try:
        _JOBS[options.job].run(spark, options)
    except (ClusterError, InputError, UntrustedCode, PySparkException, Py4JJavaError) as error:
        if (message := input_error_message(error)) is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        return 2
    return 0
