"""This is the shards' side of boosting on samples: the pass that checks trees and draws rows.

A row is drawn with a probability that grows with its gradient, as in minimal variance sampling, and
then stands for one over that many rows. Every sum over the sample thus estimates the same sum over
all the rows. A row's draw is a hash of its key, so the sample does not depend on the shards.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparkml_course.data.rows.base import Additive
from sparkml_course.data.rows.shards import Shard
from sparkml_course.models.trees.core.binned import BinnedBlock, ScoredBlock
from sparkml_course.models.trees.core.boosting import rounds
from sparkml_course.models.trees.core.boosting.binned_trees import BinnedTrees
from sparkml_course.models.trees.core.boosting.distributed import GradientBooster
from sparkml_course.models.trees.core.boosting.rounds import FIRST_GROUP, RowValues
from sparkml_course.models.trees.core.targets import row_draw
from sparkml_course.numerics import exact
from sparkml_course.numerics.jit import jit_no_alloc
from sparkml_course.numerics.matrices import Array, ratio

# These shares of a sample are drawn by hessian, by gradient and uniformly. Gradients change while a
# sample is in use, so a row whose gradient is small now must still have a chance.
_HESSIAN_SHARE, _GRADIENT_SHARE, _UNIFORM_SHARE = 0.15, 0.75, 0.1
_MAX_COPIES = 1 << 30


class Sampler(NamedTuple):
    """A sampler holds what turns a row's gradients and hessians into its probability."""

    key: int
    size: int  # about how many rows it draws
    uniform: float  # the probability that every row has at least
    per_hessian: float  # what each unit of a row's weighted hessians adds to that
    per_gradient: float

    @classmethod
    def of(cls, key: int, size: int, rows: int, sums: Array, summed_rows: int) -> Sampler:
        """Return a sampler that draws about `size` of the `rows`.

        `sums` are exact sums over `summed_rows` rows, which may be those of an earlier sample.
        """
        # A row is drawn at most once, so outliers must not use up the sample.
        parts = min(size, summed_rows) / 8
        indices = FIRST_GROUP + rounds.HESSIANS, FIRST_GROUP + rounds.GRADIENTS
        totals = np.array([exact.winsorized_sum(sums[index].copy(), parts) for index in indices])
        rates = ratio(np.array([_HESSIAN_SHARE, _GRADIENT_SHARE]) * size, totals)
        return cls(key, size, _UNIFORM_SHARE * size / rows, *rates.tolist())

    def draw(self, block: BinnedBlock, rows: RowValues) -> ScoredBlock:
        """Return the training rows of a block that are drawn, given their gradients."""
        copies = np.empty(len(block), np.int32)
        _draw_copies(self, rows, copies)
        drawn = np.flatnonzero(copies)
        return ScoredBlock.of(block.take(drawn), rows.scores[drawn], copies[drawn])


@jit_no_alloc
def _draw_copies(sampler: Sampler, rows: RowValues, copies: Array) -> None:
    for row in range(len(copies)):
        rate = 0.0
        for output in range(len(rows.gradients)):
            rate += sampler.per_hessian * rows.hessians[output, row]
            rate += sampler.per_gradient * abs(rows.gradients[output, row])
        # The probability is rounded to one over a whole number, so that counts of rows stay whole.
        probability = sampler.uniform + rows.w[row] * rate
        count = np.int64(min(max(1 / probability + 0.5, 1.0), _MAX_COPIES))
        is_drawn = row_draw(rows.key[row], sampler.key) * np.float64(count) <= 2.0**63
        copies[row] = count * is_drawn * rows.copies[row]


