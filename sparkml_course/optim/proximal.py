"""This module implements proximal gradient descent, or gradient descent for a smooth penalty.

Steps are scaled by the Hessian's diagonal, and their length follows the Barzilai-Borwein rule. That
rule is non-monotone, so the objective may rise for a few steps. The solver runs on the driver, and
a step takes one pass over the rows.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.solver import Evaluation, HessianMode, Objective, SolverState

_REMEMBERED_VALUES = 5


@dataclass(frozen=True)
class Memory:
    """The memory holds the step length, and the values that the next step must improve on."""

    length: float = 0.5  # of the next step, as a multiple of the inverse diagonal Hessian
    values: tuple[float, ...] = ()  # the last few values of the objective


@dataclass(frozen=True)
class ProximalGradient:
    """This solver takes a gradient step on the smooth part, and then applies the penalty's prox."""

    hessian_mode: ClassVar[HessianMode] = HessianMode.DIAGONAL

    def step(self, objective: Objective, state: SolverState, tolerance: float) -> SolverState:
        """Take one step, or stay and shorten the next if the objective does not fall enough."""
        current, memory = state.current, state.memory or Memory()
        short = min(memory.length, 1.0)
        # A gradient step shows only a small part of what is left along flat directions.
        if _propose(current, objective.penalty, short)[1] <= tolerance * short / 30:
            return replace(state, optimum=current.point)
        target, predicted = _propose(current, objective.penalty, memory.length)
        trial = objective.evaluate(target, self.hessian_mode)
        values = (*memory.values, current.value)[-_REMEMBERED_VALUES:]
        if not trial.value <= max(values) - 1e-4 * predicted:
            shorter = replace(memory, length=memory.length / 4)
            return SolverState(current, shorter, stalled=shorter.length < 1e-12)
        move, change = target - current.point, trial.gradient - current.gradient
        dot = float(np.vdot(move, change))
        length = dot / np.vdot(change, change / trial.hessian) if dot > 0 else 2 * memory.length
        return SolverState(trial, Memory(float(length), values))


def _propose(current: Evaluation, penalty: Penalty, length: float) -> tuple[Array, float]:
    """Return the end of a step of this length, and its predicted decrease."""
    step = length / current.hessian
    step = penalty.nonsmooth.uniform_steps(step) if penalty.nonsmooth else step
    target = penalty.prox(current.point - step * current.gradient, step)
    return target, current.predicted_decrease(target, penalty)
