"""This module searches a grid of our estimators on rows that are read and staged once.

A split is a view of those rows in which the held-out ones have no weight. The fits run concurrently
on the driver, so learners that take many short passes share each of them. Executors total the
metric in one more pass for each fit. Ridge regression with random folds and a squared-error metric
needs only each fold's moments, so on large data the whole search is one pass.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from sparkml_course.base.estimator import learners_of
from sparkml_course.base.running import FitRun
from sparkml_course.core.learner import Learner, common_accumulator
from sparkml_course.core.state import State
from sparkml_course.data import fold_statistics
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import TrainingSchema, common_schema
from sparkml_course.data.fold_statistics import FoldAccumulator, FoldStatistics
from sparkml_course.data.folds import MIN_ROWS_FOR_RANDOM_FOLDS, Folds, TrainTestSplit
from sparkml_course.data.labels import find_classes
from sparkml_course.data.rows.base import Rows, merge
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.data.training import AccumulatorFactory, TrainingData, accumulate, compact_rows
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.metrics.held_out import HeldOutEvaluation, submodel_scores
from sparkml_course.metrics.regression import FROM_MOMENTS, RegressionMetric, RegressionTotals
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.numerics.moments import CrossMoments
from sparkml_course.tuning.evaluators import EvaluationFactory, evaluation_for, weight_column_of
from sparkml_course.tuning.grids import LearnerGroup, learner_groups
from sparkml_course.tuning.plan import SearchPlan, SearchResult, SplitScores

_MAX_KEPT_STATISTICS_BYTES = 64 << 20  # beyond this, each fit recomputes its split's statistics


def staged_schema(
    dataset: DataFrame, candidates: Sequence[Any], evaluator: Any
) -> TrainingSchema | None:
    """Return the columns that a staged search would read, or None if it cannot serve.

    It serves if every candidate has a learner, all read the same columns, and the evaluator's
    metric can be computed without a DataFrame.
    """
    if not (learners_of(candidates) and all(evaluation_for(evaluator, c) for c in candidates)):
        return None
    schema = common_schema([candidate._schema(dataset) for candidate in candidates])
    return schema and schema.with_auxiliary(weight_column_of(evaluator))


def search_staged(
    dataset: DataFrame,
    plan: SearchPlan,
    candidates: Sequence[Any],
    schema: TrainingSchema,
    folds: Folds | None = None,
) -> SearchResult:
    """Score the candidates, which are the last stage under each setting, and fit the chosen one.

    If `folds` are given, there is only one split, which trains on fold 1 and scores fold 0.
    """
    schema = schema.with_auxiliary((folds.fold_plan if folds else plan.fold_plan).column)
    learners, evaluate = learners_of(candidates), evaluation_for(plan.evaluator, candidates[0])
    assert evaluate is not None
    accumulator, first_pass = common_accumulator(learners, schema), None
    has_random_folds = plan.fold_plan.kind == "row" and not (folds or plan.fractions)
    can_use_moments = not schema.target.is_class and _can_use_moments(evaluate(()), schema)
    if accumulator and has_random_folds and can_use_moments:
        # Each fold's moments serve both to fit and to score, so the rows need not be staged.
        first_pass = partial(FoldAccumulator, schema, plan.fold_plan.random_folds(), accumulator)

    def learn(training: TrainingData) -> SearchResult:
        search = _Search(run, training, plan, learners, evaluate, accumulator, folds)
        by_split = search.scores()
        if (best := plan.chosen_index(by_split)) is None:
            return SearchResult(by_split, "staged")
        all_rows = replace(training, accumulated=search.merged_statistic)
        fitted = run.fit(learners[best], all_rows, search.classes)
        return SearchResult(by_split, "staged", candidates[best]._model(fitted, dataset))

    execution = candidates[0].getExecution()
    with FitRun(candidates[0], "Validating {}") as run:
        return fit_frame(
            dataset, schema, learn, execution, run.progress, first_pass, always_samples=True
        )


def _can_use_moments(evaluation: HeldOutEvaluation, schema: TrainingSchema) -> bool:
    """Tell whether a linear model's score follows from the moments that it is fitted on."""
    if (evaluation.weights and evaluation.weights.name) != schema.weight_name:
        return False
    metric = evaluation.metric
    return isinstance(metric, RegressionMetric) and metric.name in FROM_MOMENTS


