"""A line search sets the leaf values under the absolute, quantile, Huber and log-cosh losses.

These losses have no useful hessian, so the search minimises the loss itself in each leaf. One pass
for each tree sums the weights of the leaves' residuals in buckets that are 3% wide, from 2**-24 to
2**40 times the labels' standard deviation on either side of zero. The leaf's value is the bucket
middle that has the lowest loss.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.models.trees.core.binning import Bins
from sparkml_course.models.trees.core.criteria import NEWTON_WEIGHT
from sparkml_course.models.trees.core.growing_tree import GrowingTree, TreeStructure
from sparkml_course.models.trees.core.level_wise_grower import Reduce
from sparkml_course.models.trees.core.partitioner import RowPartitioner
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import Loss

_SHIFT = 52 - 4  # a bucket is a double's exponent and its next four bits
_LOWEST, _HIGHEST = np.array([2.0**-24, 2.0**40]).view(np.int64) >> _SHIFT
_POSITIVE = ((np.arange(_LOWEST + 1, _HIGHEST + 1) << _SHIFT) + (1 << _SHIFT - 1)).view(float)
# The middles of all the buckets, in standard deviations.
_MIDDLES = np.concatenate([-_POSITIVE[::-1], [0.0], _POSITIVE])


def search_leaf_values(
    reduce: Reduce,
    communicator: Communicator,
    bins: Bins,
    trees: Sequence[GrowingTree],
    loss: Loss,
    label_stds: Array,
) -> list[Array]:
    """Return each tree's node values. There is one tree for each output."""
    node_values = []
    for output, (tree, std) in enumerate(zip(trees, label_stds, strict=True)):
        leaves, values = tree.leaves(), np.zeros(tree.size)
        task = partial(_bucket_weights, output, tree.structure(), leaves, std)
        weights = communicator.allreduce(reduce(task, len(leaves) * _MIDDLES.nbytes))
        values[leaves] = communicator.broadcast(_best_values(weights, _MIDDLES * std, loss))
        if bins.layout.signs.any():
            _make_monotone(tree, bins.layout.signs, values)
        node_values.append(values)
    return node_values


def _bucket_weights(
    output: int, tree: TreeStructure, leaves: Array, std: float, shard: Iterable[RowPartitioner]
) -> Array:
    """Return the weight of one shard's residuals in each bucket, leaves x buckets."""
    weights = np.zeros(len(leaves) * len(_MIDDLES), np.int64)
    firsts = np.zeros(len(tree.nodes), int)
    firsts[leaves] = np.arange(len(leaves)) * len(_MIDDLES) + len(_POSITIVE)
    for partitioner in shard:
        residuals = (partitioner.block.y[:, output] - partitioner.scores[:, output]) / std
        sizes = (np.abs(residuals).view(np.int64) >> _SHIFT).clip(_LOWEST, _HIGHEST) - _LOWEST
        buckets = firsts[partitioner.leaves(output, tree)]
        buckets += np.where(residuals < 0, -sizes, sizes)
        np.add.at(weights, buckets, partitioner.quantized(output)[:, NEWTON_WEIGHT].copy())
    return weights.reshape(len(leaves), -1)


def _best_values(weights: Array, middles: Array, loss: Loss) -> Array:
    """Return each leaf's best middle, by bisecting for the first where the loss stops falling."""
    leaves, buckets = np.nonzero(weights)
    residuals, masses = middles[buckets, None], weights[leaves, buckets]
    low, high = np.zeros(len(weights), int), np.full(len(weights), len(middles) - 1)
    while (low < high).any():
        probe = (low + high) // 2
        gradients = loss.gradient(residuals, middles[probe][leaves, None])[:, 0]
        is_falling = np.bincount(leaves, masses * gradients, len(weights)) < 0
        low = np.where(is_falling, np.minimum(probe + 1, high), low)
        high = np.where(is_falling, high, probe)
    # At a kink the gradient is a mean of both sides, so the middle before may be the better one.
    pair = np.maximum(low - 1, 0), low
    losses = (loss.terms(residuals, middles[index][leaves, None]).value for index in pair)
    before, at = (np.bincount(leaves, masses * values, len(low)) for values in losses)
    return np.where(weights.any(axis=1), middles[np.where(before < at, *pair)], 0)


def _make_monotone(tree: GrowingTree, signs: Array, values: Array) -> None:
    """Keep the two subtrees of a constrained split on their own sides of a common bound."""
    nodes, weights = tree.nodes, tree.sums[:, NEWTON_WEIGHT]
    splits = [node for node in tree.preorder() if nodes[node]["is_split"]]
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
