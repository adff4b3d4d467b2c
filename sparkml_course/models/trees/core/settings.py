"""What the user asks of trees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparkml_course.numerics.hashing import draw

UNLIMITED = 1 << 30
SUBSETS = ("auto", "all", "sqrt", "log2", "onethird")


@dataclass(frozen=True)
class TreeSettings:
    impurity: str = "gini"
    max_depth: int = 5
    max_leaves: int = UNLIMITED
    max_bins: int = 255
    min_rows: int | None = None  # None leaves it to the learner
    min_weight_share: float = 0.0
    min_gain: float = 0.0
    subset: str = "all"
    rate: float = 1.0
    seed: int = 0
    memory_bytes: int = 256 << 20  # for the histograms kept between rounds
    trees: int = 1  # or rounds of boosting
    # Forests
    bootstrap: bool = False
    is_random: bool = False
    chooses_depth: bool = False  # by the out-of-bag error
    # Boosting
    step_size: float = 0.1
    l2: float = 1.0
    monotone: Sequence[Any] = ()
    held_out_fraction: float = 0.0
    patience: int = 10
    tolerance: float = 0.0

    def min_rows_of(self, rows: int) -> int:
        """Boosting wants 20 rows in a leaf, but must still split a small table."""
        return self.min_rows or (min(20, 1 + rows // 50) if self.impurity == "newton" else 1)

    def subset_size(self, width: int) -> int:
        """As MLlib counts them."""
        named = {"all": width, "sqrt": width**0.5, "log2": math.log2(width), "onethird": width / 3}
        if self.subset.isdigit():
            return int(self.subset)
        size = named[self.subset] if self.subset in named else float(self.subset) * width
        return max(1, math.ceil(size))

    def tree_key(self, number: int) -> int:
        return draw((self.seed + 2**63) % 2**64 - 2**63, number)
