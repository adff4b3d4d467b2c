"""This module defines what the solvers share: the objective, their state and the line search."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, Self

import numpy as np

from sparkml_course.data.rows.base import Rows
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import Loss
from sparkml_course.optim.penalties import Penalty

_SUFFICIENT_DECREASE = 1e-4  # the constant of the Armijo condition
_SHORTER_STEPS = np.concatenate([0.7 ** np.arange(1, 8), 0.4 ** np.arange(4, 12), [1e-5, 1e-7]])


class HessianMode(Enum):
    """A Hessian mode says how much of the Hessian an evaluation must compute."""

    NONE = "none"
    DIAGONAL = "diagonal"
    FULL = "full"


@dataclass(frozen=True)
class Evaluation:
    """An evaluation holds the objective's value and derivatives at one point."""

    point: Array  # outputs x parameters
    value: float
    gradient: Array  # of everything but the penalty's non-smooth part; shaped like `point`
    # The diagonal is shaped like `point`. The full Hessian is groups x size x size: one group
    # for each output where they are independent, else one for all.
    hessian: Array
    duality_gap: float = 0.0  # see `SmoothedLoss.duality_gap`

    @property
    def groups(self) -> list[slice]:
        """The outputs that each matrix of a full Hessian covers."""
        size = len(self.point) // len(self.hessian)
        return [slice(first, first + size) for first in range(0, len(self.point), size)]

    def predicted_decrease(self, target: Array, penalty: Penalty) -> float:
        """Return how far the objective would fall at `target`, were its smooth part linear."""
        decrease = penalty.nonsmooth_value(self.point) - penalty.nonsmooth_value(target)
        return decrease - float(np.vdot(self.gradient, target - self.point))


class Objective(Protocol):
    """An objective is the mean loss over some rows plus a penalty, as a function of a point."""

    @property
    def penalty(self) -> Penalty:
        """The penalty, whose smooth part is included in every evaluation's derivatives."""

    @property
    def loss(self) -> Loss:
        """The loss that is averaged over the rows."""

    @property
    def rows(self) -> Rows[Any]:
        """The rows, whose monitor reports each step."""

    def with_loss(self, loss: Loss) -> Self:
        """Return the same objective under another loss."""

    def evaluate(self, point: Array, mode: HessianMode) -> Evaluation:
        """Return the value and derivatives at `point`, in one pass over the rows."""

    def values_along(self, point: Array, direction: Array, steps: Array) -> Array:
        """Return the value at `point + step * direction` for every step, in one pass."""


@dataclass(frozen=True)
class SolverState:
    """A solver state holds everything that a solver needs to take its next step."""

    current: Evaluation
    memory: Any = None  # whatever else this solver carries from one step to the next
    optimum: Array | None = None  # set once no step can lower the objective by the tolerance
    stalled: bool = False  # set when the solver has not converged but finds no better point


class Solver(Protocol):
    """A solver holds settings only. Each step maps one `SolverState` to the next."""

    @property
    def hessian_mode(self) -> HessianMode:
        """How much of the Hessian the solver needs in the evaluation that it starts from."""

    def step(self, objective: Any, state: SolverState, tolerance: float) -> SolverState:
        """Take one step, or set `optimum` if the objective cannot fall by more than `tolerance`."""


def line_search(
    objective: Objective, current: Evaluation, target: Array, predicted: float, mode: HessianMode
) -> tuple[Evaluation, float]:
    """Step to `target` if that meets the Armijo condition, or else to the best point between.

    `predicted` is the predicted decrease of the full step. Passes are what costs, so all the
    shorter steps are tried in one. Return the evaluation reached and the step's length as a
    fraction of the full step, which is zero if no point is better than `current`.
    """
    trial = objective.evaluate(target, mode)
    if trial.value <= current.value - _SUFFICIENT_DECREASE * max(predicted, 0):
        return trial, 1.0
    direction = target - current.point
    values = objective.values_along(current.point, direction, _SHORTER_STEPS)
    values = np.nan_to_num(values, nan=np.inf)
    if not values.min() < current.value:
        return current, 0.0
    length = float(_SHORTER_STEPS[values.argmin()])
    return objective.evaluate(current.point + length * direction, mode), length
