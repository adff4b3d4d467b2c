"""Leaf values for losses whose curvature cannot size a step: absolute, quantile, Huber, log-cosh.

Each leaf's residuals are counted in buckets that are 3% wide, from 2**-24 to 2**40 times the
labels' spread on either side of zero. The best of the buckets' middles is the leaf's value.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.models.trees.core.binning import Bins
from sparkml_course.models.trees.core.criteria import NEWTON_WEIGHT
from sparkml_course.models.trees.core.growing_tree import Paths, Sapling
from sparkml_course.models.trees.core.level_wise_grower import Reduce
from sparkml_course.models.trees.core.partitioner import Workpiece
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import Loss

_SHIFT = 52 - 4  # a bucket is a double's exponent and its next four bits
_LOWEST, _HIGHEST = np.array([2.0**-24, 2.0**40]).view(np.int64) >> _SHIFT
_SIDE = ((np.arange(_LOWEST + 1, _HIGHEST + 1) << _SHIFT) + (1 << _SHIFT - 1)).view(float)
_MIDDLES = np.concatenate([-_SIDE[::-1], [0.0], _SIDE])


def search(
    reduce: Reduce,
    communicator: Communicator,
    bins: Bins,
    saplings: Sequence[Sapling],
    loss: Loss,
    spreads: Array,
) -> list[Array]:
    """For each sapling, its nodes' values."""
    found = []
    for tree, (sapling, spread) in enumerate(zip(saplings, spreads, strict=True)):
        leaves, values = sapling.leaves(), np.zeros(sapling.size)
        task = partial(_count, tree, sapling.paths(), leaves, spread)
        weights = communicator.allreduce(reduce(task, len(leaves) * _MIDDLES.nbytes))
        values[leaves] = communicator.broadcast(_best(weights, _MIDDLES * spread, loss))
        if bins.layout.signs.any():
            _make_monotone(sapling, bins.layout.signs, values)
        found.append(values)
    return found


def _count(
    tree: int, paths: Paths, leaves: Array, spread: float, pieces: Iterable[Workpiece]
) -> Array:
    weights = np.zeros(len(leaves) * len(_MIDDLES), np.int64)
    firsts = np.zeros(len(paths.nodes), int)
    firsts[leaves] = np.arange(len(leaves)) * len(_MIDDLES) + len(_SIDE)
    for piece in pieces:
        residuals = (piece.block.y[:, tree] - piece.scores[:, tree]) / spread
        sizes = (np.abs(residuals).view(np.int64) >> _SHIFT).clip(_LOWEST, _HIGHEST) - _LOWEST
        buckets = firsts[piece.leaves(tree, paths)] + np.where(residuals < 0, -sizes, sizes)
        np.add.at(weights, buckets, piece.payload(tree)[:, NEWTON_WEIGHT].copy())
    return weights.reshape(len(leaves), -1)


def _best(weights: Array, middles: Array, loss: Loss) -> Array:
    """By bisection, the first middle at which the loss no longer falls."""
    leaves, buckets = np.nonzero(weights)
    residuals, masses = middles[buckets, None], weights[leaves, buckets]
    low, high = np.zeros(len(weights), int), np.full(len(weights), len(middles) - 1)
    while (low < high).any():
        tried = (low + high) // 2
        slopes = loss.gradient(residuals, middles[tried][leaves, None])[:, 0]
        is_falling = np.bincount(leaves, masses * slopes, len(weights)) < 0
        low = np.where(is_falling, np.minimum(tried + 1, high), low)
        high = np.where(is_falling, high, tried)
    # At a corner the slope is a mean of both sides, so the middle before may be the better.
    pair = np.stack([np.maximum(low - 1, 0), low])
    totals = [
        np.bincount(
            leaves, masses * loss.terms(residuals, middles[each][leaves, None]).value, len(low)
        )
        for each in pair
    ]
    return np.where(weights.any(axis=1), middles[np.where(totals[0] < totals[1], *pair)], 0)


def _make_monotone(sapling: Sapling, signs: Array, values: Array) -> None:
    """Keep the two subtrees of a constrained split on their own sides of a common bound."""
    nodes, weights = sapling.nodes, sapling.sums[:, NEWTON_WEIGHT]
    splits = [node for node in sapling.preorder() if nodes[node]["is_split"]]
    for node in reversed(splits):
        pair = slice(nodes[node]["left"], nodes[node]["left"] + 2)
        values[node] = (values[pair] * weights[pair]).sum() / weights[node]
    low, high = np.full(len(values), -np.inf), np.full(len(values), np.inf)
    for node in splits:
        left, sign = nodes[node]["left"], signs[nodes[node]["feature"]]
        low[left : left + 2], high[left : left + 2] = low[node], high[node]
        if sign:
            middle = values[left : left + 2].clip(low[node], high[node]).mean()
            high[left + (sign < 0)] = low[left + (sign > 0)] = middle
    values.clip(low, high, out=values)
