"""Grow independent trees, each from all the rows.

The top levels of all the trees share rounds. A node whose rows fit in a task is a *cutting*: its
rows go there, and its subtree is finished there. For modest data that is the root.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.data.rows.base import Rows
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.binned import BLOCK_ROWS, Binned, bin_block, enlarged
from sparkml_course.models.trees.core.criteria import (
    LUCK_PER_LEVEL,
    real_gain,
    sum_without_outliers,
)
from sparkml_course.models.trees.core.depth_first_grower import DepthFirstGrower
from sparkml_course.models.trees.core.growing_tree import Paths
from sparkml_course.models.trees.core.level_wise_grower import LevelwiseGrower, histogram_bytes
from sparkml_course.models.trees.core.partitioner import Workpiece
from sparkml_course.models.trees.core.plan import Plan
from sparkml_course.models.trees.core.prepare import Prepared
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.targets import COUNT, Sampling
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array

TASK_BYTES = 384 << 20
DEFAULT_MODEL_BYTES = 256 << 20
MAX_MODEL_BYTES = 2048 << 20
_WORTH_SHARING_VALUES = 1 << 24
_MAX_NOISE_RATIO = 8.0  # of a node's variance to that of all the rows but outliers


class _Cutting(NamedTuple):
    tree: int
    node: int
    rows: int


@dataclass(frozen=True)
class _Forest:
    plan: Plan
    sampling: Sampling
    keys: Sequence[int]

    def piece(self, block: Binned) -> Workpiece:
        base = self.plan.targets.payload(block.y, block.w, self.plan.scales)

        def payload(tree: int) -> Array:
            return self.sampling.applied(base, block.key, self.keys[tree])

        return Workpiece(block, self.plan.bins, payload, remembers=False)


def sampling_of(prepared: Prepared, settings: TreeSettings) -> Sampling:
    """With nothing to split, a sample would only blur the prior."""
    if not prepared.bins.features:
        return Sampling.of(1.0, False)
    return Sampling.of(settings.rate, settings.bootstrap)


def grow_forest(prepared: Prepared, settings: TreeSettings) -> list[Trees]:
    bins, count, sums = prepared.bins, prepared.sketch.rows, prepared.exact_sums()
    totals = exact.values_of(sums)
    histogram_bytes(bins, prepared.targets.lanes)
    plan = Plan.of(bins, prepared.targets, totals, settings)
    if settings.trees > 1 and not settings.is_random:
        cost = LUCK_PER_LEVEL * (1 + settings.bootstrap)  # copies of rows double the noise
        rules = plan.rules._replace(level_cost=cost)
        if prepared.targets.center is not None:
            noise = _MAX_NOISE_RATIO * sum_without_outliers(sums[-1], totals[-1], count) / count
            rules = rules._replace(max_noise=float(real_gain(noise, plan.scales, -1)))
        plan = replace(plan, rules=rules)
    keys = [settings.tree_key(tree) for tree in range(settings.trees)]
    forest = _Forest(plan, sampling_of(prepared, settings), keys)
    if not settings.min_rows:
        rules = plan.rules._replace(min_rows=_affordable_leaf_rows(forest, prepared))
        plan = replace(plan, rules=rules)
        forest = replace(forest, plan=plan)

    rows, saplings = prepared.binned(), [plan.sapling(key) for key in keys]
    room = int(TASK_BYTES / (bins.row_bytes + 16 * max(4, plan.targets.outputs)))
    # Too few trees to fill the slots are cut into several pieces for each.
    few_rows = max(count * len(keys) // (2 * rows.slots), _WORTH_SHARING_VALUES // (bins.width + 8))
    if _rounds_beat_a_shuffle(plan, count, len(keys), rows):
        few_rows = 0
    if count <= room and few_rows and (count <= few_rows or len(keys) >= rows.slots):
        cuttings = [_Cutting(tree, 0, count) for tree in range(len(keys))]
        waves = [_shared_out(cuttings, rows.slots)]
    else:
        rows = rows.keep(partial(enlarged, BLOCK_ROWS))
        reduce = partial(_reduce_pieces, rows, forest)
        LevelwiseGrower(
            reduce, rows.communicator, bins, saplings, settings, min(few_rows, room // 2)
        ).grow()
        cuttings = [
            _Cutting(tree, node, int(sapling.sums[node, COUNT]))
            for tree, sapling in enumerate(saplings)
            for node in np.flatnonzero(sapling.paths().nodes["is_open"]).tolist()
        ]
        waves = [_shared_out(wave, rows.slots) for wave in _waves(cuttings, room * rows.slots)]

    subtrees: dict[int, dict[int, Trees]] = defaultdict(dict)
    allowance = MAX_MODEL_BYTES / max(1, sum(cutting.rows for cutting in cuttings))
    for groups in waves:
        paths = {c.tree: saplings[c.tree].paths() for group in groups for c in group}
        deal = partial(_deal, forest, paths, groups, count <= room and not cuttings[0].node)
        work = partial(_finish_cuttings, forest, paths, groups, allowance)
        size = sum(_max_bytes(plan, c.rows) for group in groups for c in group)
        for group, grown in zip(groups, rows.shuffle(deal, work, len(groups), size), strict=True):
            for cutting, subtree in zip(group, grown, strict=True):
                subtrees[cutting.tree][cutting.node] = subtree

    trees = []
    for number, sapling in enumerate(saplings):
        own, places = subtrees.pop(number, {}), sapling.preorder().tolist()
        trees.append(
            own[0]
            if 0 in own
            else plan.finish(sapling).grafted({places.index(n): t for n, t in own.items()})
        )
    if not all(tree.weight[0] for tree in trees):  # a sample of a few rows can be empty
        prior = Trees.leaves(
            plan.targets.means(prepared.root_sums(plan.scales), plan.scales), totals[0]
        )
        trees = [tree if tree.weight[0] else prior for tree in trees]
    return trees


def _rounds_beat_a_shuffle(plan: Plan, count: int, trees: int, rows: Rows[Binned]) -> bool:
    """As for a few shallow trees on many rows. The rates are rough, and in seconds."""
    depth = min(plan.rules.max_depth, 30)
    node_bytes = histogram_bytes(plan.bins, plan.targets.lanes)
    by_rounds = depth * (0.07 + 4e-8 * trees * count / rows.slots)
    by_rounds += trees * 2 ** (depth - 1) * node_bytes * rows.shard_count / 1e8
    return rows.execution != "local" and by_rounds < 0.2 + count * plan.bins.row_bytes / 5e7


def _leaf_bytes(plan: Plan) -> int:
    """Of a leaf and a split."""
    return 74 + 8 * plan.targets.outputs


def _max_bytes(plan: Plan, rows: int) -> int:
    leaves = min(rows // plan.rules.min_rows + 1, 2 ** min(plan.rules.max_depth, 40))
    return leaves * _leaf_bytes(plan)


def _affordable_leaf_rows(forest: _Forest, prepared: Prepared) -> int:
    """One, unless a trial tree on the sketch's sample says that the forest would be too large."""
    plan, count, trees = forest.plan, prepared.sketch.rows, len(forest.keys)
    if trees == 1 or trees * _max_bytes(plan, count) <= DEFAULT_MODEL_BYTES:
        return 1
    sample, least = prepared.sketch.sample.rows, 1
    block = bin_block(plan.bins, sample, np.zeros(len(sample.w), bool))
    payload = forest.piece(block).payload(0)
    grower = DepthFirstGrower(block, plan.bins, plan.targets.lanes)
    growth = min(count, len(block) * count / prepared.sketch.sample.copies.sum()) / len(block)
    while (
        trees * _max_bytes(replace(plan, rules=plan.rules._replace(min_rows=least)), count)
        > DEFAULT_MODEL_BYTES
    ):
        trial = replace(plan, rules=plan.rules._replace(min_rows=least, min_weight=0))
        sapling = trial.sapling(forest.keys[0])
        grower.grow(sapling, payload, np.flatnonzero(payload[:, COUNT]).astype(np.uint32))
        is_telling = least < len(block) // 50
        if is_telling and trees * growth * trial.finish(sapling).nbytes <= DEFAULT_MODEL_BYTES:
            break
        least += 1 + least // 2
    return least


