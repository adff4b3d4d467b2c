"""This module implements distributed SGD with variance reduction. A round takes two passes.

One pass computes the exact gradient at the current point, the anchor. In the other, every shard
takes mini-batch steps from the anchor on its executor, and the driver averages the points that they
reach. A block's gradient at the anchor is replaced by the exact one, so shards that are not alike,
even with one class each, still descend the same objective. Step sizes come from the rows' hessians.

The driver corrects the averaged move by what earlier rounds showed of the Hessian (the L-BFGS
recursion), and rejects a move that does not lower the objective.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from sparkml_course.data.rows.base import Additive
from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.linear.core.basis import Basis
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, squared, stored_values
from sparkml_course.optim import update_rules
from sparkml_course.optim.lbfgs import LBFGS, Memory
from sparkml_course.optim.losses import Loss
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.solver import Evaluation

_STEPS_PER_ROUND = 500  # the batch grows with the shard to keep near this; small shards repeat
_UPDATES_PER_ROUND = 1e6  # of single coefficients: wide models take fewer steps
_MIN_BATCH, _MAX_BATCH = 256, 2048


class Optimizer(NamedTuple):
    """An optimiser pairs an update rule with a way of reducing the gradient's variance."""

    rule: update_rules.Rule
    # The control variate that is subtracted from a batch's gradient:
    #   "block": its block's gradient at the anchor, which leaves the noise of ordinary SGD
    #   "anchor": the batch's gradient at the anchor, as in SVRG
    #   "sag", "saga": the batch's gradient at its last visit, kept while the block is in use
    reference: Literal["block", "anchor", "sag", "saga"] = "block"


OPTIMIZERS = {
    "svrg": Optimizer(update_rules.nesterov, "anchor"),
    "saga": Optimizer(update_rules.nesterov, "saga"),
    "sag": Optimizer(update_rules.sgd, "sag"),
    "sgd": Optimizer(update_rules.sgd),
    "momentum": Optimizer(update_rules.momentum),
    "nesterov": Optimizer(update_rules.nesterov),
    "adagrad": Optimizer(update_rules.adagrad),
    "rmsprop": Optimizer(update_rules.rmsprop),
    "adam": Optimizer(update_rules.adam),
}


@dataclass(frozen=True)
class RoundSpec:
    """A round's spec holds what a shard needs for its local steps."""

    optimizer: Optimizer
    loss: Loss
    penalty: Penalty
    basis: Basis
    anchor: Evaluation
    mean_weight: float  # of a row
    shard_rows: float  # the mean number of rows in a shard
    step_scale: float  # a factor in every step size
    seed: tuple[int, int]  # the user's seed and the round's number


@dataclass(frozen=True)
class ShardAverage(Additive):
    """A shard average holds the sums from which the driver averages the shards' points."""

    weight: float
    weighted_point: Array  # each shard's averaged point times its weight
    is_nonzero: Array  # a mask of the parameters that some shard left other than zero


@dataclass(frozen=True)
class SGD(LBFGS):
    """This solver is L-BFGS with a round of local SGD in place of the initial inverse Hessian."""

    decrease_slack: ClassVar[float] = 1e3
    unpaired_steps: ClassVar[int] = 2
    optimizer: Optimizer
    row_count: int
    seed: int

    def is_done(self, memory: Memory, current: Evaluation, grad: Array, tolerance: float) -> bool:
        """Return whether the decreases so far and the gradient both make a round not worth it."""
        next_decrease = memory.last_decrease**2 / memory.earlier_decrease
        squared_norm = float(np.vdot(grad, grad / current.hessian))
        return next_decrease <= tolerance and squared_norm <= 20 * tolerance

    def precondition(self, objective: Any, at: Evaluation, memory: Memory, grad: Array) -> Array:
        """Run a round on a `LinearObjective`'s shards, and return the anchor less their average."""
        rows, penalty = objective.rows, objective.penalty
        # The shards apply the L1 term themselves.
        l1_gradient = penalty.pseudo_gradient(at.point, at.gradient) - at.gradient
        spec = RoundSpec(
            self.optimizer,
            objective.loss,
            penalty,
            objective.basis,
            replace(at, gradient=grad - l1_gradient),
            objective.weight / self.row_count,
            self.row_count / rows.shard_count,
            memory.step_scale,
            (self.seed % 2**64, memory.steps),
        )
        total = rows.reduce(partial(descend_shard, spec), 9 * at.point.size)
        return at.point - total.weighted_point / total.weight * total.is_nonzero


def descend_shard(spec: RoundSpec, blocks: Iterable[Block]) -> ShardAverage:
    """Take one round's mini-batch steps over a shard, and return its averaged point."""
    point, average = spec.anchor.point, spec.anchor.point.copy()
    weight, steps, rule, state = 0.0, 0, spec.optimizer.rule, update_rules.RuleState()
    for block in blocks:
        weight += block.w.sum()
        rng = np.random.default_rng([*spec.seed, int(block.key[0])])
        local = _LocalProblem(spec, block, rng)
        for _ in range(local.epochs):
            for batch in rng.permutation(len(local.batches)):
                gradient = local.gradient(batch, point)
                direction, step, state = rule(state, gradient, local.step, local.typical)
                point = spec.penalty.prox(point - step * direction, step)
                steps += 1
                average += (point - average) * (4 / (steps + 3))  # late steps count most
    return ShardAverage(weight, weight * average, point != 0)


