"""The gradient of one mini-batch, with noise and adversaries on its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparkml_course.models.neural.core.network import Network
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, stack_rows
from sparkml_course.optim.losses import ClassificationLoss, Loss

_PROBE = 0.01  # the length of the step that finds where the outputs change fastest


@dataclass(frozen=True)
class Examples:
    x: Matrix  # in single precision
    y: Array
    w: Array  # of mean one
    key: Array
    is_held_out: Array

    def take(self, rows: Array) -> Examples:
        x = self.x.take(rows, axis=0) if is_dense(self.x) else self.x[rows]
        return Examples(x, self.y[rows], self.w[rows], self.key[rows], self.is_held_out[rows])

    @classmethod
    def joined(cls, parts: Sequence[Examples]) -> Examples:
        if len(parts) == 1:
            return parts[0]
        others = zip(*((p.y, p.w, p.key, p.is_held_out) for p in parts), strict=True)
        return cls(stack_rows([part.x for part in parts]), *map(np.concatenate, others))


@dataclass(frozen=True)
class Perturbations:
    """Sizes in the scaled inputs: of noise on each, and of the two adversaries' whole steps."""

    noise: float = 0.0
    adversarial: float = 0.0
    virtual: float = 0.0


def _of_length(length: float, directions: Array) -> Array:
    directions = directions / np.maximum(np.abs(directions).max(axis=1, keepdims=True), 1e-30)
    return directions * (length / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1))


def batch_gradient(
    network: Network,
    loss: Loss,
    perturbations: Perturbations,
    parameters: Array,
    batch: Examples,
    rng: np.random.Generator,
) -> tuple[float, Array]:
    """The batch's weighted loss in all, and the gradient of the objective's mean."""
    (x, y), shares = network.augmented(batch.x, batch.y, rng), batch.w[:, None] / len(batch.w)

    def weighted(slope: Array) -> Array:
        return (shares * slope).astype(parameters.dtype)

    if not is_dense(x) and perturbations != Perturbations():
        x = x.toarray()
    if perturbations.noise:
        x = x + perturbations.noise * rng.standard_normal(x.shape, np.float32)
    raw, tape = network.forward(parameters, x, rng)
    terms = loss.terms(y, raw)
    gradient = network.gradient(tape, weighted(terms.gradient))
    if perturbations.adversarial:  # Goodfellow and others, 2015: half the loss is on the worst step
        uphill = network.input_gradient(tape, terms.gradient.astype(parameters.dtype))
        raw, tape = network.forward(
            parameters, x + _of_length(perturbations.adversarial, uphill), rng
        )
        gradient = (gradient + network.gradient(tape, weighted(loss.gradient(y, raw)))) / 2
    if perturbations.virtual:  # Miyato and others, 2018: the outputs should not move, label or not
        steady = network.forward(parameters, x)[0]

        def drift(step: Array) -> tuple[object, Array]:
            """The slope of the divergence, or squared distance, from the steady outputs."""
            raw, tape = network.forward(parameters, x + step)
            is_class = isinstance(loss, ClassificationLoss)
            return tape, loss.gradient(y, raw) - loss.gradient(
                y, steady
            ) if is_class else raw - steady

        probe = _of_length(_PROBE, rng.standard_normal(x.shape, np.float32))
        tape, slope = drift(
            _of_length(perturbations.virtual, network.input_gradient(*drift(probe)))
        )
        gradient += network.gradient(tape, weighted(slope))
    return float(batch.w @ terms.value), gradient