def _waves(cuttings: list[_Cutting], max_rows: int) -> Iterator[list[_Cutting]]:
    """One shuffle each, so that the executors' disks never hold the rows of every tree."""
    numbers = np.cumsum([cutting.rows for cutting in cuttings], dtype=int) // max_rows
    for number in np.unique(numbers):
        yield [cuttings[place] for place in np.flatnonzero(numbers == number)]


def _shared_out(cuttings: list[_Cutting], slots: int) -> list[list[_Cutting]]:
    groups: list[list[_Cutting]] = [[] for _ in range(min(slots, len(cuttings)))]
    loads = np.zeros(len(groups))
    for cutting in sorted(cuttings, key=lambda cutting: -cutting.rows):
        groups[loads.argmin()].append(cutting)
        loads[loads.argmin()] += cutting.rows
    return list(map(sorted, groups))


def _reduce_pieces(
    rows: Rows[Binned], forest: _Forest, task: Callable[[Iterable[Workpiece]], Any], size: int
) -> Any:
    return rows.reduce(partial(_on_pieces, forest, task), size)


def _on_pieces(
    forest: _Forest, task: Callable[[Iterable[Workpiece]], Any], blocks: Iterable[Binned]
) -> Any:
    return task(map(forest.piece, blocks))


def _rows_of(
    piece: Workpiece, paths: Mapping[int, Paths], cuttings: Sequence[_Cutting]
) -> Iterator[Array]:
    """The sampled rows of each cutting, which come tree by tree."""
    routed = None
    for tree, node, _ in cuttings:
        if tree != routed:
            (order, spans), routed = piece.route(tree, paths[tree]), tree
        rows = order[spans[node, 0] : spans[node, 1]]
        yield rows[piece.payload(tree)[:, COUNT][rows] > 0]


