"""This module turns each failure of the cluster itself into one error that says what to do."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sparkml_course import __version__
from sparkml_course.errors import ClusterError

CANCELLED = r"Job \d+ cancelled"
# Each pattern in the text of Spark's error has a message, which the pattern's groups fill.
_MESSAGES = {
    f"({CANCELLED}.*?)(?: SQLSTATE.*)?$": "The work was cancelled. {}.",
    r"RuntimeError: (The executors' Python, .*)": "{}",
    r"No space left on device|Disk quota exceeded": (
        "An executor's disk is full. A fit keeps about 8 bytes for each value in Spark's local "
        "folders: give spark.local.dir more room, or add executors."
    ),
    r"(?:ModuleNotFound|Import)Error: (.*(?:pyarrow|pandas|PyArrow|Pandas|numpy).*)": (
        "The executors' Python lacks a package: {}. Install sparkml-course there, or ship it with "
        "--archives."
    ),
}


def with_package_check(function: Callable[[Any], Iterator[Any]]) -> Any:
    """Wrap `function` in a check that the executor's packages match the driver's."""

    # Nested functions travel by value, so these two need nothing installed.
    def check(versions: dict[str, str]) -> None:
        import sys
        from importlib import import_module

        remedy = "Install the driver's sparkml-course there, or ship it with --archives."
        for name, version in versions.items():
            try:
                installed = getattr(import_module(name), "__version__", "of an old release")
                matches = f"{installed}.".startswith(version)
                problem = "" if matches else f"has {name} {installed}, unlike the driver's"
            except ImportError as error:
                problem = f"lacks a package ({error})"
            if problem:
                raise RuntimeError(f"The executors' Python, {sys.executable}, {problem}. {remedy}")

    def run(batches: Any) -> Iterator[Any]:
        yield from parts[1](batches)

    numpy_major = np.__version__.partition(".")[0]  # pickles do not load in another
    versions = {"sparkml_course": f"{__version__}.", "numpy": f"{numpy_major}."}
    versions |= {"numba": "", "scipy": ""}  # any release will do
    # A tuple is unpickled in order, so the check runs before `function` imports anything.
    parts: Any = _CallOnUnpickle(check, versions), function
    return run


class _CallOnUnpickle:
    """This object calls a function when it is unpickled."""

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def as_cluster_error(error: Exception) -> str | None:
    """Return the message for a known failure of the cluster, or None for any other error."""
    text = str(error)
    for pattern, message in _MESSAGES.items():
        if match := re.search(pattern, text, re.MULTILINE):
            return message.format(*match.groups())
    return None


@contextmanager
def explain_cluster_errors() -> Iterator[None]:
    """Raise a known failure of the cluster as a `ClusterError`, and Ctrl-C as itself."""
    try:
        yield
    except Exception as error:
        # PySpark handles Ctrl-C by cancelling the job, whose failure then hides the interrupt.
        cause: BaseException | None = error
        while cause := cause and cause.__context__:
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
        if message := as_cluster_error(error):
            raise ClusterError(message) from None
        raise
