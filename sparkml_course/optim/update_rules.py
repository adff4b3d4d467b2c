"""Update rules for stochastic gradients, as pure functions of explicit state.

Each takes the gradient and a step that plain SGD could safely take. The adaptive rules divide by
their running size of the gradient, so they are also told its `usual` size, which keeps that step's
meaning and leaves nothing to tune.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparkml_course.numerics.matrices import Array

MOMENTUM = 0.9
_SQUARES_DECAY = 0.99


class RuleState(NamedTuple):
    steps: int = 0
    mean: Array | float = 0.0
    squares: Array | float = 0.0

    def seen(self, gradient: Array, decay: float = _SQUARES_DECAY) -> RuleState:
        mean = MOMENTUM * self.mean + (1 - MOMENTUM) * gradient
        return RuleState(self.steps + 1, mean, decay * self.squares + gradient * gradient)


class Update(NamedTuple):
    """Move by `-step * direction`; a proximal operator takes the same `step`."""

    direction: Array
    step: Array
    state: RuleState


type Rule = Callable[[RuleState, Array, Array, Array], Update]


def plain(state: RuleState, gradient: Array, step: Array, usual: Array) -> Update:
    return Update(gradient, step, state)


def momentum(state: RuleState, gradient: Array, step: Array, usual: Array) -> Update:
    mean = MOMENTUM * state.mean + (1 - MOMENTUM) * gradient
    return Update(mean, step / (1 - MOMENTUM), state._replace(mean=mean))


def nesterov(state: RuleState, gradient: Array, step: Array, usual: Array) -> Update:
    mean, step, state = momentum(state, gradient, step, usual)
    return Update(MOMENTUM * mean + (1 - MOMENTUM) * gradient, step, state)


def _normalised(step: Array, usual: Array, mean_square: Array | float) -> Array:
    # The usual size also stands in for epsilon, which bounds the step at twice the safe one.
    return 2 * step * usual / (np.sqrt(mean_square) + usual + 1e-300)


def _mean_square(state: RuleState) -> Array | float:
    return state.squares * (1 - _SQUARES_DECAY) / (1 - _SQUARES_DECAY**state.steps)


def adagrad(state: RuleState, gradient: Array, step: Array, usual: Array) -> Update:
    state = state.seen(gradient, decay=1.0)
    return Update(gradient, _normalised(step, 10 * usual, state.squares), state)


def rmsprop(state: RuleState, gradient: Array, step: Array, usual: Array) -> Update:
    state = state.seen(gradient)
    return Update(gradient, _normalised(step, usual, _mean_square(state)), state)


def adam(state: RuleState, gradient: Array, step: Array, usual: Array) -> Update:
    state = state.seen(gradient)
    unbiased = 1 - MOMENTUM**state.steps
    step = _normalised(step, usual, _mean_square(state)) * (unbiased / (1 - MOMENTUM))
    return Update(np.asarray(state.mean) / unbiased, step, state)
