"""AdaBoost fits SAMME for classes (Zhu and others, 2009) and R2 for numbers (Drucker, 1997).

Both grow each tree on reweighted rows, and SAMME thereby minimises a multi-class exponential loss.
A row's score is the logarithm of the factor on its weight. Where rows are few for the trees' depth,
R2 also draws a bootstrap sample for each tree, since otherwise all would fit the same noise.

`boosting_loop` runs the rounds. SAMME reads a tree's error from its leaves' sums, while R2 takes
two more passes in each round: one for the largest error, and one for the weighted loss.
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
from sparkml_course.models.trees.core import boosting_loop
from sparkml_course.models.trees.core.binned import BinnedBlock
from sparkml_course.models.trees.core.boosting_loop import Booster, ScoreCache
from sparkml_course.models.trees.core.dataset import build_dataset
from sparkml_course.models.trees.core.growing_tree import GrowingTree, TreeStructure
from sparkml_course.models.trees.core.level_wise_grower import LevelwiseGrower, Reduce
from sparkml_course.models.trees.core.loss_history import LossHistory
from sparkml_course.models.trees.core.partitioner import RowPartitioner
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.sketch import Sketch
from sparkml_course.models.trees.core.state import SOLVER, MedianState, VoteState
from sparkml_course.models.trees.core.targets import FIRST_SUM, WEIGHT, Sampling, Scales, Targets
from sparkml_course.models.trees.core.tree_builder import TreeBuilder
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.matrices import Array

R2_LOSSES = ("linear", "square", "exponential")

_MIN_ERROR = 1e-12
_MIN_ESTIMATOR_WEIGHT = 1e-9
_MAX_RESAMPLED_ROWS_PER_LEAF = 64
_MIN_RESAMPLED_ROWS = 50  # so that no sample is empty


def r2_losses(name: str, errors: Array) -> Array:
    """Return R2's loss for each absolute error, given as a share of the largest error."""
    return errors if name == "linear" else errors**2 if name == "square" else -np.expm1(-errors)


def estimator_weight(
    error: float, wrong_classes: int, step_size: float, is_first: bool
) -> tuple[float, bool]:
    """Return the weight of an estimator with this error, and whether boosting ends with it.

    A weight of zero means that the estimator is to be left out. The first one never is.
    """
    odds = wrong_classes * (1 - error) / max(error, _MIN_ERROR)
    weight = step_size * math.log(odds) if odds > 1 else 0.0
    if weight < _MIN_ESTIMATOR_WEIGHT:
        return _MIN_ESTIMATOR_WEIGHT * is_first, True
    return weight, error <= _MIN_ERROR


def check_one_output(outputs: int) -> None:
    """Refuse a label of several numbers."""
    if outputs > 1:
        raise InputError(
            "AdaBoost.R2 predicts one number. Use GBTRegressor or a forest for several."
        )


@dataclass(frozen=True)
class _Round:
    """A round of AdaBoost has one tree, and also holds how that tree reweights the rows."""

    structure: TreeStructure
    values: Array  # what each node predicts
    weight: float = 0.0  # the tree's estimator weight
    fitted: Trees | None = None
    max_error: float | None = None  # R2's largest absolute error, once it is known
    error: float = math.nan  # the tree's weighted mean loss
    shift: float = 0.0  # is added to every score, to keep the total weight near 1


