"""A schedule sets the step size of each round of gradient boosting.

MLlib does not shrink its first tree, and its gradients are twice ours, so Params that suit it leave
ordinary Newton boosting far short of a fit. Steps are therefore lengthened, but only as far as a
tree's *signal to noise ratio* allows. That is an F statistic: the gain of its average split, over
the variance that the tree leaves. Noisy data keeps the small steps that protect it.
"""

import math
from typing import NamedTuple

from sparkml_course.numerics.jit import jitable

# A run's length is its rounds times its step size.
_SHORT_LENGTH = 2.0  # that of MLlib's defaults
_LONG_LENGTH = 5.0  # from here on ordinary steps are enough, except under the squared loss
_OVERFIT_RATIO = 3.0  # the search for the best splits finds at least this ratio in pure noise
_CLEAR_RATIO, _VERY_CLEAR_RATIO = 6.0, 32.0
_MAX_DOUBLED_STEP = 0.4  # longer steps fit worse even without noise


@jitable
def signal_to_noise(gain: float, splits: int, noise: float, rows: float) -> float:
    """Return the F statistic of a tree, where `noise` is the variance before its splits."""
    if not splits or rows <= splits:
        return 0.0
    residual = (noise * rows - gain) / (rows - splits)
    return gain / splits / residual if residual > 0 else math.inf


class Schedule(NamedTuple):
    """Runs with equal schedules take the same steps, so the longest contains the others."""

    step_size: float
    lengthens_first: bool  # whether the first round may take almost a whole step
    doubling_ratio: float  # the signal to noise ratio above which a step is doubled

    @classmethod
    def of(cls, rounds: int, step_size: float, loss: str) -> Schedule:
        """Return the schedule of a run with these Params."""
        length = round(rounds * step_size, 9)
        if length < _LONG_LENGTH:
            return cls(step_size, length <= _SHORT_LENGTH and step_size < 1, _CLEAR_RATIO)
        return cls(step_size, False, _VERY_CLEAR_RATIO if loss == "squared" else math.inf)


@jitable
def is_long(schedule: Schedule) -> bool:
    """Tell whether the run is long enough that its steps are seldom or never doubled."""
    return schedule.doubling_ratio > _CLEAR_RATIO


@jitable
def step_size(schedule: Schedule, number: int, ratio: float) -> float:
    """Return the share of its leaves' values that a tree of this round adds."""
    size = (
        min(2 * schedule.step_size, _MAX_DOUBLED_STEP) if ratio > schedule.doubling_ratio else 0.0
    )
    if schedule.lengthens_first and not number and ratio:
        size = max(size, 1 - _OVERFIT_RATIO / ratio)
    return max(size, schedule.step_size)
