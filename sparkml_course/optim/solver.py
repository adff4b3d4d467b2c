"""What the solvers share: the objective they see, their state, and the line search."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

import numpy as np

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.penalties import Penalty

_SUFFICIENT_DECREASE = 1e-4
_SHORTER_STEPS = np.concatenate([0.7 ** np.arange(1, 8), 0.4 ** np.arange(4, 12), [1e-5, 1e-7]])


class Curvature(Enum):
    NONE = "none"
    DIAGONAL = "diagonal"
    FULL = "full"


@dataclass(frozen=True)
class Evaluation:
    point: Array  # outputs x parameters
    value: float
    gradient: Array  # of all but the penalty's cornered part
    # The diagonal is shaped like `point`. The full Hessian is groups x size x size: one group
    # for each output where they are independent, else one for all.
    hessian: Array
    gap: float = 0.0  # see `SmoothedLoss.gap`

    def promise(self, target: Array, penalty: Penalty) -> float:
        """What a step to `target` would gain if the smooth part were straight."""
        shed = penalty.corner_value(self.point) - penalty.corner_value(target)
        return shed - float(np.vdot(self.gradient, target - self.point))


class Objective(Protocol):
    @property
    def penalty(self) -> Penalty: ...

    def evaluate(self, point: Array, curvature: Curvature) -> Evaluation:
        """One pass over the rows."""

    def values_along(self, point: Array, direction: Array, steps: Array) -> Array:
        """The value at `point + step * direction` for every step, in one pass."""


@dataclass(frozen=True)
class Iterate:
    """A solver's whole state between steps."""

    here: Evaluation
    memory: Any = None  # the solver's own
    answer: Array | None = None  # set once no step can gain more than the precision asked
    stuck: bool = False


class Solver(Protocol):
    @property
    def curvature(self) -> Curvature: ...

    def step(self, objective: Any, state: Iterate, precision: float) -> Iterate: ...


def search_line(
    objective: Objective, here: Evaluation, target: Array, promised: float, curvature: Curvature
) -> tuple[Evaluation, float]:
    """Go to `target` if that gains a share of what was `promised`, else to the best point between.

    Passes are what costs, so all the shorter steps are tried in one. Returns the point reached and
    the share of the way; that is zero if nothing is better than `here`.
    """
    there = objective.evaluate(target, curvature)
    if there.value <= here.value - _SUFFICIENT_DECREASE * max(promised, 0):
        return there, 1.0
    direction = target - here.point
    values = np.nan_to_num(
        objective.values_along(here.point, direction, _SHORTER_STEPS), nan=np.inf
    )
    if not values.min() < here.value:
        return here, 0.0
    share = float(_SHORTER_STEPS[values.argmin()])
    return objective.evaluate(here.point + share * direction, curvature), share