@dataclass(frozen=True)
class _AdaBooster(Booster[_Round]):
    """This booster fits each tree to the labels, with more weight on rows that others got wrong."""

    targets: Targets
    loss: str
    sampling: Sampling

    def prepare(self, blocks: Iterable[BinnedBlock]) -> Iterator[BinnedBlock]:
        for block in super().prepare(blocks):
            yield block if self.sampling.takes_all else block.keyed_by_content(self.bins.layout)

    def initial_scores(self, block: BinnedBlock) -> Array:
        return np.zeros(len(block))

    def row_losses(self, partitioner: RowPartitioner, round_: _Round) -> Array:
        """Return each row's loss in [0, 1], or its absolute error while `max_error` is unknown."""
        predicted = round_.values.take(partitioner.leaves(0, round_.structure))
        if self.targets.center is None:
            return 1.0 * (predicted != partitioner.block.y)
        errors = np.abs(predicted - partitioner.block.y[:, 0])
        return r2_losses(self.loss, errors / round_.max_error) if round_.max_error else errors

    def update_scores(self, partitioner: RowPartitioner, scores: Array, round_: _Round) -> Array:
        return scores + (round_.weight * self.row_losses(partitioner, round_) + round_.shift)

    def build_cache(self, block: BinnedBlock, scores: Array) -> ScoreCache:
        w = block.w * np.exp(scores)
        return ScoreCache(scores, (w,), self.targets.exact_sums(block.y, w))

    def quantize(
        self, block: BinnedBlock, cache: ScoreCache, totals: Array, iteration: int, output: int
    ) -> Array:
        quantized = self.targets.quantize(block.y, cache.terms[0], self.targets.scales(totals))
        return self.sampling.apply(quantized, block.key, self.settings.tree_key(~iteration))

    def fit_round(
        self, reduce: Reduce, communicator: Communicator, totals: Array, iteration: int
    ) -> tuple[_Round, bool] | None:
        builder = TreeBuilder.of(self.bins, self.targets, totals, self.settings)
        tree = builder.new_tree(self.settings.tree_key(iteration))
        LevelwiseGrower(reduce, communicator, self.bins, [tree], self.settings).grow()
        round_, wrong_classes = self._evaluate(reduce, communicator, builder.scales, tree)
        is_first = iteration == 0
        decision = estimator_weight(round_.error, wrong_classes, self.settings.step_size, is_first)
        weight, is_last, shift = communicator.broadcast(np.array([*decision, -math.log(totals[0])]))
        if not weight:
            return None
        round_ = replace(round_, weight=weight, fitted=builder.finalize(tree), shift=shift)
        return round_, bool(is_last)

    def _evaluate(
        self, reduce: Reduce, communicator: Communicator, scales: Scales, tree: GrowingTree
    ) -> tuple[_Round, int]:
        """Return the round with its error but no weight yet, and the number of wrong classes."""
        sums, structure = tree.sums[: tree.size], tree.structure()
        means, weight = self.targets.means(sums, scales), int(sums[0, WEIGHT])
        if self.targets.center is None:
            error = int(weight - sums[tree.leaves(), FIRST_SUM:].max(axis=1).sum()) / weight
            round_ = _Round(structure, means.argmax(axis=1), error=error)
            return round_, max(1, int(np.count_nonzero(means[0])) - 1)
        round_ = _Round(structure, means[:, 0])
        local_max = np.array([max(reduce(partial(self._max_error, round_), 0))])
        round_ = replace(round_, max_error=float(np.max(communicator.allgather(local_max))) or 1.0)
        loss, weight = communicator.allreduce(reduce(partial(self._loss_sums, round_, scales), 0))
        return replace(round_, error=int(loss) / int(weight)), 1

    def _max_error(self, round_: _Round, shard: Iterable[RowPartitioner]) -> list[float]:
        """Return a shard's largest absolute error, in a list so that results merge with `+`."""
        return [max(float(self.row_losses(each, round_).max(initial=0)) for each in shard)]

    def _loss_sums(self, round_: _Round, scales: Scales, shard: Iterable[RowPartitioner]) -> Array:
        """Return a shard's weighted loss and its weight, including the rows that were not drawn."""
        totals = np.zeros(2, np.int64)
        for each in shard:
            w = each.quantized(0)[:, WEIGHT]
            if not self.sampling.takes_all:
                w = (each.block.w * np.exp(each.scores) * scales.weight).astype(np.int64)
            totals += (self.row_losses(each, round_) * w).astype(np.int64).sum(), w.sum()
        return totals

    def mean_losses(self, totals: Array, round_: _Round | None) -> tuple[float, float]:
        return round_.error if round_ else math.nan, math.nan


def _resamples(sketch: Sketch, settings: TreeSettings) -> bool:
    """Tell whether R2 draws samples. Equal rows share one draw, so many must be distinct."""
    copies, leaves = sketch.sample.copies, 2 ** min(settings.max_depth, 40)
    is_varied = len(copies) >= max(_MIN_RESAMPLED_ROWS, copies.sum() / 4)
    return bool(is_varied and sketch.rows <= _MAX_RESAMPLED_ROWS_PER_LEAF * leaves)


def fit_adaboost(
    training: TrainingData, classes: Sequence[Any], settings: TreeSettings, loss: str = "linear"
) -> FitResult:
    """Fit SAMME, or R2 with one of `R2_LOSSES` if `classes` is empty."""
    settings = replace(settings, min_rows=settings.min_rows or 1)
    data = build_dataset(training, classes, settings)
    if not classes:
        check_one_output(data.targets.outputs)
    sampling = Sampling.of(1.0, not classes and _resamples(data.sketch, settings))
    booster = _AdaBooster(data.bins, settings, 1, data.targets, loss, sampling)
    history = LossHistory(0, settings.trees)
    run = boosting_loop.run_boosting(data.binned(), booster, training.data_stats.rows, history)
    fitted = [round_.fitted for round_ in run.rounds if round_.fitted]
    features, trees = data.encoder.features, Trees.joined(fitted)
    weights, errors = np.array([round_.weight for round_ in run.rounds]), run.history.training[1:]
    if not classes:
        return FitResult(MedianState(features, trees, weights, np.zeros(1), 0), SOLVER, errors)
    base = np.where(fitted[0].values.any(axis=0), 0, ABSENT_CLASS_SCORE)
    return FitResult(VoteState(features, trees, weights, base, len(classes)), SOLVER, errors)
