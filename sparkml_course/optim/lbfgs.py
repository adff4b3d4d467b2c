"""This module implements L-BFGS, which becomes OWL-QN under L1 and is projected under bounds.

The solver runs on the driver. A step takes one pass over the rows, or three if it must be
shortened. The initial Hessian of the two-loop recursion is the true diagonal, computed afresh in
every pass: on sparse data, the entries of rare features differ by orders of magnitude and change as
the fit goes on.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.solver import Evaluation, HessianMode, Objective, SolverState, line_search

_MAX_PAIRS = 20
_PAIR_BYTES = 1 << 30


class Pair(NamedTuple):
    """A correction pair records what one step showed about the Hessian. Its arrays are flat."""

    move: Array  # the change of the point, `s` in Nocedal and Wright
    change: Array  # the change of the gradient, `y`
    product: float  # `s @ y`, which is positive


@dataclass(frozen=True)
class Memory:
    """The memory holds the correction pairs, oldest first, and the progress of the last steps."""

    pairs: tuple[Pair, ...] = ()
    last_decrease: float = np.inf  # how far the last step lowered the objective
    steps: int = 0
    step_scale: float = 1.0  # scales the initial inverse Hessian, and falls when steps overshoot
    earlier_decrease: float = np.nan  # of the step before the last, if both were full steps


@dataclass(frozen=True)
class LBFGS:
    """This solver models the inverse Hessian from its last steps, of which it keeps up to 20."""

    hessian_mode: ClassVar[HessianMode] = HessianMode.DIAGONAL
    # At convergence, the last step's decrease may be this many times the tolerance.
    decrease_slack: ClassVar[float] = 1.0
    # This many first steps store no correction pair, for solvers whose first steps are long.
    unpaired_steps: ClassVar[int] = 0

    def is_done(self, memory: Memory, current: Evaluation, grad: Array, tolerance: float) -> bool:
        """Return whether to stop before proposing a step, which subclasses with costly steps do."""
        return False

    def precondition(self, objective: Any, at: Evaluation, memory: Memory, grad: Array) -> Array:
        """Return the initial inverse Hessian times `grad`, which the pairs then correct."""
        inverse = memory.step_scale / at.hessian
        if memory.pairs:
            _, change, product = memory.pairs[-1]
            inverse *= product / (change @ (inverse.ravel() * change))
        return inverse * grad

    def step(self, objective: Objective, state: SolverState, tolerance: float) -> SolverState:
        """Take one quasi-Newton step with a line search, as `Solver.step` describes."""
        current, memory = state.current, state.memory or Memory()
        grad = objective.penalty.pseudo_gradient(current.point, current.gradient)
        if not grad.any() or self.is_done(memory, current, grad, tolerance):
            return replace(state, optimum=current.point)
        target = self._propose(objective, current, memory, grad)
        predicted = float(np.vdot(grad, current.point - target))
        is_small = 0 <= predicted <= tolerance * memory.step_scale
        # The modelled Hessian can predict too small a decrease, so the last step must agree.
        if is_small and memory.last_decrease <= self.decrease_slack * tolerance:
            return replace(state, optimum=current.point)
        trial, length = line_search(objective, current, target, predicted, self.hessian_mode)
        step_scale = min(1.0, memory.step_scale * (1.2 if length == 1 else max(length**0.5, 0.25)))
        if length == 0:
            if is_small:
                return replace(state, optimum=current.point)
            restarted = Memory((), np.inf, memory.steps + 1, step_scale)
            return SolverState(current, restarted, stalled=step_scale < 1e-6)
        pairs, move = memory.pairs, (trial.point - current.point).ravel()
        change = (trial.gradient - current.gradient).ravel()
        if (product := float(move @ change)) > 0 and memory.steps >= self.unpaired_steps:
            kept = int(np.clip(_PAIR_BYTES // (2 * move.nbytes), 3, _MAX_PAIRS))
            pairs = (*pairs, Pair(move, change, product))[-kept:]
        decrease, earlier = current.value - trial.value, memory.last_decrease
        earlier = earlier if length == memory.step_scale == 1 and 0 < earlier < np.inf else np.nan
        return SolverState(trial, Memory(pairs, decrease, memory.steps + 1, step_scale, earlier))

    def _propose(self, objective: Any, current: Evaluation, memory: Memory, grad: Array) -> Array:
        """Return the end of the full step, kept within the current orthant and the bounds."""
        penalty, point = objective.penalty, current.point
        if not penalty.is_smooth:
            free = ~penalty.is_active(point) | (grad != 0)
            memory = replace(memory, pairs=_restricted(memory.pairs, free))
        initial = partial(self.precondition, objective, current, memory)
        target = point - _two_loop(memory.pairs, initial, grad)
        if not penalty.is_smooth:
            orthant = np.sign(np.where(point == 0, -grad, point))
            target[(penalty.l1 > 0) & (target * orthant <= 0)] = 0
        return penalty.project(target)


def _restricted(pairs: tuple[Pair, ...], free: Array) -> tuple[Pair, ...]:
    """Return the pairs restricted to the `free` parameters, which no kink or bound holds."""
    mask = free.ravel()
    masked = ((pair.move * mask, pair.change * mask) for pair in pairs)
    return tuple(Pair(s, y, product) for s, y in masked if (product := float(s @ y)) > 0)


def _two_loop(pairs: tuple[Pair, ...], initial: Callable[[Array], Array], grad: Array) -> Array:
    """Return the modelled inverse Hessian times `grad`, by the two-loop recursion."""
    vector, alphas = grad.flatten(), []
    for move, change, product in reversed(pairs):
        alphas.append(move @ vector / product)
        daxpy(change, vector, a=-alphas[-1])
    vector = initial(vector.reshape(grad.shape)).flatten()
    for (move, change, product), alpha in zip(pairs, reversed(alphas), strict=True):
        daxpy(move, vector, a=alpha - change @ vector / product)
    return vector.reshape(grad.shape)
