"""Troubles of the cluster itself, each as one error that says what to do."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sparkml_course import __version__
from sparkml_course.errors import ClusterError

CANCELLED = r"Job \d+ cancelled"
_SIGNS = {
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


def checked(work: Callable[[Any], Iterator[Any]]) -> Any:
    """`work`, behind a check of the executor's packages that runs before anything is imported."""

    # Nested functions travel by value, so these two need nothing installed.
    def check(wanted: dict[str, str]) -> None:
        import importlib
        import sys

        remedy = "Install the driver's sparkml-course there, or ship it with --archives."
        for name, version in wanted.items():
            try:
                found = getattr(importlib.import_module(name), "__version__", "of an old release")
                is_alike = f"{found}.".startswith(version)
                trouble = "" if is_alike else f"has {name} {found}, unlike the driver's"
            except ImportError as error:
                trouble = f"lacks a package ({error})"
            if trouble:
                raise RuntimeError(f"The executors' Python, {sys.executable}, {trouble}. {remedy}")

    def run(batches: Any) -> Iterator[Any]:
        yield from parts[1](batches)

    numpy_major = np.__version__.partition(".")[0]  # whose pickles do not cross it
    wanted = {
        "sparkml_course": f"{__version__}.",
        "numpy": f"{numpy_major}.",
        "numba": "",
        "scipy": "",
    }
    parts: Any = _OnArrival(check, wanted), work
    return run


class _OnArrival:
    """Calls a function as it is unpickled."""

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def as_cluster_error(error: Exception) -> str | None:
    text = str(error)
    matches = ((re.search(sign, text, re.MULTILINE), wording) for sign, wording in _SIGNS.items())
    return next((wording.format(*found.groups()) for found, wording in matches if found), None)


@contextmanager
def explain_cluster_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # PySpark answers Ctrl-C by cancelling the job, whose failure then hides the interrupt.
        cause: BaseException | None = error
        while cause := cause and cause.__context__:
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
        if trouble := as_cluster_error(error):
            raise ClusterError(trouble) from None
        raise
