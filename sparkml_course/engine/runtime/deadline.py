"""This module ends a thread's fits at a given time, whether they run on Spark or on the driver."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pyspark.sql import SparkSession

# This is a time by `time.monotonic`. A fit's monitor reads it at every pass and step.
DEADLINE: ContextVar[float] = ContextVar("deadline", default=float("inf"))


class OutOfTime(Exception):
    """A fit was ended because its time limit had passed."""


@contextmanager
def time_limit(spark: SparkSession, seconds: float | None) -> Iterator[None]:
    """Cancel the block's Spark jobs and raise `OutOfTime` after `seconds`, unless that is None."""
    if seconds is None:
        yield
        return
    if seconds <= 0:
        raise OutOfTime
    context, tag, end = spark.sparkContext, uuid.uuid4().hex, time.monotonic() + seconds
    timer, token = threading.Timer(seconds, context.cancelJobsWithTag, [tag]), DEADLINE.set(end)
    timer.daemon = True
    context.addJobTag(tag)
    timer.start()
    try:
        yield
    except Exception as error:
        if time.monotonic() < end:
            raise
        raise OutOfTime from error
    finally:
        timer.cancel()
        context.removeJobTag(tag)
        DEADLINE.reset(token)
