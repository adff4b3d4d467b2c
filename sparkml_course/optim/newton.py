"""This module implements Newton's method, which is proximal Newton under a non-smooth penalty.

Each step minimises the penalty plus a damped quadratic model of the loss, on the driver. It takes
one pass over the rows for the gradient and Hessian, or three if it must be shortened.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.quadratic import Quadratic
from sparkml_course.optim.solver import Evaluation, HessianMode, Objective, SolverState, line_search

# Damping is added to the diagonal, in standardised units. The minimum keeps collinear features and
# the softmax's flat direction solvable by Cholesky. Damping rises when a step has to be shortened.
_MIN_DAMPING = 1e-10


@dataclass(frozen=True)
class Memory:
    """The memory holds the damping, and what `Newton.extrapolate` and `Newton.reuse` need."""

    damping: float = 0.0
    age: int = 0  # the steps since the Hessian was computed from the rows
    last_predicted: float = 0.0  # the last step's predicted decrease, if it was a full step


@dataclass(frozen=True)
class Newton:
    """This solver takes Newton steps with Levenberg-Marquardt damping.

    Two settings save time where passes are costly. `extrapolate` trusts the rate of convergence so
    far, which saves the last pass. `reuse` is the number of further steps that a Hessian serves
    under BFGS updates.
    """

    hessian_mode: ClassVar[HessianMode] = HessianMode.FULL
    extrapolate: bool = False
    reuse: int = 0
    by_coordinates: bool = False  # solve the model by coordinate descent even if it is smooth

    def step(self, objective: Objective, state: SolverState, tolerance: float) -> SolverState:
        """Take one Newton step with a line search, as `Solver.step` describes."""
        current, memory = state.current, state.memory or Memory()
        damping = memory.damping
        target, predicted = self._propose(objective, current, damping, tolerance)
        if predicted / 2 <= tolerance and damping:
            # Damping alone can make a step look small.
            damping /= 100
            target, predicted = self._propose(objective, current, damping, tolerance)
        remaining = predicted / 2
        if self.extrapolate and not damping and predicted < memory.last_predicted / 100:
            remaining *= 10 * predicted / memory.last_predicted
        if remaining <= tolerance:
            return replace(state, optimum=target)

        reuses = memory.age < self.reuse and not damping
        mode = HessianMode.NONE if reuses else HessianMode.FULL
        trial, length = line_search(objective, current, target, predicted, mode)
        if reuses:
            trial = replace(trial, hessian=_bfgs_update(current, trial))
        age = (memory.age + 1) * reuses
        if length == 1:
            damping = damping / 4 * (damping > _MIN_DAMPING)
            return SolverState(trial, Memory(damping, age, predicted))
        if memory.age:  # an old Hessian is to blame, not the problem
            return SolverState(trial, Memory(damping, self.reuse * reuses))
        # Add to the damping what the model's Hessian lacked along this step.
        move = target - current.point
        # Under a non-convex penalty, points part of the way are poor however good the direction.
        floor = 1e-8 if objective.penalty.is_convex else 0.5
        damping += predicted / (float(np.vdot(move, move)) or 1.0) * (1 / max(length, floor) - 1)
        stalled = length == 0 and memory.damping > 1e3
        return SolverState(trial, Memory(damping, age), stalled=stalled)

    def _propose(
        self, objective: Objective, current: Evaluation, damping: float, tolerance: float
    ) -> tuple[Array, float]:
        """Return the minimiser of the quadratic model, and its predicted decrease."""
        point, target = current.point, np.empty_like(current.point)
        for hessian, outputs in zip(current.hessian, current.groups, strict=True):
            model = Quadratic(damped(hessian, damping), current.gradient[outputs], point[outputs])
            penalty = objective.penalty.for_outputs(outputs)
            target[outputs], _ = model.minimize(penalty, tolerance / 1e3, self.by_coordinates)
        return target, current.predicted_decrease(target, objective.penalty)


def damped(hessian: Array, damping: float) -> Array:
    """Return a copy of `hessian` with `damping`, and the minimum damping, added to its diagonal."""
    result = hessian.copy()
    result.flat[:: len(result) + 1] += damping + _MIN_DAMPING * (hessian.diagonal() + 1e-3)
    return result


def _bfgs_update(current: Evaluation, trial: Evaluation) -> Array:
    """Return the Hessians after a BFGS update, scaled down where the objective has flattened."""
    hessians = current.hessian.copy()
    moves = (trial.point - current.point).reshape(len(hessians), -1)
    changes = (trial.gradient - current.gradient).reshape(moves.shape)
    for hessian, move, change in zip(hessians, moves, changes, strict=True):
        modelled = hessian @ move
        observed, expected = move @ change, move @ modelled
        if observed > 0 and expected > 0:
            hessian -= np.outer(modelled, modelled / expected)
            hessian *= min(1, observed / expected)
            hessian += np.outer(change, change / observed)
    return hessians
