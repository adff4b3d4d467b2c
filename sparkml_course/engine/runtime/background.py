"""This module runs a Spark action from another thread, so that the caller can watch or end it."""

import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from pyspark import inheritable_thread_target
from pyspark.sql import SparkSession

_POLL_SECONDS = 1.0


def run_watched[R](spark: SparkSession, action: Callable[[], R], watch: Callable[[str], None]) -> R:
    """Return the result of `action`, and meanwhile call `watch` every second with its jobs' tag.

    The jobs are cancelled if `watch` raises an error. The session must not be Spark Connect's.
    """
    tag = f"sparkml-course-{uuid.uuid4().hex}"
    future: Future[R] = Future()

    def run() -> None:
        try:
            spark.sparkContext.addJobTag(tag)
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=inheritable_thread_target(spark)(run), daemon=True).start()
    try:
        while not wait([future], _POLL_SECONDS).done:
            watch(tag)
        return future.result()
    finally:
        if not future.done():
            threading.Thread(target=_cancel, args=[spark, tag, future], daemon=True).start()


def _cancel(spark: SparkSession, tag: str, future: Future[Any]) -> None:
    """Cancel the job repeatedly, since Spark cannot yet cancel one that waits for missing slots."""
    with suppress(Exception):  # Spark may stop meanwhile
        while not future.done():
            spark.sparkContext.cancelJobsWithTag(tag)
            wait([future], _POLL_SECONDS)
