"""This module guards the calls into Spark's private parts, which any release may change.

Each such call sits in one of the two blocks below. tests/engine/test_spark_internals.py checks that
it still has its effect, and what happens without it.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import pyspark
from py4j.protocol import Py4JError

from sparkml_course.errors import ClusterError

_log = logging.getLogger(__name__)
_logged: set[str] = set()


@contextmanager
def optional_internals(purpose: str) -> Iterator[None]:
    """Leave the block if Spark lacks what it uses, so that the fallback after it runs."""
    try:
        yield
    except Exception as error:
        if not _is_missing_member(error):
            raise
        if purpose not in _logged:
            _logged.add(purpose)
            _log.warning("%s Going on without that.", _describe(purpose, error))


@contextmanager
def required_internals(purpose: str) -> Iterator[None]:
    """Raise a `ClusterError` that says what to do if Spark lacks what the block uses."""
    try:
        yield
    except Exception as error:
        if not _is_missing_member(error):
            raise
        remedy = "Upgrade sparkml-course, or use a release of Spark that it supports."
        raise ClusterError(f"{_describe(purpose, error)} {remedy}") from error


def _is_missing_member(error: Exception) -> bool:
    """Tell a class, field or method that has gone from a call that ran and failed."""
    if type(error) is Py4JError:  # what the JVM itself throws has a subclass
        return "does not exist" in str(error)
    # Py4J takes an unknown class for a package, and calling that is a TypeError.
    return isinstance(error, AttributeError | ImportError | TypeError)


def _describe(purpose: str, error: Exception) -> str:
    detail = str(error).partition("\n")[0]
    return f"Spark {pyspark.__version__} lacks the private API used to {purpose} ({detail})."
