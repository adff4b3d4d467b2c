"""This module boosts a large data set in few passes, by growing its trees on samples.

About ten rounds are grown on each sample. The pass that draws the next sample also checks them: it
measures the fall in the loss on all the rows, and compares that with the fall on the sample. Trees
that have fitted the sample's noise do worse on all the rows. If they do a little worse, later
samples are larger. If they do much worse, they are also discarded. Once a sample would hold over
half of the rows, the remaining rounds take every row.

Every decision follows from exact sums and the user's settings, and none from the cluster or from
memory. So the model is the same wherever its trees are grown.
"""

import logging
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkml_course.data.rows.base import Monitor, Rows, RowsView, identity, run_on_view
from sparkml_course.data.rows.shards import private_view
from sparkml_course.models.trees.core.best_first_grower import max_leaves
from sparkml_course.models.trees.core.binned import BinnedBlock
from sparkml_course.models.trees.core.boosting import in_memory, rounds
from sparkml_course.models.trees.core.boosting.binned_trees import BinnedTrees
from sparkml_course.models.trees.core.boosting.distributed import (
    GradientBooster,
    Run,
    boost_distributed,
)
from sparkml_course.models.trees.core.boosting.sampling import (
    Check,
    CheckResult,
    Sampler,
    Scores,
    split_held_out,
)
from sparkml_course.models.trees.core.loss_history import LossHistory, check_finite
from sparkml_course.numerics import exact
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.matrices import Array

_log = logging.getLogger(__name__)

MIN_SAMPLE_ROWS = 100_000
ROWS_PER_LEAF = 2_000  # in the first sample
MIN_WORK = (
    1 << 25
)  # for one round on all the rows; with less, a sample saves less than a pass costs
_MAX_SHARE = 0.5
_MIN_ROUNDS, _MAX_ROUNDS = 5, 50  # on one sample
# These limit the share of a sample's fall in the loss that is not found on all the rows.
_ENLARGE_ABOVE, _DISCARD_ABOVE = 0.1, 0.2
_MAX_GROWTH = 8
# Whatever its share, a shortfall does not matter below this part of the loss, over the check's number.
_NEGLIGIBLE = 5e-4
_SHARED_TREE_BYTES = 1 << 20


class Boosted(NamedTuple):
    """This is the outcome of all of a fit's rounds."""

    trees: list[BinnedTrees]
    history: LossHistory
    sample_sizes: list[int]  # for each round


def first_sample_size(booster: GradientBooster, copies_per_key: float) -> int | None:
    """Return the size of the first sample, or None if every round is to take every row.

    Rows with one key are drawn together, so it takes more of them to give a sample as good.
    """
    rows = booster.config.rows
    size = max(MIN_SAMPLE_ROWS, ROWS_PER_LEAF * max_leaves(booster.settings, rows)) * copies_per_key
    is_large = in_memory.tree_work(booster.bins, rows) * booster.outputs >= MIN_WORK
    return int(size) if is_large and 2 * size <= _MAX_SHARE * rows else None


def boost_all_rows(
    rows: Rows[BinnedBlock], count: int, booster: GradientBooster, history: LossHistory
) -> Boosted:
    """Run the remaining rounds on all the rows, of which there are `count` with those held out."""
    if count <= _max_driver_rows(rows, booster):
        block = BinnedBlock.joined(rows.reduce(list))
        run = in_memory.boost_in_memory(block, booster, history, rows.monitor)
    else:
        run = boost_distributed(rows, count, booster, history)
    sizes = [booster.config.rows] * (run.history.rounds - history.rounds)
    return Boosted(run.trees, run.history, sizes)


def _max_driver_rows(rows: Rows[BinnedBlock], booster: GradientBooster) -> int:
    """Return the most rows on which the driver grows trees itself."""
    mode, settings = rows.requested_execution, booster.settings
    if mode == "barrier" or (mode == "jobs" and not settings.samples_rows):
        return 0
    return int(settings.sample_bytes / in_memory.row_bytes(booster))


def boost_on_samples(
    binned: Rows[BinnedBlock],
    count: int,
    booster: GradientBooster,
    history: LossHistory,
    size: int,
    min_loss: float,
) -> Boosted:
    """Run all the rounds, from a sample of `size` rows. `min_loss` is that of perfect predictions."""
    shards, total = _Shards(binned, count, booster), booster.config.rows
    length = min(max(round(1 / booster.settings.step_size), _MIN_ROUNDS), _MAX_ROUNDS)
    result = shards.check([], 0, None)
    shards.keep()
    sums, drawn, sizes, checks = result.sums.toarray(), None, [], 0
    history = history.extended(_mean_losses(result))
    while not history.is_done and size <= _MAX_SHARE * total:
        done, loss = history.rounds, history.training[-1]
        if drawn is None:
            sampler = shards.sampler(size, sums, total)
            drawn = sampler, shards.check([], 0, sampler)
            shards.keep()
        sample_rows = drawn[1].sample_rows
        if not sample_rows:  # which takes very many rows with one key
            break
        # A short last run would be checked differently, and so not be the start of a longer fit.
        run = shards.grow(*drawn, LossHistory(done, done + length))
        sampler = shards.sampler(size, run.sums, sample_rows)
        is_last = done + length >= history.end
        drawn = None  # which frees the sample
        result = shards.check(run.trees, history.end - done, None if is_last else sampler)
        losses = _mean_losses(result)
        claimed, found = run.history.training[0] - run.history.training[-1], loss - losses[-1, 0]
        checks += 1
        is_negligible = claimed - found <= _NEGLIGIBLE * (loss - min_loss) / checks
        shortfall = 0.0 if is_negligible else 1 - found / claimed if claimed > 0 else 1.0
        _log.info(
            "Rounds %d to %d lowered the loss by %.3g on a sample of %d rows, and by %.3g on all%s",
            *(done + 1, done + length, claimed, sample_rows, found),
            ", so they are discarded" if shortfall > _DISCARD_ABOVE else "",
        )
        if shortfall > _ENLARGE_ABOVE:  # the shortfall is about proportional to one over the size
            size = int(size * min(max(shortfall / _ENLARGE_ABOVE, 1.5), _MAX_GROWTH))
        if shortfall <= _DISCARD_ABOVE:
            shards.keep()
            sums, drawn = result.sums.toarray(), (sampler, result)
            losses[0, 0] = loss
            losses[:, 0] = _interpolated(losses[:, 0], np.array(run.history.training))
            history = history.extended(losses[1:].tolist())
            sizes += [sample_rows] * (history.rounds - done)
            binned.monitor.on_step(history.rounds, history.end, history.training[-1])
    if history.is_done:
        return Boosted(shards.trees, history, sizes)
    del drawn, result
    _log.info("Rounds from %d on take every row", history.rounds + 1)
    rest = boost_all_rows(shards.sample(None), count, booster, history)
    return Boosted(shards.trees + rest.trees, rest.history, sizes + rest.sample_sizes)


