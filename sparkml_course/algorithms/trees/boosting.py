"""Gradient boosting by Newton steps."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.algorithms.fitted import NEVER, Outcome
from sparkml_course.algorithms.trees import leaf_search
from sparkml_course.algorithms.trees.binned import Binned
from sparkml_course.algorithms.trees.criteria import (
    CURVATURE,
    LUCK_PER_LEVEL,
    NEWTON_WEIGHT,
    Rules,
    real_gain,
)
from sparkml_course.algorithms.trees.histograms import PACKING_ROOM
from sparkml_course.algorithms.trees.levelwise import LevelwiseGrower, Reduce
from sparkml_course.algorithms.trees.prepare import Prepared, Reader, prepare
from sparkml_course.algorithms.trees.routing import Workpiece
from sparkml_course.algorithms.trees.sapling import Sapling
from sparkml_course.algorithms.trees.settings import TreeSettings
from sparkml_course.algorithms.trees.stagewise import (
    Booster,
    Proposal,
    Stage,
    Standing,
    run_stages,
)
from sparkml_course.algorithms.trees.state import BoostedState
from sparkml_course.algorithms.trees.targets import COUNT, FIRST_SUM, Sampling, Scales
from sparkml_course.algorithms.trees.trees import Trees
from sparkml_course.errors import InputError
from sparkml_course.inputs.raw import RawBlock
from sparkml_course.inputs.training import Training
from sparkml_course.numerics import exact, losses
from sparkml_course.numerics.compiled import frozen, lean_kernel
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.team import Team

CLASS_LOSSES = ("logistic", "softmax", "exponential")
REGRESSION_LOSSES = ("squared", "absolute", "huber", "logCosh", "quantile", "poisson")

# The rows of a standing's sums; the first three give the `Scales`.
_CURVATURE, _PULL, _WEIGHT, _LOSS, _HELD_WEIGHT, _HELD_LOSS, _SQUARED_PULL = range(7)
_TILE_SCORES = 1 << 14  # so that a loss's temporaries stay in the cache
_CORNER_WIDTH = 1e-150
# In log-odds or log-counts, where a flat loss would send Newton's step too far.
_LONGEST_STEP, _LONGEST_SHRUNK_STEP = 10.0, 3.0
_SPREAD_PER_MAD = 1.4826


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
    l2: float
    sampling: Sampling
    # Of the labels, for a loss with no usable curvature. Its trees then follow the slope alone,
    # and each leaf's value is searched for.
    spread: float | None

    def start(self, block: Binned) -> Array:
        return np.tile(self.base, (len(block), 1))

    def advance(self, piece: Workpiece, scores: Array, stage: Stage) -> Array:
        scores = scores.copy()
        for tree, (paths, values) in enumerate(zip(stage.paths, stage.values, strict=True)):
            scores[:, tree] += (self.settings.step_size * values).take(piece.leaves(tree, paths))
        return scores

    def stand(self, block: Binned, scores: Array) -> Standing:
        sums, step = exact.new_sums(7), max(1, _TILE_SCORES // self.outputs)
        slopes, curvatures = np.empty((2, *scores.T.shape))
        for rows in (slice(start, start + step) for start in range(0, len(block), step)):
            with np.errstate(over="ignore", invalid="ignore"):
                value, slope, curvature = self.loss.terms(block.y[rows], scores[rows])
            slopes[:, rows], curvatures[:, rows] = slope.T, 1 if self.spread else curvature.T
            w, is_held_out = block.w[rows], block.is_held_out[rows]
            if is_held_out.any():
                exact.add_products(sums[_HELD_WEIGHT], w, is_held_out)
                exact.add_products(sums[_HELD_LOSS], w * is_held_out, value)
                w = w * ~is_held_out
            exact.add_products(sums[_WEIGHT], w, 1.0)
            exact.add_products(sums[_LOSS], w, value)
            pulls = w * np.abs(slopes[:, rows])
            exact.add_products(sums[_PULL], pulls, 1.0)
            exact.add_products(sums[_SQUARED_PULL], pulls, pulls)
            exact.add_products(sums[_CURVATURE], w, curvatures[:, rows])
        return Standing(scores, (slopes, curvatures), sums)

    def payload(
        self, block: Binned, standing: Standing, totals: Array, step: int, tree: int
    ) -> Array:
        payload, is_used = np.empty((len(block), 4), np.int64), ~block.is_held_out
        if not self.sampling.takes_all:
            is_used &= self.sampling.copies(block.key, self.settings.tree_key(~step)) > 0
        slopes, curvatures = (frozen(term[tree]) for term in standing.terms)
        _quantise(slopes, curvatures, frozen(block.w), is_used, *_scales(totals), payload)
        return payload

    def propose(self, reduce: Reduce, team: Team, totals: Array, step: int) -> Proposal:
        settings, scales = self.settings, _scales(totals)
        unit, longest = scales.weight / scales.sum, math.inf
        if isinstance(self.loss, losses.ClassLoss | losses.Poisson):
            longest = min(_LONGEST_STEP, _LONGEST_SHRUNK_STEP / settings.step_size)
        noise = totals[_SQUARED_PULL] / totals[_CURVATURE] if totals[_CURVATURE] else 0.0
        cost = float(LUCK_PER_LEVEL * real_gain(noise, scales, -1))
        rules = Rules.of(settings, 1, self.bins.width, totals[_WEIGHT], scales)
        rules = rules._replace(
            l2=self.l2 * scales.weight, longest_step=longest / unit, level_cost=cost
        )
        keys = (settings.tree_key(step * self.outputs + tree) for tree in range(self.outputs))
        saplings = [Sapling(key, 4, rules) for key in keys]
        LevelwiseGrower(reduce, team, self.bins, saplings, settings).grow()
        if self.spread:
            values = leaf_search.search(reduce, team, self.bins, saplings, self.loss, self.spread)
        else:
            values = [_newton_steps(sapling) * unit for sapling in saplings]
        trees = []
        for sapling, own in zip(saplings, values, strict=True):
            at_leaves = own[sapling.leaves(), None]
            trees.append(sapling.finish(self.bins, scales, at_leaves, np.zeros(len(at_leaves))))
        stage = Stage(tuple(sapling.paths() for sapling in saplings), tuple(values))
        return Proposal(stage, Trees.joined(trees))

    def losses(self, totals: Array, stage: Stage | None) -> tuple[float, float]:
        held_out = totals[_HELD_LOSS] / totals[_HELD_WEIGHT] if totals[_HELD_WEIGHT] else math.nan
        return float(totals[_LOSS] / totals[_WEIGHT]), float(held_out)


def _scales(totals: Array) -> Scales:
    return Scales.of(totals[:3] * [PACKING_ROOM, 1, 1])


def _newton_steps(sapling: Sapling) -> Array:
    nodes, sums = sapling.paths().nodes, sapling.sums[: sapling.size]
    steps = sums[:, FIRST_SUM] / np.maximum(sums[:, CURVATURE] + sapling.rules.l2, 1)
    return steps.clip(nodes["low"], nodes["high"])


@lean_kernel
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
    training: Training,
    classes: Sequence[Any],
    settings: TreeSettings,
    name: str,
    parameter: float | None = None,
) -> Outcome:
    """`parameter` is the quantile, or Huber's threshold, which None takes from the labels."""
    settings = replace(settings, impurity="newton")
    prepared = prepare(training, classes, settings)
    settings = replace(settings, least_rows=settings.least_rows_of(prepared.sketch.rows))
    sample, spread = prepared.sketch.sample.rows, None
    outputs = 1 if len(classes) == 2 else prepared.targets.outputs
    if name in ("absolute", "huber", "logCosh", "quantile"):
        offsets = np.abs(sample.y - prepared.targets.centre)
        spread = float(
            _SPREAD_PER_MAD * prepared.quantile(offsets, 0.5).max() or offsets.mean() or 1
        )
        parameter = parameter or 1.345 * spread
    loss = named_loss(name, parameter or 1.0, outputs)
    base = (
        prepared.quantile(sample.y, getattr(loss, "level", 0.5))
        if spread
        else _prior(prepared, loss)
    )
    l2 = settings.l2 * float(prepared.quantile(sample.w[:, None], 0.5, by_weight=False)[0])
    if len(classes) == 1:
        settings = replace(settings, trees=0)
    sampling = Sampling.of(settings.rate, False)
    booster = _Gradient(prepared.bins, settings, outputs, loss, base, l2, sampling, spread)
    course = run_stages(prepared, booster, training.survey.rows)
    prepared.reader.held_out.check(prepared.sketch.rows, len(course.held_out_losses))
    none = Trees.leaves(np.empty((0, 1)), 0.0)
    trees = Trees.joined([none, *course.trees[: course.best_step]])
    weights, features = np.full(trees.count, settings.step_size), prepared.reader.features
    state = BoostedState(
        features, trees, weights, base, len(classes), name, parameter or 1.0, course.held_out_losses
    )
    return Outcome(state, "histogram", course.losses)


def _prior(prepared: Prepared, loss: losses.Loss) -> Array:
    targets = prepared.targets
    scales = targets.scales(prepared.totals())
    (means,) = targets.means(prepared.root_sums(scales), scales)
    if isinstance(loss, losses.Poisson):
        if count := prepared.raw.reduce(partial(_count_negative, prepared.reader)):
            raise InputError(f"The Poisson loss needs labels of zero or more; {count:,} are not.")
        return np.log(np.maximum(means, np.finfo(float).tiny))
    if not isinstance(loss, losses.ClassLoss):
        return means
    if len(means) == 1:
        return np.zeros(1)
    with np.errstate(divide="ignore"):
        base = np.log(means) if loss.coupled else loss.best_constant(means)
    return base.clip(NEVER, -NEVER)


def _count_negative(reader: Reader, blocks: Iterable[RawBlock]) -> int:
    return sum(int((reader.training_labels(block)[0] < 0).sum()) for block in blocks)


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
