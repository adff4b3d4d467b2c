"""`sparkml-course JOB ...`, which is also what the scripts in jobs/ call."""

import logging
import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkml_course.errors import InputError
from sparkml_course.workflow import predict, train
from sparkml_course.workflow.tables import FORMATS, Reading

_JOBS = {"train": train, "predict": predict}

# How Spark words a fault of the input, somewhere in a chain of exceptions, and how we do.
_INPUT_FAULTS = {
    r"errors\.InputError: (.+)": "{}",
    r"\[MALFORMED_CSV_RECORD\] Malformed CSV record: (.*?)(?: SQLSTATE.*)?$": (
        "A line has more or fewer fields than the header: {}"
    ),
    r"(CSV header does not conform.*|Number of column in CSV header.*)": (
        "The files' headers differ. {}"
    ),
    r"(Unescaped quote character .*? inside quoted value)": "{}. Quotes in it must be doubled.",
    r"(indices should be one-based.*)": "In a LIBSVM file, {}",
    r"NumberFormatException: (.+)": "A LIBSVM line does not hold numbers. {}",
    r"\[(?:FAILED_READ_FILE|CANNOT_READ_FILE|CANNOT_MERGE|COLUMN_ALREADY)[\w.]*\] (.+)": "{}",
}


def _parser() -> ArgumentParser:
    parser = ArgumentParser("sparkml-course")
    commands = parser.add_subparsers(dest="job", required=True)
    for name, job in _JOBS.items():
        command = commands.add_parser(name, help=job.__doc__, description=job.__doc__)
        add = command.add_argument
        add("--input", required=True, metavar="PATH", help="a file, a folder or a glob")
        add("--output", required=True, metavar="PATH", help="the folder to write")
        job.add_arguments(command)
        add("--input-format", choices=FORMATS, help="by default from the files' names")
        add("--decimal", choices=(".", ","), metavar="MARK", help="a CSV file's decimal mark")
        add("--overwrite", action="store_true", help="replace --output once the job has succeeded")
    return parser


def _start_spark(job: str) -> SparkSession:
    if active := SparkSession.getActiveSession():
        return active
    # Local workers must be this interpreter, which has the package, not the first on the PATH.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    spark = SparkSession.builder.appName(f"sparkml-course {job}").getOrCreate()
    # A failed task's stack trace would bury the message; a real failure is still raised.
    spark.sparkContext.setLogLevel("OFF")
    return spark


def _input_fault(error: Exception) -> str | None:
    if isinstance(error, InputError):
        return str(error)
    text = str(error) + (getattr(error, "_stackTrace", None) or "")
    for pattern, wording in _INPUT_FAULTS.items():
        if found := re.search(pattern, text, re.MULTILINE):
            return wording.format(found[1][:500])
    return None


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("sparkml_course").setLevel(logging.INFO)
    spark = _start_spark(options.job)
    try:
        _JOBS[options.job].run(spark, options, Reading(options.input_format, options.decimal))
    except (InputError, PySparkException, Py4JJavaError) as error:
        if (fault := _input_fault(error)) is None:
            raise
        print(f"error: {fault}", file=sys.stderr)
        return 2
    return 0
