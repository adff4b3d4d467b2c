"""This loop runs the rounds of AdaBoost and of distributed gradient boosting.

A round grows its trees with the level-wise grower, and then takes one pass to update the rows'
scores and add up their loss. The engine runs the loop on the driver, where each pass is a Spark
job, or inside a barrier stage, where every worker runs it on its own rows.

Beside its rows, a shard keeps a *score cache*. The cache's name holds the number of rounds that
it includes, so a task that is run again cannot apply a round twice. A shard that has lost its cache
reports a miss, and is then sent all the rounds so far to rebuild it.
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
from sparkml_course.models.trees.core.binned import BLOCK_ROWS, BinnedBlock, coalesce_blocks
from sparkml_course.models.trees.core.binning import Bins
from sparkml_course.models.trees.core.level_wise_grower import PartitionerTask, Reduce
from sparkml_course.models.trees.core.loss_history import LossHistory, check_finite
from sparkml_course.models.trees.core.partitioner import RowPartitioner
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array

_BLOCK_SCORES = 1 << 20  # the most scores, over all the outputs, in one block


class ScoreCache(NamedTuple):
    """A score cache holds one block's scores after some number of rounds."""

    scores: Array
    terms: tuple[Array, ...]  # what the booster quantises: gradients and hessians, or weights
    sums: Array  # exact sums, which become the next round's `totals`


