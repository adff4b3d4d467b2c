"""This module keeps the driver's BLAS to one thread while fits run.

NumPy and SciPy each bring a pool whose threads spin between calls. That makes the driver's share of
a pass ten times slower, and in local mode it takes cores from the executors.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[Any] = []  # one for each running fit; the first remembers the user's setting
_controller = cache(ThreadpoolController)  # making one scans the loaded libraries


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread, until the last of the fits that run at once has ended."""
    with _lock:
        _limits.append(_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()