def _mean_losses(result: CheckResult) -> Array:
    """Return the training and held-out losses after each round, NaN where they were not summed."""
    totals = exact.values_of(result.round_sums.toarray()).reshape(-1, rounds.FIRST_GROUP)
    check_finite(totals)
    return np.array([rounds.mean_losses(each) for each in totals])


def _interpolated(losses: Array, on_sample: Array) -> Array:
    """Fill the gaps in the training losses with those on the sample, shifted to meet the others."""
    known = np.flatnonzero(~np.isnan(losses))
    filled = losses.copy()
    for first, last in zip(known, known[1:], strict=False):
        falls = on_sample[first] - on_sample[first + 1 : last]
        whole = on_sample[first] - on_sample[last]
        shares = (falls / whole).clip(0, 1) if whole else 0.0
        filled[first + 1 : last] = losses[first] + shares * (losses[last] - losses[first])
    return filled


class _Shards:
    """This is the driver's handle on the shards' binned rows and on their cached scores."""

    def __init__(self, binned: Rows[BinnedBlock], count: int, booster: GradientBooster) -> None:
        self._rows = binned.map_shards(booster.prepare).cache(split_held_out)
        self._count, self._booster, self._draws = count, booster, 0
        self._max_rows = _max_driver_rows(binned, booster)
        self.trees: list[BinnedTrees] = []  # those that have been kept
        self._shared: list[Callable[[], Sequence[BinnedTrees]]] = []
        self._unshared: list[BinnedTrees] = []
        self._name, self._obsolete = uuid.uuid4().hex, uuid.uuid4().hex
        self._last: Check | None = None

    @property
    def _scores(self) -> Scores:
        trees = *self._shared, partial(identity, list(self._unshared))
        return Scores(self._booster, self._name, trees)

    def sampler(self, size: int, sums: Array, summed_rows: int) -> Sampler:
        """Return a sampler of about `size` rows, whose draws are unlike those of any before it."""
        config, self._draws = self._booster.config, self._draws + 1
        key = draw(draw(config.key, 1 << 62), self._draws)
        return Sampler.of(key, size, config.rows, sums, summed_rows)

    def check(
        self, trees: list[BinnedTrees], extra_round: int, sampler: Sampler | None
    ) -> CheckResult:
        """Take the pass that `Check` describes. The trees are forgotten unless `keep` follows."""
        # Shards may differ in size or in gradients, and together they send at most twice the limit.
        limit = self._max_rows if sampler and sampler.size <= self._max_rows else 0
        max_rows = limit / self._rows.shard_count, limit / self._count
        name = uuid.uuid4().hex
        self._last = Check(
            self._scores, name, self._obsolete, trees, extra_round, sampler, max_rows
        )
        self._obsolete = name
        return self._rows.reduce(self._last)

    def keep(self) -> None:
        """Keep the trees of the last check, and go on from the scores that it cached."""
        assert self._last is not None
        self._name, self._obsolete = self._last.name, self._name
        self.trees += self._last.trees
        self._unshared += self._last.trees
        # Every pass carries the trees, for a shard that has lost its scores, so many are broadcast.
        if sum(array.nbytes for part in self._unshared for array in part) > _SHARED_TREE_BYTES:
            self._shared.append(self._rows.share(self._unshared))
            self._unshared = []

    def sample(self, sampler: Sampler | None) -> Rows[BinnedBlock]:
        """Return a view of a sample or of all the rows, whose scratch replaces the last view's."""
        sampled = partial(self._scores.sample, sampler)
        return RowsView(self._rows, partial(run_on_view, sampled, private_view("sample")))

    def grow(self, sampler: Sampler, drawn: CheckResult, history: LossHistory) -> Run:
        """Run rounds on the sample that a check drew: on the driver if it fits, else on the shards."""
        if drawn.sample_rows > self._max_rows:
            return boost_distributed(
                self.sample(sampler), drawn.sample_rows, self._booster, history
            )
        if sum(map(len, drawn.sample)) < drawn.sample_rows:
            drawn.sample[:] = self.sample(sampler).reduce(list)
        block = BinnedBlock.joined(drawn.sample)
        drawn.sample.clear()
        return in_memory.boost_in_memory(block, self._booster, history, Monitor())
