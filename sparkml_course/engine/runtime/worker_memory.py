"""This module works out how much memory each Python worker has, from Spark's settings."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkml_course.engine.runtime.deployment import is_connect

ASSUMED_BYTES = 1536 << 20  # what docs/sizing.md asks users to allow for each core
_CGROUP_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"

# It returns a setting's value, or an empty string if there is none.
type _Settings = Callable[[str], str]


def worker_bytes(spark: SparkSession, slots: int) -> int:
    """Return the memory of one Python worker, in a session that runs `slots` tasks at once."""

    def setting(name: str) -> str:
        with suppress(PySparkException):  # a Spark Connect server may refuse to tell
            return spark.conf.get(name, None) or ""
        return ""

    master = setting("spark.master")
    has_containers = master.startswith(("yarn", "k8s"))
    cores = int(setting("spark.executor.cores") or 0)
    # Spark divides this limit by the cores, even if a task takes several.
    share = _bytes_of(setting("spark.executor.pyspark.memory")) // max(1, cores)

    if re.fullmatch(r"local(\[.*\])?", master) and not is_connect(spark):
        spare = _machine_bytes() - _bytes_of(setting("spark.driver.memory") or "1g")
        spare //= slots + 1  # the driver's Python takes a share too
        return min(share or spare, spare)

    overhead = _bytes_of(setting("spark.executor.memoryOverhead"))
    if has_containers and not overhead:
        overhead = _default_overhead(setting, master)
    tasks = max(1, int(cores / float(setting("spark.task.cpus") or 1)))
    share = share or overhead // tasks or ASSUMED_BYTES
    # By default a container has one core, but a standalone executor takes all of a machine's.
    return share if cores or has_containers else min(share, ASSUMED_BYTES)


def _default_overhead(setting: _Settings, master: str) -> int:
    """Return the memory that YARN or Kubernetes adds to an executor's heap."""
    factor = setting("spark.executor.memoryOverheadFactor")
    if master.startswith("k8s"):
        # In cluster mode, Spark itself sets this one to 0.4 for a Python program.
        factor = factor or setting("spark.kubernetes.memoryOverheadFactor")
    heap = _bytes_of(setting("spark.executor.memory") or "1g")
    least = _bytes_of(setting("spark.executor.minMemoryOverhead") or "384m")
    return max(least, int(float(factor or 0.1) * heap))


def _bytes_of(size: str) -> int:
    """Parse a memory setting such as `4g`. A bare number is in MB, and an empty setting is 0."""
    match = re.match(r"(\d+)([bkmgtp]?)", size.strip().lower())
    return int(match[1]) << 10 * "bkmgtp".index(match[2] or "m") if match else 0


def _machine_bytes() -> int:
    """Return this machine's memory, or its container's limit if that is lower."""
    limits = []
    with suppress(AttributeError, ValueError):  # not every system has `sysconf`
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # the file holds "max" if there is no limit
            limits.append(int(Path(path).read_text()))
    return min(limits, default=0)
