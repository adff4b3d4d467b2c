"""Search a grid of our estimators on rows that are read once. Folds are weights on those rows.

Every fit is a lane of `numerics.lockstep`, so the learners that take short passes share them all.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from sparkml_course.base.estimator import learners_of
from sparkml_course.base.running import FitRun
from sparkml_course.core.learner import Learner, common_accumulator
from sparkml_course.core.state import State
from sparkml_course.data import parts as by_part
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema, common_schema
from sparkml_course.data.folds import ROWS_FOR_CHANCE, Folds, Split
from sparkml_course.data.labels import find_classes
from sparkml_course.data.parts import PartAccumulator, Parts
from sparkml_course.data.rows.base import Rows, merge
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.data.training import AccumulatorFactory, TrainingData, accumulate, compacted
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.metrics.held_out import HeldOutEvaluation, submodel_scores
from sparkml_course.metrics.regression import OF_MOMENTS, RegressionMetric, RegressionTotals
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.numerics.moments import CrossMoments
from sparkml_course.tuning.evaluators import hearing_for, weights_of
from sparkml_course.tuning.grids import LearnerGroup, learner_groups
from sparkml_course.tuning.plan import Findings, Plan, Scores

_ALL_KEPT_BYTES = 64 << 20  # past this, a split's survey lives only as long as its lane


def staged_schema(
    dataset: DataFrame, candidates: Sequence[Any], evaluator: Any
) -> TrainingSchema | None:
    """None unless all are ours, read the same columns, and can be judged without a DataFrame."""
    if not (learners_of(candidates) and all(hearing_for(evaluator, own) for own in candidates)):
        return None
    schema = common_schema([candidate._schema(dataset) for candidate in candidates])
    return schema and schema.carrying(weights_of(evaluator))


def search_staged(
    dataset: DataFrame,
    plan: Plan,
    candidates: Sequence[Any],
    schema: TrainingSchema,
    folds: Folds | None = None,
) -> Findings:
    """With `folds`, only their first split is tried."""
    schema = schema.carrying((folds.folding if folds else plan.folding).column)
    learners = learners_of(candidates)
    streamed, first = common_accumulator(learners, schema), None
    hear, is_plain = hearing_for(plan.evaluator, candidates[0]), plan.folding.kind == "row"
    assert hear is not None
    is_plain &= not (folds or plan.shares or schema.target.is_class)
    if streamed and is_plain and _moments_suffice(hear(()), schema):  # then nothing is staged
        first = partial(PartAccumulator, schema, plan.folding.by_chance(), streamed)

    def learn(training: TrainingData) -> Findings:
        search = _Search(run, training, plan, learners, hear, streamed, folds)
        findings = Findings(search.scores(), "staged")
        if not plan.choose:
            return findings
        best = plan.choose(np.array([scores.held_out for scores in findings.by_split]))
        all_rows = replace(training, accumulated=search.statistic_of_all)
        fitted = run.fit(learners[best], all_rows, search.classes)
        return replace(findings, best_model=candidates[best]._model(fitted, dataset))

    execution = candidates[0].getExecution()
    with FitRun(candidates[0], "Validating {}") as run:
        return fit_frame(
            dataset, schema, learn, execution, run.progress, first, always_samples=True
        )


def _moments_suffice(hearing: HeldOutEvaluation, schema: TrainingSchema) -> bool:
    judge, weights = hearing.judge, hearing.weights and hearing.weights.name
    return (
        isinstance(judge, RegressionMetric)
        and judge.metric in OF_MOMENTS
        and weights == schema.weight_name
    )


class _Search:
    def __init__(
        self,
        run: FitRun,
        training: TrainingData,
        plan: Plan,
        learners: Sequence[Learner],
        hear: Callable[[Sequence[Any]], HeldOutEvaluation],
        streamed: AccumulatorFactory | None,
        folds: Folds | None,
    ) -> None:
        data_stats = training.data_stats
        self._run, self._training, self._plan, self._learners = run, training, plan, learners
        self.classes = find_classes(data_stats) if data_stats.schema.target.is_class else ()
        self._hearing, self._groups = hear(self.classes), learner_groups(learners)
        for learner in learners if self.classes else ():
            learner.decision.check(self.classes, learner.gives_probabilities)
        if folds:
            self._splits = [Split(folds, (1,), 0)]
        else:
            folding = replace(plan.folding, strata=self.classes if plan.stratifies else ())
            folds = folding.cut(training, may_trust_chance=True)
            self._splits = plan.splits(folds)
        self._parts: Parts | None = (
            training.accumulated if data_stats.rows >= ROWS_FOR_CHANCE else None
        )
        size = 3 * data_stats.nbytes * folds.count
        if not (self._parts or plan.shares or size > by_part.MAX_BYTES):
            start = partial(PartAccumulator, data_stats.schema, folds, streamed)
            size += 8 * len(data_stats.missing) ** 2 * folds.count * bool(streamed)
            self._parts = training.rows.reduce(
                partial(accumulate, start), min(size, by_part.MAX_BYTES)
            )
        self._narrowed: dict[Split, TrainingData] = {}

    @property
    def statistic_of_all(self) -> Any:
        return merge(self._parts.statistics) if self._parts and self._parts.statistics else None

    def scores(self) -> list[Scores]:
        trials = [(split, group) for split in self._splits for group in self._groups]
        lanes = min(
            group.largest.max_concurrent_fits(self._training.data_stats) for group in self._groups
        )
        results = iter(
            run_concurrently(self._training.rows, [partial(self._try, *t) for t in trials], lanes)
        )
        found, count = [], len(self._learners)
        for _ in self._splits:
            values, rows = np.zeros((2, count)), 0
            for group in self._groups:
                values[:, group.places], rows = next(results)
            found.append(Scores(values[0].tolist(), values[1].tolist(), rows, []))
        return found

    def _for_training(self, split: Split, rows: Rows[RawBlock]) -> TrainingData:
        rows = rows.derive(split.for_training)
        if split in self._narrowed:
            return replace(self._narrowed[split], rows=compacted(rows))
        data_stats, statistic = self._parts.of(split) if self._parts else (None, None)
        training = self._training.narrowed(split.for_training, rows, data_stats=data_stats)
        training = replace(training, accumulated=statistic)
        if training.data_stats.nbytes * len(self._splits) < _ALL_KEPT_BYTES:
            self._narrowed = {split: training}  # the trials come split by split
        return training

    def _try(self, split: Split, group: LearnerGroup, rows: Rows[RawBlock]) -> tuple[Any, int]:
        training = self._for_training(split, rows)
        state = self._run.fit(group.largest, training, self.classes).state
        hearing, predict = self._hearing, partial(submodel_scores, group.options)
        hear = partial(hearing.totals, rows, state, predict, group.decisions)
        held_out = self._from_moments(state, split, len(group.places)) or hear(split.judges)
        sides = held_out, hear(split.trains) if self._plan.shares else held_out
        return [list(map(hearing.judge.value, side)) for side in sides], training.data_stats.rows

    def _from_moments(
        self, state: State, split: Split, count: int
    ) -> list[RegressionTotals] | None:
        parts, data_stats = self._parts, self._training.data_stats
        moments = parts.statistics[split.judged] if parts and parts.statistics else None
        if not (isinstance(state, LinearState) and isinstance(moments, CrossMoments) and parts):
            return None
        if not (_moments_suffice(self._hearing, data_stats.schema) and moments.weight):
            return None
        rows = parts.surveys[split.judged].rows
        totals = RegressionTotals.of_linear(rows, moments, state.weights, state.intercepts)
        # The error is a difference of large sums, which must leave it some digits.
        spread = moments.products.diagonal()[: len(state.weights)] @ state.weights**2
        return [totals] * count if totals.squared > 1e-7 * spread.sum() else None
