"""Gradient boosting minimises the weighted sum of a loss over the rows, one round at a time.

Scores are rows x outputs, and a round grows one tree for each output. Each tree is fitted to the
loss's quantised gradients and hessians, and a leaf's value is a Newton step with an L2 penalty.
Losses that have no useful hessian get their leaf values from `line_search` instead.

Scores, gradients and histograms are computed where the rows are. After the few passes that
`dataset` and `label_statistics` take, a round needs about one pass for each depth of its trees, and
one to update the scores. `boosting_loop` runs the rounds.
"""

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
from sparkml_course.models.trees.core import boosting_loop, criteria, label_statistics
from sparkml_course.models.trees.core.binned import BinnedBlock
from sparkml_course.models.trees.core.boosting_loop import Booster, BoostingRound, ScoreCache
from sparkml_course.models.trees.core.criteria import HESSIAN, NEWTON_WEIGHT, SplitConfig
from sparkml_course.models.trees.core.dataset import BlockEncoder, TreeDataset, build_dataset
from sparkml_course.models.trees.core.growing_tree import GrowingTree
from sparkml_course.models.trees.core.histograms import PACKING_HEADROOM
from sparkml_course.models.trees.core.level_wise_grower import LevelwiseGrower, Reduce
from sparkml_course.models.trees.core.line_search import search_leaf_values
from sparkml_course.models.trees.core.partitioner import RowPartitioner
from sparkml_course.models.trees.core.schedule import Schedule, signal_to_noise
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.state import SOLVER, BoostedState
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, Sampling, Scales
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics import exact
from sparkml_course.numerics.jit import jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array, tile_slices
from sparkml_course.optim import losses

BOOSTED_CLASSIFICATION_LOSSES = ("logistic", "softmax", "exponential")
BOOSTED_REGRESSION_LOSSES = ("squared", "absolute", "huber", "logCosh", "quantile", "poisson")

# The rows of a score cache's sums: these four, and then three for each group of outputs.
_WEIGHT, _LOSS, _HELD_OUT_WEIGHT, _HELD_OUT_LOSS, _FIRST_GROUP = range(5)
_HESSIAN, _GRADIENT, _SQUARED_GRADIENT = range(3)
# In a group's totals, the squares are replaced by two numbers: a split's expected gain under noise,
# with and without outliers.
_NOISE, _ROBUST_NOISE = 2, 3
_TILE_SCORES = 1 << 14  # so that a loss's temporaries stay in the cache
_KINK_WIDTH = 1e-150  # over which the absolute and quantile losses are smoothed
# These limits are in log-odds or log-counts, where a flat loss would send a Newton step too far.
_MAX_STEP, _MAX_SHRUNK_STEP = 10.0, 3.0
_MAX_EXACT_STEP = 5.0


def named_loss(name: str, parameter: float, outputs: int) -> losses.Loss:
    """Return the loss that a `lossType` names. `parameter` is the quantile or Huber's threshold."""
    return {
        "logistic": losses.Logistic() if outputs == 1 else losses.Softmax(),
        "exponential": losses.Exponential(),
        "squared": losses.Squared(),
        "absolute": losses.EpsilonInsensitive(_KINK_WIDTH),
        "huber": losses.Huber(parameter, parameter),
        "logCosh": losses.LogCosh(),
        "quantile": losses.Quantile(_KINK_WIDTH, parameter),
        "poisson": losses.Poisson(),
    }["logistic" if name == "softmax" else name]


