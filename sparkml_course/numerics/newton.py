"""Newton's method, proximal where the penalty has an L1 term. One pass a step as a rule."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sparkml_course.numerics.descent import Curvature, Evaluation, Iterate, Objective, search_line
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.penalties import ElasticNet
from sparkml_course.numerics.quadratic import minimise_quadratic

# Damping is added to the diagonal, in standardised units. The least keeps collinear features and
# the softmax's free direction solvable by Cholesky; it rises when a step has to be cut short.
_LEAST_DAMPING = 1e-10


@dataclass(frozen=True)
class Newton:
    curvature: ClassVar[Curvature] = Curvature.FULL

    def step(self, objective: Objective, state: Iterate, precision: float) -> Iterate:
        here, damping = state.here, state.memory or 0.0
        target, promised = _propose(here, objective.penalty, damping, precision)
        if promised / 2 <= precision and damping:
            # Damping alone can make a step look small.
            damping /= 100
            target, promised = _propose(here, objective.penalty, damping, precision)
        if promised / 2 <= precision:
            return replace(state, answer=target)
        there, share = search_line(objective, here, target, promised, self.curvature)
        if share == 1:
            return Iterate(there, damping / 4)
        # What the model lacked of the curvature met along the step.
        move = target - here.point
        lacking = promised / float(np.vdot(move, move)) * (1 / max(share, 1e-8) - 1)
        return Iterate(there, damping + lacking, stuck=share == 0 and damping > 1e3)


def _propose(
    here: Evaluation, penalty: ElasticNet, damping: float, precision: float
) -> tuple[Array, float]:
    """The optimum of the quadratic model, and the gain that the slope there promises."""
    groups, size, _ = here.hessian.shape
    flat = (
        np.broadcast_to(array, here.point.shape).reshape(groups, size).copy()
        for array in (here.gradient, here.point, penalty.l1)
    )
    targets = []
    for hessian, gradient, point, strengths in zip(here.hessian, *flat, strict=True):
        damped = hessian.copy()
        damped.flat[:: size + 1] += damping + _LEAST_DAMPING * (hessian.diagonal() + 1e-3)
        targets.append(minimise_quadratic(damped, gradient, point, strengths, precision / 1e3)[0])
    target = np.reshape(targets, here.point.shape)
    shed = penalty.corner_value(here.point) - penalty.corner_value(target)
    return target, shed - float(np.vdot(here.gradient, target - here.point))