def _batching(spec: RoundSpec, x: Matrix) -> tuple[int, int]:
    """Return the number of batches that a block is split into, and the number of epochs."""
    rows, width = x.shape
    steps = np.clip(_UPDATES_PER_ROUND / spec.anchor.point.size, 30, _STEPS_PER_ROUND)
    size = np.clip(spec.shard_rows / steps, _MIN_BATCH, _MAX_BATCH)
    # A step costs the whole width, so a batch of sparse rows holds at least that many values.
    size = max(size, width * rows / max(stored_values(x).size, 1))
    count = max(1, round(rows / size))
    return count, int(np.clip(steps * rows / count / spec.shard_rows, 1, steps))


class _LocalProblem:
    """A local problem is one block split into batches, with a step size that is stable on them."""

    def __init__(self, spec: RoundSpec, block: Block, rng: np.random.Generator) -> None:
        self._spec, basis, diagonal = spec, spec.basis, spec.anchor.hessian
        count, self.epochs = _batching(spec, block.x)
        size, inverse = len(block.w) / count, 1 / diagonal
        weights, intercepts = basis.weights(spec.anchor.point)
        self.batches: list[tuple[Matrix, Array, Array, Array]] = []
        rate, local_diagonal = 0.0, np.zeros_like(diagonal)
        # Assigning rows to batches round-robin mixes a sorted block.
        for rows in (slice(first, None, count) for first in rng.permutation(count)):
            x, y, w = block.x[rows], block.y[rows], block.w[rows, None] / spec.mean_weight
            x = np.ascontiguousarray(x) if is_dense(x) else x
            terms, squares = spec.loss.terms(y, x @ weights + intercepts), squared(x)
            # A row's hessian can grow once the point leaves the anchor.
            leverage = w * np.maximum(terms.hessian, diagonal[:, -1] / basis.scale_factor**2)
            leverage *= _row_norms(basis, x, squares, inverse)
            if not rate:
                eigenvalue = _top_eigenvalue(basis, x, w * terms.hessian, inverse, rng)
                noise = leverage.mean() / (size * (1 - update_rules.MOMENTUM))
                rate = spec.step_scale / (1.2 * eigenvalue + 1 + 2 * noise)
            # Outlying rows would set the step size for all; they count for less instead. That
            # leaves the optimum in place, since at the anchor no row contributes anything.
            w /= size * np.maximum(1, leverage.max(axis=1, keepdims=True) * (3 * rate / size))
            local_diagonal += _column_norms(basis, x, squares, w * terms.hessian) / count
            self.batches.append((x, y, w, terms.gradient))
        self.step = rate * inverse
        # A proximal term makes up for the Hessian that these rows lack, as for an absent level.
        self._proximal_strength = np.maximum(diagonal - local_diagonal, spec.penalty.l2)
        self._base = self.typical = spec.anchor.gradient
        if spec.optimizer.reference == "block":
            at_anchor = np.array([_column_sums(basis, x, w * s) for x, _, w, s in self.batches])
            self._noise = at_anchor - at_anchor.mean(axis=0)
            self.typical = np.sqrt(((self._base + self._noise) ** 2).mean(axis=0))
        elif spec.optimizer.reference == "sag":
            self.step = self.step * min(1, 2 / count)  # its gradient is an epoch late

    def gradient(self, batch: int, point: Array) -> Array:
        """Return one batch's variance-reduced estimate of the whole gradient at `point`."""
        spec, (x, y, w, reference_grad) = self._spec, self.batches[batch]
        weights, intercepts = spec.basis.weights(point)
        grad = spec.loss.gradient(y, x @ weights + intercepts)
        change = _column_sums(spec.basis, x, w * (grad - reference_grad))
        reference, estimate = spec.optimizer.reference, self._base + change
        if reference == "block":
            estimate += self._noise[batch]
        elif reference != "anchor":
            self.batches[batch] = x, y, w, grad
            self._base = self._base + change / len(self.batches)
            estimate = self._base if reference == "sag" else estimate
        return estimate + self._proximal_strength * (point - spec.anchor.point)


def _column_sums(basis: Basis, x: Matrix, factors: Array) -> Array:
    """Return `factors.T @ [x, 1]` for the standardised features, outputs x parameters."""
    sums = np.empty((factors.shape[1], x.shape[1] + 1))
    sums[:, :-1], sums[:, -1] = factors.T @ x, factors.sum(axis=0)
    return basis.standardize_sums(sums)


def _row_norms(basis: Basis, x: Matrix, squares: Matrix, metric: Array) -> Array:
    """Return each standardised row's squared length under each output's diagonal metric."""
    scaled = (metric * basis.inverse_scale**2).T
    centered = scaled[:-1] * basis.center[:, None]
    return squares @ scaled[:-1] - 2 * (x @ centered) + basis.center @ centered + scaled[-1]


def _column_norms(basis: Basis, x: Matrix, squares: Matrix, factors: Array) -> Array:
    """Return the weighted sums of squares of the standardised columns, outputs x parameters."""
    totals = factors.sum(axis=0)[:, None]
    sums = factors.T @ squares - basis.center * (2 * (factors.T @ x) - totals * basis.center)
    return np.hstack([sums, totals]) * basis.inverse_scale**2


def _top_eigenvalue(
    basis: Basis, x: Matrix, w_hessian: Array, inverse: Array, rng: np.random.Generator
) -> float:
    """Return the top eigenvalue of these rows' diagonally scaled Hessian, by power iteration."""
    root, vector, value = np.sqrt(inverse), rng.random(inverse.shape) - 0.3, 0.0
    for _ in range(6):
        weights, intercepts = basis.weights(root * vector / (np.linalg.norm(vector) or 1))
        vector = root * _column_sums(basis, x, w_hessian * (x @ weights + intercepts))
        vector /= len(w_hessian)
        value = float(np.linalg.norm(vector))
    return value
