"""Run a learner on a DataFrame: read it once, choose the execution, and clean up after."""

import logging
import uuid
from collections.abc import Callable
from contextlib import closing
from functools import partial

from pyspark.sql import DataFrame

from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.rows.base import LocalRows, Monitor
from sparkml_course.data.statistics import compute_data_stats
from sparkml_course.data.training import AccumulatorFactory, TrainingData
from sparkml_course.engine.execution.jobs import JobRows, SnapshotLost, SourceChanged
from sparkml_course.engine.execution.stores import CachedRows, FileRows
from sparkml_course.engine.execution.tasks import FirstPass
from sparkml_course.engine.frames.columns import check_frame, training_arrays
from sparkml_course.engine.frames.identity import in_content_order
from sparkml_course.engine.runtime.cluster_errors import explain_cluster_errors
from sparkml_course.engine.runtime.layout import is_enabled, plan_layout
from sparkml_course.engine.runtime.threads import single_threaded_blas
from sparkml_course.errors import InputError

_log = logging.getLogger(__name__)

# The first pass brings back a sample of this size. If that is all the rows, `auto` stays local.
SAMPLE_BYTES = 8 << 20
MAX_LOCAL_BYTES = 256 << 20


@single_threaded_blas()
@explain_cluster_errors()
def fit_frame[T](
    frame: DataFrame,
    schema: TrainingSchema,
    learn: Callable[[TrainingData], T],
    execution: str,
    monitor: Monitor,
    streamed: AccumulatorFactory | None = None,
    always_samples: bool = False,
) -> T:
    if check_frame(frame).isStreaming:
        raise InputError("A model cannot be fitted on a streaming DataFrame.")
    layout = plan_layout(training_arrays(frame, schema))
    is_local = execution == "local"
    budget = 2 * MAX_LOCAL_BYTES if is_local else SAMPLE_BYTES
    plan = FirstPass(
        schema,
        uuid.uuid4().hex,
        stages=False,
        streamed=None if is_local else streamed,
        shard_sample_bytes=budget if is_local else max(budget // layout.likely_shards, 1 << 16),
        sample_bytes=budget,
        always_samples=always_samples,
    )

    def attempt(rows: JobRows) -> T:
        with closing(rows):
            overview = rows.first_pass(MAX_LOCAL_BYTES if is_local else None)
            data_stats, sample = overview.data_stats, overview.sample
            data_stats.check()
            data_stats.check_label_is_no_id()
            overview.ids.check(schema.id_name)
            if overview.unsurveyed:
                data_stats = rows.reduce(
                    partial(compute_data_stats, schema), 25 * overview.unsurveyed
                )
                data_stats.check()
            if execution in ("jobs", "barrier") or sum(map(len, sample.blocks)) < data_stats.rows:
                return learn(TrainingData(rows, data_stats, sample, overview.accumulated))
        return learn(TrainingData(LocalRows([sample.blocks], monitor), data_stats, sample))

    uses_files = not is_enabled(frame.sparkSession, "spark.io.encryption.enabled")
    is_sorted = False
    while True:
        rows = (FileRows if uses_files else CachedRows)(layout, plan, monitor, execution)
        try:
            return attempt(rows)
        except SnapshotLost as reason:
            if isinstance(reason, SourceChanged) and not (is_sorted or schema.id_name):
                # Most often only the order changed, as it does after a shuffle.
                _log.warning("Starting the fit again on rows in a fixed order: %s", reason)
                shards = layout.max_shards or max(rows.shard_count, layout.likely_shards)
                layout = layout.rearranged(partial(in_content_order, partitions=shards))
                is_sorted = True
            elif uses_files:
                _log.warning("Starting the fit again on rows cached by Spark: %s", reason)
                uses_files = False
            else:
                raise InputError(
                    f"The fit lost cached rows, and {reason}. It is not deterministic (a sample, "
                    "rand() or a changing table): write it out or checkpoint it, and fit on that."
                ) from None
