"""These rules say how many rows a sample needs, and whether the trees grown on it may be kept.

They use exact sums and the user's settings, and nothing of the cluster or of memory. So the model
is the same wherever its trees are grown. The constants were chosen on generated problems, to keep
the held-out loss within 0.3% of that of boosting on every row.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.best_first_grower import max_leaves
from sparkml_course.models.trees.core.boosting import in_memory, losses
from sparkml_course.models.trees.core.boosting.binned_trees import BinnedTrees
from sparkml_course.models.trees.core.boosting.distributed import GradientBooster
from sparkml_course.models.trees.core.boosting.rounds import LOSS, WEIGHT
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array

MIN_SAMPLE_ROWS = 250_000
ROWS_PER_LEAF = 2_000  # in the first sample
MIN_WORK = 1 << 25  # of a round on all the rows; with less, a sample saves less than a pass costs
_MAX_FIRST_SHARE, _MAX_SHARE = 1 / 3, 1 / 2  # of the rows
_MIN_ROUNDS, _MAX_ROUNDS = 5, 50  # on one sample
_FIRST_ROUNDS_SHARE = 0.3
# The shortfall is the share of the sample's fall in the loss that is not found on all the rows.
_ENLARGE_ABOVE, _DISCARD_ABOVE = 0.15, 0.25
# Noise in a threshold mostly averages out over the trees, but noise in a rare value's effect stays.
_RARE_VALUE_FACTOR = 3.0
_MAX_RARE_VALUE_LOSS = 0.003  # the part of the loss that such noise may add, even in a large fall
_MIN_GROWTH, _MAX_GROWTH = 1.5, 8.0
# No shortfall matters if it is below this part of the loss, over the number of samples so far.
_NEGLIGIBLE = 5e-4
_MAX_LOSS_RATIO = 10  # a row's loss is capped at this many times the mean
# The first size serves a regression that explains up to this many times the variance it leaves.
_MAX_EXPLAINED_RATIO = 4.0


class CheckedLosses(NamedTuple):
    """These are the mean training losses from which a sample's rounds are judged."""

    fall_on_sample: float
    fall: float  # on all the rows
    # These are on all the rows too, as `SampleRules.typical_loss` gives them.
    initial: float  # before the fit's first round
    before: float  # before the sample's rounds
    after: float


@dataclass(frozen=True)
class SampleRules:
    """These are the rules for one fit."""

    first_size: int
    rows: int
    rounds_per_sample: int
    loss_kind: int
    min_loss: float  # that of perfect predictions
    has_rare_values: Array  # for each feature

    @classmethod
    def of(
        cls, booster: GradientBooster, copies_per_key: float, min_loss: float
    ) -> SampleRules | None:
        """Return the rules, or None if every round is to take every row.

        Rows with one key are drawn together, so it takes more of them to give a sample as good.
        """
        settings, rows = booster.settings, booster.config.rows
        size = max(MIN_SAMPLE_ROWS, ROWS_PER_LEAF * max_leaves(settings, rows)) * copies_per_key
        work = in_memory.tree_work(booster.bins, rows) * booster.outputs
        if not settings.samples_rows or work < MIN_WORK or size > _MAX_FIRST_SHARE * rows:
            return None
        if booster.config.groups > 1:  # in one loss, an output of large units would hide the others
            return None
        rounds = round(min(max(1 / settings.step_size, _MIN_ROUNDS), _MAX_ROUNDS))
        return cls(
            int(size),
            rows,
            rounds,
            booster.config.loss.kind,
            min_loss,
            booster.bins.has_rare_values,
        )

    def is_worth_drawing(self, size: int) -> bool:
        """Tell whether a sample of this size is enough smaller than all the rows."""
        return size <= _MAX_SHARE * self.rows

    def last_round(self, done: int) -> int:
        """Return the last round to grow on a sample that is drawn after `done` rounds.

        It may be past the fit's end. Fewer rounds would be checked differently, and a short fit
        would then not be the start of a longer one.
        """
        # The first sample cannot know which rows lie near a rare class, so it is soon replaced.
        if not done and losses.is_classification(self.loss_kind):
            return math.ceil(_FIRST_ROUNDS_SHARE * self.rounds_per_sample)
        return (done // self.rounds_per_sample + 1) * self.rounds_per_sample

    def typical_loss(self, sums: Array) -> float:
        """Return how far the mean loss in these exact sums is above that of perfect predictions.

        Outliers in a regression's labels are capped, or no other loss would seem to matter.
        """
        total = exact.value_of(sums[LOSS])
        if not losses.is_classification(self.loss_kind) and self.loss_kind != losses.POISSON:
            total = exact.winsorized_sum(sums[LOSS], self.rows / _MAX_LOSS_RATIO)
        return total / exact.value_of(sums[WEIGHT]) - self.min_loss

    def judge(
        self, size: int, done: int, trees: list[BinnedTrees], loss: CheckedLosses
    ) -> tuple[bool, int]:
        """Tell whether to keep the trees grown on a sample of `size`, and what size they need."""
        shortfall = self._shortfall(done, trees, loss)
        needed = self._size_for_precision(loss)
        is_kept = shortfall <= _DISCARD_ABOVE and needed <= 2 * size
        if shortfall > _ENLARGE_ABOVE:  # the shortfall is about proportional to one over the size
            growth = min(max(shortfall / _ENLARGE_ABOVE, _MIN_GROWTH), _MAX_GROWTH)
            needed = max(needed, size * growth)
        return is_kept, math.ceil(min(needed, self.rows))

    def _shortfall(self, done: int, trees: list[BinnedTrees], loss: CheckedLosses) -> float:
        """Return the shortfall of these trees, raised as far as they split on rare values."""
        missing = loss.fall_on_sample - loss.fall
        if missing <= _NEGLIGIBLE * loss.before / (1 + done // self.rounds_per_sample):
            return 0.0
        if min(loss.fall_on_sample, loss.after) <= 0:
            return 1.0
        features = np.concatenate([part.nodes["feature"][part.nodes["is_split"]] for part in trees])
        rare_share = self.has_rare_values[features].sum() / max(len(features), 1)
        return max(
            missing / loss.fall_on_sample * (1 + (_RARE_VALUE_FACTOR - 1) * rare_share),
            missing * rare_share / loss.after / _MAX_RARE_VALUE_LOSS * _DISCARD_ABOVE,
        )

    def _size_for_precision(self, loss: CheckedLosses) -> float:
        """Return the size that a regression with little noise needs.

        A sample's splits lie a little off the best, which costs a tiny part of all that the trees
        explain. That shows in no shortfall, but it matters if the loss that is left is small too.
        """
        if losses.is_classification(self.loss_kind) or loss.after >= loss.before:
            return 0.0
        if loss.after <= 0:
            return math.inf
        # This guesses that all later rounds together achieve half as much again as these did.
        final = loss.after * math.sqrt(loss.after / loss.before)
        # The absolute and quantile losses grow as a standard deviation does, not as a variance.
        power = 2 if self.loss_kind in (losses.ABSOLUTE, losses.QUANTILE) else 1
        explained_ratio = min(loss.initial / final, 1e9) ** power - 1
        return self.first_size * (max(explained_ratio, 0) / _MAX_EXPLAINED_RATIO) ** 2
