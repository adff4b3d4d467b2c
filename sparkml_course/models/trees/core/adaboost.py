"""AdaBoost: SAMME for classes (Zhu and others, 2009) and R2 for numbers (Drucker, 1997).

Both grow each tree on reweighted rows. A row's score is the logarithm of its reweighting. Where
rows are few for the trees' depth, R2 also draws a bootstrap sample for each tree, since otherwise
all of them would fit the same noise.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.state import ABSENT_CLASS_SCORE, FitResult
from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.binned import Binned
from sparkml_course.models.trees.core.boosting_loop import (
    Booster,
    Proposal,
    Stage,
    Standing,
    run_stages,
)
from sparkml_course.models.trees.core.growing_tree import Sapling
from sparkml_course.models.trees.core.level_wise_grower import LevelwiseGrower, Reduce
from sparkml_course.models.trees.core.partitioner import Workpiece
from sparkml_course.models.trees.core.plan import Plan
from sparkml_course.models.trees.core.prepare import prepare
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.sketch import Sketch
from sparkml_course.models.trees.core.state import MedianState, VoteState
from sparkml_course.models.trees.core.targets import FIRST_SUM, WEIGHT, Sampling, Scales, Targets
from sparkml_course.numerics.matrices import Array

R2_LOSSES = ("linear", "square", "exponential")

_MIN_ERROR = 1e-12
_MIN_SAY = 1e-9
_FEW_ROWS_PER_LEAF = 64
_MIN_RESAMPLED_ROWS = 50  # so that no sample is empty


def r2_losses(name: str, shares: Array) -> Array:
    """Of errors, as shares of the largest."""
    return shares if name == "linear" else shares**2 if name == "square" else -np.expm1(-shares)


def verdict(error: float, rivals: int, step_size: float, is_first: bool) -> tuple[float, bool]:
    """A member's say, which is zero if it is to be left out; and whether boosting ends with it."""
    odds = rivals * (1 - error) / max(error, _MIN_ERROR)
    say = step_size * math.log(odds) if odds > 1 else 0.0
    if say < _MIN_SAY:
        return _MIN_SAY * is_first, True
    return say, error <= _MIN_ERROR


def check_one_output(outputs: int) -> None:
    if outputs > 1:
        raise InputError(
            "AdaBoost.R2 predicts one number. Use GBTRegressor or a forest for several."
        )


@dataclass(frozen=True)
class _Adaptive(Booster):
    """A stage's numbers are its largest miss, its error, its say, and a shift of all scores."""

    targets: Targets
    loss: str
    sampling: Sampling

    def arranged(self, blocks: Iterable[Binned]) -> Iterator[Binned]:
        for block in super().arranged(blocks):
            yield block if self.sampling.takes_all else block.keyed_by_content(self.bins.layout)

    def start(self, block: Binned) -> Array:
        return np.zeros(len(block))

    def misses(self, piece: Workpiece, stage: Stage) -> Array:
        predicted = stage.values[0].take(piece.leaves(0, stage.paths[0]))
        if self.targets.center is None:
            return 1.0 * (predicted != piece.block.y)
        sizes = np.abs(predicted - piece.block.y[:, 0])
        if not stage.numbers:
            return sizes
        return r2_losses(self.loss, sizes / stage.numbers[0])

    def advance(self, piece: Workpiece, scores: Array, stage: Stage) -> Array:
        *_, say, shift = stage.numbers
        return scores + (say * self.misses(piece, stage) + shift)

    def stand(self, block: Binned, scores: Array) -> Standing:
        w = block.w * np.exp(scores)
        return Standing(scores, (w,), self.targets.measure(block.y, w))

    def payload(
        self, block: Binned, standing: Standing, totals: Array, step: int, tree: int
    ) -> Array:
        payload = self.targets.payload(block.y, standing.terms[0], self.targets.scales(totals))
        return self.sampling.applied(payload, block.key, self.settings.tree_key(~step))

    def propose(
        self, reduce: Reduce, communicator: Communicator, totals: Array, step: int
    ) -> Proposal | None:
        plan = Plan.of(self.bins, self.targets, totals, self.settings)
        sapling = plan.sapling(self.settings.tree_key(step))
        LevelwiseGrower(reduce, communicator, self.bins, [sapling], self.settings).grow()
        stage, error, rivals = self._judge(reduce, communicator, plan, sapling)
        say, is_last = verdict(error, rivals, self.settings.step_size, is_first=not step)
        say, is_last, shift = communicator.broadcast(np.array([say, is_last, -math.log(totals[0])]))
        if not say:
            return None
        numbers = (*stage.numbers, error, say, shift)
        return Proposal(stage._replace(numbers=numbers), plan.finish(sapling), bool(is_last))

    def _judge(
        self, reduce: Reduce, communicator: Communicator, plan: Plan, sapling: Sapling
    ) -> tuple[Stage, float, int]:
        """The stage so far, its weighted error, and how many wrong classes there are."""
        sums = sapling.sums[: sapling.size]
        means, weight = self.targets.means(sums, plan.scales), int(sums[0, WEIGHT])
        if self.targets.center is None:
            right = sums[sapling.leaves(), FIRST_SUM:].max(axis=1).sum()
            stage = Stage((sapling.paths(),), (means.argmax(axis=1),), (1.0,))
            return stage, int(weight - right) / weight, max(1, int(np.count_nonzero(means[0])) - 1)
        stage = Stage((sapling.paths(),), (means[:, 0],))
        own = max(reduce(partial(_largest_misses, self, stage), 0))
        stage = stage._replace(
            numbers=(float(np.max(communicator.allgather(np.array([own])))) or 1.0,)
        )
        missed, weight = communicator.allreduce(
            reduce(partial(_missed_weight, self, stage, plan.scales), 0)
        )
        return stage, int(missed) / int(weight), 1

    def losses(self, totals: Array, stage: Stage | None) -> tuple[float, float]:
        return stage.numbers[1] if stage else math.nan, math.nan


