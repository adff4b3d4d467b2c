"""This module runs a solver until it converges.

A loss with a kink is minimised by continuation: it is solved at one smoothing width, and then again
at a smaller one, until its duality gap is within the tolerance. The loop runs on the driver. It
takes one pass at the start and one at each new width, besides the solver's.
"""

from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import Loss, SmoothedLoss
from sparkml_course.optim.solver import Objective, Solver, SolverState

_WIDTH_DECAY = 0.2


@dataclass(frozen=True)
class Stopping:
    """A stopping rule says when a solver has converged, or has run out of steps."""

    max_steps: int
    tolerance: float  # on the decrease that a step could still make, relative to the objective
    gap_tolerance: float  # on a smoothed loss's duality gap, relative to the objective
    min_objective: float  # stands in for the objective as that nears zero
    max_objective: float = np.inf  # stands in for it where outliers make up most of it

    def scale(self, objective: float) -> float:
        """Return what the tolerances are relative to, when the objective has this value."""
        return min(max(objective, self.min_objective), self.max_objective)


@dataclass(frozen=True)
class Solution:
    """A solution is the point at which a solver stopped, and how it got there."""

    point: Array
    loss: Loss  # at its final smoothing width
    history: tuple[float, ...]  # the objective at the start and after each step
    converged: bool
    last_step: Array | None = None  # the one proposed or taken last, if an unsmoothed fit converged


def minimize(objective: Objective, solver: Solver, start: Array, stopping: Stopping) -> Solution:
    """Minimise `objective` from `start`, outputs x parameters, and report each step's progress."""
    state = SolverState(objective.evaluate(start, solver.hessian_mode))
    history, wider, previous = [state.current.value], None, start
    while True:
        current, loss = state.current, objective.loss
        gap, scale = current.duality_gap, stopping.scale(current.value)
        if len(history) > stopping.max_steps or state.stalled:
            return Solution(current.point, loss, tuple(history), converged=False)
        # There is no use in solving a smoothed problem much more finely than its duality gap.
        state = solver.step(objective, state, max(stopping.tolerance * scale, gap / 30))
        if (optimum := state.optimum) is not None:
            if not isinstance(loss, SmoothedLoss) or (gap == 0 and loss.with_width(0) == loss):
                step = optimum - (previous if optimum is current.point else current.point)
                return Solution(optimum, loss, tuple(history), True, step)
            if not gap > stopping.gap_tolerance * scale:
                # A step that no pass has checked could cross kinks.
                return Solution(current.point, loss, tuple(history), converged=True)
            # For small widths the optimum moves in a straight line as the width shrinks.
            start, tighter = optimum, loss.with_width(loss.width * _WIDTH_DECAY)
            if wider is not None:
                rate = (loss.width - tighter.width) / (wider[0] - loss.width)
                start = objective.penalty.project(start + rate * (start - wider[1]) * (start != 0))
            wider, objective = (loss.width, optimum), objective.with_loss(tighter)
            state = SolverState(objective.evaluate(start, solver.hessian_mode))
        previous = previous if state.current is current else current.point
        history.append(state.current.value)
        objective.rows.monitor.on_step(len(history) - 1, stopping.max_steps, history[-1])
