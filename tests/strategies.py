"""This module holds the Hypothesis strategies and random arrays that several tests share."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from sparkml_course.data.columns.raw import RawBlock, RawFeatures

seeds = st.integers(0, 2**32 - 1)
forms = st.sampled_from([np.ascontiguousarray, sparse.csr_array])


def sparse_rows(seed, rows=60, width=5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width)) * (rng.random((rows, width)) < 0.5)
    return rng, x, rng.random(rows) * (rng.random(rows) < 0.9)


def block_of(x, first=0):
    keys = np.arange(first, first + x.shape[0], dtype=np.uint64)
    return RawBlock(RawFeatures(x), np.zeros((len(keys), 1)), np.ones(len(keys)), keys)
