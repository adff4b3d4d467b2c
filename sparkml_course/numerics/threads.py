"""This module runs one compiled function on several threads, which meet at a spinning barrier.

A tree's threads meet thousands of times a second, which is too often for Python's own barrier.
Numba's `prange` would start its threads anew at each meeting, and its thread pools are unsafe
either in a forked worker or under fits that run at once.
"""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from sparkml_course.numerics.jit import jit_inner
from sparkml_course.numerics.matrices import Array

# A thread spins for about as long as the shortest sleep. A longer wait may mean that another thread
# has no core. It then sleeps, as yielding would lose its whole turn to any busy process.
_SPINS = 1 << 17
_sleep = numba.types.ExternalFunction(
    "Sleep" if sys.platform == "win32" else "usleep", numba.void(numba.uint32)
)


def usable_cores() -> int:
    """Return how many cores this process may use.

    Spark sets OMP_NUM_THREADS to a task's cores. So does spark-submit to `spark.driver.cores`.
    """
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(limit), _machine_cores())) if limit.isdigit() else _machine_cores()


@cache
def _machine_cores() -> int:
    import joblib  # which knows a container's CPU quota, but is slow to import

    return joblib.cpu_count()


def run_threads[R](work: Callable[[int], R], threads: int) -> R:
    """Call `work` with each rank, all at once, and return the result of rank 0.

    `work` must not fail in only some threads, so allocate its memory beforehand.
    """
    if threads == 1:
        return work(0)
    started = threading.Barrier(threads)

    def run(rank: int) -> R:
        started.wait()  # a thread that never started would leave the others spinning for ever
        return work(rank)

    with ThreadPoolExecutor(threads) as pool:
        try:
            first, *_ = pool.map(run, range(threads))
            return first
        finally:
            started.abort()


def new_barrier(threads: int) -> Array:
    """Return the barrier that `synchronize` takes: the threads, and how often one has arrived."""
    return np.array([threads, 0], np.int64)


@jit_inner
def synchronize(barrier: Array) -> None:
    """Wait until every thread has called this, after which each sees all that the others wrote."""
    threads = barrier[0]
    if threads > 1:
        target, spins = (_increment(barrier[1:]) // threads + 1) * threads, 0
        while _load(barrier[1:]) < target:
            spins += 1
            if spins > _SPINS:
                _sleep(1)


@intrinsic
def _increment(_: Any, array: Any) -> Any:
    """Add one to the first element atomically, and return its old value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = context.make_array(array)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", address, context.get_constant(numba.int64, 1), "acq_rel")

    return numba.int64(array), generate


@intrinsic
def _load(_: Any, array: Any) -> Any:
    """Read the first element atomically."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = context.make_array(array)(context, builder, arguments[0]).data
        return builder.load_atomic(address, "acquire", 8)

    return numba.int64(array), generate
