"""Gradient boosting by Newton steps."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from sparkml_course.core.state import ABSENT_CLASS_SCORE, FitResult
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core import label_statistics, line_search
from sparkml_course.models.trees.core.binned import Binned
from sparkml_course.models.trees.core.boosting_loop import (
    Booster,
    Proposal,
    Stage,
    Standing,
    run_stages,
)
from sparkml_course.models.trees.core.criteria import (
    CURVATURE,
    LUCK_PER_LEVEL,
    NEWTON_WEIGHT,
    Rules,
    real_gain,
    sum_without_outliers,
)
from sparkml_course.models.trees.core.growing_tree import Sapling
from sparkml_course.models.trees.core.histograms import PACKING_ROOM
from sparkml_course.models.trees.core.level_wise_grower import LevelwiseGrower, Reduce
from sparkml_course.models.trees.core.partitioner import Workpiece
from sparkml_course.models.trees.core.prepare import Reader, prepare
from sparkml_course.models.trees.core.schedule import Schedule, signal_to_noise
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.state import BoostedState
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, Sampling, Scales
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics import exact
from sparkml_course.numerics.jit import jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim import losses

BOOSTED_CLASSIFICATION_LOSSES = ("logistic", "softmax", "exponential")
BOOSTED_REGRESSION_LOSSES = ("squared", "absolute", "huber", "logCosh", "quantile", "poisson")

# The rows of a standing's sums: these four, and then three for each group of outputs.
_WEIGHT, _LOSS, _HELD_WEIGHT, _HELD_LOSS, _FIRST_GROUP = range(5)
_CURVATURE, _PULL, _SQUARED_PULL = range(3)
# In a group's totals the last gives way to what a split gains on noise, with and without outliers.
_NOISE, _ROBUST_NOISE = 2, 3
_TILE_SCORES = 1 << 14  # so that a loss's temporaries stay in the cache
_CORNER_WIDTH = 1e-150
# In log-odds or log-counts, where a flat loss would send Newton's step too far.
_LONGEST_STEP, _LONGEST_SHRUNK_STEP = 10.0, 3.0
_LONGEST_SOLVED_STEP = 5.0


def named_loss(name: str, parameter: float, outputs: int) -> losses.Loss:
    return {
        "logistic": losses.Logistic() if outputs == 1 else losses.Softmax(),
        "exponential": losses.Exponential(),
        "squared": losses.Squared(),
        "absolute": losses.EpsilonInsensitive(_CORNER_WIDTH),
        "huber": losses.Huber(parameter, parameter),
        "logCosh": losses.LogCosh(),
        "quantile": losses.Quantile(_CORNER_WIDTH, parameter),
        "poisson": losses.Poisson(),
    }["logistic" if name == "softmax" else name]


@dataclass(frozen=True)
class _Gradient(Booster):
    loss: losses.Loss
    base: Array
    l2: Array  # for each output
    sampling: Sampling
    schedule: Schedule
    # Of each output's labels, for a loss with no usable curvature. Its trees then follow the slope
    # alone, and each leaf's value is searched for.
    spreads: Array | None
    rows: int  # that it trains on
    weight_scale: float  # brings the weights near 1, so that their squares fit a double
    min_held_out_loss: float

    @property
    def _groups(self) -> list[slice]:
        """Classes share their scales, but each number may have units of its own."""
        if isinstance(self.loss, losses.ClassificationLoss):
            return [slice(0, self.outputs)]
        return [slice(output, output + 1) for output in range(self.outputs)]

    @property
    def sum_count(self) -> int:
        return _FIRST_GROUP + 3 * len(self._groups)

    def _group_totals(self, totals: Array, tree: int) -> Array:
        groups = totals[_FIRST_GROUP:].reshape(-1, 4)
        return groups[tree % len(groups)]

    def _scales(self, totals: Array, tree: int) -> Scales:
        own = self._group_totals(totals, tree)
        return Scales.of(np.array([own[_CURVATURE] * PACKING_ROOM, own[_PULL], totals[_WEIGHT]]))

    def totals_of(self, sums: Array) -> Array:
        values = exact.values_of(sums).tolist()
        # The few rows of a rare class have the largest gradients, and are no outliers.
        rows = 0 if isinstance(self.loss, losses.ClassificationLoss) else self.rows
        totals = values[:_FIRST_GROUP]
        for first in range(_FIRST_GROUP, len(sums), 3):
            curvature, pull, squares = values[first : first + 3]
            robust = sum_without_outliers(sums[first + _SQUARED_PULL], squares, rows)
            unit = curvature * self.weight_scale or math.inf
            totals += curvature, pull, squares / unit, robust / unit
        return np.array(totals)

    def reducible_loss(self, held_out_loss: float) -> float:
        return held_out_loss - self.min_held_out_loss

    def start(self, block: Binned) -> Array:
        return np.tile(self.base, (len(block), 1))

    def advance(self, piece: Workpiece, scores: Array, stage: Stage) -> Array:
        scores = scores.copy()
        for tree, (paths, values) in enumerate(zip(stage.paths, stage.values, strict=True)):
            scores[:, tree] += (stage.numbers[tree] * values).take(piece.leaves(tree, paths))
        return scores

    def stand(self, block: Binned, scores: Array) -> Standing:
        sums, step = exact.new_sums(self.sum_count), max(1, _TILE_SCORES // self.outputs)
        slopes, curvatures = np.empty((2, *scores.T.shape))
        for rows in (slice(start, start + step) for start in range(0, len(block), step)):
            with np.errstate(over="ignore", invalid="ignore"):
                value, slope, curvature = self.loss.terms(block.y[rows], scores[rows])
            slopes[:, rows] = slope.T
            curvatures[:, rows] = curvature.T if self.spreads is None else 1
            w, is_held_out = block.w[rows], block.is_held_out[rows]
            if is_held_out.any():
                exact.add_products(sums[_HELD_WEIGHT], w, is_held_out)
                exact.add_products(sums[_HELD_LOSS], w * is_held_out, value)
                w = w * ~is_held_out
            exact.add_products(sums[_WEIGHT], w, 1.0)
            exact.add_products(sums[_LOSS], w, value)
            for number, group in enumerate(self._groups):
                terms = np.empty((3, len(w)))
                where = rows.start, group.start, group.stop
                _add_outputs(slopes, curvatures, *where, read_only(w), self.weight_scale, terms)
                for place, term in enumerate(terms, _FIRST_GROUP + 3 * number):
                    exact.add_products(sums[place], term, 1.0)
        return Standing(scores, (slopes, curvatures), sums)

    def payload(
        self, block: Binned, standing: Standing, totals: Array, step: int, tree: int
    ) -> Array:
        payload, is_used = np.empty((len(block), 4), np.int64), ~block.is_held_out
        if not self.sampling.takes_all:
            is_used &= self.sampling.copies(block.key, self.settings.tree_key(~step)) > 0
        slopes, curvatures = (read_only(term[tree]) for term in standing.terms)
        scales = self._scales(totals, tree)
        _quantise(slopes, curvatures, read_only(block.w), is_used, *scales, payload)
        return payload

    def _step_sizes(self, totals: Array, step: int, trees: Sequence[Trees]) -> tuple[float, ...]:
        sizes, trained = [], 1
        if isinstance(self.loss, losses.ClassificationLoss):
            trained = int(np.count_nonzero(self.base > ABSENT_CLASS_SCORE))
        for first, group in enumerate(self._groups):
            own, members = self._group_totals(totals, first), trees[group]
            splits = sum(len(tree.values) - 1 for tree in members)
            gain = sum(math.fsum(tree.gain.tolist()) for tree in members)
            # An outlier must neither stall a short run nor hurry a long one.
            noise = float(own[_NOISE if self.schedule.is_long else _ROBUST_NOISE])
            rows = self.rows * self.settings.rate * trained
            size = self.schedule.step(step, signal_to_noise(gain, splits, noise, rows))
            sizes += [size] * len(members)
        # A softmax of only two trained classes takes the same Newton step once for each.
        is_twice = self.loss.coupled and trained == 2
        return tuple(
            size / 2 if is_twice and not self._solves_leaves(step) else size for size in sizes
        )

    def _solves_leaves(self, step: int) -> bool:
        """Whether a whole Newton step could overshoot in this round, and need not be taken."""
        is_logarithmic = isinstance(self.loss, losses.Logistic | losses.Softmax | losses.Poisson)
        return is_logarithmic and self.schedule.is_lengthened_first(step)

    def _solved(self, steps: Array, tree: int) -> Array:
        """Turn first Newton steps into the exact ones, which follow as all rows share one score."""
        share = 0.0
        if isinstance(self.loss, losses.ClassificationLoss):
            share = np.exp(self.base[tree]) if self.loss.coupled else expit(self.base[tree])
        least = math.expm1(-_LONGEST_SOLVED_STEP)
        solved = np.log1p(np.maximum(steps * (1 - share), least))
        if isinstance(self.loss, losses.Logistic):
            solved -= np.log1p(np.maximum(-steps * share, least))
        return solved

    def _rules(self, totals: Array, step: int, tree: int) -> Rules:
        own, scales = self._group_totals(totals, tree), self._scales(totals, tree)
        longest = math.inf
        is_flat = isinstance(self.loss, losses.ClassificationLoss | losses.Poisson)
        if is_flat and not self._solves_leaves(step):
            longest = min(_LONGEST_STEP, _LONGEST_SHRUNK_STEP / self.settings.step_size)
        return Rules.of(self.settings, 1, self.bins.width, totals[_WEIGHT], scales)._replace(
            l2=float(self.l2[tree]) * scales.weight,
            longest_step=longest / (scales.weight / scales.sum),
            level_cost=float(LUCK_PER_LEVEL * real_gain(own[_ROBUST_NOISE], scales, -1)),
        )

    def propose(
        self, reduce: Reduce, communicator: Communicator, totals: Array, step: int
    ) -> Proposal:
        settings, outputs = self.settings, range(self.outputs)
        scales: list[Scales] = []
        saplings: list[Sapling] = []
        for group in self._groups:
            rules, members = self._rules(totals, step, group.start), outputs[group]
            scales += [self._scales(totals, group.start)] * len(members)
            saplings += [
                Sapling(settings.tree_key(step * self.outputs + tree), 4, rules) for tree in members
            ]
        LevelwiseGrower(reduce, communicator, self.bins, saplings, settings).grow()
        if self.spreads is not None:
            values = line_search.search(
                reduce, communicator, self.bins, saplings, self.loss, self.spreads
            )
        else:
            values = [_newton_steps(saplings[tree], scales[tree]) for tree in outputs]
        if self._solves_leaves(step):
            values = [self._solved(values[tree], tree) for tree in outputs]
        trees = []
        for sapling, own, units in zip(saplings, values, scales, strict=True):
            at_leaves = own[sapling.leaves(), None]
            trees.append(sapling.finish(self.bins, units, at_leaves, np.zeros(len(at_leaves))))
        paths = tuple(sapling.paths() for sapling in saplings)
        stage = Stage(paths, tuple(values), self._step_sizes(totals, step, trees))
        return Proposal(stage, Trees.joined(trees))

    def losses(self, totals: Array, stage: Stage | None) -> tuple[float, float]:
        held_out = totals[_HELD_LOSS] / totals[_HELD_WEIGHT] if totals[_HELD_WEIGHT] else math.nan
        return float(totals[_LOSS] / totals[_WEIGHT]), float(held_out)


def _newton_steps(sapling: Sapling, scales: Scales) -> Array:
    nodes, sums = sapling.paths().nodes, sapling.sums[: sapling.size]
    steps = sums[:, FIRST_SUM] / np.maximum(sums[:, CURVATURE] + sapling.rules.l2, 1)
    return steps.clip(nodes["low"], nodes["high"]) * (scales.weight / scales.sum)


@jit_no_alloc
def _add_outputs(
    slopes: Array,
    curvatures: Array,
    first_row: int,
    first_output: int,
    end_output: int,
    w: Array,
    weight_scale: float,
    terms: Array,
) -> None:
    """Fill `terms` with what each row adds to a group's three sums, over the group's outputs."""
    terms[:] = 0
    for output in range(first_output, end_output):
        slope, curvature = slopes[output, first_row:], curvatures[output, first_row:]
        for row in range(len(w)):
            pull = w[row] * abs(slope[row])
            terms[_CURVATURE, row] += w[row] * curvature[row]
            terms[_PULL, row] += pull
            terms[_SQUARED_PULL, row] += pull * (pull * weight_scale)


@jit_no_alloc
def _quantise(
    slopes: Array,
    curvatures: Array,
    w: Array,
    is_used: Array,
    curvature_scale: float,
    pull_scale: float,
    weight_scale: float,
    payload: Array,
) -> None:
    for row in range(len(w)):
        count = np.int64(is_used[row])
        weight = w[row] * count
        payload[row, COUNT] = count
        payload[row, CURVATURE] = max(np.int64(weight * curvatures[row] * curvature_scale), count)
        payload[row, FIRST_SUM] = np.int64(-weight * slopes[row] * pull_scale)
        payload[row, NEWTON_WEIGHT] = max(np.int64(weight * weight_scale), count)


def fit_boosting(
    training: TrainingData,
    classes: Sequence[Any],
    settings: TreeSettings,
    name: str,
    parameter: float | None = None,
) -> FitResult:
    """`parameter` is the quantile, or Huber's threshold, which None takes from the labels."""
    settings = replace(settings, impurity="newton")
    prepared = prepare(training, classes, settings)
    settings = replace(settings, min_rows=settings.min_rows_of(prepared.sketch.rows))
    sample, spreads, min_loss = prepared.sketch.sample.rows, None, 0.0
    outputs = 1 if len(classes) == 2 else prepared.targets.outputs
    if name in ("absolute", "huber", "logCosh", "quantile"):
        spreads = label_statistics.spreads(prepared)
        parameter = parameter or 1.345 * float(spreads.max())
    loss = named_loss(name, parameter or 1.0, outputs)
    if spreads is None:
        base = label_statistics.best_constant(prepared, loss)
    else:
        base = prepared.quantile(sample.y, getattr(loss, "level", 0.5))
    prepared = label_statistics.without_held_out_outliers(prepared, base)
    (weight,) = prepared.quantile(sample.w[:, None], 0.5, by_weight=False)
    l2 = np.full(outputs, settings.l2 * weight)
    if name == "poisson":  # whose curvature is in the label's units
        min_loss = label_statistics.check_counts(prepared)
        l2 *= label_statistics.count_units(prepared)
    if len(classes) == 1:
        settings = replace(settings, trees=0)
    sampling, rows = Sampling.of(settings.rate, False), prepared.sketch.rows
    schedule = Schedule.of(settings.trees, settings.step_size, name)
    booster = _Gradient(
        prepared.bins,
        settings,
        outputs,
        loss,
        base,
        l2,
        sampling,
        schedule,
        spreads,
        rows,
        2.0 ** -math.frexp(weight)[1],
        min_loss,
    )
    course = run_stages(prepared.binned(), booster, training.data_stats.rows)
    if prepared.reader.untrained_classes and not course.held_out_losses:
        raise InputError("No row that is held out for validation has a class found in training.")
    prepared.reader.held_out.check(rows, len(course.held_out_losses))
    none = Trees.leaves(np.empty((0, 1)), 0.0)
    trees = Trees.joined([none, *course.trees[: course.best_step]])
    weights = np.array(
        [size for stage in course.stages[: course.best_step] for size in stage.numbers]
    )
    features = prepared.reader.features
    state = BoostedState(
        features, trees, weights, base, len(classes), name, parameter or 1.0, course.held_out_losses
    )
    return FitResult(state, "histogram", course.losses)


def staged_losses(
    state: BoostedState, reader: Reader, loss: losses.Loss, blocks: Iterable[RawBlock]
) -> Array:
    """The rows' weight, and then their weighted loss after each round."""
    outputs = len(state.base)
    totals = np.zeros(1 + state.trees.count // outputs)
    for block in map(reader.training_block, blocks):
        totals[0] += block.w.sum()
        for rows, leaves in state.walker.leaves(block.x):
            steps = state.weights[:, None] * state.trees.values[leaves, 0]
            margins = np.tile(state.base, (leaves.shape[1], 1))
            for place, step in enumerate(steps.reshape(-1, *margins.T.shape), 1):
                margins += step.T
                totals[place] += block.w[rows] @ loss.terms(block.y[rows], margins).value
    return totals
