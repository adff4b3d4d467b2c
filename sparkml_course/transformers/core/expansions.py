"""This module computes features that need no fitting: polynomial terms and hashed word counts.

Each output row depends only on its own input row, so executors and serving run the same code.
"""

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

# A currency sign is a word, and so is each character of a script that has no spaces.
_ONE_CHARACTER_WORD = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Sc}])"


@cache
def polynomial(width: int, degree: int, interaction_only: bool) -> Polynomial:
    """Return the cached expansion of `width` features, or raise if it has too many terms."""
    terms = Polynomial(width, degree, interaction_only)
    if terms.term_count() > MAX_FEATURES:
        raise InputError(
            f"Degree {degree} of {width:,} features makes {terms.term_count():,} terms, more "
            f"than the {MAX_FEATURES:,} allowed. Lower the degree or use fewer features."
        )
    return terms


def hashed_words(texts: Categorical, width: int) -> Matrix:
    """Return each text's word counts, as a sparse matrix of rows x `width`.

    A word's column is the CRC-32 of its lower-case form, modulo `width`. Saved models depend on
    every step here.
    """
    levels = pc.utf8_lower(pc.utf8_normalize(texts.levels, "NFKC"))
    spaced = pc.replace_substring_regex(levels, _ONE_CHARACTER_WORD, r" \1 ")
    word_lists = pc.split_pattern_regex(spaced, r"[^\pL\pN\pM\p{Sc}]+")
    words = Categorical.of(word_lists.flatten())
    encoded = words.levels.cast(pa.large_binary()).to_pylist()
    hashes = np.array([zlib.crc32(word) % width if word else -1 for word in encoded], np.int32)
    columns = hashes[words.codes]
    rows = pc.list_parent_indices(word_lists).to_numpy()[columns >= 0].astype(np.int32)
    shape = len(word_lists) + 1, width  # null texts take the last row, which is empty
    counts = sparse.csr_array((np.ones(len(rows)), (rows, columns[columns >= 0])), shape)
    return counts[texts.codes]
