"""This module grows a forest of independent trees, each from all the rows. It may have one tree.

The work is divided between the two growers, which give the same trees:

1. The level-wise grower splits the top of every tree, in about one pass for each depth. It leaves
   a node open once the node's rows fit in one task. For modest data this step is skipped, and the
   open nodes are the roots.
2. A shuffle sends each open node's rows to a task, where the depth-first grower grows its subtree.
   A few shallow trees on many rows are quicker to finish in step 1, and then no node is left open.
3. The driver attaches the subtrees to the tops.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sparkml_course.data.rows.base import Rows
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core import criteria
from sparkml_course.models.trees.core.binned import BinnedBlock, bin_block, coalesce_blocks
from sparkml_course.models.trees.core.dataset import TreeDataset
from sparkml_course.models.trees.core.depth_first_grower import DepthFirstGrower
from sparkml_course.models.trees.core.growing_tree import GrowingTree, TreeStructure
from sparkml_course.models.trees.core.level_wise_grower import LevelwiseGrower, histogram_bytes
from sparkml_course.models.trees.core.partitioner import RowPartitioner
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.targets import COUNT, Sampling
from sparkml_course.models.trees.core.tree_builder import TreeBuilder
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array

TASK_BYTES = 384 << 20  # for the rows that one task holds
DEFAULT_MODEL_BYTES = 256 << 20
MAX_MODEL_BYTES = 2048 << 20
_MIN_DIVIDED_VALUES = 1 << 24  # a node with fewer is not worth dividing among tasks
_MAX_NOISE_RATIO = 8.0  # of a node's variance to that of all the rows but outliers


class _OpenNode(NamedTuple):
    """An open node is the root of a subtree that one task will grow."""

    tree_id: int
    node: int
    rows: int


@dataclass(frozen=True)
class _Forest:
    """This is what every task needs to know about the forest that is being grown."""

    builder: TreeBuilder
    sampling: Sampling
    keys: Sequence[int]  # each tree's random key

    def partitioner(self, block: BinnedBlock) -> RowPartitioner:
        """Return a partitioner that gives each tree its own sample of the block's rows."""
        unsampled = self.builder.targets.quantize(block.y, block.w, self.builder.scales)

        def quantize(tree_id: int) -> Array:
            return self.sampling.apply(unsampled, block.key, self.keys[tree_id])

        return RowPartitioner(block, self.builder.bins, quantize, keeps_state=False)


def forest_sampling(data: TreeDataset, settings: TreeSettings) -> Sampling:
    """Return how rows are drawn for each tree.

    With no feature to split, all are taken, since a sample would only blur the prior.
    """
    if not data.bins.features:
        return Sampling.of(1.0, False)
    return Sampling.of(settings.rate, settings.bootstrap)


def grow_forest(data: TreeDataset, settings: TreeSettings) -> list[Trees]:
    """Grow `settings.trees` trees, and return each one separately."""
    sums = data.exact_sums()
    forest = _configure(data, settings, sums)
    builder = forest.builder
    tops = [builder.new_tree(key) for key in forest.keys]
    subtrees = _grow(forest, tops, data, settings)
    trees = [_attach(builder, top, subtrees.pop(i, {})) for i, top in enumerate(tops)]
    if all(tree.weight[0] for tree in trees):
        return trees
    # A sample of a few rows can be empty, and its tree then predicts the prior.
    means = builder.targets.means(data.root_sums(builder.scales), builder.scales)
    prior = Trees.single_leaves(means, exact.values_of(sums)[0])
    return [tree if tree.weight[0] else prior for tree in trees]


def _configure(data: TreeDataset, settings: TreeSettings, sums: Array) -> _Forest:
    """Decide the cost of categorical splits, the samples and the smallest leaf."""
    totals, count = exact.values_of(sums), data.sketch.rows
    histogram_bytes(data.bins, data.targets.channels)  # refuses one that is too large
    builder = TreeBuilder.of(data.bins, data.targets, totals, settings)
    if settings.trees > 1 and not settings.is_random:
        # The copies of rows in a bootstrap sample double the noise.
        cost = criteria.NOISE_GAIN_PER_LEVEL * (1 + settings.bootstrap)
        builder = builder.with_config(level_cost=cost)
        if data.targets.center is not None:
            squares = criteria.sum_without_outliers(sums[-1], totals[-1], count)
            noise = criteria.rescale_gain(_MAX_NOISE_RATIO * squares / count, builder.scales, -1)
            builder = builder.with_config(max_noise=float(noise))
    keys = [settings.tree_key(tree_id) for tree_id in range(settings.trees)]
    forest = _Forest(builder, forest_sampling(data, settings), keys)
    min_rows = settings.min_rows or _min_rows_within_budget(forest, data)
    return replace(forest, builder=builder.with_config(min_rows=min_rows))


