"""Run a learner for a stage: progress, the report and the warning."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from pyspark.sql import DataFrame

from sparkml_course.algorithms.fitted import FitReport, Fitted, Outcome
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.progress import Progress
from sparkml_course.errors import ConvergenceWarning
from sparkml_course.inputs.labels import find_classes, weigh_classes
from sparkml_course.inputs.schema import TrainingSchema
from sparkml_course.inputs.training import Streamed, Training
from sparkml_course.stage.shared import ClassifierParams, SupervisedParams

Learner = Callable[[Training, Sequence[Any]], Sequence[Outcome]]


def with_classes(
    stage: SupervisedParams, training: Training, known: Sequence[Any] = ()
) -> tuple[Training, tuple[Any, ...]]:
    """The rows under the stage's class weights, and the classes; a regressor has none."""
    if not isinstance(stage, ClassifierParams):
        return training, ()
    classes = tuple(sorted({*known, *find_classes(training.survey)}))
    stage._decision().check(classes, stage._gives_probabilities())
    return weigh_classes(training, classes, stage._value(stage.classWeight)), classes


def run_learner(
    stage: SupervisedParams,
    dataset: DataFrame,
    schema: TrainingSchema,
    learner: Learner,
    streamed: Streamed | None,
    old: Fitted | None = None,
) -> list[Fitted]:
    """With `old`, the learner adds to that model."""
    started, name = time.perf_counter(), type(stage).__name__
    if isinstance(stage, ClassifierParams) and stage._value(stage.classWeight):
        streamed = None  # the weights are not known until the classes are

    troubles: list[str] = []

    def learn(training: Training) -> list[Fitted]:
        training, classes = with_classes(stage, training, old.classes if old else ())
        outcomes, rows = learner(training, classes), training.rows
        troubles[:] = dict.fromkeys(outcome.trouble for outcome in outcomes if outcome.trouble)
        count = training.survey.rows + (old.report.rows if old else 0)
        how, seconds = (
            (rows.monitor.passes, rows.execution),
            round(time.perf_counter() - started, 3),
        )
        return [
            Fitted(
                o.state,
                schema.target,
                classes,
                FitReport(count, *how, o.trouble is None, seconds, o.solver, o.history),
            )
            for o in outcomes
        ]

    with closing(Progress(name)) as progress:
        fits = fit_frame(dataset, schema, learn, stage._value(stage.execution), progress, streamed)
    for trouble in troubles:
        warnings.warn(f"{name} did not converge: {trouble}", ConvergenceWarning, stacklevel=4)
    return fits
