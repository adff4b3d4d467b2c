"""Newton's method, proximal where the penalty has corners. One pass a step as a rule."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.quadratic import Quadratic
from sparkml_course.optim.solver import Curvature, Evaluation, Iterate, Objective, search_line

# Damping is added to the diagonal, in standardised units. The least keeps collinear features and
# the softmax's free direction solvable by Cholesky; it rises when a step has to be cut short.
_MIN_DAMPING = 1e-10


@dataclass(frozen=True)
class Memory:
    damping: float = 0.0
    age: int = 0  # steps since the Hessian came from the rows
    last_promise: float = 0.0  # of the last step, if that was taken whole


@dataclass(frozen=True)
class Newton:
    """Where passes are dear, `thrifty` trusts the rate of convergence to save the last one, and a
    Hessian serves `reuse` further steps under BFGS updates."""

    curvature: ClassVar[Curvature] = Curvature.FULL
    thrifty: bool = False
    reuse: int = 0
    by_coordinates: bool = False  # solve the model by coordinate descent even if it is smooth

    def step(self, objective: Objective, state: Iterate, precision: float) -> Iterate:
        here, memory = state.here, state.memory or Memory()
        damping = memory.damping
        target, promised = self._propose(objective, here, damping, precision)
        if promised / 2 <= precision and damping:
            # Damping alone can make a step look small.
            damping /= 100
            target, promised = self._propose(objective, here, damping, precision)
        remaining = promised / 2
        if self.thrifty and not damping and promised < memory.last_promise / 100:
            remaining *= 10 * promised / memory.last_promise
        if remaining <= precision:
            return replace(state, answer=target)

        reuses = memory.age < self.reuse and not damping
        wanted = Curvature.NONE if reuses else Curvature.FULL
        there, share = search_line(objective, here, target, promised, wanted)
        if reuses:
            there = replace(there, hessian=_updated_hessian(here, there))
        age = (memory.age + 1) * reuses
        if share == 1:
            return Iterate(there, Memory(damping / 4 * (damping > _MIN_DAMPING), age, promised))
        if memory.age:  # an old Hessian is to blame, not the problem
            return Iterate(there, Memory(damping, self.reuse * reuses))
        # What the model lacked of the curvature met along the step.
        move = target - here.point
        # Under a non-convex penalty, points part of the way are poor however good the direction.
        least = 1e-8 if objective.penalty.is_convex else 0.5
        damping += promised / (float(np.vdot(move, move)) or 1.0) * (1 / max(share, least) - 1)
        return Iterate(there, Memory(damping, age), stuck=share == 0 and memory.damping > 1e3)

    def _propose(
        self, objective: Objective, here: Evaluation, damping: float, precision: float
    ) -> tuple[Array, float]:
        """The optimum of the quadratic model, and what it promises."""
        target, outputs = np.empty_like(here.point), len(here.point) // len(here.hessian)
        for group, hessian in enumerate(here.hessian):
            own = slice(group * outputs, (group + 1) * outputs)
            model = Quadratic(damped(hessian, damping), here.gradient[own], here.point[own])
            target[own], _ = model.minimize(
                objective.penalty.for_outputs(own), precision / 1e3, self.by_coordinates
            )
        return target, here.promise(target, objective.penalty)


def damped(hessian: Array, damping: float) -> Array:
    result = hessian.copy()
    result.flat[:: len(result) + 1] += damping + _MIN_DAMPING * (hessian.diagonal() + 1e-3)
    return result


def _updated_hessian(here: Evaluation, there: Evaluation) -> Array:
    """BFGS, after scaling down if the objective has flattened."""
    hessians = here.hessian.copy()
    moves = (there.point - here.point).reshape(len(hessians), -1)
    changes = (there.gradient - here.gradient).reshape(moves.shape)
    for hessian, move, change in zip(hessians, moves, changes, strict=True):
        modelled = hessian @ move
        met, expected = move @ change, move @ modelled
        if met > 0 and expected > 0:
            hessian -= np.outer(modelled, modelled / expected)
            hessian *= min(1, met / expected)
            hessian += np.outer(change, change / met)
    return hessians