def _largest_misses(booster: _Adaptive, stage: Stage, pieces: Iterable[Workpiece]) -> list[float]:
    return [max(float(booster.misses(piece, stage).max(initial=0)) for piece in pieces)]


def _missed_weight(
    booster: _Adaptive, stage: Stage, scales: Scales, pieces: Iterable[Workpiece]
) -> Array:
    """Return the weight that was missed and all the weight, also of the rows not drawn."""
    totals = np.zeros(2, np.int64)
    for piece in pieces:
        weights = piece.payload(0)[:, WEIGHT]
        if not booster.sampling.takes_all:
            weights = (piece.block.w * np.exp(piece.scores) * scales.weight).astype(np.int64)
        totals += (booster.misses(piece, stage) * weights).astype(np.int64).sum(), weights.sum()
    return totals


def _resamples(sketch: Sketch, settings: TreeSettings) -> bool:
    """Tell whether R2 draws samples. Equal rows share one draw, so most must be distinct."""
    copies, leaves = sketch.sample.copies, 2 ** min(settings.max_depth, 40)
    is_varied = len(copies) >= max(_MIN_RESAMPLED_ROWS, copies.sum() / 4)
    return bool(is_varied and sketch.rows <= _FEW_ROWS_PER_LEAF * leaves)


def fit_adaboost(
    training: TrainingData, classes: Sequence[Any], settings: TreeSettings, loss: str = "linear"
) -> FitResult:
    settings = replace(settings, min_rows=settings.min_rows or 1)
    prepared = prepare(training, classes, settings)
    targets, features = prepared.targets, prepared.reader.features
    if not classes:
        check_one_output(targets.outputs)
    resamples = not classes and _resamples(prepared.sketch, settings)
    booster = _Adaptive(prepared.bins, settings, 1, targets, loss, Sampling.of(1.0, resamples))
    course = run_stages(prepared.binned(), booster, training.data_stats.rows)
    trees = course.trees[0].joined(course.trees)
    says = np.array([stage.numbers[2] for stage in course.stages])
    if not classes:
        state = MedianState(features, trees, says, np.zeros(1), 0)
        return FitResult(state, "histogram", course.losses[1:])
    base = np.where(course.trees[0].values.any(axis=0), 0, ABSENT_CLASS_SCORE)
    return FitResult(
        VoteState(features, trees, says, base, len(classes)), "histogram", course.losses[1:]
    )
