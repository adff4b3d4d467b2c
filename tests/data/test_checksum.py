"""This test checks what a block's checksum depends on."""

import numpy as np
from hypothesis import given

from tests.strategies import block_of, forms, seeds, sparse_rows


@given(seeds, forms)
def test_checksum_follows_content_and_keys_but_not_order_or_form(seed, form):
    rng, x, _ = sparse_rows(seed)
    x = np.where(x == 0, 0.0, x)
    x[0] = [1, 2, 3, 4, 5]
    whole, order = block_of(x).checksum(), rng.permutation(60)
    parts = (block_of(form(x)).take(rows).checksum() for rows in (order[:9], order[9:]))
    assert (sum(parts) - whole) % 2**64 == 0
    assert block_of(x[order]).checksum() != whole  # the same rows under other keys
    x[0] = [2, 1, 3, 4, 5]
    assert block_of(x).checksum() != whole
