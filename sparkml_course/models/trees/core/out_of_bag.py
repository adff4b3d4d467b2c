"""Out-of-bag rows, which a tree's sample left out, score a forest and choose its depth.

The depth is chosen on the driver, from a sample of the rows and the first few trees. The score
takes one pass over all the rows.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.training import TrainingData
from sparkml_course.models.trees.core.dataset import BlockEncoder, TreeDataset
from sparkml_course.models.trees.core.forest import forest_sampling
from sparkml_course.models.trees.core.predictor import TreePredictor
from sparkml_course.models.trees.core.pruning import cut_at_depth
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.targets import Sampling, Targets
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array

_DEPTHS = (12, 8, 5)  # the last is MLlib's default
_MAX_TREES, _MAX_ROWS, _MAX_VALUES = 16, 8192, 1 << 19  # limits on the choice of depth
_MIN_ROWS = 30
_STANDARD_ERRORS = 2.0
_MAX_RISE = 1.1  # the most that the error of any class, or of the median row, may be multiplied by


def best_depth(
    training: TrainingData, data: TreeDataset, grown: Sequence[Trees], settings: TreeSettings
) -> int | None:
    """Return a depth at which the forest has a clearly lower error than uncut, if there is one.

    Fully grown trees fit the noise in their labels, and on noisy data no number of them makes up
    for it. Only a gain of two standard errors counts, which one outlier cannot give; and it must
    not come at the cost of a rare class, or of the typical row beside many outliers.
    """
    sampling, count = forest_sampling(data, settings), training.data_stats.rows
    values = training.data_stats.stored_values + count * data.targets.outputs
    rate = min(1.0, _MAX_ROWS / count, _MAX_VALUES / values)
    if sampling.takes_all or rate * count < _MIN_ROWS:
        return None
    trees = Trees.joined(grown[:_MAX_TREES])
    if trees.topology.depth.max() <= _DEPTHS[-1]:
        return None
    rows = concatenate(list(map(data.encoder.training_block, training.sample_at(rate).blocks)))
    keys = map(settings.tree_key, range(trees.count))
    is_oob = np.array([sampling.copies(rows.key, key) == 0 for key in keys])
    usable = np.flatnonzero(is_oob.sum(axis=0) >= min(2, len(grown)))
    if len(usable) < _MIN_ROWS:
        return None
    usable = usable[np.argsort(rows.key[usable])]  # so that every partitioning gives the same sums
    rows, is_oob = rows.take(usable), is_oob[:, usable]
    uncut = _squared_errors(trees, rows, is_oob, len(grown))
    best, best_gain = None, 0.0
    for depth in _DEPTHS:
        trees = cut_at_depth(trees, depth)
        errors = _squared_errors(trees, rows, is_oob, len(grown))
        if (_typical_errors(errors, rows) > _MAX_RISE * _typical_errors(uncut, rows)).any():
            continue
        gains = rows.w / rows.w.max() * (uncut - errors)
        if gains.mean() > max(best_gain, _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5):
            best, best_gain = depth, gains.mean()
    return best


def _typical_errors(errors: Array, rows: Block) -> Array:
    """Return the median error of a regression, or else each class's total error."""
    typical = np.median(errors)[None] if rows.y.ndim == 2 else np.bincount(rows.y, errors)
    return typical.clip(0)


def _squared_errors(trees: Trees, rows: Block, is_oob: Array, forest_size: int) -> Array:
    """Estimate each row's squared error (for classes, Brier score) under `forest_size` trees.

    Few trees left a row out, and their mean is noisier than the forest's. But the square of a mean
    of T errors is 1/T of their mean square, plus the rest of their mean product in pairs, and a
    few trees estimate both without bias.
    """
    outputs = trees.values.shape[1]
    labels = rows.y if rows.y.ndim == 2 else rows.y[:, None] == np.arange(outputs)
    leaves = np.hstack([chunk for _, chunk in TreePredictor(trees).leaves(rows.x)])
    sums, squares = np.zeros(labels.shape), np.zeros(len(labels))
    for tree_leaves, is_left_out in zip(leaves, is_oob, strict=True):
        errors = (trees.values[tree_leaves] - labels) * is_left_out[:, None]
        sums += errors
        squares += np.einsum("ij,ij->i", errors, errors)
    count = is_oob.sum(axis=0)
    pairs = (np.einsum("ij,ij->i", sums, sums) - squares) / np.maximum(count * (count - 1), 1)
    return squares / count / forest_size + pairs * (1 - 1 / forest_size)


def out_of_bag_score(data: TreeDataset, trees: Trees, settings: TreeSettings) -> float | None:
    """Return the weighted accuracy or R², over the rows that some tree left out."""
    keys = [settings.tree_key(tree) for tree in range(trees.count)]
    arguments = data.encoder, data.targets, trees, forest_sampling(data, settings), keys
    totals = data.raw.reduce(partial(_score_sums, *arguments))
    weight, error, squares, *sums = exact.values_of(totals)
    baseline = weight
    if weight and data.targets.center is not None:
        baseline = squares - np.dot(sums, sums) / weight
    return float(1 - error / baseline) if baseline > 0 else None


def _score_sums(
    encoder: BlockEncoder,
    targets: Targets,
    trees: Trees,
    sampling: Sampling,
    keys: Sequence[int],
    blocks: Iterable[RawBlock],
) -> Array:
    """Return exact sums of the weight, the error, and the centred labels' squares and values."""
    predictor = TreePredictor(trees)
    sums = exact.new_sums(3 + targets.outputs * (targets.center is not None))
    for block in map(encoder.training_block, blocks):
        for rows, leaves in predictor.leaves(block.x):
            y, votes = block.y[rows], np.zeros(leaves.shape[1])
            totals = np.zeros((len(y), targets.outputs))
            for key, tree_leaves in zip(keys, leaves, strict=True):
                is_oob = sampling.copies(block.key[rows], key) == 0
                totals += trees.values[tree_leaves] * is_oob[:, None]
                votes += is_oob
            w = block.w[rows] * (votes > 0)
            exact.add_products(sums[0], w, 1.0)
            if targets.center is None:
                exact.add_products(sums[1], w, totals.argmax(axis=1) != y)
                continue
            exact.add_products(sums[1], w[:, None], (totals / votes.clip(1)[:, None] - y) ** 2)
            exact.add_products(sums[2], w[:, None], (y - targets.center) ** 2)
            for counters, offsets in zip(sums[3:], (y - targets.center).T, strict=True):
                exact.add_products(counters, w, offsets)
    return sums
