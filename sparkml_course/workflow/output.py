"""This module writes a job's output folder as a draft, and then moves it into place."""

import json
import uuid
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from sparkml_course.base import replacing
from sparkml_course.engine.runtime.files import HadoopPath
from sparkml_course.errors import ClusterError, InputError
from sparkml_course.workflow.overlap import check_overlap


def check_output(spark: SparkSession, options: Namespace) -> list[str]:
    """Refuse an output that may not be written, or return the names that will be replaced."""
    # A bucket has no folder beside it for the draft, and cannot be renamed.
    if HadoopPath(spark, HadoopPath(spark, options.output).resolved()).is_root():
        raise InputError(f"{options.output} is the root of its file system. Name a folder in it.")
    advice = "Add --overwrite to replace it."
    return replacing.check_replaceable(spark, options.output, options.overwrite, advice)


@contextmanager
def output_folder(spark: SparkSession, options: Namespace) -> Iterator[str]:
    """Yield a draft folder beside the output, and move it into place if the block succeeds."""
    check_overlap(spark, [options])
    check_output(spark, options)
    final, tag = HadoopPath(spark, options.output).resolved(), uuid.uuid4().hex[:8]
    draft = f"{final}.writing-{tag}"
    try:
        yield draft
    except BaseException:
        HadoopPath(spark, draft).delete()
        raise
    # From here on the draft is a finished result, and is never deleted.
    try:
        check_output(spark, options)
        _commit(spark, draft, final, f"{final}.replaced-{tag}", options)
    except InputError as error:
        raise InputError(
            f"The output changed while the job ran. {error} This job's result is kept in {draft}."
        ) from None


def _commit(spark: SparkSession, draft: str, final: str, old: str, options: Namespace) -> None:
    """Rename the draft to `final`, and write the marker file last.

    An existing output is first moved to `old`, and is moved back if the rename fails.
    """
    source, target, backup = (HadoopPath(spark, path) for path in (draft, final, old))
    try:
        sizes = replacing.file_sizes(spark, draft)
        # An object store moves a file at a time, and the marker must not arrive before the rest.
        HadoopPath(spark, f"{draft}/{replacing.MARKER}").delete()
        if target.exists():
            target.move_to(backup)
            # Another job may have finished since the last check.
            replacing.check_replaceable(spark, old, options.overwrite, "")
        source.move_to(target)
        # Hadoop moves a folder into a target that has appeared meanwhile, so undo that.
        if (nested := HadoopPath(spark, f"{final}/{draft.rpartition('/')[2]}")).exists():
            nested.move_to(source)
            raise InputError
        HadoopPath(spark, f"{final}/{replacing.MARKER}").write_text(replacing.marker_text(sizes))
    except BaseException as error:
        with suppress(OSError, Py4JJavaError):
            if backup.exists() and not target.exists():
                backup.move_to(target)
        earlier = f" The earlier output is kept in {old}." if backup.exists() else ""
        if isinstance(error, InputError):
            raise InputError(f"{options.output} exists already.{earlier}") from None
        if not isinstance(error, OSError | Py4JJavaError):
            raise
        raise ClusterError(
            f"The result could not be moved to {options.output}, which is not whole without a "
            f"{replacing.MARKER} file. All that was not moved is kept in {draft}.{earlier} "
            f"The cause: {_first_line(error)}"
        ) from error
    backup.delete()


def _first_line(error: Exception) -> str:
    cause = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    return cause.partition("\n")[0]


def write_json(spark: SparkSession, path: str, data: Any) -> None:
    """Write the data as JSON. Infinity and NaN become null, since JSON has neither."""
    finite = json.loads(json.dumps(data), parse_constant=lambda _: None)
    HadoopPath(spark, path).write_text(json.dumps(finite, indent=2, ensure_ascii=False) + "\n")
