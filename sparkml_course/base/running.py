"""This module runs learners on a DataFrame, with the progress, report and warnings of a fit."""

import os
import time
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import pyspark
from pyspark.sql import DataFrame

import sparkml_course
from sparkml_course.base.nesting import gives_probabilities, param_values, value_of
from sparkml_course.base.shared_params import SupervisedParams
from sparkml_course.core.learner import Learner, common_accumulator
from sparkml_course.core.scoring import Decision
from sparkml_course.core.state import FitReport, FitResult, Fitted
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import AuxiliaryColumn, TrainingSchema
from sparkml_course.data.folds import group_or_time_column
from sparkml_course.data.rows.base import Rows
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.runtime.progress import Progress
from sparkml_course.errors import ConvergenceWarning, InputError

# A warning points at the first line outside these folders, which is the user's.
_LIBRARY_FOLDERS = tuple(f"{module.__path__[0]}{os.sep}" for module in (sparkml_course, pyspark))


class FitRun(AbstractContextManager["FitRun"]):
    """A fit run shows progress while it is open. When it closes, it warns of unconverged fits."""

    def __init__(self, stage: object, title: str = "{}") -> None:
        self._name, self._started = type(stage).__name__, time.perf_counter()
        self.progress = Progress(title.format(self._name))
        self.convergence_messages: list[str | None] = []

    def fitted(
        self, result: FitResult, data_stats: DataStatistics, classes: Sequence[Any], execution: str
    ) -> Fitted:
        """Return a learner's result with its report, and note whether it converged."""
        self.convergence_messages.append(result.convergence_message)
        report = FitReport(
            rows=data_stats.rows,
            passes=self.progress.passes,
            execution=execution,
            converged=result.convergence_message is None,
            seconds=round(time.perf_counter() - self._started, 3),
            solver=result.solver,
            objectiveHistory=result.history,
            sampleSizes=result.sample_sizes,
        )
        return Fitted(result.state, data_stats.schema.target, tuple(classes), report)

    def fit(
        self, learner: Learner, training: TrainingData, known_classes: Sequence[Any] = ()
    ) -> Fitted:
        """Fit one learner to rows that have been read."""
        training, classes = learner.prepare(training, known_classes)
        result = learner.fit(training, classes)
        return self.fitted(result, training.data_stats, classes, training.rows.execution)

    def __exit__(self, error_type: object, *_: object) -> None:
        self.progress.close()
        if error_type:
            return
        for message in dict.fromkeys(filter(None, self.convergence_messages)):
            text = f"{self._name} did not converge: {message}"
            warnings.warn(text, ConvergenceWarning, skip_file_prefixes=_LIBRARY_FOLDERS)


def fit_learners(
    stage: SupervisedParams,
    dataset: DataFrame,
    schema: TrainingSchema,
    learners: Sequence[Learner],
    known_classes: Sequence[Any] = (),
) -> list[Fitted]:
    """Fit the learners from one reading of the DataFrame, under the stage's name and execution."""

    def fit_one(learner: Learner, training: TrainingData, rows: Rows[RawBlock]) -> Fitted:
        return run.fit(learner, replace(training, rows=rows), known_classes)

    def fit_all(training: TrainingData) -> list[Fitted]:
        if len(learners) == 1:
            return [run.fit(learners[0], training, known_classes)]
        limit = min(learner.max_concurrent_fits(training.data_stats) for learner in learners)
        fits = [partial(fit_one, learner, training) for learner in learners]
        return run_concurrently(training.rows, fits, limit)

    execution, accumulator = stage._value(stage.execution), common_accumulator(learners, schema)
    with FitRun(stage) as run:
        return fit_frame(dataset, schema, fit_all, execution, run.progress, accumulator)


def with_shared_params[L: Learner](stage: SupervisedParams, learner: L) -> L:
    """Return the learner with the fields that every learner has filled in from a stage's Params."""
    has_probability = gives_probabilities(stage)
    return replace(
        learner,
        seed=stage._value(stage.seed),
        validation_column=_validation_column(stage),
        class_weight=value_of(stage, "classWeight") if stage._applies_class_weight else None,
        decision=Decision.from_params(param_values(stage._paramMap), has_probability),
        gives_probabilities=has_probability,
    )


def _validation_column(stage: SupervisedParams) -> AuxiliaryColumn | None:
    """Return the column that decides which rows are held out for early stopping, if one does."""
    indicator = value_of(stage, "validationIndicatorCol")
    if not value_of(stage, "validationFraction"):
        return AuxiliaryColumn(indicator, "indicator") if indicator else None
    if indicator:
        raise InputError("Set validationIndicatorCol or validationFraction, not both.")
    return group_or_time_column(stage._value(stage.groupCol), stage._value(stage.timeCol))