def _deal(
    forest: _Forest,
    paths: Mapping[int, Paths],
    groups: Sequence[Sequence[_Cutting]],
    sends_all: bool,
    blocks: Iterable[Binned],
) -> Iterator[tuple[Sequence[int], Binned]]:
    homes = {cutting: number for number, group in enumerate(groups) for cutting in group}
    cuttings = sorted(homes)
    for block in blocks:
        if sends_all:
            yield range(len(groups)), block
            continue
        is_needed = np.zeros((len(groups), len(block)), bool)
        for cutting, rows in zip(
            cuttings, _rows_of(forest.piece(block), paths, cuttings), strict=True
        ):
            is_needed[homes[cutting], rows] = True
        for number, needed in enumerate(is_needed):
            yield [number], block.take(np.flatnonzero(needed))


def _finish_cuttings(
    forest: _Forest,
    paths: Mapping[int, Paths],
    groups: Sequence[Sequence[_Cutting]],
    bytes_per_row: float,
    number: int,
    blocks: list[Binned],
) -> list[Trees]:
    block, plan, cuttings = Binned.joined(blocks), forest.plan, groups[number]
    blocks.clear()
    piece, grower = forest.piece(block), DepthFirstGrower(block, plan.bins, plan.targets.lanes)
    subtrees, allowance = [], 1024.0**2
    for cutting, rows in zip(cuttings, _rows_of(piece, paths, cuttings), strict=True):
        top = paths[cutting.tree].nodes[cutting.node]
        sapling = plan.sapling(top["key"], top["depth"])
        grower.grow(sapling, piece.payload(cutting.tree), rows)
        subtrees.append(plan.finish(sapling))
        allowance += bytes_per_row * cutting.rows - subtrees[-1].nbytes
        if allowance < 0:
            raise InputError(
                f"The model would pass the limit of {MAX_MODEL_BYTES >> 20:,} MB. Raise "
                "minInstancesPerNode, or lower maxDepth or numTrees."
            )
    return subtrees
