"""Features that are made from a row alone, with nothing learnt: products, and hashed words."""

import zlib
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sparkml_course.data.columns.raw import Categorical
from sparkml_course.data.statistics import MAX_FEATURES
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Matrix
from sparkml_course.transformers.core.polynomial import Polynomial


@cache
def polynomial(width: int, degree: int, interaction_only: bool) -> Polynomial:
    terms = Polynomial(width, degree, interaction_only)
    if terms.term_count() > MAX_FEATURES:
        raise InputError(
            f"Degree {degree} of {width:,} features makes {terms.term_count():,} terms, more "
            f"than the {MAX_FEATURES:,} allowed. Lower the degree or use fewer features."
        )
    return terms


def hashed_words(texts: Categorical, width: int) -> Matrix:
    """Counts by the CRC-32 of each word in lower case. Saved models depend on every step here."""
    levels = pc.utf8_lower(pc.utf8_normalize(texts.levels, "NFKC"))
    # Scripts without spaces count each character as a word.
    spaced = pc.replace_substring_regex(
        levels, r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Sc}])", r" \1 "
    )
    lists = pc.split_pattern_regex(spaced, r"[^\pL\pN\pM\p{Sc}]+")
    words = Categorical.of(lists.flatten())
    encoded = words.levels.cast(pa.large_binary()).to_pylist()
    slots = np.array([zlib.crc32(word) % width if word else -1 for word in encoded], np.int32)[
        words.codes
    ]
    owners = pc.list_parent_indices(lists).to_numpy()[slots >= 0].astype(np.int32)
    shape = len(lists) + 1, width  # the last row, of nothing, is that of a null
    counts = sparse.csr_array((np.ones(len(owners)), (owners, slots[slots >= 0])), shape)
    return counts[texts.codes]
