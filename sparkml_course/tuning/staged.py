"""Search a grid of our estimators on rows that are read once. Folds are weights on those rows.

Every fit is a lane of `numerics.lockstep`, so the learners that take short passes share them all.
"""

import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from sparkml_course.base.fit_multiple import common_streamed, is_ours
from sparkml_course.base.running import fitted_of, learn_alongside, warn_of
from sparkml_course.base.shared_params import decision_of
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
from sparkml_course.engine.runtime.progress import Progress
from sparkml_course.metrics.held_out import HeldOutEvaluation, submodel_scores
from sparkml_course.metrics.regression import OF_MOMENTS, RegressionMetric, RegressionTotals
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.numerics.moments import CrossMoments
from sparkml_course.tuning.evaluators import hearing_for, weights_of
from sparkml_course.tuning.grids import value_key
from sparkml_course.tuning.plan import Findings, Plan, Scores

_OF_DECISION = ("threshold", "thresholds", "costMatrix")
_ALL_KEPT_BYTES = 64 << 20  # past this, a split's survey lives only as long as its lane


def staged_schema(
    dataset: DataFrame, candidates: Sequence[Any], evaluator: Any
) -> TrainingSchema | None:
    """None unless all are ours, read the same columns, and can be judged without a DataFrame."""
    if not all(is_ours(own) and hearing_for(evaluator, own) for own in candidates):
        return None
    schema = common_schema([candidate._schema(dataset) for candidate in candidates])
    return schema and schema.carrying(weights_of(evaluator))


@dataclass(frozen=True)
class Family:
    """Candidates that one fit serves: the largest contains the others."""

    largest: Any
    places: list[int]
    options: list[Any]
    decisions: list[Any]


def families(candidates: Sequence[Any]) -> list[Family]:
    groups: dict[Hashable, list[int]] = {}
    for place, candidate in enumerate(candidates):
        spared = (*_OF_DECISION, *candidate._contained()[0])
        rest = {p.name: v for p, v in candidate.extractParamMap().items() if p.name not in spared}
        has_members = "estimator" in rest or "estimators" in rest
        # Setting a Param to its default can change a fit, as a forest's maxDepth does.
        values = frozenset((name, candidate.isSet(name), value_key(rest[name])) for name in rest)
        key = place if has_members else (values, candidate._containment_key())
        groups.setdefault(key, []).append(place)
    return [
        Family(
            max((candidates[place] for place in places), key=lambda own: own._contained()[1]),
            places,
            [candidates[place]._contained()[2] for place in places],
            [decision_of(candidates[place]) for place in places],
        )
        for places in groups.values()
    ]


def search_staged(
    dataset: DataFrame,
    plan: Plan,
    candidates: Sequence[Any],
    schema: TrainingSchema,
    folds: Folds | None = None,
) -> Findings:
    """With `folds`, only their first split is tried."""
    schema = schema.carrying((folds.folding if folds else plan.folding).column)
    streamed, first = common_streamed(candidates, schema), None
    hear, is_plain = hearing_for(plan.evaluator, candidates[0]), plan.folding.kind == "row"
    assert hear is not None
    is_plain &= not (folds or plan.shares or schema.target.is_class)
    if streamed and is_plain and _moments_suffice(hear(()), schema):  # then nothing is staged
        first = partial(PartAccumulator, schema, plan.folding.by_chance(), streamed)
    name, started = type(candidates[0]).__name__, time.perf_counter()

    def learn(training: TrainingData) -> Findings:
        search = _Search(training, plan, candidates, hear, streamed, folds)
        findings = Findings(search.scores(), "staged")
        if plan.choose:
            best = candidates[plan.choose(np.array([s.held_out for s in findings.by_split]))]
            whole = replace(training, accumulated=search.statistic_of_all)
            outcome = learn_alongside(best, whole, search.classes)
            search.convergence_messages += filter(None, [outcome.convergence_message])
            fitted = fitted_of(outcome, training, search.classes, started)
            findings = replace(findings, best_model=best._model(fitted, dataset))
        convergence_messages[:] = search.convergence_messages
        return findings

    convergence_messages: list[str] = []
    with closing(Progress(f"Validating {name}")) as progress:
        execution = candidates[0].getExecution()
        findings = fit_frame(
            dataset, schema, learn, execution, progress, first, always_samples=True
        )
    warn_of(name, convergence_messages)
    return findings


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
        training: TrainingData,
        plan: Plan,
        candidates: Sequence[Any],
        hear: Callable[[Sequence[Any]], HeldOutEvaluation],
        streamed: AccumulatorFactory | None,
        folds: Folds | None,
    ) -> None:
        data_stats = training.data_stats
        self._training, self._plan, self._candidates = training, plan, candidates
        self.classes = find_classes(data_stats) if data_stats.schema.target.is_class else ()
        self._hearing, self._families = hear(self.classes), families(candidates)
        for candidate in candidates if self.classes else ():
            candidate._decision().check(self.classes, candidate._gives_probabilities())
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
        self.convergence_messages: list[str] = []

    @property
    def statistic_of_all(self) -> Any:
        return merge(self._parts.statistics) if self._parts and self._parts.statistics else None

    def scores(self) -> list[Scores]:
        trials = [(split, family) for split in self._splits for family in self._families]
        lanes = min(family.largest._lanes(self._training.data_stats) for family in self._families)
        results = iter(
            run_concurrently(self._training.rows, [partial(self._try, *t) for t in trials], lanes)
        )
        found, count = [], len(self._candidates)
        for _ in self._splits:
            values, rows = np.zeros((2, count)), 0
            for family in self._families:
                values[:, family.places], rows = next(results)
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

    def _try(self, split: Split, family: Family, rows: Rows[RawBlock]) -> tuple[Any, int]:
        training = self._for_training(split, rows)
        outcome = learn_alongside(family.largest, training, self.classes)
        self.convergence_messages += filter(None, [outcome.convergence_message])
        hearing, predict = self._hearing, partial(submodel_scores, family.options)
        hear = partial(hearing.totals, rows, outcome.state, predict, family.decisions)
        held_out = self._from_moments(outcome.state, split, len(family.places)) or hear(
            split.judges
        )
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
