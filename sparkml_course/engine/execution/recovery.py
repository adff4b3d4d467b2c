"""This module recovers a fit from a lost executor, a lost file or a failed barrier stage.

Spark itself runs a failed task again, and lineage stages a lost executor's shards again. What Spark
cannot mend is handled here, on the driver, cheapest remedy first:

1. A task ran on an executor that does not hold its staged file, since locality is only a
   preference. The missed shards get another job (`run_with_retries`, `shuffle_with_retries`).
2. The file is gone. The shard is read from the source again (`rebuild_shards`).
3. The checksums show that the source has changed, or files keep going missing. The whole fit
   starts again (`fit_with_restarts`).

A failed barrier stage runs again from its last checkpoint (`count_barrier_failures`).
"""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from sparkml_course.data.rows.base import Rows
from sparkml_course.engine.execution.barrier import SlotsUnavailable
from sparkml_course.engine.execution.first_pass import Descriptors, FirstPass, checksums_of
from sparkml_course.engine.execution.layout import Layout
from sparkml_course.engine.execution.shuffle import IncompleteShuffle
from sparkml_course.engine.execution.tasks import PassResult
from sparkml_course.engine.frames.row_keys import in_content_order
from sparkml_course.engine.runtime.cluster_errors import CANCELLED
from sparkml_course.engine.runtime.deployment import is_enabled
from sparkml_course.errors import InputError

_log = logging.getLogger(__name__)

MAX_BARRIER_FAILURES = 3  # in a row, after which the fit goes on in ordinary jobs
_JOBS_BEFORE_REBUILD = 2
_MAX_REBUILDS_PER_PASS = 2
# With more shards than this, some task is likely to run on an executor that lacks its file.
_MAX_OPTIMISTIC_SHARDS = 8


class SnapshotLost(Exception):
    """The rows that the first pass read can no longer be had."""


class SourceChanged(SnapshotLost):
    """The source was read again, and gave other rows or the same rows under other keys."""

    def __init__(self) -> None:
        super().__init__("the input gave other rows, or another order, when it was read again")


def run_with_retries(
    descriptors: Descriptors,
    run_job: Callable[[list[int]], PassResult],
    rebuild: Callable[[list[int]], None],
) -> Any:
    """Run jobs until every shard has given a result, and return the merged value.

    Both functions take shard numbers. `rebuild` must replace those shards in `descriptors`.
    """
    total, rebuilds, jobs = PassResult(None, {}), 0, 0
    while pending := sorted(descriptors.keys() - total.checksums.keys()):
        unstaged = [shard for shard in pending if not descriptors[shard].file]
        if jobs < _JOBS_BEFORE_REBUILD and not unstaged:
            result = run_job(pending)
            if not result.checksums.items() <= checksums_of(descriptors).items():
                raise SourceChanged
            total, jobs = total + result, jobs + 1
        elif rebuilds < _MAX_REBUILDS_PER_PASS:
            rebuild(pending if jobs else unstaged)
            rebuilds, jobs = rebuilds + 1, 0
        else:
            raise SnapshotLost("staged files keep going missing")
    return total.value


def shuffle_with_retries[T](shuffle: Callable[[bool], T], shard_count: int) -> T:
    """Call `shuffle(is_optimistic)` until it misses no shard.

    An optimistic shuffle assumes that every task finds its file. The other kind persists the
    pieces, so that missed shards can be retried, at the price of one more job.
    """
    for is_optimistic in (shard_count <= _MAX_OPTIMISTIC_SHARDS, False, False):
        try:
            return shuffle(is_optimistic)
        except IncompleteShuffle:
            _log.info("Some shards were missed; shuffling the rows again")
    raise SnapshotLost("staged files keep going missing")


def rebuild_shards(
    shards: list[int],
    descriptors: Descriptors,
    layout: Layout,
    first_pass: FirstPass,
    register: Callable[[DataFrame], Descriptors],
) -> DataFrame:
    """Stage `shards` again from the source, and return the DataFrame of their new descriptors.

    They leave `descriptors`, and come back under new numbers through `register`, which runs that
    DataFrame. Rows may land in other shards than before, so only the checksums' sums are compared.
    """
    _log.info("Staging %d of %d shards again", len(shards), len(descriptors))
    restage = replace(first_pass, summarizes=False, first_shard=max(descriptors) + 1)
    lost = [descriptors.pop(shard) for shard in shards]
    source = layout.sharded([number for shard in lost for number in shard.partitions])
    frame = restage.apply(source).select("shard", "descriptor")
    if (sum(checksums_of(register(frame)).values()) - sum(s.checksum for s in lost)) % 2**64:
        raise SourceChanged
    return frame


def fit_with_restarts[R: Rows[Any], T](
    fit: Callable[[R], T], open_rows: Callable[[Layout, bool], R], layout: Layout, has_id: bool
) -> T:
    """Call `fit` on `open_rows(layout, uses_files)`, and again on safer rows if those are lost.

    One restart sorts the rows by their values, unless an id column makes their order irrelevant.
    The next keeps them in Spark's cache instead of in staged files.
    """
    # Staged files are not encrypted.
    uses_files = not is_enabled(layout.source.sparkSession, "spark.io.encryption.enabled")
    may_sort = not has_id
    while True:
        rows = open_rows(layout, uses_files)
        try:
            return fit(rows)
        except SnapshotLost as reason:
            if isinstance(reason, SourceChanged) and may_sort:
                # Most often only the order changed, as it does after a shuffle.
                _log.warning("Starting the fit again on rows in a fixed order: %s", reason)
                shards = layout.max_shards or max(rows.shard_count, layout.likely_shards)
                layout = layout.rearranged(partial(in_content_order, partitions=shards))
                may_sort = False
            elif uses_files:
                _log.warning("Starting the fit again on rows cached by Spark: %s", reason)
                uses_files = False
            else:
                raise InputError(
                    f"The fit lost cached rows, and {reason}. It is not deterministic (a sample, "
                    "rand() or a changing table): write it out or checkpoint it, and fit on that."
                ) from None


def is_barrier_failure(error: Exception) -> bool:
    """Return whether a barrier stage raised `error` for a reason that the fit can recover from."""
    if isinstance(error, SlotsUnavailable):
        return True
    # Spark has no error type that tells a failed stage from one that the user cancelled.
    return "barrier" in str(error).lower() and not re.search(CANCELLED, str(error))


def count_barrier_failures(error: Exception, failures: int, step: int) -> int:
    """Return the count of failures in a row, after a barrier stage failed with `error`."""
    if isinstance(error, SlotsUnavailable):
        _log.warning("Going on without a barrier stage: %s", error)
        return MAX_BARRIER_FAILURES
    _log.warning("A barrier stage failed; going on from step %d", step)
    return failures + 1