def _grow(
    forest: _Forest, tops: Sequence[GrowingTree], data: TreeDataset, settings: TreeSettings
) -> dict[int, dict[int, Trees]]:
    """Grow `tops` in place, and return the subtrees of their open nodes, by tree and node."""
    rows, count, bins = data.binned(), data.sketch.rows, data.bins
    task_rows = int(TASK_BYTES / (bins.row_bytes + 16 * max(4, data.targets.outputs)))
    # If there are too few trees to fill the slots, each is divided into several subtrees.
    fair_rows = max(count * len(tops) // (2 * rows.slots), _MIN_DIVIDED_VALUES // (bins.width + 8))
    shuffles = not _passes_beat_a_shuffle(forest, count, rows)
    if shuffles and count <= task_rows and (count <= fair_rows or len(tops) >= rows.slots):
        batches = [[_OpenNode(tree_id, 0, count) for tree_id in range(len(tops))]]
    else:
        rows = rows.cache(coalesce_blocks)
        reduce = rows.map_shards(partial(map, forest.partitioner)).reduce
        subtree_rows = min(fair_rows, task_rows // 2) if shuffles else 0
        LevelwiseGrower(reduce, rows.communicator, bins, tops, settings, subtree_rows).grow()
        batches = _batch_open_nodes(tops, task_rows * rows.slots)
    return _grow_subtrees(forest, tops, rows, batches, fits_one_task=count <= task_rows)


def _passes_beat_a_shuffle(forest: _Forest, count: int, rows: Rows[BinnedBlock]) -> bool:
    """Tell whether it is quicker to grow whole trees level-wise. The costs are rough seconds."""
    builder, trees = forest.builder, len(forest.keys)
    depth = min(builder.config.max_depth, 30)
    node_bytes = histogram_bytes(builder.bins, builder.targets.channels)
    seconds = depth * (0.07 + 4e-8 * trees * count / rows.slots)
    seconds += trees * 2 ** (depth - 1) * node_bytes * rows.shard_count / 1e8
    return rows.execution != "local" and seconds < 0.2 + count * builder.bins.row_bytes / 5e7


def _max_bytes(builder: TreeBuilder, rows: int) -> int:
    """Return the size of the largest tree that this many rows could give."""
    leaves = min(rows // builder.config.min_rows + 1, 2 ** min(builder.config.max_depth, 40))
    return leaves * (74 + 8 * builder.targets.outputs)  # the bytes of a leaf and a split


def _min_rows_within_budget(forest: _Forest, data: TreeDataset) -> int:
    """Return the fewest rows in a leaf that keep the forest to about `DEFAULT_MODEL_BYTES`.

    That is 1, unless a trial tree on the sketch's sample shows that the forest would be too large.
    """
    builder, count, trees = forest.builder, data.sketch.rows, len(forest.keys)
    if trees == 1 or trees * _max_bytes(builder, count) <= DEFAULT_MODEL_BYTES:
        return 1
    sample, min_rows = data.sketch.sample, 1
    block = bin_block(builder.bins, sample.rows, np.zeros(len(sample.copies), bool))
    quantized = forest.partitioner(block).quantized(0)
    grower = DepthFirstGrower(block, builder.bins, builder.targets.channels)
    growth = min(count, len(block) * count / sample.copies.sum()) / len(block)
    while trees * _max_bytes(builder.with_config(min_rows=min_rows), count) > DEFAULT_MODEL_BYTES:
        trial = builder.with_config(min_rows=min_rows, min_weight=0)
        tree = trial.new_tree(forest.keys[0])
        grower.grow(tree, quantized, np.flatnonzero(quantized[:, COUNT]).astype(np.uint32))
        is_reliable = min_rows < len(block) // 50
        if is_reliable and trees * growth * trial.finalize(tree).nbytes <= DEFAULT_MODEL_BYTES:
            break
        min_rows += 1 + min_rows // 2
    return min_rows


def _batch_open_nodes(tops: Sequence[GrowingTree], max_rows: int) -> list[list[_OpenNode]]:
    """Return the open nodes in batches of about `max_rows` rows, one batch for each shuffle.

    The executors' disks then never hold the rows of every tree at once.
    """
    batches, rows = defaultdict[int, list[_OpenNode]](list), 0
    for tree_id, top in enumerate(tops):
        for node in np.flatnonzero(top.structure().nodes["is_open"]).tolist():
            rows += (node_rows := int(top.sums[node, COUNT]))
            batches[rows // max_rows].append(_OpenNode(tree_id, node, node_rows))
    return list(batches.values())


def _assign_to_tasks(nodes: list[_OpenNode], slots: int) -> list[list[_OpenNode]]:
    """Divide the nodes into one group for each task, with about equal numbers of rows."""
    groups: list[list[_OpenNode]] = [[] for _ in range(min(slots, len(nodes)))]
    loads = np.zeros(len(groups))
    for node in sorted(nodes, key=lambda node: -node.rows):
        groups[loads.argmin()].append(node)
        loads[loads.argmin()] += node.rows
    return list(map(sorted, groups))


def _grow_subtrees(
    forest: _Forest,
    tops: Sequence[GrowingTree],
    rows: Rows[BinnedBlock],
    batches: list[list[_OpenNode]],
    fits_one_task: bool,
) -> dict[int, dict[int, Trees]]:
    """Run one shuffle for each batch, and return the subtrees by tree and node."""
    subtrees: dict[int, dict[int, Trees]] = defaultdict(dict)
    bytes_per_row = MAX_MODEL_BYTES / max(1, sum(node.rows for batch in batches for node in batch))
    for batch in batches:
        groups = _assign_to_tasks(batch, rows.slots)
        structures = {node.tree_id: tops[node.tree_id].structure() for node in batch}
        sends_all = fits_one_task and not batches[0][0].node  # roots need all the rows
        shuffle = _SubtreeShuffle(forest, structures, groups, sends_all, bytes_per_row)
        size = sum(_max_bytes(forest.builder, node.rows) for node in batch)
        results = rows.shuffle(shuffle.send_rows, shuffle.grow_group, len(groups), size)
        for group, grown in zip(groups, results, strict=True):
            for (tree_id, node, _), subtree in zip(group, grown, strict=True):
                subtrees[tree_id][node] = subtree
    return subtrees


def _attach(builder: TreeBuilder, top: GrowingTree, subtrees: dict[int, Trees]) -> Trees:
    """Return the whole tree, with the subtrees in place of its top's open nodes."""
    if 0 in subtrees:
        return subtrees[0]
    order = top.preorder().tolist()
    return builder.finalize(top).with_subtrees({order.index(n): t for n, t in subtrees.items()})


@dataclass(frozen=True)
class _SubtreeShuffle:
    """This shuffle brings each group of open nodes its rows, and grows their subtrees there."""

    forest: _Forest
    structures: dict[int, TreeStructure]  # the top of each tree
    groups: list[list[_OpenNode]]  # one for each task
    sends_all: bool  # whether every task gets every row
    bytes_per_row: float  # each row's share of the limit on the model's size

    def send_rows(self, blocks: Iterable[BinnedBlock]) -> Iterator[tuple[list[int], BinnedBlock]]:
        """Yield the rows that each group needs. This is the map side of the shuffle."""
        group_of = {node: number for number, group in enumerate(self.groups) for node in group}
        nodes = sorted(group_of)
        for block in blocks:
            if self.sends_all:
                yield list(range(len(self.groups))), block
                continue
            is_needed = np.zeros((len(self.groups), len(block)), bool)
            for node, rows in self._sampled_rows(self.forest.partitioner(block), nodes):
                is_needed[group_of[node], rows] = True
            for number, needed in enumerate(is_needed):
                yield [number], block.take(np.flatnonzero(needed))

    def grow_group(self, number: int, blocks: list[BinnedBlock]) -> list[Trees]:
        """Grow the subtrees of one group's nodes. This is the reduce side of the shuffle."""
        block, builder = BinnedBlock.joined(blocks), self.forest.builder
        blocks.clear()
        partitioner, subtrees, budget = self.forest.partitioner(block), [], 1024.0**2
        grower = DepthFirstGrower(block, builder.bins, builder.targets.channels)
        for node, rows in self._sampled_rows(partitioner, self.groups[number]):
            root = self.structures[node.tree_id].nodes[node.node]
            tree = builder.new_tree(root["key"], root["depth"])
            grower.grow(tree, partitioner.quantized(node.tree_id), rows)
            subtrees.append(builder.finalize(tree))
            budget += self.bytes_per_row * node.rows - subtrees[-1].nbytes
            if budget < 0:
                raise InputError(
                    f"The model would pass the limit of {MAX_MODEL_BYTES >> 20:,} MB. Raise "
                    "minInstancesPerNode, or lower maxDepth or numTrees."
                )
        return subtrees

    def _sampled_rows(
        self, partitioner: RowPartitioner, nodes: list[_OpenNode]
    ) -> Iterator[tuple[_OpenNode, Array]]:
        """Yield each node with the indices of its sampled rows. Nodes must be sorted by tree."""
        for tree_id, tree_nodes in groupby(nodes, lambda node: node.tree_id):
            order, spans = partitioner.partition(tree_id, self.structures[tree_id])
            for node in tree_nodes:
                rows = order[spans[node.node, 0] : spans[node.node, 1]]
                yield node, rows[partitioner.quantized(tree_id)[:, COUNT][rows] > 0]
