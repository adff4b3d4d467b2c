"""L-BFGS, which becomes OWL-QN under an L1 term and is projected under bounds. One pass a step.

The first guess at the Hessian is its diagonal, taken afresh in every pass: on sparse data the
curvature of rare features differs by orders of magnitude and moves as the fit goes on.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.solver import Curvature, Evaluation, Iterate, Objective, search_line

_MAX_PAIRS = 20
_PAIR_BYTES = 1 << 30


class Pair(NamedTuple):
    move: Array
    change: Array  # of the gradient
    product: float


@dataclass(frozen=True)
class Memory:
    pairs: tuple[Pair, ...] = ()
    last_gain: float = np.inf
    steps: int = 0
    boldness: float = 1.0  # for a first guess that can overshoot; falls when steps are cut
    earlier_gain: float = np.nan  # where it and the last step were both taken whole


@dataclass(frozen=True)
class LBFGS:
    curvature: ClassVar[Curvature] = Curvature.DIAGONAL
    # The last step may have gained this many times the precision when the solver stops.
    patience: ClassVar[float] = 1.0
    # So many first steps leave no pair, for solvers whose first steps are long.
    forgotten_steps: ClassVar[int] = 0

    def is_settled(self, memory: Memory, here: Evaluation, slope: Array, precision: float) -> bool:
        """Whether to stop even before a step is proposed."""
        return False

    def first_guess(self, objective: Any, here: Evaluation, memory: Memory, slope: Array) -> Array:
        """An inverse Hessian times `slope`, for the pairs to correct."""
        inverse = memory.boldness / here.hessian
        if memory.pairs:
            _, change, product = memory.pairs[-1]
            inverse *= product / (change @ (inverse.ravel() * change))
        return inverse * slope

    def step(self, objective: Objective, state: Iterate, precision: float) -> Iterate:
        here, memory = state.here, state.memory or Memory()
        penalty, pairs = objective.penalty, memory.pairs
        slope = penalty.steepest_slope(here.point, here.gradient)
        if not slope.any() or self.is_settled(memory, here, slope, precision):
            return replace(state, answer=here.point)
        seen = pairs
        if not penalty.is_smooth:
            seen = _restricted(pairs, ~penalty.is_held(here.point) | (slope != 0))
        guess = partial(self.first_guess, objective, here, replace(memory, pairs=seen))
        target = here.point - _two_loops(seen, guess, slope)
        if not penalty.is_smooth:
            orthant = np.sign(np.where(here.point == 0, -slope, here.point))
            target[(penalty.l1 > 0) & (target * orthant <= 0)] = 0
            target = penalty.inside(target)
        promised = float(np.vdot(slope, here.point - target))
        is_small = 0 <= promised <= precision * memory.boldness
        # The model of the Hessian can promise too little, so the last step must agree with it.
        if is_small and memory.last_gain <= self.patience * precision:
            return replace(state, answer=here.point)
        there, share = search_line(objective, here, target, promised, self.curvature)
        boldness = min(1.0, memory.boldness * (1.2 if share == 1 else max(share**0.5, 0.25)))
        if share == 0:
            if is_small:
                return replace(state, answer=here.point)
            return Iterate(
                here, Memory((), np.inf, memory.steps + 1, boldness), stuck=boldness < 1e-6
            )
        move, change = (there.point - here.point).ravel(), (there.gradient - here.gradient).ravel()
        if (product := float(move @ change)) > 0 and memory.steps >= self.forgotten_steps:
            kept = int(np.clip(_PAIR_BYTES // (2 * move.nbytes), 3, _MAX_PAIRS))
            pairs = (*pairs, Pair(move, change, product))[-kept:]
        gain, earlier = here.value - there.value, memory.last_gain
        earlier = earlier if share == memory.boldness == 1 and 0 < earlier < np.inf else np.nan
        return Iterate(there, Memory(pairs, gain, memory.steps + 1, boldness, earlier))


def _restricted(pairs: tuple[Pair, ...], free: Array) -> tuple[Pair, ...]:
    """The pairs as seen by the coefficients that no corner or bound holds in place."""
    mask = free.ravel()
    masked = ((pair.move * mask, pair.change * mask) for pair in pairs)
    return tuple(Pair(s, y, product) for s, y in masked if (product := float(s @ y)) > 0)


def _two_loops(pairs: tuple[Pair, ...], guess: Callable[[Array], Array], slope: Array) -> Array:
    """The modelled inverse Hessian times `slope`."""
    vector, shares = slope.flatten(), []
    for move, change, product in reversed(pairs):
        shares.append(move @ vector / product)
        daxpy(change, vector, a=-shares[-1])
    vector = guess(vector.reshape(slope.shape)).flatten()
    for (move, change, product), share in zip(pairs, reversed(shares), strict=True):
        daxpy(move, vector, a=share - change @ vector / product)
    return vector.reshape(slope.shape)
