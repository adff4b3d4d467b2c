"""Choose a solver and run it to the optimum, tightening a smoothed loss on the way."""

from dataclasses import dataclass, replace

import numpy as np

from sparkml_course.models.linear.core.objective import LinearObjective, gram_count
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import Loss, SmoothedLoss
from sparkml_course.optim.solver import Iterate, Solver

MAX_NEWTON_PARAMETERS = 8192
_MAX_HESSIAN_BYTES = 1 << 30
_TIGHTENING = 0.2


@dataclass(frozen=True)
class Stopping:
    max_steps: int
    tolerance: float  # on what a step could still gain, as a share of the objective
    gap_tolerance: float  # likewise, on the bound for a smoothed loss
    min_objective: float  # stands in for the objective as that nears zero
    max_objective: float = np.inf  # and where outliers make up most of it

    def scale(self, objective: float) -> float:
        """Return what the tolerances are shares of, when the objective has this value."""
        return min(max(objective, self.min_objective), self.max_objective)


@dataclass(frozen=True)
class Solution:
    point: Array
    loss: Loss  # as smoothed in the end
    history: tuple[float, ...]
    converged: bool
    last_step: Array | None = None  # the one proposed or taken last, if an unsmoothed fit converged


def minimize(
    objective: LinearObjective, solver: Solver, start: Array, stopping: Stopping
) -> Solution:
    state = Iterate(objective.evaluate(start, solver.curvature))
    history, wider, previous = [state.here.value], None, start
    while True:
        here, loss = state.here, objective.loss
        scale = stopping.scale(here.value)
        too_smooth = here.gap > stopping.gap_tolerance * scale
        if len(history) > stopping.max_steps or state.stuck:
            return Solution(here.point, loss, tuple(history), converged=False)
        # There is no use in solving a smoothed problem much more finely than it is true.
        state = solver.step(objective, state, max(stopping.tolerance * scale, here.gap / 30))
        if state.answer is not None:
            if not isinstance(loss, SmoothedLoss) or (here.gap == 0 and loss.with_width(0) == loss):
                step = state.answer - (previous if state.answer is here.point else here.point)
                return Solution(state.answer, loss, tuple(history), True, step)
            if not too_smooth:
                # A step that no pass has checked could cross corners.
                return Solution(here.point, loss, tuple(history), converged=True)
            # For small widths the optimum moves in a straight line as the width shrinks.
            start, tighter = state.answer, loss.with_width(loss.width * _TIGHTENING)
            if wider is not None:
                onward = (loss.width - tighter.width) / (wider[0] - loss.width)
                start = objective.penalty.inside(start + onward * (start - wider[1]) * (start != 0))
            wider, objective = (loss.width, state.answer), replace(objective, loss=tighter)
            state = Iterate(objective.evaluate(start, solver.curvature))
        previous = previous if state.here is here else here.point
        history.append(state.here.value)
        objective.rows.monitor.on_step(len(history) - 1, stopping.max_steps, history[-1])


def hessian_fits(loss: Loss, outputs: int, size: int) -> bool:
    solved = size * outputs if loss.coupled else size
    held = 8 * gram_count(loss, outputs) * size**2
    return solved <= MAX_NEWTON_PARAMETERS and held <= _MAX_HESSIAN_BYTES


def hessian_cost(
    loss: Loss, outputs: int, size: int, shard_rows: float, row_values: float, shards: int
) -> float:
    """What taking and solving a Hessian costs, in first-order passes.

    The rates are one core's, measured roughly; only their ratios matter.
    """
    grams = gram_count(loss, outputs)
    solved, solves = (size * outputs, 1) if loss.coupled else (size, outputs)
    row_seconds = min(size**2 / 25e9 + size / 1e9, row_values**2 / 1e9) + 1e-8
    newton = grams * (shard_rows * row_seconds + 1e-4 + min(shards, 32) * 8 * size**2 / 3e8)
    newton += solves * solved**3 / 3e10
    first_order = 0.12 + shard_rows * (row_values * (2 + outputs / 4) + 30 * outputs) / 1e9
    return newton / first_order if hessian_fits(loss, outputs, size) else np.inf