class _Search:
    """A search holds the staged rows' splits, and each fold's statistics if those are small."""

    def __init__(
        self,
        run: FitRun,
        training: TrainingData,
        plan: SearchPlan,
        learners: Sequence[Learner],
        evaluate: EvaluationFactory,
        accumulator: AccumulatorFactory | None,
        folds: Folds | None,
    ) -> None:
        data_stats = training.data_stats
        self._run, self._training, self._plan, self._learners = run, training, plan, learners
        self.classes = find_classes(data_stats) if data_stats.schema.target.is_class else ()
        self._evaluation, self._groups = evaluate(self.classes), learner_groups(learners)
        for learner in learners if self.classes else ():
            learner.decision.check(self.classes, learner.gives_probabilities)
        if folds:
            self._splits = [TrainTestSplit(folds, (1,), 0)]
        else:
            fold_plan = replace(plan.fold_plan, strata=self.classes if plan.stratifies else ())
            folds = fold_plan.make_folds(training, may_skip_counting=True)
            self._splits = plan.splits(folds)
        # The first pass assumed random folds, which are used only if there are enough rows.
        is_large = data_stats.rows >= MIN_ROWS_FOR_RANDOM_FOLDS
        self._by_fold: FoldStatistics | None = training.accumulated if is_large else None
        size = 3 * data_stats.nbytes * folds.count
        if not (self._by_fold or plan.fractions or size > fold_statistics.MAX_BYTES):
            start = partial(FoldAccumulator, data_stats.schema, folds, accumulator)
            size += 8 * len(data_stats.missing) ** 2 * folds.count * bool(accumulator)
            size = min(size, fold_statistics.MAX_BYTES)
            self._by_fold = training.rows.reduce(partial(accumulate, start), size)
        self._last_split: dict[TrainTestSplit, TrainingData] = {}

    @property
    def merged_statistic(self) -> Any:
        """This is the learners' sufficient statistic over all the folds, if they have one."""
        statistics = self._by_fold and self._by_fold.accumulated
        return merge(statistics) if statistics else None

    def scores(self) -> list[SplitScores]:
        """Fit each group of learners on each split, as many at once as memory allows."""
        groups, data_stats = self._groups, self._training.data_stats
        fits = [partial(self._score, split, group) for split in self._splits for group in groups]
        limit = min(group.largest.max_concurrent_fits(data_stats) for group in groups)
        results, by_split = iter(run_concurrently(self._training.rows, fits, limit)), []
        for _ in self._splits:
            scores, row_count = np.zeros((2, len(self._learners))), 0
            for group in groups:
                scores[:, group.indices], row_count = next(results)
            by_split.append(SplitScores(scores[0].tolist(), scores[1].tolist(), row_count))
        return by_split

    def _training_data(self, split: TrainTestSplit, rows: Rows[RawBlock]) -> TrainingData:
        """Return the split's training rows with their statistics."""
        rows = rows.map_blocks(split.mask_for_training)
        if split in self._last_split:
            return replace(self._last_split[split], rows=compact_rows(rows))
        data_stats, statistic = self._by_fold.of(split) if self._by_fold else (None, None)
        training = self._training.subset(split.mask_for_training, rows, data_stats=data_stats)
        training = replace(training, accumulated=statistic)
        if training.data_stats.nbytes * len(self._splits) < _MAX_KEPT_STATISTICS_BYTES:
            self._last_split = {split: training}  # the fits come split by split
        return training

    def _score(
        self, split: TrainTestSplit, group: LearnerGroup, rows: Rows[RawBlock]
    ) -> tuple[Any, int]:
        """Return the group's held-out and training scores, (2, settings), and the rows fitted."""
        training = self._training_data(split, rows)
        state = self._run.fit(group.largest, training, self.classes).state
        evaluation, predict = self._evaluation, partial(submodel_scores, group.options)
        totals_of = partial(evaluation.totals, rows, state, predict, group.decisions)
        held_out = self._from_moments(state, split, len(group.indices)) or totals_of(split.is_test)
        sides = held_out, totals_of(split.is_training) if self._plan.fractions else held_out
        scores = [list(map(evaluation.metric.value, side)) for side in sides]
        return scores, training.data_stats.rows

    def _from_moments(
        self, state: State, split: TrainTestSplit, count: int
    ) -> list[RegressionTotals] | None:
        """Return a linear model's held-out totals `count` times, or None if they need a pass."""
        by_fold, data_stats = self._by_fold, self._training.data_stats
        moments = by_fold.accumulated[split.test_fold] if by_fold and by_fold.accumulated else None
        if not (isinstance(state, LinearState) and isinstance(moments, CrossMoments) and by_fold):
            return None
        if not (_can_use_moments(self._evaluation, data_stats.schema) and moments.weight):
            return None
        rows = by_fold.data_stats[split.test_fold].rows
        totals = RegressionTotals.of_linear(rows, moments, state.weights, state.intercepts)
        # The error is a difference of large sums, which must leave it some digits.
        magnitude = moments.products.diagonal()[: len(state.weights)] @ state.weights**2
        return [totals] * count if totals.squared > 1e-7 * magnitude.sum() else None
