"""Distributed SGD. Two passes a step.

One pass takes the exact gradient at the anchor. In the other, every shard takes mini-batch steps
from the anchor, and the driver averages where they arrive. What a block's rows say at the anchor is
replaced by the exact gradient, so shards that are not alike, even one class each, still descend
the same objective. Step sizes come from the rows' curvature. Between rounds the driver corrects the
averaged move by what earlier rounds showed of the curvature (the L-BFGS recursion), and refuses a
move that is no better.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from sparkml_course.data.rows.base import Additive
from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.linear.core.basis import Basis
from sparkml_course.models.linear.core.objective import LinearObjective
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
    rule: update_rules.Rule
    # What a batch's gradient is compared with: its block's at the anchor, which leaves the noise
    # of plain SGD; its own at the anchor; or its own at the last visit, kept while in the block.
    reference: Literal["block", "anchor", "sag", "saga"] = "block"


OPTIMIZERS = {
    "svrg": Optimizer(update_rules.nesterov, "anchor"),
    "saga": Optimizer(update_rules.nesterov, "saga"),
    "sag": Optimizer(update_rules.plain, "sag"),
    "sgd": Optimizer(update_rules.plain),
    "momentum": Optimizer(update_rules.momentum),
    "nesterov": Optimizer(update_rules.nesterov),
    "adagrad": Optimizer(update_rules.adagrad),
    "rmsprop": Optimizer(update_rules.rmsprop),
    "adam": Optimizer(update_rules.adam),
}


@dataclass(frozen=True)
class Round:
    """What a shard needs for its steps."""

    optimizer: Optimizer
    loss: Loss
    penalty: Penalty
    basis: Basis
    anchor: Evaluation
    mean_weight: float
    shard_rows: float
    boldness: float
    seed: tuple[int, int]


@dataclass(frozen=True)
class Arrival(Additive):
    weight: float
    weighted_point: Array
    ends_off_zero: Array


@dataclass(frozen=True)
class SGD(LBFGS):
    patience: ClassVar[float] = 1e3
    forgotten_steps: ClassVar[int] = 2
    optimizer: Optimizer
    row_count: int
    seed: int

    def is_settled(self, memory: Memory, here: Evaluation, slope: Array, precision: float) -> bool:
        """A round is dear, so stop without one when the gains and the slope both say so."""
        next_gain = memory.last_gain**2 / memory.earlier_gain
        steepness = float(np.vdot(slope, slope / here.hessian))
        return next_gain <= precision and steepness <= 20 * precision

    def first_guess(
        self, objective: LinearObjective, here: Evaluation, memory: Memory, slope: Array
    ) -> Array:
        rows, penalty = objective.rows, objective.penalty
        # The shards apply the L1 term themselves.
        penalty_slope = penalty.steepest_slope(here.point, here.gradient) - here.gradient
        gradient = slope - penalty_slope
        plan = Round(
            self.optimizer,
            objective.loss,
            penalty,
            objective.basis,
            replace(here, gradient=gradient),
            objective.weight / self.row_count,
            self.row_count / rows.shard_count,
            memory.boldness,
            (self.seed % 2**64, memory.steps),
        )
        arrival = rows.reduce(partial(descend_shard, plan), 9 * here.point.size)
        return here.point - arrival.weighted_point / arrival.weight * arrival.ends_off_zero


def descend_shard(plan: Round, blocks: Iterable[Block]) -> Arrival:
    point, average = plan.anchor.point, plan.anchor.point.copy()
    weight, steps, state = 0.0, 0, update_rules.RuleState()
    for block in blocks:
        weight += block.w.sum()
        rng = np.random.default_rng([*plan.seed, int(block.key[0])])
        local = _LocalProblem(plan, block, rng)
        for _ in range(local.epochs):
            for batch in rng.permutation(len(local.batches)):
                gradient = local.gradient(batch, point)
                direction, step, state = plan.optimizer.rule(
                    state, gradient, local.step, local.usual
                )
                point = plan.penalty.proximal(point - step * direction, step)
                steps += 1
                average += (point - average) * (4 / (steps + 3))  # late steps count most
    return Arrival(weight, weight * average, point != 0)


def _batching(plan: Round, x: Matrix) -> tuple[int, int]:
    """How many batches a block makes, and how often they are gone through."""
    rows, width = x.shape
    steps = np.clip(_UPDATES_PER_ROUND / plan.anchor.point.size, 30, _STEPS_PER_ROUND)
    size = np.clip(plan.shard_rows / steps, _MIN_BATCH, _MAX_BATCH)
    # A step costs the whole width, so a batch of sparse rows holds at least that many values.
    size = max(size, width * rows / max(stored_values(x).size, 1))
    count = max(1, round(rows / size))
    return count, int(np.clip(steps * rows / count / plan.shard_rows, 1, steps))


class _LocalProblem:
    """One block, dealt into batches, with a step size that is stable on them."""

    def __init__(self, plan: Round, block: Block, rng: np.random.Generator) -> None:
        self._plan, basis, diagonal = plan, plan.basis, plan.anchor.hessian
        count, self.epochs = _batching(plan, block.x)
        size, inverse = len(block.w) / count, 1 / diagonal
        weights, offsets = basis.weights(plan.anchor.point)
        self.batches: list[tuple[Matrix, Array, Array, Array]] = []
        rate, own = 0.0, np.zeros_like(diagonal)
        # Dealing rows out in turn mixes a sorted block.
        for hand in (slice(first, None, count) for first in rng.permutation(count)):
            x, y, w = block.x[hand], block.y[hand], block.w[hand, None] / plan.mean_weight
            x = np.ascontiguousarray(x) if is_dense(x) else x
            terms, squares = plan.loss.terms(y, x @ weights + offsets), squared(x)
            # A row can meet more curvature than it has at the anchor.
            leverage = w * np.maximum(terms.hessian, diagonal[:, -1] / basis.gain**2)
            leverage *= _row_norms(basis, x, squares, inverse)
            if not rate:
                top = _top_eigenvalue(basis, x, w * terms.hessian, inverse, rng)
                noise = leverage.mean() / (size * (1 - update_rules.MOMENTUM))
                rate = plan.boldness / (1.2 * top + 1 + 2 * noise)
            # Outlying rows would set the step size for all; they count for less instead. That
            # leaves the optimum in place, since at the anchor no row contributes anything.
            w /= size * np.maximum(1, leverage.max(axis=1, keepdims=True) * (3 * rate / size))
            own += _column_norms(basis, x, squares, w * terms.hessian) / count
            self.batches.append((x, y, w, terms.gradient))
        self.step = rate * inverse
        # Curvature that these rows lack, as for a level they never have, is made up by a spring.
        self._spring = np.maximum(diagonal - own, plan.penalty.l2)
        self._base = self.usual = plan.anchor.gradient
        if plan.optimizer.reference == "block":
            at_anchor = np.array([_pulled_back(basis, x, w * s) for x, _, w, s in self.batches])
            self._noise = at_anchor - at_anchor.mean(axis=0)
            self.usual = np.sqrt(((self._base + self._noise) ** 2).mean(axis=0))
        elif plan.optimizer.reference == "sag":
            self.step = self.step * min(1, 2 / count)  # its gradient is an epoch late

    def gradient(self, batch: int, point: Array) -> Array:
        plan, (x, y, w, reference_slope) = self._plan, self.batches[batch]
        weights, offsets = plan.basis.weights(point)
        slope = plan.loss.gradient(y, x @ weights + offsets)
        change = _pulled_back(plan.basis, x, w * (slope - reference_slope))
        reference, estimate = plan.optimizer.reference, self._base + change
        if reference == "block":
            estimate += self._noise[batch]
        elif reference != "anchor":
            self.batches[batch] = x, y, w, slope
            self._base = self._base + change / len(self.batches)
            estimate = self._base if reference == "sag" else estimate
        return estimate + self._spring * (point - plan.anchor.point)


def _pulled_back(basis: Basis, x: Matrix, factors: Array) -> Array:
    sums = np.empty((factors.shape[1], x.shape[1] + 1))
    sums[:, :-1], sums[:, -1] = factors.T @ x, factors.sum(axis=0)
    return basis.pull_back(sums)


def _row_norms(basis: Basis, x: Matrix, squares: Matrix, metric: Array) -> Array:
    """Each standardised row's squared length under each output's diagonal metric."""
    scaled = (metric * basis.inverse_scale**2).T
    centered = scaled[:-1] * basis.center[:, None]
    return squares @ scaled[:-1] - 2 * (x @ centered) + basis.center @ centered + scaled[-1]


def _column_norms(basis: Basis, x: Matrix, squares: Matrix, factors: Array) -> Array:
    """Weighted sums of squares of the standardised columns, outputs x parameters."""
    totals = factors.sum(axis=0)[:, None]
    sums = factors.T @ squares - basis.center * (2 * (factors.T @ x) - totals * basis.center)
    return np.hstack([sums, totals]) * basis.inverse_scale**2


def _top_eigenvalue(
    basis: Basis, x: Matrix, bend: Array, inverse: Array, rng: np.random.Generator
) -> float:
    """Of the diagonally scaled Hessian of these rows, by power iteration."""
    root, vector, value = np.sqrt(inverse), rng.random(inverse.shape) - 0.3, 0.0
    for _ in range(6):
        weights, offsets = basis.weights(root * vector / (np.linalg.norm(vector) or 1))
        vector = root * _pulled_back(basis, x, bend * (x @ weights + offsets)) / len(bend)
        value = float(np.linalg.norm(vector))
    return value
