"""This module defines update rules for stochastic gradients, as pure functions of their state.

Each rule takes the gradient and a step size that SGD without momentum could safely take. The
adaptive rules divide by the gradient's running size, so they are also given its `typical` size.
That keeps the meaning of the step size and leaves nothing to tune. All arrays broadcast against the
gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparkml_course.numerics.matrices import Array

MOMENTUM = 0.9
_SQUARES_DECAY = 0.99


class RuleState(NamedTuple):
    """A rule's state holds its running moments of the gradient."""

    steps: int = 0
    mean: Array | float = 0.0  # the moving average of the gradient
    squares: Array | float = 0.0  # the decayed sum of its squares

    def updated(self, gradient: Array, decay: float = _SQUARES_DECAY) -> RuleState:
        """Return the state after one more gradient."""
        mean = MOMENTUM * self.mean + (1 - MOMENTUM) * gradient
        return RuleState(self.steps + 1, mean, decay * self.squares + gradient * gradient)


class Update(NamedTuple):
    """An update moves the point by `-step * direction`. Any prox then takes the same `step`."""

    direction: Array
    step: Array
    state: RuleState


type Rule = Callable[[RuleState, Array, Array, Array], Update]


def sgd(state: RuleState, gradient: Array, step: Array, typical: Array) -> Update:
    """Step along the gradient itself."""
    return Update(gradient, step, state)


def momentum(state: RuleState, gradient: Array, step: Array, typical: Array) -> Update:
    """Step along the gradient's moving average, as Polyak's heavy ball does."""
    mean = MOMENTUM * state.mean + (1 - MOMENTUM) * gradient
    return Update(mean, step / (1 - MOMENTUM), state._replace(mean=mean))


def nesterov(state: RuleState, gradient: Array, step: Array, typical: Array) -> Update:
    """Step along the moving average as it would be one step later, which is Nesterov's momentum."""
    mean, step, state = momentum(state, gradient, step, typical)
    return Update(MOMENTUM * mean + (1 - MOMENTUM) * gradient, step, state)


def _adaptive_step(step: Array, typical: Array, mean_square: Array | float) -> Array:
    # The typical size also stands in for epsilon, which bounds the step at twice the safe one.
    return 2 * step * typical / (np.sqrt(mean_square) + typical + 1e-300)


def _mean_square(state: RuleState) -> Array | float:
    return state.squares * (1 - _SQUARES_DECAY) / (1 - _SQUARES_DECAY**state.steps)


def adagrad(state: RuleState, gradient: Array, step: Array, typical: Array) -> Update:
    """Divide the step by the root of the sum of all the squared gradients so far."""
    state = state.updated(gradient, decay=1.0)
    return Update(gradient, _adaptive_step(step, 10 * typical, state.squares), state)


def rmsprop(state: RuleState, gradient: Array, step: Array, typical: Array) -> Update:
    """Divide the step by the root of the moving average of the squared gradient."""
    state = state.updated(gradient)
    return Update(gradient, _adaptive_step(step, typical, _mean_square(state)), state)


def adam(state: RuleState, gradient: Array, step: Array, typical: Array) -> Update:
    """Combine momentum with RMSProp's step, each corrected for its start at zero."""
    state = state.updated(gradient)
    bias_correction = 1 - MOMENTUM**state.steps
    step = _adaptive_step(step, typical, _mean_square(state)) * (bias_correction / (1 - MOMENTUM))
    return Update(np.asarray(state.mean) / bias_correction, step, state)
