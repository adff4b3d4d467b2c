"""This module runs a learner on a DataFrame: it reads it once, picks an execution and cleans up."""

import uuid
from collections.abc import Callable
from contextlib import closing
from functools import partial

from pyspark.sql import DataFrame

from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.rows.base import LocalRows, Monitor
from sparkml_course.data.rows.execution_policy import choose_for_fit, log_choice
from sparkml_course.data.statistics import compute_data_stats
from sparkml_course.data.training import AccumulatorFactory, TrainingData
from sparkml_course.engine.execution.first_pass import FirstPass
from sparkml_course.engine.execution.jobs import JobRows
from sparkml_course.engine.execution.layout import Layout, plan_layout
from sparkml_course.engine.execution.recovery import fit_with_restarts
from sparkml_course.engine.execution.stores import CachedRows, FileRows
from sparkml_course.engine.frames.columns import check_frame, training_columns
from sparkml_course.engine.runtime.blas_threads import single_threaded_blas
from sparkml_course.engine.runtime.cluster_errors import explain_cluster_errors
from sparkml_course.errors import InputError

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
    accumulator_factory: AccumulatorFactory | None = None,
    always_samples: bool = False,
) -> T:
    """Read `frame` in a first pass, and return what `learn` makes of its rows.

    `learn` is called again from the start if the rows are lost and cannot be rebuilt. With an
    `accumulator_factory`, the first pass computes that statistic instead of staging the rows, and
    takes a full sample only if `always_samples` is set.
    """
    if check_frame(frame).isStreaming:
        raise InputError("A model cannot be fitted on a streaming DataFrame.")
    layout = plan_layout(frame.select(*training_columns(frame, schema)))
    is_local = execution == "local"
    budget = 2 * MAX_LOCAL_BYTES if is_local else SAMPLE_BYTES
    first_pass = FirstPass(
        schema,
        uuid.uuid4().hex,
        accumulator_factory=None if is_local else accumulator_factory,
        shard_sample_bytes=budget if is_local else max(budget // layout.likely_shards, 1 << 16),
        sample_bytes=budget,
        always_samples=always_samples,
    )

    def open_rows(layout: Layout, uses_files: bool) -> JobRows:
        return (FileRows if uses_files else CachedRows)(layout, first_pass, monitor, execution)

    def fit(rows: JobRows) -> T:
        with closing(rows):
            summary = rows.run_first_pass(MAX_LOCAL_BYTES if is_local else None)
            data_stats, sample = summary.data_stats, summary.sample
            data_stats.check()
            data_stats.check_label_is_not_id()
            summary.ids.check(schema.id_name)
            if summary.deferred_columns:
                result_bytes = 25 * summary.deferred_columns  # three moments and a flag each
                data_stats = rows.reduce(partial(compute_data_stats, schema), result_bytes)
                data_stats.check()
            choice = choose_for_fit(execution, data_stats.rows, sum(map(len, sample.blocks)))
            log_choice(monitor, "The fit", choice)
            if choice.execution != "local":
                return learn(TrainingData(rows, data_stats, sample, summary.accumulated))
        return learn(TrainingData(LocalRows([sample.blocks], monitor), data_stats, sample))

    return fit_with_restarts(fit, open_rows, layout, has_id=bool(schema.id_name))
