"""This module keeps a uniform sample of the rows, of bounded size, that merges across shards."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.numerics.hashing import uniform

# Any constant will do, as long as draws made with a user's seed do not follow it.
_SEED = 0x5A3B1E


@dataclass(frozen=True)
class Sample:
    """A sample holds exactly the rows whose draw is below `rate`; at a rate of one, all of them.

    A row's draw is a hash of its key, so a sample at a given rate does not depend on partitioning.
    """

    blocks: tuple[RawBlock, ...] = ()
    rate: float = 1.0
    nbytes: int = 0

    def __add__(self, other: Sample) -> Sample:
        rate = min(self.rate, other.rate)
        left, right = self.thinned(rate), other.thinned(rate)
        return Sample(left.blocks + right.blocks, rate, left.nbytes + right.nbytes)

    def offer(self, block: RawBlock, budget: int) -> Sample:
        """Return the sample with a block's rows added at the current rate.

        It may grow to twice `budget` bytes before it is thinned, so that it is seldom copied.
        """
        grown = self + Sample((block,), 1.0, block.nbytes)
        return grown.limited_to(budget) if grown.nbytes > 2 * budget else grown

    def limited_to(self, budget: int) -> Sample:
        """Return the sample, thinned to about `budget` bytes if it is larger."""
        return self.thinned(self.rate * budget / self.nbytes) if self.nbytes > budget else self

    def first(self, count: int) -> list[RawBlock]:
        """Return the `count` rows with weight that have the lowest draws.

        They are the same rows at any larger rate.
        """
        draws = [np.where(block.w > 0, uniform(block.key, _SEED), np.inf) for block in self.blocks]
        pooled = np.concatenate([*draws, np.empty(0)])
        is_chosen = np.zeros(len(pooled), bool)
        is_chosen[np.argsort(pooled, kind="stable")[:count]] = True
        chosen = np.split(is_chosen & (pooled < np.inf), np.cumsum([len(d) for d in draws])[:-1])
        pairs = zip(self.blocks, chosen, strict=False)
        return [block.take(np.flatnonzero(rows)) for block, rows in pairs if rows.any()]

    def thinned(self, rate: float) -> Sample:
        """Return the sample at a lower rate, or unchanged if `rate` is not lower."""
        if rate >= self.rate:
            return self
        chosen = [np.flatnonzero(uniform(block.key, _SEED) < rate) for block in self.blocks]
        pairs = zip(self.blocks, chosen, strict=True)
        blocks = tuple(block.take(rows) for block, rows in pairs if len(rows))
        return Sample(blocks, rate, sum(block.nbytes for block in blocks))
