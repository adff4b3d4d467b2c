"""This is the driver's side of sampling: it asks for passes, and hands rows to a booster.

Rows that fit in the memory allowed for them are brought to the driver, for the in-memory booster.
Others stay in their shards, for the distributed one.
"""

import uuid
from collections.abc import Callable, Sequence
from functools import partial

from sparkml_course.data.rows.base import Monitor, Rows, RowsView, run_on_view
from sparkml_course.data.rows.execution_policy import Choice, choose_for_trees, log_choice
from sparkml_course.data.rows.shards import private_view
from sparkml_course.models.trees.core.binned import BinnedBlock
from sparkml_course.models.trees.core.boosting import in_memory, sampling
from sparkml_course.models.trees.core.boosting.binned_trees import BinnedTrees
from sparkml_course.models.trees.core.boosting.distributed import (
    GradientBooster,
    Run,
    boost_distributed,
)
from sparkml_course.models.trees.core.boosting.sampling import Check, CheckResult, Sampler, Scores
from sparkml_course.models.trees.core.loss_history import LossHistory
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.matrices import Array

_SHARED_TREE_BYTES = 1 << 20


def boost_rows(
    rows: Rows[BinnedBlock],
    count: int,
    booster: GradientBooster,
    history: LossHistory,
    at_hand: list[BinnedBlock] | None = None,
) -> Run:
    """Run rounds on these `count` rows until `history` is done, where the execution policy says.

    `at_hand` is given for a sample. It holds those of its rows that have already been sent to the
    driver, and is emptied.
    """
    choice, blocks = _choose(rows, count, booster), at_hand or []
    log_choice(rows.monitor, "Boosting", choice)
    if choice.execution != "local" or sum(map(len, blocks)) < count:
        blocks.clear()
    if choice.execution != "local":
        return boost_distributed(rows, count, booster, history)
    block = BinnedBlock.joined(blocks or rows.reduce(list))
    blocks.clear()
    # A sample's rounds are no progress until they have been checked.
    monitor = rows.monitor if at_hand is None else Monitor()
    return in_memory.boost_in_memory(block, booster, history, monitor)


def _choose(rows: Rows[BinnedBlock], count: int, booster: GradientBooster) -> Choice:
    settings, nbytes = booster.settings, int(count * in_memory.row_bytes(booster))
    requested = rows.requested_execution
    return choose_for_trees(requested, settings.samples_rows, nbytes, settings.sample_bytes)


class SampledRows:
    """These are the shards' binned rows, with their scores under the trees that have been kept."""

    def __init__(self, binned: Rows[BinnedBlock], count: int, booster: GradientBooster) -> None:
        """`count` includes the rows that are held out."""
        self._rows = binned.map_shards(booster.prepare).cache(sampling.split_held_out)
        self._count, self._booster, self._samplers = count, booster, 0
        self.monitor = binned.monitor
        self.trees: list[BinnedTrees] = []
        self._shared: list[Callable[[], Sequence[BinnedTrees]]] = []
        self._unshared: list[BinnedTrees] = []
        # Shards cache the kept scores and one other version, which the next check drops. That is
        # the last check's, or after `keep` the version before it.
        self._name, self._other_name = uuid.uuid4().hex, uuid.uuid4().hex
        self._checked: Sequence[BinnedTrees] = ()

    @property
    def _scores(self) -> Scores:
        return Scores(self._booster, self._name, tuple(self._shared), tuple(self._unshared))

    def sampler(self, size: int, sums: Array, summed_rows: int) -> Sampler:
        """Return a sampler of about `size` rows, whose draws are unlike those of any before it."""
        config, self._samplers = self._booster.config, self._samplers + 1
        key = draw(draw(config.key, 1 << 62), self._samplers)
        return Sampler.of(key, size, config.rows, sums, summed_rows)

    def check(
        self,
        trees: Sequence[BinnedTrees] = (),
        extra_round: int = 0,
        sampler: Sampler | None = None,
    ) -> CheckResult:
        """Take the pass that `Check` describes. The trees are forgotten unless `keep` follows."""
        limit = 0.0
        if sampler and _choose(self._rows, sampler.size, self._booster).execution == "local":
            limit = self._booster.settings.sample_bytes / in_memory.row_bytes(self._booster)
        # Shards may differ in size or in gradients, and together they send at most twice the limit.
        max_rows, name = (limit / self._rows.shard_count, limit / self._count), uuid.uuid4().hex
        task = Check(self._scores, name, self._other_name, trees, extra_round, sampler, max_rows)
        self._other_name, self._checked = name, trees
        return self._rows.reduce(task)

    def keep(self) -> None:
        """Keep the trees of the last check, and go on from the scores that it cached."""
        self._name, self._other_name = self._other_name, self._name
        self.trees += self._checked
        self._unshared += self._checked
        # Every pass carries the trees, for a shard that has lost its scores, so many are broadcast.
        if sum(array.nbytes for part in self._unshared for array in part) > _SHARED_TREE_BYTES:
            self._shared.append(self._rows.share(self._unshared))
            self._unshared = []

    def grow(self, sampler: Sampler, drawn: CheckResult, history: LossHistory) -> Run:
        """Run rounds on the sample that a check drew with this sampler."""
        return boost_rows(
            self._view(sampler), drawn.sample_rows, self._booster, history, drawn.sample
        )

    def grow_on_all(self, history: LossHistory) -> Run:
        """Run rounds on all the rows, going on from the trees that have been kept."""
        return boost_rows(self._view(None), self._count, self._booster, history)

    def _view(self, sampler: Sampler | None) -> Rows[BinnedBlock]:
        """Return a view of a sample or of all the rows, whose scratch replaces the last view's."""
        sampled = partial(self._scores.sample, sampler)
        return RowsView(self._rows, partial(run_on_view, sampled, private_view("sample")))
