"""Fit several of our estimators from one reading of a DataFrame."""

import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from sparkml_course.base.nesting import value_of
from sparkml_course.base.running import fitted_of, learn_alongside, warn_of
from sparkml_course.core.state import Fitted
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.reader import UnknownWidth
from sparkml_course.data.columns.schema import TrainingSchema, common_schema
from sparkml_course.data.labels import find_classes
from sparkml_course.data.rows.base import Rows
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import AccumulatorFactory, TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.runtime.progress import Progress

_MODELS_AT_ONCE = 16
_MAX_LANES = 64
_LANES_BYTES = 512 << 20


def lanes_for_small_models(data_stats: DataStatistics) -> int:
    """For learners that hold on the driver a few square matrices, or some dozens of vectors."""
    width = len(data_stats.missing) + sum(map(len, data_stats.levels))
    size = width * (len(data_stats.label) if data_stats.schema.target.is_class else 1)  # type: ignore[arg-type]
    held = 8 * size * (4 * size if size <= 8192 else 64)
    return max(1, min(_MAX_LANES, _LANES_BYTES // (held + 1)))


def is_ours(stage: Any) -> bool:
    """Whether it can learn from rows that were read for others too."""
    return hasattr(stage, "_reads_once") and stage._reads_once()


def common_streamed(estimators: Sequence[Any], schema: TrainingSchema) -> AccumulatorFactory | None:
    """The statistic that every one of them would take in the first pass, if there is one."""
    wanted = [estimator._streamed(schema) for estimator in estimators]
    are_reweighted = any(value_of(estimator, "classWeight") for estimator in estimators)
    return None if are_reweighted or len(set(map(pickle.dumps, wanted))) > 1 else wanted[0]


class Locked(Iterator[Any]):
    """PySpark's validators draw from several threads."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items, self._lock, self._error = items, threading.Lock(), list[BaseException]()

    def __next__(self) -> Any:
        with self._lock:
            if not self._error:
                try:
                    return next(self._items)
                except Exception as error:
                    self._error.append(error)
            raise self._error[0]


def fit_each(estimators: list[Any], dataset: DataFrame) -> Iterator[Any]:
    """A few at a time, since the caller need not hold them all, nor ask for them all."""
    for start in range(0, len(estimators), _MODELS_AT_ONCE):
        some, models = estimators[start : start + _MODELS_AT_ONCE], None
        if all(map(is_ours, some)) and (
            schema := common_schema([e._schema(dataset) for e in some])
        ):
            with suppress(UnknownWidth):  # which a lone fit can mend
                models = _fit_together(some, dataset, schema)
        yield from models or (estimator.fit(dataset) for estimator in some)


def _fit_together(estimators: list[Any], dataset: DataFrame, schema: TrainingSchema) -> list[Any]:
    started, name = time.perf_counter(), type(estimators[0]).__name__

    def fit_one(
        estimator: Any, training: TrainingData, rows: Rows[RawBlock]
    ) -> tuple[Fitted, str | None]:
        classes = find_classes(training.data_stats) if schema.target.is_class else ()
        outcome = learn_alongside(estimator, replace(training, rows=rows), classes)
        return fitted_of(outcome, training, classes, started), outcome.convergence_message

    def learn(training: TrainingData) -> list[tuple[Fitted, str | None]]:
        lanes = min(estimator._lanes(training.data_stats) for estimator in estimators)
        return run_concurrently(
            training.rows, [partial(fit_one, e, training) for e in estimators], lanes
        )

    execution, streamed = estimators[0].getExecution(), common_streamed(estimators, schema)
    with closing(Progress(name)) as progress:
        fits, convergence_messages = zip(
            *fit_frame(dataset, schema, learn, execution, progress, streamed), strict=True
        )
    warn_of(name, convergence_messages)
    return [e._model(fitted, dataset) for e, fitted in zip(estimators, fits, strict=True)]
