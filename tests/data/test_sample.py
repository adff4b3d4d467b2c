"""This test checks the sample that shards merge."""

import numpy as np
import pytest

from sparkml_course.data.sample import Sample
from tests.strategies import block_of


def test_sample_stays_in_budget_and_is_even_across_unequal_shards():
    def sample(first, blocks):
        kept = Sample()
        for start in range(first, first + 1000 * blocks, 1000):
            kept = kept.offer(block_of(np.ones((1000, 1)), start), 64_000)
            assert kept.nbytes <= 2 * 64_000
        return kept

    merged = (sample(0, 10) + sample(10_000, 90)).limited_to(64_000)
    keys = np.concatenate([block.key for block in merged.blocks])
    assert len(keys) == pytest.approx(2000, rel=0.1)
    assert (keys < 10_000).mean() == pytest.approx(0.1, abs=0.02)
