"""Tree settings are the Params of every tree learner in a form that needs no Spark."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparkml_course.numerics.hashing import draw

UNLIMITED = 1 << 30
SUBSETS = ("auto", "all", "sqrt", "log2", "onethird")


@dataclass(frozen=True)
class TreeSettings:
    """Tree settings say what the user asks of a tree, a forest or a boosted model."""

    impurity: str = "gini"
    max_depth: int = 5
    max_leaves: int = UNLIMITED
    max_bins: int = 255
    min_rows: int | None = None  # the fewest rows in a leaf; None lets the learner choose
    min_weight_share: float = 0.0  # the smallest share of all the weight in a leaf
    min_gain: float = 0.0
    subset: str = "all"  # the features that a node tries: a strategy, a count or a share
    rate: float = 1.0  # the share of the rows that is drawn for each tree
    seed: int = 0
    memory_bytes: int = 256 << 20  # for the histograms kept between passes
    trees: int = 1  # the number of trees, or of boosting rounds
    # Forests
    bootstrap: bool = False
    is_random: bool = False  # whether thresholds are drawn at random, as in extra trees
    chooses_depth: bool = False  # whether the out-of-bag error chooses the depth
    # Boosting
    samples_rows: bool = False  # whether large data may be boosted on checked samples
    sample_bytes: int = 256 << 20  # for the rows that are boosted on the driver
    step_size: float = 0.1
    l2: float = 1.0
    monotone: Sequence[Any] = ()
    held_out_fraction: float = 0.0
    patience: int = 10  # how many rounds without improvement end the fit
    tolerance: float = 0.0  # the relative fall in the held-out loss that counts as improvement

    def min_rows_of(self, rows: int) -> int:
        """Return the fewest rows that a leaf may hold, on a training set of this size.

        Gradient boosting defaults to 20, or to fewer where a small table could not otherwise be
        split.
        """
        return self.min_rows or (min(20, 1 + rows // 50) if self.impurity == "newton" else 1)

    def subset_size(self, width: int) -> int:
        """Return how many of `width` features a node tries, rounded as in MLlib."""
        named = {"all": width, "sqrt": width**0.5, "log2": math.log2(width), "onethird": width / 3}
        if self.subset.isdigit():
            return int(self.subset)
        size = named[self.subset] if self.subset in named else float(self.subset) * width
        return max(1, math.ceil(size))

    @property
    def key(self) -> int:
        """Return the seed as a signed 64-bit integer, from which every tree's key is drawn."""
        return (self.seed + 2**63) % 2**64 - 2**63

    def tree_key(self, number: int) -> int:
        """Return the random key of the tree with this number."""
        return draw(self.key, number)
