"""This module trains a network by local SGD: replicas take separate steps and are averaged.

It minimises the weighted mean loss plus an elastic-net penalty on the weights. The inputs are rows
x features, and the parameters are one flat float32 array.

Rows are assigned to replicas by their keys, so the replicas are alike however the partitions are
sorted. In barrier execution each task keeps its rows, and the replicas are averaged by allreduce
several times an epoch. In jobs execution the rows are shuffled to the replicas in every epoch, and
the driver averages the replicas at its end. An epoch is one pass, and validation adds another.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkml_course.data.rows.base import Loop, Rows, merge
from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.data.rows.shards import partition_blocks
from sparkml_course.errors import InputError
from sparkml_course.models.neural.core.batches import Batch, Perturbations, batch_gradient
from sparkml_course.models.neural.core.network import Network
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.matrices import Array, tile_slices
from sparkml_course.optim import update_rules
from sparkml_course.optim.losses import Loss
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.update_rules import RuleState

_EPSILON = 1e-8
# Each optimiser has an update rule, and a factor that turns `stepSize` into that rule's step.
OPTIMIZERS: dict[str, tuple[update_rules.Rule, float]] = {
    "adam": (update_rules.adam, (1 - update_rules.MOMENTUM) / (2 * _EPSILON)),
    "rmsprop": (update_rules.rmsprop, 1 / (2 * _EPSILON)),
    "adagrad": (update_rules.adagrad, 1 / (2 * _EPSILON)),
    "nesterov": (update_rules.nesterov, 3.0),
    "momentum": (update_rules.momentum, 3.0),
    "sgd": (update_rules.sgd, 10.0),
}

REPLICA_BYTES = 512 << 20  # the most data that one replica should hold
_STEPS_BETWEEN_AVERAGES = 40
_MAX_GRADIENT_NORM = 5.0
_DEFAULT_WEIGHT_DECAY = 0.3  # the L2 strength, relative to the loss summed over all rows


@dataclass(frozen=True)
class NetworkSettings:
    """These settings control the optimiser, the regularisation and early stopping."""

    optimizer: str = "adam"
    step_size: float = 0.1
    batch_size: int | None = None  # None chooses it from the size of the data
    epochs: int = 100
    reg_param: float | None = None  # None takes a weak penalty that falls with the number of rows
    l1_ratio: float = 0.0
    perturbations: Perturbations = field(default_factory=Perturbations)
    validation_fraction: float = 0.0
    patience: int = 10
    tolerance: float = 1e-3
    seed: int = 0


class DatasetSize(NamedTuple):
    """A dataset size measures the training rows, leaving out the validation rows."""

    rows: int
    values: int  # the four-byte values in their inputs, including any sparse indices
    min_batch_size: int

    @property
    def nbytes(self) -> int:
        """This is about how much memory the rows take."""
        return 4 * self.values + 48 * self.rows


@dataclass(frozen=True)
class TrainingState:
    """A training state holds everything that one epoch hands to the next."""

    parameters: Array
    optimizer_state: RuleState
    max_epochs: int
    # The learning rate's factor falls linearly, from `rate_factor` to zero at `last_epoch`.
    rate_factor: float
    last_epoch: int
    losses: tuple[float, ...] = ()  # each finished epoch's mean training loss
    validation_losses: tuple[float, ...] = ()
    best_parameters: Array | None = None  # those with the lowest validation loss

    @property
    def is_done(self) -> bool:
        """Tell whether the last epoch has finished."""
        return len(self.losses) >= self.last_epoch

    @property
    def progress(self) -> tuple[int, int, float]:
        """The progress is the number of finished epochs, their limit, and the latest loss."""
        return len(self.losses), self.max_epochs, self.losses[-1] if self.losses else math.nan


@dataclass(frozen=True)
class _Trainer:
    """A trainer holds what stays fixed during training, and runs one epoch at a time."""

    network: Network
    loss: Loss
    settings: NetworkSettings
    dataset: DatasetSize
    batch_size: int
    max_replicas: int
    validates: bool

    def step(self, rows: Rows[Batch], state: TrainingState) -> TrainingState:
        """Train for one epoch, validate, and bring the last epoch forward if the loss stalls."""
        state = self._train_epoch(rows, state)
        if self.validates:
            totals = rows.reduce(partial(self._validation_totals, state.parameters))
            weight, loss = rows.communicator.allreduce(totals)
            if loss / weight < min(state.validation_losses, default=np.inf):
                state = replace(state, best_parameters=state.parameters)
            history = (*state.validation_losses, float(loss / weight))
            state = replace(state, validation_losses=history)
        if self._has_stalled(state.validation_losses or state.losses):
            epoch = len(state.losses)
            state = replace(state, last_epoch=min(state.last_epoch, epoch + max(2, epoch // 4)))
        return state

    def _train_epoch(self, rows: Rows[Batch], state: TrainingState) -> TrainingState:
        """Train every replica on its own rows, and average them by the weight of those rows."""
        communicator, replicas = rows.communicator, min(rows.slots, self.max_replicas)
        if rows.execution != "local":
            replicas = max(replicas, math.ceil(self.dataset.nbytes / REPLICA_BYTES))
        task = partial(self._train_replica, communicator, replace(state, best_parameters=None))
        result_bytes = 12 * self.network.size * replicas
        results = rows.shuffle(partial(partition_blocks, replicas), task, replicas, result_bytes)
        weight, loss, steps = communicator.allreduce(merge(totals for totals, _ in results))
        average = communicator.allreduce(merge(arrays for _, arrays in results)) / weight
        parameters, mean, squares = average.astype(np.float32)
        if not (np.isfinite(loss) and np.isfinite(parameters).all()):
            raise InputError("Training diverged. Lower stepSize.")
        return replace(
            state,
            parameters=parameters,
            optimizer_state=RuleState(round(steps / weight), mean, squares),
            rate_factor=state.rate_factor * (1 - 1 / (state.last_epoch - len(state.losses))),
            losses=(*state.losses, float(loss / weight)),
        )

    def _has_stalled(self, losses: tuple[float, ...]) -> bool:
        before, since = losses[: -self.settings.patience], losses[-self.settings.patience :]
        return bool(before) and min(before) - min(since) <= self.settings.tolerance * losses[0]

    def _penalty(self) -> Penalty:
        strength, l1_ratio = self.settings.reg_param, self.settings.l1_ratio
        strength = _DEFAULT_WEIGHT_DECAY / self.dataset.rows if strength is None else strength
        strengths = self.network.penalty_mask() * np.float32(strength)
        return Penalty(strengths * l1_ratio, strengths * (1 - l1_ratio))

    def _train_replica(
        self, communicator: Communicator, state: TrainingState, replica: int, parts: list[Batch]
    ) -> tuple[Array, Array]:
        """Take one epoch of mini-batch steps, and return two arrays to sum over the replicas.

        The first holds the rows' weight, their loss and the weighted step count. The second is
        3 x parameters: the parameters and the optimiser's two moments, times the rows' weight.
        """
        settings, data, epoch = self.settings, Batch.concatenate(parts), len(state.losses)
        rng = np.random.default_rng([settings.seed % 2**64, epoch, replica, communicator.rank])
        order = np.flatnonzero(~data.is_held_out)
        order = order[np.argsort(uniform(data.key[order], settings.seed + epoch + 1))]
        count, weight = math.ceil(len(order) / self.batch_size), float(data.w[order].sum())
        batches = np.array_split(order, count) if count else []
        rule, step_factor = OPTIMIZERS[settings.optimizer]
        rate = np.float32(step_factor * settings.step_size * state.rate_factor)
        rates, penalty = self.network.learning_rate_scales() * rate, self._penalty()
        parameters, optimizer, loss = state.parameters, state.optimizer_state, 0.0
        loss_and_gradient = partial(batch_gradient, self.network, self.loss, settings.perturbations)
        epsilon = np.array(_EPSILON, np.float32)
        # This count must be the same in every replica, since each round starts with an allreduce.
        mean_steps = self.dataset.rows / communicator.size / self.batch_size
        rounds = np.array_split(np.arange(count), math.ceil(mean_steps / _STEPS_BETWEEN_AVERAGES))
        for round_index, batch_indices in enumerate(rounds):
            if round_index and communicator.size > 1:
                parameters = _weighted_average(communicator, parameters, weight)
            for index in batch_indices.tolist():
                value, gradient = loss_and_gradient(parameters, data.take(batches[index]), rng)
                if (norm := math.sqrt(gradient @ gradient)) > _MAX_GRADIENT_NORM:
                    gradient *= _MAX_GRADIENT_NORM / norm
                gradient += penalty.smooth_gradient(parameters)
                decayed_rates = rates * (1 - index / count / (state.last_epoch - epoch))
                direction, step, optimizer = rule(optimizer, gradient, decayed_rates, epsilon)
                parameters, loss = parameters - step * direction, loss + value
                if settings.l1_ratio:
                    parameters = penalty.prox(parameters, step)
        arrays = np.broadcast_arrays(parameters, optimizer.mean, optimizer.squares)
        result = np.stack(arrays).astype(np.float32)
        result[np.abs(result) < 1e-25] = 0  # before they decay into slow subnormal numbers
        return np.array([weight, loss, weight * optimizer.steps]), result * np.float32(weight)

    def _validation_totals(self, parameters: Array, blocks: Iterable[Batch]) -> Array:
        """Return the validation rows' weight and their weighted sum of losses."""
        totals = np.zeros(2)
        for block in blocks:
            rows = np.flatnonzero(block.is_held_out)
            for tile in tile_slices(len(rows), self.network.tile_rows):
                batch = block.take(rows[tile])
                raw = self.network.forward(parameters, batch.x)[0]
                totals += batch.w.sum(), batch.w @ self.loss.terms(batch.y, raw).value
        return totals


