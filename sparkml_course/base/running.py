"""Run a learner for a stage: progress, the report and the warning."""

import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparkml_course.base.shared_params import ClassifierParams, SupervisedParams, ValidationParams
from sparkml_course.core.state import FitReport, FitResult, Fitted
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.labels import find_classes, weigh_classes
from sparkml_course.data.training import AccumulatorFactory, TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.runtime.progress import Progress
from sparkml_course.errors import ConvergenceWarning

type Learner = Callable[[TrainingData, Sequence[Any]], Sequence[FitResult]]


def with_classes(
    stage: SupervisedParams, training: TrainingData, known: Sequence[Any] = ()
) -> tuple[TrainingData, tuple[Any, ...]]:
    """The rows under the stage's class weights, and the classes; a regressor has none."""
    if not isinstance(stage, ClassifierParams):
        return training, ()
    classes = tuple(sorted({*known, *find_classes(training.data_stats)}))
    stage._decision().check(classes, stage._gives_probabilities())
    return weigh_classes(training, classes, stage._class_weight()), classes


def learn_alongside(stage: Any, training: TrainingData, known: Sequence[Any]) -> FitResult:
    """On rows that serve other learners too, and so carry more than its own columns."""
    holdout = stage._holdout() if isinstance(stage, ValidationParams) else None
    data_stats = replace(
        training.data_stats, schema=replace(training.data_stats.schema, holdout=holdout)
    )
    return stage._learn(*with_classes(stage, replace(training, data_stats=data_stats), known))


def fitted_of(
    outcome: FitResult,
    training: TrainingData,
    classes: tuple[Any, ...],
    started: float,
    earlier_rows: int = 0,
) -> Fitted:
    rows, data_stats, seconds = (
        training.rows,
        training.data_stats,
        round(time.perf_counter() - started, 3),
    )
    how = rows.monitor.passes, rows.execution, outcome.convergence_message is None, seconds
    report = FitReport(data_stats.rows + earlier_rows, *how, outcome.solver, outcome.history)
    return Fitted(outcome.state, data_stats.schema.target, classes, report)


def warn_of(name: str, convergence_messages: Iterable[str | None]) -> None:
    for convergence_message in dict.fromkeys(filter(None, convergence_messages)):
        warnings.warn(
            f"{name} did not converge: {convergence_message}", ConvergenceWarning, stacklevel=5
        )


def run_learner(
    stage: SupervisedParams,
    dataset: DataFrame,
    schema: TrainingSchema,
    learner: Learner,
    streamed: AccumulatorFactory | None,
    old: Fitted | None = None,
) -> list[Fitted]:
    """With `old`, the learner adds to that model."""
    started, name = time.perf_counter(), type(stage).__name__
    if isinstance(stage, ClassifierParams) and stage._value(stage.classWeight):
        streamed = None  # the weights are not known until the classes are

    convergence_messages: list[str | None] = []

    def learn(training: TrainingData) -> list[Fitted]:
        training, classes = with_classes(stage, training, old.classes if old else ())
        outcomes, earlier = learner(training, classes), old.report.rows if old else 0
        convergence_messages[:] = [outcome.convergence_message for outcome in outcomes]
        return [fitted_of(outcome, training, classes, started, earlier) for outcome in outcomes]

    with closing(Progress(name)) as progress:
        fits = fit_frame(dataset, schema, learn, stage._value(stage.execution), progress, streamed)
    warn_of(name, convergence_messages)
    return fits
