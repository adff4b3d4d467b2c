"""Judge a forest by the rows that each tree's sample left out, and choose its depth by them."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.training import TrainingData
from sparkml_course.models.trees.core.forest import sampling_of
from sparkml_course.models.trees.core.predictor import Walker
from sparkml_course.models.trees.core.prepare import Prepared, Reader
from sparkml_course.models.trees.core.pruning import cut_at_depth
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.targets import Sampling, Targets
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array

_DEPTHS = (12, 8, 5)  # the last is MLlib's default
_MAX_TREES, _MAX_ROWS, _MAX_VALUES = 16, 8192, 1 << 19  # that the choice of depth looks at
_MIN_ROWS = 30
_STANDARD_ERRORS = 2.0
_MAX_RISE = 1.1  # in the error of any class, or of the median row


def best_depth(
    training: TrainingData, prepared: Prepared, grown: Sequence[Trees], settings: TreeSettings
) -> int | None:
    """Return a depth at which the forest clearly errs less than it does whole, if there is one.

    Fully grown trees fit the noise in their labels, and on noisy data no number of them makes up
    for it. Only a gain of two standard errors counts, which one outlier cannot give; and it
    must not come at the cost of a rare class, or of the typical row beside many outliers.
    """
    sampling, count = sampling_of(prepared, settings), training.data_stats.rows
    values = training.data_stats.stored_values + count * prepared.targets.outputs
    rate = min(1.0, _MAX_ROWS / count, _MAX_VALUES / values)
    if sampling.takes_all or rate * count < _MIN_ROWS:
        return None
    trees = Trees.joined(grown[:_MAX_TREES])
    if trees.links.depth.max() <= _DEPTHS[-1]:
        return None
    rows = concatenate(list(map(prepared.reader.training_block, training.sample_at(rate).blocks)))
    keys = map(settings.tree_key, range(trees.count))
    is_out = np.array([sampling.copies(rows.key, key) == 0 for key in keys])
    usable = np.flatnonzero(is_out.sum(axis=0) >= min(2, len(grown)))
    if len(usable) < _MIN_ROWS:
        return None
    usable = usable[np.argsort(rows.key[usable])]  # so that every partitioning gives the same sums
    rows, is_out = rows.take(usable), is_out[:, usable]
    whole = _squared_errors(trees, rows, is_out, len(grown))
    best, best_gain = None, 0.0
    for depth in _DEPTHS:
        trees = cut_at_depth(trees, depth)
        errors = _squared_errors(trees, rows, is_out, len(grown))
        if (_typical(errors, rows) > _MAX_RISE * _typical(whole, rows)).any():
            continue
        gains = rows.w / rows.w.max() * (whole - errors)
        if gains.mean() > max(best_gain, _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5):
            best, best_gain = depth, gains.mean()
    return best


def _typical(errors: Array, rows: Block) -> Array:
    """Return the median error of a regression, or else each class's total error."""
    found = np.median(errors)[None] if rows.y.ndim == 2 else np.bincount(rows.y, errors)
    return found.clip(0)


def _squared_errors(trees: Trees, rows: Block, is_out: Array, forest_size: int) -> Array:
    """Estimate each row's squared error (for classes, Brier score) under `forest_size` trees.

    Few trees left a row out, and their mean is noisier than the forest's. But the square of a mean
    of T errors is 1/T of their mean square, plus the rest of their mean product in pairs, and a
    few trees estimate both without bias.
    """
    outputs = trees.values.shape[1]
    labels = rows.y if rows.y.ndim == 2 else rows.y[:, None] == np.arange(outputs)
    leaves = np.hstack([chunk for _, chunk in Walker(trees).leaves(rows.x)])
    sums, squares = np.zeros(labels.shape), np.zeros(len(labels))
    for found, left_out in zip(leaves, is_out, strict=True):
        errors = (trees.values[found] - labels) * left_out[:, None]
        sums += errors
        squares += np.einsum("ij,ij->i", errors, errors)
    count = is_out.sum(axis=0)
    pairs = (np.einsum("ij,ij->i", sums, sums) - squares) / np.maximum(count * (count - 1), 1)
    return squares / count / forest_size + pairs * (1 - 1 / forest_size)


def out_of_bag_score(prepared: Prepared, trees: Trees, settings: TreeSettings) -> float | None:
    """Return the weighted accuracy or R², over the rows that some tree left out."""
    keys = [settings.tree_key(tree) for tree in range(trees.count)]
    judge = prepared.reader, prepared.targets, trees, sampling_of(prepared, settings), keys
    weight, lost, squares, *sums = exact.values_of(prepared.raw.reduce(partial(_judge, *judge)))
    whole = weight
    if weight and prepared.targets.center is not None:
        whole = squares - np.dot(sums, sums) / weight
    return float(1 - lost / whole) if whole > 0 else None


def _judge(
    reader: Reader,
    targets: Targets,
    trees: Trees,
    sampling: Sampling,
    keys: Sequence[int],
    blocks: Iterable[RawBlock],
) -> Array:
    walker, sums = Walker(trees), exact.new_sums(3 + targets.outputs * (targets.center is not None))
    for block in map(reader.training_block, blocks):
        for rows, leaves in walker.leaves(block.x):
            y, votes = block.y[rows], np.zeros(leaves.shape[1])
            totals = np.zeros((len(y), targets.outputs))
            for key, found in zip(keys, leaves, strict=True):
                is_out = sampling.copies(block.key[rows], key) == 0
                totals += trees.values[found] * is_out[:, None]
                votes += is_out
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