@dataclass(frozen=True)
class Booster[R](ABC):
    """A booster supplies the arithmetic of one kind of boosting to the loop.

    `R` is a round, which holds what a shard needs to update its rows' scores. `iteration` is the
    index of the current round. `totals` are sums over all the rows under the current scores, as
    `totals_of` gives them.
    """

    bins: Bins
    settings: TreeSettings
    outputs: int  # the number of scores for each row, and of trees in each round

    def new_sums(self) -> Array:
        """Return the zeroed exact sums of a score cache."""
        return exact.new_sums(3)

    def totals_of(self, sums: Array) -> Array:
        """Turn the exact sums over all the rows into the next round's `totals`."""
        return exact.values_of(sums)

    def prepare(self, blocks: Iterable[BinnedBlock]) -> Iterator[BinnedBlock]:
        """Yield a shard's blocks in the form that it keeps while boosting."""
        return coalesce_blocks(blocks, min(BLOCK_ROWS, _BLOCK_SCORES // self.outputs))

    @abstractmethod
    def initial_scores(self, block: BinnedBlock) -> Array:
        """Return the rows' scores before the first round."""

    @abstractmethod
    def update_scores(self, partitioner: RowPartitioner, scores: Array, round_: R) -> Array:
        """Return the rows' scores after one more round, leaving `scores` as they are."""

    @abstractmethod
    def build_cache(self, block: BinnedBlock, scores: Array) -> ScoreCache:
        """Return the scores with what the next round needs to know of them."""

    @abstractmethod
    def quantize(
        self, block: BinnedBlock, cache: ScoreCache, totals: Array, iteration: int, output: int
    ) -> Array:
        """Return the quantised statistics to which one output's tree is fitted, rows x channels."""

    @abstractmethod
    def fit_round(
        self, reduce: Reduce, communicator: Communicator, totals: Array, iteration: int
    ) -> tuple[R, bool] | None:
        """Grow the next round, and return it with whether it is the last.

        None ends the fit without this round.
        """

    @abstractmethod
    def mean_losses(self, totals: Array, round_: R | None) -> tuple[float, float]:
        """Return the training loss and the held-out loss, which is NaN if no row is held out."""


@dataclass(frozen=True)
class TrainingState[R]:
    """The training state holds all that the loop has learnt, so a fit can resume from it."""

    max_rounds: int  # of the whole fit, of which this loop may be only a part
    history: LossHistory
    rounds: tuple[R, ...] = ()
    sums: Array | None = None  # the exact sums over all the rows; None before the first pass
    is_done: bool = False

    @property
    def progress(self) -> tuple[int, int, float]:
        """Return the rounds done, the most that there may be, and the latest loss."""
        return self.history.rounds, self.max_rounds, (math.nan, *self.history.training[-1:])[-1]


def run_boosting[R](
    binned: Rows[BinnedBlock], booster: Booster[R], rows: int, history: LossHistory
) -> TrainingState[R]:
    """Run rounds until `history` is done. The number of `rows` gives the engine's estimates."""
    rounds = history.end - history.rounds
    bins, settings, outputs = booster.bins, booster.settings, booster.outputs
    leaves = min(settings.max_leaves, 2 ** min(settings.max_depth, 20), rows)
    nanoseconds = rows * (3 * bins.entries_per_row + 60) + leaves * (8 * bins.cells + 50_000)
    loop = Loop(
        partial(_step, booster, uuid.uuid4().hex),
        booster.prepare,
        nbytes=int(rows * (bins.row_bytes + 8 + 84 * outputs)),
        seconds=rounds * outputs * nanoseconds / 1e9,
        rounds=rounds * (min(settings.max_depth, 10) + 1),
    )
    return binned.iterate(loop, TrainingState(settings.trees, history))


def _step(
    booster: Booster, name: str, rows: Rows[BinnedBlock], state: TrainingState
) -> TrainingState:
    """Run one round and record its losses. The first call only computes the initial scores."""
    history, round_, is_last = state.history, None, False
    totals = None if state.sums is None else booster.totals_of(state.sums.copy())
    scores = _ShardScores(booster, name, history.rounds, totals, None if state.rounds else ())
    runner = _PassRunner(rows, scores, state.rounds)
    if totals is not None:
        result = booster.fit_round(runner.reduce, rows.communicator, totals, history.rounds)
        if result is None:
            return replace(state, is_done=True)
        round_, is_last = result
        state = replace(state, rounds=(*state.rounds, round_))
    sums = runner.run(partial(_update_caches, round_), booster.new_sums().nbytes)
    sums = rows.communicator.allreduce(sums)
    check_finite(totals := booster.totals_of(sums))
    if round_ is not None or not history.training:
        history = history.extended([booster.mean_losses(totals, round_)])
    return replace(state, history=history, sums=sums, is_done=is_last or history.is_done)


class _CacheMiss(Exception):
    """A shard has lost its score cache, and was not sent the rounds from which to rebuild it."""


@dataclass(frozen=True)
class _ShardResult:
    """A shard's result merges like its value, which is None if any shard had a cache miss."""

    value: Any

    def __add__(self, other: _ShardResult) -> _ShardResult:
        has_miss = self.value is None or other.value is None
        return _ShardResult(None if has_miss else self.value + other.value)


type _ShardTask = Callable[[_ShardScores, Shard[BinnedBlock]], Any]


@dataclass(frozen=True)
class _ShardScores:
    """This is sent with every task of a round, to find or rebuild the shard's score caches."""

    booster: Booster
    name: str  # of the fit, with which the names in a shard's scratch begin
    iteration: int
    totals: Array | None
    rounds: tuple[Any, ...] | None  # those of this run; None while they are not sent

    def run(self, task: _ShardTask, shard: Shard[BinnedBlock]) -> _ShardResult:
        """Run a task, and report a cache miss as a result so that Spark does not retry it."""
        try:
            return _ShardResult(task(self, shard))
        except _CacheMiss:
            return _ShardResult(None)

    def rebuild(self, block: BinnedBlock) -> ScoreCache:
        """Compute a block's cache from its initial scores and every round in `rounds`."""
        scores = self.booster.initial_scores(block)
        partitioner = RowPartitioner(block, self.booster.bins, np.empty, keeps_state=False)
        for round_ in self.rounds or ():
            scores = self.booster.update_scores(partitioner, scores, round_)
        return self.booster.build_cache(block, scores)

    def _caches(self, shard: Shard[BinnedBlock]) -> Iterable[tuple[BinnedBlock, ScoreCache]]:
        if (kept := shard.scratch.find(f"{self.name}-{self.iteration}")) is not None:
            return zip(shard, kept, strict=True)
        if self.rounds is None:
            raise _CacheMiss
        return ((block, self.rebuild(block)) for block in shard)

    def partitioners(self, shard: Shard[BinnedBlock]) -> Iterable[RowPartitioner]:
        """Return a partitioner for each block. In memory, they are kept until the round ends."""
        booster, in_memory = self.booster, shard.scratch.is_in_memory

        def make() -> Iterator[RowPartitioner]:
            assert self.totals is not None
            for block, cache in self._caches(shard):
                quantize = partial(booster.quantize, block, cache, self.totals, self.iteration)
                yield RowPartitioner(block, booster.bins, quantize, in_memory, cache.scores)

        return shard.scratch.cache(f"{self.name}-partitioners", make) if in_memory else make()


class _PassRunner:
    """A pass runner sends tasks to the shards, with the earlier rounds only after a cache miss."""

    def __init__(
        self, rows: Rows[BinnedBlock], scores: _ShardScores, rounds: tuple[Any, ...]
    ) -> None:
        self._rows, self._scores, self._rounds = rows, scores, rounds

    def run(self, task: _ShardTask, size: int) -> Any:
        """Run a task on every shard and merge the results, repeating the pass after a miss."""
        while (value := self._rows.reduce(partial(self._scores.run, task), size).value) is None:
            self._scores = replace(self._scores, rounds=self._rounds)
        return value

    def reduce(self, task: PartitionerTask, size: int) -> Any:
        """Do as `run` does, for a task that takes a shard's partitioners."""
        return self.run(partial(_on_partitioners, task), size)


def _on_partitioners(task: PartitionerTask, scores: _ShardScores, shard: Shard[BinnedBlock]) -> Any:
    return task(scores.partitioners(shard))


def _update_caches(round_: Any, scores: _ShardScores, shard: Shard[BinnedBlock]) -> Array:
    """Store a shard's score caches after `round_`, or its first ones, and return their sums."""
    booster, scratch, done = scores.booster, shard.scratch, scores.iteration + (round_ is not None)

    def make() -> Iterable[ScoreCache]:
        if round_ is None:
            return map(scores.rebuild, shard)
        return (
            booster.build_cache(each.block, booster.update_scores(each, each.scores, round_))
            for each in scores.partitioners(shard)
        )

    sums = merge(cache.sums for cache in scratch.cache(f"{scores.name}-{done}", make))
    scratch.drop(f"{scores.name}-{done - 1}")
    scratch.drop(f"{scores.name}-partitioners")
    return sums