def _weighted_average(communicator: Communicator, parameters: Array, weight: float) -> Array:
    sums = communicator.allreduce(np.append(parameters, np.float32(1)) * np.float32(weight))
    return sums[:-1] / sums[-1]


def _as_one_batch(blocks: Iterable[Batch]) -> list[Batch]:
    return [Batch.concatenate(list(blocks))]


def _default_batch_size(network: Network, rows: int) -> int:
    """Return a size that gives small data several steps an epoch, and large data less overhead."""
    if rows < 200_000:
        return min(network.default_batch_size, math.ceil(rows / 32))
    return min(4 * network.default_batch_size, rows // 800)


def train(
    rows: Rows[Batch],
    network: Network,
    initial: Array,
    loss: Loss,
    settings: NetworkSettings,
    dataset: DatasetSize,
    validates: bool,
) -> TrainingState:
    """Train from the `initial` parameters, and return the state after the last epoch."""
    default_size = max(_default_batch_size(network, dataset.rows), dataset.min_batch_size)
    batch_size, epochs = settings.batch_size or default_size, settings.epochs
    max_replicas = max(1, dataset.rows // network.min_replica_rows)
    trainer = _Trainer(network, loss, settings, dataset, batch_size, max_replicas, validates)
    row_seconds = 2e-7 + 1e-10 * network.multiplications_per_row / dataset.min_batch_size
    seconds = epochs * (dataset.rows * row_seconds)
    rounds = epochs * (5 + dataset.nbytes // (8 << 20))  # a shuffle costs as much as several jobs
    loop = Loop(trainer.step, _as_one_batch, dataset.nbytes, seconds, rounds, max_replicas)
    return rows.iterate(loop, TrainingState(initial, RuleState(), epochs, 1.0, epochs))