@dataclass(frozen=True)
class _GradientBooster(Booster[BoostingRound]):
    """This booster fits each round's trees to the gradients and hessians of a loss."""

    loss: losses.Loss
    base: Array  # each output's initial score
    l2: Array  # each output's penalty
    sampling: Sampling
    schedule: Schedule
    # Each output's robust standard deviation, given only for a loss with no useful hessian. Trees
    # are then fitted to the gradient alone, and a line search sets each leaf's value.
    label_stds: Array | None
    rows: int  # the number of training rows
    weight_scale: float  # brings the weights near 1, so that their squares fit a double
    min_held_out_loss: float  # that of perfect predictions

    @property
    def _groups(self) -> list[slice]:
        """Return the groups of outputs that share their scales.

        All classes form one group, but each output of a regression may have units of its own.
        """
        if isinstance(self.loss, losses.ClassificationLoss):
            return [slice(0, self.outputs)]
        return [slice(output, output + 1) for output in range(self.outputs)]

    @property
    def sum_count(self) -> int:
        return _FIRST_GROUP + 3 * len(self._groups)

    def _group_totals(self, totals: Array, output: int) -> Array:
        """Return the hessian, absolute gradient and two noise gains of an output's group."""
        groups = totals[_FIRST_GROUP:].reshape(-1, 4)
        return groups[output % len(groups)]

    def _scales(self, totals: Array, output: int) -> Scales:
        hessian, gradient, *_ = self._group_totals(totals, output)
        return Scales.of(np.array([hessian * PACKING_HEADROOM, gradient, totals[_WEIGHT]]))

    def totals_of(self, sums: Array) -> Array:
        values = exact.values_of(sums).tolist()
        # The few rows of a rare class have the largest gradients, and are no outliers.
        rows = 0 if isinstance(self.loss, losses.ClassificationLoss) else self.rows
        totals = values[:_FIRST_GROUP]
        for first in range(_FIRST_GROUP, len(sums), 3):
            hessian, gradient, squares = values[first : first + 3]
            robust = criteria.sum_without_outliers(sums[first + _SQUARED_GRADIENT], squares, rows)
            unit = hessian * self.weight_scale or math.inf
            totals += hessian, gradient, squares / unit, robust / unit
        return np.array(totals)

    def reducible_loss(self, held_out_loss: float) -> float:
        return held_out_loss - self.min_held_out_loss

    def initial_scores(self, block: BinnedBlock) -> Array:
        return np.tile(self.base, (len(block), 1))

    def update_scores(
        self, partitioner: RowPartitioner, scores: Array, round_: BoostingRound
    ) -> Array:
        scores = scores.copy()
        for output, structure in enumerate(round_.structures):
            steps = round_.weights[output] * round_.values[output]
            scores[:, output] += steps.take(partitioner.leaves(output, structure))
        return scores

    def build_cache(self, block: BinnedBlock, scores: Array) -> ScoreCache:
        sums, tile = exact.new_sums(self.sum_count), max(1, _TILE_SCORES // self.outputs)
        gradients, hessians = np.empty((2, *scores.T.shape))
        for rows in tile_slices(len(block), tile):
            with np.errstate(over="ignore", invalid="ignore"):
                value, gradient, hessian = self.loss.terms(block.y[rows], scores[rows])
            gradients[:, rows] = gradient.T
            hessians[:, rows] = hessian.T if self.label_stds is None else 1
            w, is_held_out = block.w[rows], block.is_held_out[rows]
            if is_held_out.any():
                exact.add_products(sums[_HELD_OUT_WEIGHT], w, is_held_out)
                exact.add_products(sums[_HELD_OUT_LOSS], w * is_held_out, value)
                w = w * ~is_held_out
            exact.add_products(sums[_WEIGHT], w, 1.0)
            exact.add_products(sums[_LOSS], w, value)
            for number, group in enumerate(self._groups):
                terms = np.empty((3, len(w)))
                bounds = rows.start, group.start, group.stop
                _add_outputs(gradients, hessians, *bounds, read_only(w), self.weight_scale, terms)
                for row, term in enumerate(terms, _FIRST_GROUP + 3 * number):
                    exact.add_products(sums[row], term, 1.0)
        return ScoreCache(scores, (gradients, hessians), sums)

    def quantize(
        self, block: BinnedBlock, cache: ScoreCache, totals: Array, iteration: int, output: int
    ) -> Array:
        quantized, is_used = np.empty((len(block), 4), np.int64), ~block.is_held_out
        if not self.sampling.takes_all:
            is_used &= self.sampling.copies(block.key, self.settings.tree_key(~iteration)) > 0
        gradients, hessians = (read_only(term[output]) for term in cache.terms)
        scales = self._scales(totals, output)
        _quantize_gradients(gradients, hessians, read_only(block.w), is_used, *scales, quantized)
        return quantized

    def _step_sizes(self, totals: Array, iteration: int, trees: list[Trees]) -> tuple[float, ...]:
        """Return the step size of each of a round's trees, as the schedule sets it."""
        sizes, trained_classes = [], 1
        if isinstance(self.loss, losses.ClassificationLoss):
            trained_classes = int(np.count_nonzero(self.base > ABSENT_CLASS_SCORE))
        for first, group in enumerate(self._groups):
            sums, group_trees = self._group_totals(totals, first), trees[group]
            splits = sum(len(tree.values) - 1 for tree in group_trees)
            gain = sum(math.fsum(tree.gain.tolist()) for tree in group_trees)
            # An outlier must neither stall a short run nor hurry a long one.
            noise = float(sums[_NOISE if self.schedule.is_long else _ROBUST_NOISE])
            rows = self.rows * self.settings.rate * trained_classes
            size = self.schedule.step(iteration, signal_to_noise(gain, splits, noise, rows))
            sizes += [size] * len(group_trees)
        # A softmax of only two trained classes takes the same Newton step once for each.
        if self.loss.coupled and trained_classes == 2 and not self._takes_exact_steps(iteration):
            sizes = [size / 2 for size in sizes]
        return tuple(sizes)

    def _takes_exact_steps(self, iteration: int) -> bool:
        """Tell whether this round replaces Newton steps, which could overshoot, by exact ones."""
        is_logarithmic = isinstance(self.loss, losses.Logistic | losses.Softmax | losses.Poisson)
        return is_logarithmic and self.schedule.is_lengthened_first(iteration)

    def _exact_steps(self, steps: Array, output: int) -> Array:
        """Turn first Newton steps into the exact ones, which follow as all rows share one score."""
        share = 0.0
        if isinstance(self.loss, losses.ClassificationLoss):
            share = np.exp(self.base[output]) if self.loss.coupled else expit(self.base[output])
        floor = math.expm1(-_MAX_EXACT_STEP)
        exact_steps = np.log1p(np.maximum(steps * (1 - share), floor))
        if isinstance(self.loss, losses.Logistic):
            exact_steps -= np.log1p(np.maximum(-steps * share, floor))
        return exact_steps

    def _split_config(self, totals: Array, iteration: int, output: int) -> SplitConfig:
        """Return the split config of one output's tree in this round."""
        sums, scales = self._group_totals(totals, output), self._scales(totals, output)
        noise, max_step = criteria.rescale_gain(sums[_ROBUST_NOISE], scales, -1), math.inf
        is_flat = isinstance(self.loss, losses.ClassificationLoss | losses.Poisson)
        if is_flat and not self._takes_exact_steps(iteration):
            max_step = min(_MAX_STEP, _MAX_SHRUNK_STEP / self.settings.step_size)
        return SplitConfig.of(self.settings, 1, self.bins.width, totals[_WEIGHT], scales)._replace(
            l2=float(self.l2[output]) * scales.weight,
            max_step=max_step / (scales.weight / scales.sum),
            level_cost=float(criteria.NOISE_GAIN_PER_LEVEL * noise),
        )

    def fit_round(
        self, reduce: Reduce, communicator: Communicator, totals: Array, iteration: int
    ) -> tuple[BoostingRound, Trees, bool]:
        scales: list[Scales] = []
        trees: list[GrowingTree] = []
        for group in self._groups:
            config = self._split_config(totals, iteration, group.start)
            scales += [self._scales(totals, group.start)] * (group.stop - group.start)
            for output in range(group.start, group.stop):
                key = self.settings.tree_key(iteration * self.outputs + output)
                trees.append(GrowingTree(key, 4, config))
        LevelwiseGrower(reduce, communicator, self.bins, trees, self.settings).grow()
        if (stds := self.label_stds) is None:
            values = list(map(_newton_steps, trees, scales, strict=True))
        else:
            values = search_leaf_values(reduce, communicator, self.bins, trees, self.loss, stds)
        if self._takes_exact_steps(iteration):
            values = [self._exact_steps(steps, output) for output, steps in enumerate(values)]
        fitted = []
        for growing, node_values, units in zip(trees, values, scales, strict=True):
            at_leaves = node_values[growing.leaves(), None]
            fitted.append(growing.finalize(self.bins, units, at_leaves, np.zeros(len(at_leaves))))
        structures = tuple(growing.structure() for growing in trees)
        step_sizes = self._step_sizes(totals, iteration, fitted)
        return BoostingRound(structures, tuple(values), step_sizes), Trees.joined(fitted), False

    def mean_losses(self, totals: Array, round_: BoostingRound | None) -> tuple[float, float]:
        weight = totals[_HELD_OUT_WEIGHT]
        held_out = totals[_HELD_OUT_LOSS] / weight if weight else math.nan
        return float(totals[_LOSS] / totals[_WEIGHT]), float(held_out)


def _newton_steps(tree: GrowingTree, scales: Scales) -> Array:
    """Return each node's Newton step, in the units of the scores."""
    nodes, sums = tree.structure().nodes, tree.sums[: tree.size]
    steps = sums[:, FIRST_SUM] / np.maximum(sums[:, HESSIAN] + tree.config.l2, 1)
    return steps.clip(nodes["low"], nodes["high"]) * (scales.weight / scales.sum)


@jit_no_alloc
def _add_outputs(
    gradients: Array,
    hessians: Array,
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
        gradient, hessian = gradients[output, first_row:], hessians[output, first_row:]
        for row in range(len(w)):
            weighted = w[row] * abs(gradient[row])
            terms[_HESSIAN, row] += w[row] * hessian[row]
            terms[_GRADIENT, row] += weighted
            terms[_SQUARED_GRADIENT, row] += weighted * (weighted * weight_scale)


@jit_no_alloc
def _quantize_gradients(
    gradients: Array,
    hessians: Array,
    w: Array,
    is_used: Array,
    hessian_scale: float,
    gradient_scale: float,
    weight_scale: float,
    quantized: Array,
) -> None:
    """Fill `quantized` with each row's count, hessian, negative gradient and weight.

    The hessian and the gradient are weighted, and a row that is not used gets zeros.
    """
    for row in range(len(w)):
        count = np.int64(is_used[row])
        weight = w[row] * count
        quantized[row, COUNT] = count
        quantized[row, HESSIAN] = max(np.int64(weight * hessians[row] * hessian_scale), count)
        quantized[row, FIRST_SUM] = np.int64(-weight * gradients[row] * gradient_scale)
        quantized[row, NEWTON_WEIGHT] = max(np.int64(weight * weight_scale), count)


def fit_boosting(
    training: TrainingData,
    classes: Sequence[Any],
    settings: TreeSettings,
    name: str,
    parameter: float | None = None,
) -> FitResult:
    """Fit gradient-boosted trees under the loss that is called `name`.

    `parameter` is the quantile, or Huber's threshold; if None, it is taken from the labels.
    `classes` is empty for regression.
    """
    settings = replace(settings, impurity="newton")
    data = build_dataset(training, classes, settings)
    settings = replace(settings, min_rows=settings.min_rows_of(data.sketch.rows))
    if len(classes) == 1:
        settings = replace(settings, trees=0)
    label_stds = None
    if name in ("absolute", "huber", "logCosh", "quantile"):
        label_stds = label_statistics.robust_stds(data)
        parameter = parameter or 1.345 * float(label_stds.max())
    parameter = parameter or 1.0
    loss = named_loss(name, parameter, 1 if len(classes) == 2 else data.targets.outputs)
    if label_stds is None:
        base = label_statistics.best_constant(data, loss)
    else:
        base = data.sketch.sample.quantile(data.sketch.sample.rows.y, getattr(loss, "level", 0.5))
    data = label_statistics.without_held_out_outliers(data, base)
    booster = _make_booster(data, settings, name, loss, base, label_stds)
    run = boosting_loop.run_boosting(data.binned(), booster, training.data_stats.rows)
    encoder, history = data.encoder, run.held_out_losses
    if encoder.untrained_classes and not history:
        raise InputError("No row that is held out for validation has a class found in training.")
    encoder.held_out.check(data.sketch.rows, len(history))
    no_trees = Trees.single_leaves(np.empty((0, 1)), 0.0)
    trees = Trees.joined([no_trees, *run.trees[: run.best_rounds]])
    weights = np.array([w for round_ in run.rounds[: run.best_rounds] for w in round_.weights])
    model = encoder.features, trees, weights, base, len(classes)
    return FitResult(BoostedState(*model, name, parameter, history), SOLVER, run.losses)


def _make_booster(
    data: TreeDataset,
    settings: TreeSettings,
    name: str,
    loss: losses.Loss,
    base: Array,
    label_stds: Array | None,
) -> _GradientBooster:
    """Return the booster, with its L2 penalty in the units of the weights and the labels."""
    (weight,) = data.sketch.sample.quantile(
        data.sketch.sample.rows.w[:, None], 0.5, by_weight=False
    )
    l2, min_loss = np.full(len(base), settings.l2 * weight), 0.0
    if name == "poisson":  # whose hessian is in the label's units
        min_loss = label_statistics.check_counts(data)
        l2 *= label_statistics.count_units(data)
    return _GradientBooster(
        data.bins,
        settings,
        len(base),
        loss,
        base,
        l2,
        Sampling.of(settings.rate, False),
        Schedule.of(settings.trees, settings.step_size, name),
        label_stds,
        data.sketch.rows,
        2.0 ** -math.frexp(weight)[1],
        min_loss,
    )


def staged_losses(
    state: BoostedState, encoder: BlockEncoder, loss: losses.Loss, blocks: Iterable[RawBlock]
) -> Array:
    """Return a shard's weight, followed by its weighted loss after each round."""
    outputs = len(state.base)
    totals = np.zeros(1 + state.trees.count // outputs)
    for block in map(encoder.training_block, blocks):
        totals[0] += block.w.sum()
        for rows, leaves in state.predictor.leaves(block.x):
            steps = state.weights[:, None] * state.trees.values[leaves, 0]
            margins = np.tile(state.base, (leaves.shape[1], 1))
            for done, step in enumerate(steps.reshape(-1, *margins.T.shape), 1):
                margins += step.T
                totals[done] += block.w[rows] @ loss.terms(block.y[rows], margins).value
    return totals
