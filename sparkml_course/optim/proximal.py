"""Proximal gradient descent, which under a smooth penalty is plain gradient descent.

Steps are scaled by the Hessian's diagonal and sized by the Barzilai-Borwein rule, which needs the
freedom to rise for a few steps. One pass a step.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.solver import Curvature, Evaluation, Iterate, Objective

_REMEMBERED_VALUES = 5


@dataclass(frozen=True)
class Memory:
    length: float = 0.5
    values: tuple[float, ...] = ()


@dataclass(frozen=True)
class ProximalGradient:
    curvature: ClassVar[Curvature] = Curvature.DIAGONAL

    def step(self, objective: Objective, state: Iterate, precision: float) -> Iterate:
        here, memory = state.here, state.memory or Memory()
        short = min(memory.length, 1.0)
        # A gradient step shows only a small part of what is left along flat directions.
        if _propose(here, objective.penalty, short)[1] <= precision * short / 30:
            return replace(state, answer=here.point)
        target, promised = _propose(here, objective.penalty, memory.length)
        there = objective.evaluate(target, self.curvature)
        values = (*memory.values, here.value)[-_REMEMBERED_VALUES:]
        if not there.value <= max(values) - 1e-4 * promised:
            shorter = replace(memory, length=memory.length / 4)
            return Iterate(here, shorter, stuck=shorter.length < 1e-12)
        move, change = target - here.point, there.gradient - here.gradient
        met = float(np.vdot(move, change))
        length = met / np.vdot(change, change / there.hessian) if met > 0 else 2 * memory.length
        return Iterate(there, Memory(float(length), values))


def _propose(here: Evaluation, penalty: Penalty, length: float) -> tuple[Array, float]:
    step = length / here.hessian
    step = penalty.nonsmooth.even(step) if penalty.nonsmooth else step
    target = penalty.proximal(here.point - step * here.gradient, step)
    return target, here.promise(target, penalty)
