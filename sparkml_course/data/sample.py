"""A uniform sample of bounded size that merges across shards."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.numerics.hashing import uniform

# Any constant will do, as long as draws made with a user's seed do not follow it.
_SEED = 0x5A3B1E


@dataclass(frozen=True)
class Sample:
    """Exactly the rows whose draw is below `rate`; at a rate of one, all the rows."""

    blocks: tuple[RawBlock, ...] = ()
    rate: float = 1.0
    nbytes: int = 0

    def __add__(self, other: Sample) -> Sample:
        rate = min(self.rate, other.rate)
        mine, theirs = self.thinned(rate), other.thinned(rate)
        return Sample(mine.blocks + theirs.blocks, rate, mine.nbytes + theirs.nbytes)

    def offer(self, block: RawBlock, budget: int) -> Sample:
        """Add a block's share. The sample may double the budget, so that it is seldom copied."""
        grown = self + Sample((block,), 1.0, block.nbytes)
        return grown.within(budget) if grown.nbytes > 2 * budget else grown

    def within(self, budget: int) -> Sample:
        return self.thinned(self.rate * budget / self.nbytes) if self.nbytes > budget else self

    def first(self, count: int) -> list[RawBlock]:
        """Return the `count` rows with weight and the lowest draws: the same at any larger rate."""
        draws = [np.where(block.w > 0, uniform(block.key, _SEED), np.inf) for block in self.blocks]
        pooled = np.concatenate([*draws, np.empty(0)])
        is_chosen = np.zeros(len(pooled), bool)
        is_chosen[np.argsort(pooled, kind="stable")[:count]] = True
        chosen = np.split(is_chosen & (pooled < np.inf), np.cumsum([len(d) for d in draws])[:-1])
        pairs = zip(self.blocks, chosen, strict=False)
        return [block.take(np.flatnonzero(rows)) for block, rows in pairs if rows.any()]

    def thinned(self, rate: float) -> Sample:
        """Return the sample at a lower rate, or as it is."""
        if rate >= self.rate:
            return self
        chosen = (
            (block, np.flatnonzero(uniform(block.key, _SEED) < rate)) for block in self.blocks
        )
        blocks = tuple(block.take(rows) for block, rows in chosen if len(rows))
        return Sample(blocks, rate, sum(block.nbytes for block in blocks))
