"""The loop behind gradient boosting and AdaBoost: trees that each depend on those before.

Beside its rows a shard keeps their *standing* after some number of stages. That number is in its
name, so a task that is run again cannot apply a stage twice. A shard that has lost its standing
says so, and is sent all the stages.
"""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.data.rows.base import Loop, Rows, merge
from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.data.rows.shards import Shard
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.binned import BLOCK_ROWS, Binned, enlarged
from sparkml_course.models.trees.core.binning import Bins
from sparkml_course.models.trees.core.growing_tree import Paths
from sparkml_course.models.trees.core.level_wise_grower import Reduce
from sparkml_course.models.trees.core.partitioner import Workpiece
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array

_BLOCK_SCORES = 1 << 20


class Stage(NamedTuple):
    """What it takes to move the rows' scores on by one round."""

    paths: tuple[Paths, ...]  # of each tree
    values: tuple[Array, ...]  # of their nodes
    numbers: tuple[float, ...] = ()  # whatever else the booster needs


class Standing(NamedTuple):
    scores: Array
    terms: tuple[Array, ...]  # what the booster makes payloads of
    sums: Array  # exact ones, which become the next stage's `totals`


class Proposal(NamedTuple):
    stage: Stage
    trees: Trees
    is_last: bool = False


@dataclass(frozen=True)
class Booster(ABC):
    bins: Bins
    settings: TreeSettings
    outputs: int  # scores for each row, and trees in each stage

    @property
    def sum_count(self) -> int:
        """The number of exact sums in a standing."""
        return 3

    def totals_of(self, sums: Array) -> Array:
        """Turn the exact sums over all the rows into the next stage's `totals`."""
        return exact.values_of(sums)

    def reducible_loss(self, held_out_loss: float) -> float:
        """Return how far a mean loss on the held-out rows is above that of perfect predictions."""
        return held_out_loss

    def arranged(self, blocks: Iterable[Binned]) -> Iterator[Binned]:
        """Yield a shard's blocks in the form that it keeps while boosting."""
        return enlarged(min(BLOCK_ROWS, _BLOCK_SCORES // self.outputs), blocks)

    @abstractmethod
    def start(self, block: Binned) -> Array: ...

    @abstractmethod
    def advance(self, piece: Workpiece, scores: Array, stage: Stage) -> Array: ...

    @abstractmethod
    def stand(self, block: Binned, scores: Array) -> Standing: ...

    @abstractmethod
    def payload(
        self, block: Binned, standing: Standing, totals: Array, step: int, tree: int
    ) -> Array: ...

    @abstractmethod
    def propose(
        self, reduce: Reduce, communicator: Communicator, totals: Array, step: int
    ) -> Proposal | None:
        """None ends the fit."""

    @abstractmethod
    def losses(self, totals: Array, stage: Stage | None) -> tuple[float, float]:
        """On the training rows, and on those held out, which is NaN if there are none."""


@dataclass(frozen=True)
class Course:
    """The state of the loop."""

    max_steps: int
    totals: Array | None = None  # None before the first look at the rows
    stages: tuple[Stage, ...] = ()
    trees: tuple[Trees, ...] = ()
    losses: tuple[float, ...] = ()  # before the first stage, and after each
    held_out_losses: tuple[float, ...] = ()
    best_step: int = 0
    is_done: bool = False

    @property
    def progress(self) -> tuple[int, int, float]:
        return len(self.stages), self.max_steps, self.losses[-1] if self.losses else math.nan


def run_stages(binned: Rows[Binned], booster: Booster, rows: int) -> Course:
    """`rows` counts those held out too."""
    bins, settings, outputs = booster.bins, booster.settings, booster.outputs
    leaves = min(settings.max_leaves, 2 ** min(settings.max_depth, 20), rows)
    nanoseconds = rows * (3 * bins.entries_per_row + 60) + leaves * (8 * bins.cells + 50_000)
    loop = Loop(
        partial(_step, booster, uuid.uuid4().hex),
        booster.arranged,
        nbytes=int(rows * (bins.row_bytes + 8 + 84 * outputs)),
        seconds=settings.trees * outputs * nanoseconds / 1e9,
        rounds=settings.trees * (min(settings.max_depth, 10) + 1),
    )
    return binned.iterate(loop, Course(settings.trees))


def _step(booster: Booster, name: str, rows: Rows[Binned], course: Course) -> Course:
    step, settings, stage, is_last = len(course.stages), booster.settings, None, False
    visits = _Visits(rows, _Visit(booster, name, step, course.totals), course.stages)
    if course.totals is not None:
        proposal = booster.propose(visits.reduce_pieces, rows.communicator, course.totals, step)
        if proposal is None:
            return replace(course, is_done=True)
        stage, trees, is_last = proposal
        course = replace(course, stages=(*course.stages, stage), trees=(*course.trees, trees))
        step += 1
    totals = booster.totals_of(rows.communicator.allreduce(visits.settle(stage)))
    if not np.isfinite(totals).all():
        raise InputError("The loss is too large for a double. Rescale the label or lower stepSize.")
    loss, held_out = booster.losses(totals, stage)
    held_out_losses, best = course.held_out_losses, step
    if not math.isnan(held_out):
        held_out_losses += (held_out,)
        record = held_out_losses[course.best_step]
        required = settings.tolerance * abs(booster.reducible_loss(record))
        best = step if held_out < record - required else course.best_step
    return replace(
        course,
        totals=totals,
        losses=(*course.losses, loss),
        held_out_losses=held_out_losses,
        best_step=best,
        is_done=is_last or step >= settings.trees or step - best >= settings.patience,
    )


class _Stale(Exception):
    pass


@dataclass(frozen=True)
class _Answer:
    value: Any  # None if any shard was stale

    def __add__(self, other: _Answer) -> _Answer:
        is_stale = self.value is None or other.value is None
        return _Answer(None if is_stale else self.value + other.value)


@dataclass(frozen=True)
class _Visit:
    """What runs on a shard."""

    booster: Booster
    name: str
    step: int
    totals: Array | None
    history: tuple[Stage, ...] | None = None

    def answer(self, task: Callable[[_Visit, Shard[Binned]], Any], shard: Shard[Binned]) -> _Answer:
        try:
            return _Answer(task(self, shard))
        except _Stale:
            return _Answer(None)

    def _replayed(self, block: Binned) -> Standing:
        scores = self.booster.start(block)
        piece = Workpiece(block, self.booster.bins, np.empty, remembers=False)
        for stage in self.history or ():
            scores = self.booster.advance(piece, scores, stage)
        return self.booster.stand(block, scores)

    def _standings(self, shard: Shard[Binned]) -> Iterable[tuple[Binned, Standing]]:
        if (kept := shard.scratch.find(f"{self.name}-{self.step}")) is not None:
            return zip(shard, kept, strict=True)
        if self.history is None and self.step:
            raise _Stale
        return ((block, self._replayed(block)) for block in shard)

    def pieces(self, shard: Shard[Binned]) -> Iterable[Workpiece]:
        booster, scratch = self.booster, shard.scratch

        def make() -> Iterator[Workpiece]:
            assert self.totals is not None
            for block, standing in self._standings(shard):
                payload = partial(booster.payload, block, standing, self.totals, self.step)
                yield Workpiece(block, booster.bins, payload, scratch.is_in_memory, standing.scores)

        return scratch.keep(f"{self.name}-pieces", make) if scratch.is_in_memory else make()

    def settle(self, stage: Stage | None, shard: Shard[Binned]) -> Array:
        """Keep the standings after `stage`, or without one the first."""
        booster, scratch, step = self.booster, shard.scratch, self.step + (stage is not None)

        def make() -> Iterable[Standing]:
            if stage is None:
                return map(self._replayed, shard)
            return (
                booster.stand(piece.block, booster.advance(piece, piece.scores, stage))
                for piece in self.pieces(shard)
            )

        sums = merge(standing.sums for standing in scratch.keep(f"{self.name}-{step}", make))
        scratch.drop(f"{self.name}-{step - 1}")
        scratch.drop(f"{self.name}-pieces")
        return sums


class _Visits:
    """Sends the history only once a shard has asked for it."""

    def __init__(self, rows: Rows[Binned], visit: _Visit, history: tuple[Stage, ...]) -> None:
        self._rows, self._visit, self._history = rows, visit, history

    def _reduce(self, task: Callable[[_Visit, Shard[Binned]], Any], size: int) -> Any:
        while (value := self._rows.reduce(partial(self._visit.answer, task), size).value) is None:
            self._visit = replace(self._visit, history=self._history)
        return value

    def reduce_pieces(self, task: Callable[[Iterable[Workpiece]], Any], size: int) -> Any:
        return self._reduce(partial(_on_pieces, task), size)

    def settle(self, stage: Stage | None) -> Array:
        size = exact.new_sums(self._visit.booster.sum_count).nbytes
        return self._reduce(partial(_settle, stage), size)


def _on_pieces(
    task: Callable[[Iterable[Workpiece]], Any], visit: _Visit, shard: Shard[Binned]
) -> Any:
    return task(visit.pieces(shard))


def _settle(stage: Stage | None, visit: _Visit, shard: Shard[Binned]) -> Array:
    return visit.settle(stage, shard)