@dataclass(frozen=True)
class Scores:
    """This finds a shard's scores after the trees that have been kept, or computes them again."""

    booster: GradientBooster
    name: str  # in the shard's scratch; it is never used for other trees
    # The trees are read only if the scores are lost. The earlier ones have been broadcast.
    shared_trees: tuple[Callable[[], Sequence[BinnedTrees]], ...]
    latest_trees: tuple[BinnedTrees, ...]

    def of(self, shard: Shard[BinnedBlock]) -> Iterator[tuple[BinnedBlock, Array]]:
        """Yield each block with a copy of its scores."""
        for block, kept in zip(shard, shard.scratch.find(self.name) or repeat(None), strict=False):
            yield block, self._rebuild(block) if kept is None else kept.copy()

    def _rebuild(self, block: BinnedBlock) -> Array:
        scores = self.booster.initial_scores(block)
        for part in chain(*(get() for get in self.shared_trees), self.latest_trees):
            part.add_to_scores(block, self.booster.bins, scores, range(len(part.step_sizes)))
        return scores

    def sample(self, sampler: Sampler | None, shard: Shard[BinnedBlock]) -> Shard[ScoredBlock]:
        """Return a view of the rows that `sampler` draws, or of all of them, with their scores."""

        def blocks() -> Iterator[ScoredBlock]:
            for block, scores in self.of(shard):
                if sampler is None:
                    yield ScoredBlock.of(block, scores, np.ones(len(block), np.int32))
                else:
                    cache = self.booster.build_cache(block, scores)
                    yield sampler.draw(block, RowValues.of(block, scores, cache.terms))

        return Shard(blocks(), shard.scratch)


def split_held_out(blocks: Iterable[BinnedBlock]) -> Iterator[BinnedBlock]:
    """Yield blocks that each hold only training rows, or only rows that are held out."""
    for block in blocks:
        if block.is_held_out.any():
            yield block.take(np.flatnonzero(block.is_held_out))
            block = block.take(np.flatnonzero(~block.is_held_out))
        yield block


@dataclass(frozen=True)
class CheckResult(Additive):
    """A check's result holds exact sums, as sparse matrices since most counters are zero."""

    sums: sparse.csr_array  # after the last round
    round_sums: sparse.csr_array  # the weights and losses after each round
    sample_rows: int
    sample: list[BinnedBlock]  # which lacks some of its rows if they were too many to send


@dataclass(frozen=True)
class Check:
    """This task adds new trees to a shard's scores, sums its losses and draws the next sample.

    The held-out loss is computed after every round. The training loss, which costs more than the
    trees do, is computed only after the last, and after `extra_round`.
    """

    before: Scores
    name: str  # under which the new scores are cached
    obsolete: str  # the name of scores that are needed no longer
    trees: Sequence[BinnedTrees]
    extra_round: int
    sampler: Sampler | None
    # A shard's sample is sent up to this many rows, plus this many for each row that it has read.
    max_rows: tuple[float, float]

    def __call__(self, shard: Shard[BinnedBlock]) -> CheckResult:
        booster, drawn, read = self.before.booster, 0, 0
        sample: list[BinnedBlock] = []
        count = sum(len(part.step_sizes) for part in self.trees) // booster.outputs
        sums, round_sums = booster.new_sums(), exact.new_sums(FIRST_GROUP * (count + 1))

        def update() -> Iterator[Array]:
            nonlocal drawn, read
            for block, scores in self.before.of(shard):
                rows = RowValues.of(block, scores)
                self._add_rounds(block, rows, count, round_sums.reshape(count + 1, FIRST_GROUP, -1))
                rounds.add_terms(booster.config, rows, 0, len(block), sums)
                if self.sampler is not None:
                    part = self.sampler.draw(block, rows)
                    drawn, read = drawn + len(part), read + len(block)
                    if drawn <= self.max_rows[0] + self.max_rows[1] * read:
                        sample.append(part)
                yield scores

        updates = update()
        deque(shard.scratch.cache(self.name, lambda: updates), maxlen=0)
        deque(updates, maxlen=0)  # an earlier attempt at this task may have cached the scores
        shard.scratch.drop(self.obsolete)
        round_sums[-FIRST_GROUP:] = sums[:FIRST_GROUP]
        return CheckResult(sparse.csr_array(sums), sparse.csr_array(round_sums), drawn, sample)

    def _add_rounds(self, block: BinnedBlock, rows: RowValues, count: int, sums: Array) -> None:
        """Add the `count` rounds to a block's scores, and sum the wanted losses on the way."""
        booster, done = self.before.booster, 0
        stops = range(1, count) if block.is_held_out.any() else [self.extra_round]
        for stop in (*(stop for stop in stops if 0 < stop < count), count):
            first, end = done * booster.outputs, stop * booster.outputs
            for part in self.trees:
                own = range(max(first, 0), min(end, len(part.step_sizes)))
                if own:
                    part.add_to_scores(block, booster.bins, rows.scores, own)
                first, end = first - len(part.step_sizes), end - len(part.step_sizes)
            if (done := stop) < count:
                rounds.add_terms(booster.config, rows, 0, len(block), sums[stop])
