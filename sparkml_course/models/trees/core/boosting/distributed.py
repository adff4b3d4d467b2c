"""The distributed booster runs rounds on rows that stay in their shards.

Scores, gradients and histograms are computed where the rows are. A round takes about one pass for
each depth of its trees, one for each line search, and one to update the scores. `boosting_loop`
runs the rounds, and the level-wise grower grows their trees.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkml_course.data.rows.base import Rows
from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.models.trees.core.binned import BinnedBlock, ScoredBlock
from sparkml_course.models.trees.core.boosting import line_search, losses, rounds
from sparkml_course.models.trees.core.boosting.binned_trees import BinnedTrees
from sparkml_course.models.trees.core.boosting.rounds import RoundConfig, RowValues
from sparkml_course.models.trees.core.boosting_loop import Booster, ScoreCache, run_boosting
from sparkml_course.models.trees.core.growing_tree import GrowingTree, TreeStructure
from sparkml_course.models.trees.core.level_wise_grower import LevelwiseGrower, Reduce
from sparkml_course.models.trees.core.loss_history import LossHistory
from sparkml_course.models.trees.core.partitioner import RowPartitioner
from sparkml_course.numerics.matrices import Array


class Run(NamedTuple):
    """A run is what either booster returns."""

    trees: list[BinnedTrees]
    history: LossHistory
    sums: Array  # the exact sums over its rows after the last round


def boost_distributed(
    rows: Rows[BinnedBlock], count: int, booster: GradientBooster, history: LossHistory
) -> Run:
    """Run rounds on about `count` rows until `history` is done."""
    state = run_boosting(rows, booster, count, history)
    assert state.sums is not None
    return Run(list(state.rounds), state.history, state.sums)


@dataclass(frozen=True)
class GradientBooster(Booster[BinnedTrees]):
    """This booster fits each round's trees to the gradients and hessians of a loss."""

    config: RoundConfig

    def new_sums(self) -> Array:
        return self.config.new_sums()

    def totals_of(self, sums: Array) -> Array:
        totals = self.config.new_totals()
        rounds.fill_totals(self.config, sums, totals)
        return totals

    def initial_scores(self, block: BinnedBlock) -> Array:
        if isinstance(block, ScoredBlock):
            return block.scores.copy()
        return np.tile(self.config.outputs["base"], (len(block), 1))

    def update_scores(
        self, partitioner: RowPartitioner, scores: Array, round_: BinnedTrees
    ) -> Array:
        scores = scores.copy()
        for output, step_size in enumerate(round_.step_sizes):
            steps = step_size * round_.values[round_.starts[output] : round_.starts[output + 1]]
            scores[:, output] += steps.take(partitioner.leaves(output, round_.structure(output)))
        return scores

    def build_cache(self, block: BinnedBlock, scores: Array) -> ScoreCache:
        sums, rows = self.new_sums(), RowValues.of(block, scores)
        rounds.add_terms(self.config, rows, 0, len(block), sums)
        return ScoreCache(scores, (rows.gradients, rows.hessians), sums)

    def quantize(
        self, block: BinnedBlock, cache: ScoreCache, totals: Array, iteration: int, output: int
    ) -> Array:
        quantized = np.empty((len(block), 4), np.int64)
        rows = RowValues.of(block, cache.scores, cache.terms)
        rounds.quantize(self.config, totals, iteration, output, rows, 0, len(block), quantized)
        return quantized

    def fit_round(
        self, reduce: Reduce, communicator: Communicator, totals: Array, iteration: int
    ) -> tuple[BinnedTrees, bool]:
        config, signs = self.config, self.bins.layout.signs
        trees = [
            GrowingTree(
                rounds.tree_key(config, iteration, output),
                4,
                rounds.split_config(config, totals, iteration, output),
            )
            for output in range(self.outputs)
        ]
        LevelwiseGrower(reduce, communicator, self.bins, trees, self.settings).grow()
        stored = BinnedTrees.empty(self.outputs, *np.max([tree.used for tree in trees], axis=0))
        for output, tree in enumerate(trees):
            (nodes, levels), values = tree.structure(), np.zeros(tree.size)
            if losses.needs_line_search(config.loss.kind):
                values[tree.leaves()] = self._search_leaves(reduce, communicator, tree, output)
            grown = nodes, tree.sums, levels, values, signs
            rounds.store_tree(config, totals, iteration, *grown, stored, output)
        rounds.set_step_sizes(config, totals, iteration, stored, 0)
        return stored.head(self.outputs), False

    def _search_leaves(
        self, reduce: Reduce, communicator: Communicator, tree: GrowingTree, output: int
    ) -> Array:
        """Return the values of a tree's leaves, by a line search that takes one pass."""
        leaves, std = tree.leaves(), float(self.config.outputs[output]["std"])
        task = partial(_bucket_weights, output, tree.structure(), leaves, std)
        weights = communicator.allreduce(reduce(task, 8 * len(leaves) * line_search.BUCKETS))
        buffer, loss = np.empty(line_search.BUCKETS, np.int64), self.config.loss
        values = [line_search.best_value(loss, std, buckets, buffer) for buckets in weights]
        return communicator.broadcast(np.array(values))

    def mean_losses(self, totals: Array, round_: BinnedTrees | None) -> tuple[float, float]:
        return rounds.mean_losses(totals)


def _bucket_weights(
    output: int, tree: TreeStructure, leaves: Array, std: float, shard: Iterable[RowPartitioner]
) -> Array:
    """Return the weight of one shard's residuals in each bucket, leaves x buckets."""
    weights = np.zeros((len(leaves), line_search.BUCKETS), np.int64)
    for each in shard:
        order, spans = each.partition(output, tree)
        arrays = losses.label_matrix(each.block.y), each.scores, output, std, each.quantized(output)
        for (start, end), buckets in zip(spans[leaves].tolist(), weights, strict=True):
            line_search.add_residuals(*arrays, order[start:end], buckets)
    return weights
