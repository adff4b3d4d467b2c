"""This module computes one mini-batch's gradient, with optional noise and adversarial training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparkml_course.models.neural.core.network import Network
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, stack_rows
from sparkml_course.optim.losses import ClassificationLoss, Loss

_PROBE_NORM = 0.01  # the length of the random step that finds where the outputs change fastest


@dataclass(frozen=True)
class Batch:
    """A batch holds rows that are ready for a network: one mini-batch, or a whole block."""

    x: Matrix  # rows x features, scaled, in float32
    y: Array  # class indices, or scaled labels as rows x outputs
    w: Array  # scaled so that the mean over all training rows is one
    key: Array
    is_held_out: Array

    def take(self, rows: Array) -> Batch:
        """Return the rows at these indices."""
        x = self.x.take(rows, axis=0) if is_dense(self.x) else self.x[rows]
        return Batch(x, self.y[rows], self.w[rows], self.key[rows], self.is_held_out[rows])

    @classmethod
    def concatenate(cls, parts: Sequence[Batch]) -> Batch:
        """Return the rows of all the parts as one batch."""
        if len(parts) == 1:
            return parts[0]
        others = zip(*((p.y, p.w, p.key, p.is_held_out) for p in parts), strict=True)
        return cls(stack_rows([part.x for part in parts]), *map(np.concatenate, others))


@dataclass(frozen=True)
class Perturbations:
    """Perturbations regularise a network by changing its scaled inputs. Zero turns each off."""

    noise: float = 0.0  # the standard deviation of Gaussian noise on each input
    adversarial: float = 0.0  # the L2 norm of a row's adversarial step
    virtual: float = 0.0  # the L2 norm of a row's virtual adversarial step


def _with_norm(norm: float, directions: Array) -> Array:
    """Rescale each row to this L2 norm. A row of zeros stays as it is."""
    directions = directions / np.maximum(np.abs(directions).max(axis=1, keepdims=True), 1e-30)
    return directions * (norm / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1))


def batch_gradient(
    network: Network,
    loss: Loss,
    perturbations: Perturbations,
    parameters: Array,
    batch: Batch,
    rng: np.random.Generator,
) -> tuple[float, Array]:
    """Return the batch's weighted sum of losses, and the flat gradient of its mean objective.

    The objective includes the adversarial terms, but not the penalty on the parameters.
    """
    (x, y), weights = network.augment(batch.x, batch.y, rng), batch.w[:, None] / len(batch.w)

    def weighted(grad_output: Array) -> Array:
        return (weights * grad_output).astype(parameters.dtype)

    if not is_dense(x) and perturbations != Perturbations():
        x = x.toarray()
    if perturbations.noise:
        x = x + perturbations.noise * rng.standard_normal(x.shape, np.float32)
    raw, saved = network.forward(parameters, x, rng)
    terms = loss.terms(y, raw)
    gradient = network.gradient(saved, weighted(terms.gradient))
    if perturbations.adversarial:
        # Half the loss is taken after the step that raises it most (Goodfellow and others, 2015).
        ascent = network.input_gradient(saved, terms.gradient.astype(parameters.dtype))
        adversarial_x = x + _with_norm(perturbations.adversarial, ascent)
        raw, saved = network.forward(parameters, adversarial_x, rng)
        gradient = (gradient + network.gradient(saved, weighted(loss.gradient(y, raw)))) / 2
    if perturbations.virtual:
        # Any change in the outputs is penalised, whatever the label (Miyato and others, 2018).
        clean = network.forward(parameters, x)[0]

        def divergence_gradient(step: Array) -> tuple[object, Array]:
            """Run forward at `x + step`, and differentiate the divergence from `clean`."""
            raw, saved = network.forward(parameters, x + step)
            if isinstance(loss, ClassificationLoss):
                return saved, loss.gradient(y, raw) - loss.gradient(y, clean)
            return saved, raw - clean

        probe = _with_norm(_PROBE_NORM, rng.standard_normal(x.shape, np.float32))
        ascent = network.input_gradient(*divergence_gradient(probe))
        saved, grad_output = divergence_gradient(_with_norm(perturbations.virtual, ascent))
        gradient += network.gradient(saved, weighted(grad_output))
    return float(batch.w @ terms.value), gradient
