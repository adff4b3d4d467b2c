"""Train a network on all the shards: replicas take local steps and are averaged.

Rows go to replicas by their keys, so the replicas are alike however the partitions are sorted. In
a team they keep their rows and are averaged several times an epoch; on jobs the rows are shuffled
to them in every epoch, and they are averaged at its end.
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
from sparkml_course.models.neural.core.batches import Examples, Perturbations, batch_gradient
from sparkml_course.models.neural.core.network import Network
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim import update_rules
from sparkml_course.optim.losses import Loss
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.update_rules import RuleState

_EPSILON = 1e-8
# Each rule, and what turns a learning rate into the step that it takes.
OPTIMIZERS: dict[str, tuple[update_rules.Rule, float]] = {
    "adam": (update_rules.adam, (1 - update_rules.MOMENTUM) / (2 * _EPSILON)),
    "rmsprop": (update_rules.rmsprop, 1 / (2 * _EPSILON)),
    "adagrad": (update_rules.adagrad, 1 / (2 * _EPSILON)),
    "nesterov": (update_rules.nesterov, 3.0),
    "momentum": (update_rules.momentum, 3.0),
    "sgd": (update_rules.plain, 10.0),
}

REPLICA_BYTES = 512 << 20
_STEPS_BETWEEN_AVERAGES = 40
_LONGEST_GRADIENT = 5.0
_USUAL_DECAY = 0.3  # beside the loss of all the rows together


@dataclass(frozen=True)
class NetworkSettings:
    optimizer: str = "adam"
    step_size: float = 0.1
    batch_rows: int | None = None
    epochs: int = 100
    strength: float | None = None  # of the penalty
    l1_share: float = 0.0
    perturbations: Perturbations = field(default_factory=Perturbations)
    held_out_fraction: float = 0.0
    patience: int = 10
    tolerance: float = 1e-3
    seed: int = 0


class Census(NamedTuple):
    """Of the rows that train."""

    rows: int
    values: int  # stored in their inputs
    min_batch_rows: int


@dataclass(frozen=True)
class Course:
    parameters: Array
    rule_state: RuleState
    max_epochs: int
    # The learning rate falls in a straight line, from `pace` to zero at `last_epoch`.
    pace: float
    last_epoch: int
    losses: tuple[float, ...] = ()
    held_out_losses: tuple[float, ...] = ()
    best: Array | None = None  # by the held-out rows

    @property
    def is_done(self) -> bool:
        return len(self.losses) >= self.last_epoch

    @property
    def progress(self) -> tuple[int, int, float]:
        return len(self.losses), self.max_epochs, self.losses[-1] if self.losses else math.nan


@dataclass(frozen=True)
class _Trainer:
    network: Network
    loss: Loss
    settings: NetworkSettings
    census: Census
    batch_rows: int
    is_judged: bool

    def step(self, rows: Rows[Examples], course: Course) -> Course:
        communicator, size = rows.communicator, self.network.size
        replicas = min(rows.slots, _max_replicas(self.network, self.census))
        if rows.execution != "local":
            replicas = max(replicas, math.ceil(_bytes(self.census) / REPLICA_BYTES))
        work = partial(self._epoch, communicator, replace(course, best=None))
        arrivals = rows.shuffle(
            partial(partition_blocks, replicas), work, replicas, 12 * size * replicas
        )
        weight, loss, steps = communicator.allreduce(merge(totals for totals, _ in arrivals))
        parameters, mean, squares = (
            communicator.allreduce(merge(a for _, a in arrivals)) / weight
        ).astype(np.float32)
        if not (np.isfinite(loss) and np.isfinite(parameters).all()):
            raise InputError("Training diverged. Lower stepSize.")
        epoch = len(course.losses) + 1
        course = replace(
            course,
            parameters=parameters,
            rule_state=RuleState(round(steps / weight), mean, squares),
            pace=course.pace * (1 - 1 / (course.last_epoch - epoch + 1)),
            losses=(*course.losses, float(loss / weight)),
        )
        if self.is_judged:
            weight, loss = communicator.allreduce(rows.reduce(partial(self._judge, parameters)))
            is_best = loss / weight < min(course.held_out_losses, default=np.inf)
            history = (*course.held_out_losses, float(loss / weight))
            course = replace(
                course, held_out_losses=history, best=parameters if is_best else course.best
            )
        if self._has_stalled(course.held_out_losses or course.losses):
            course = replace(course, last_epoch=min(course.last_epoch, epoch + max(2, epoch // 4)))
        return course

    def _has_stalled(self, losses: tuple[float, ...]) -> bool:
        before, since = losses[: -self.settings.patience], losses[-self.settings.patience :]
        return bool(before) and min(before) - min(since) <= self.settings.tolerance * losses[0]

    def _epoch(
        self, communicator: Communicator, course: Course, replica: int, parts: list[Examples]
    ) -> tuple[Array, Array]:
        """The weight, the loss and the weighted step count; and the weighted state."""
        settings, examples, epoch = self.settings, Examples.joined(parts), len(course.losses)
        rng = np.random.default_rng([settings.seed % 2**64, epoch, replica, communicator.rank])
        order = np.flatnonzero(~examples.is_held_out)
        order = order[np.argsort(uniform(examples.key[order], settings.seed + epoch + 1))]
        count = math.ceil(len(order) / self.batch_rows)
        batches = np.array_split(order, count) if count else []
        weight = float(examples.w[order].sum())
        rule, unit = OPTIMIZERS[settings.optimizer]
        rates = self.network.step_scales() * np.float32(unit * settings.step_size * course.pace)
        strength = (
            _USUAL_DECAY / self.census.rows if settings.strength is None else settings.strength
        )
        penalised = self.network.is_penalised() * np.float32(strength)
        penalty = Penalty(penalised * settings.l1_share, penalised * (1 - settings.l1_share))
        point = course.parameters
        state = course.rule_state
        loss = 0.0
        usual = np.array(_EPSILON, np.float32)
        meetings = math.ceil(
            self.census.rows / communicator.size / self.batch_rows / _STEPS_BETWEEN_AVERAGES
        )
        for meeting, numbers in enumerate(np.array_split(np.arange(count), meetings)):
            if meeting and communicator.size > 1:
                both = communicator.allreduce(np.append(point, np.float32(1)) * np.float32(weight))
                point = both[:-1] / both[-1]
            for number in numbers.tolist():
                batch = examples.take(batches[number])
                value, gradient = batch_gradient(
                    self.network, self.loss, settings.perturbations, point, batch, rng
                )
                if (length := math.sqrt(gradient @ gradient)) > _LONGEST_GRADIENT:
                    gradient *= _LONGEST_GRADIENT / length
                gradient += penalty.smooth_gradient(point)
                slowed = rates * (1 - number / count / (course.last_epoch - epoch))
                direction, step, state = rule(state, gradient, slowed, usual)
                point, loss = point - step * direction, loss + value
                if settings.l1_share:
                    point = penalty.proximal(point, step)
        arrival = np.stack(np.broadcast_arrays(point, state.mean, state.squares)).astype(np.float32)
        arrival[np.abs(arrival) < 1e-25] = 0  # before they decay into slow subnormal numbers
        return np.array([weight, loss, weight * state.steps]), arrival * np.float32(weight)

    def _judge(self, parameters: Array, blocks: Iterable[Examples]) -> Array:
        totals = np.zeros(2)
        for block in blocks:
            rows = np.flatnonzero(block.is_held_out)
            for start in range(0, len(rows), step := self.network.tile_rows):
                part = block.take(rows[start : start + step])
                raw = self.network.forward(parameters, part.x)[0]
                totals += part.w.sum(), part.w @ self.loss.terms(part.y, raw).value
        return totals


def _joined(blocks: Iterable[Examples]) -> list[Examples]:
    return [Examples.joined(list(blocks))]


def _bytes(census: Census) -> int:
    return 4 * census.values + 48 * census.rows


def _max_replicas(network: Network, census: Census) -> int:
    return max(1, census.rows // network.min_replica_rows)


def train(
    rows: Rows[Examples],
    network: Network,
    start: Array,
    loss: Loss,
    settings: NetworkSettings,
    census: Census,
    is_judged: bool,
) -> Course:
    # Small tables need several steps an epoch; large ones can spread a step's overhead.
    usual = (
        min(network.usual_batch_rows, math.ceil(census.rows / 32))
        if census.rows < 200_000
        else min(4 * network.usual_batch_rows, census.rows // 800)
    )
    batch_rows = settings.batch_rows or max(usual, census.min_batch_rows)
    trainer = _Trainer(network, loss, settings, census, batch_rows, is_judged)
    seconds = census.rows * (2e-7 + 1e-10 * network.row_work / census.min_batch_rows)
    loop = Loop(
        trainer.step,
        _joined,
        nbytes=_bytes(census),
        seconds=settings.epochs * seconds,
        rounds=settings.epochs
        * (5 + _bytes(census) // (8 << 20)),  # a shuffle is dearer than a job
        max_members=_max_replicas(network, census),
    )
    return rows.iterate(loop, Course(start, RuleState(), settings.epochs, 1.0, settings.epochs))
