"""Prune grown trees: by cost-complexity, as in CART, or at a depth."""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class PruningPath:
    """From each penalty in `alphas` on, the best subtree has so many leaves and such impurity."""

    alphas: Array
    leaves: Array
    impurities: Array


class Pruner:
    def __init__(self, tree: Trees) -> None:
        self._tree, self._splits = tree, np.flatnonzero(tree.column >= 0)
        self._leaf_weights = tree.weight[tree.column < 0]
        self._strengths = _strengths(tree) / tree.weight[0]
        self._alphas, self._steps = np.unique(self._strengths[self._splits], return_inverse=True)

    def _along_path(self, start: float, per_split: Array) -> Array:
        """`start`, plus what the splits add as they are taken away."""
        return start + np.append(0, np.cumsum(np.bincount(self._steps, per_split)))

    def path(self) -> PruningPath:
        tree = self._tree
        leaves = self._along_path(len(tree.values), -np.ones(len(self._splits)))
        impurity = self._along_path(
            np.dot(tree.impurity, self._leaf_weights), tree.gain[self._splits]
        )
        return PruningPath(
            np.append(0, self._alphas), leaves.astype(int), impurity / tree.weight[0]
        )

    def alpha_by_aic(self, rows: int, is_class: bool) -> float:
        """With the correction for small samples; every split counts as a parameter, too."""
        path, outputs = self.path(), self._tree.values.shape[1]
        if is_class:
            deviances = 2 * rows * self._entropies()
        else:
            floor = max(1e-15 * path.impurities[-1], np.finfo(float).tiny)
            deviances = rows * outputs * np.log(np.maximum(path.impurities, floor))
        free = path.leaves * (outputs - is_class + 1) - 1.0
        room = rows * max(1, outputs - is_class) - free - 1
        scores = deviances + 2 * free * (1 + (free + 1) / np.maximum(room, 1e-9))
        return float(path.alphas[len(scores) - 1 - scores[::-1].argmin()])

    def _entropies(self) -> Array:
        tree, right = self._tree, self._tree.links.right
        totals = self._node_sums(tree.values * self._leaf_weights[:, None])
        own = -xlogy(totals, totals / totals.sum(axis=1, keepdims=True)).sum(axis=1)
        gains = own[self._splits] - own[self._splits + 1] - own[right[self._splits]]
        return self._along_path(own[tree.column < 0].sum(), gains) / tree.weight[0]

    def _node_sums(self, per_leaf: Array) -> Array:
        tree, right = self._tree, self._tree.links.right
        sums = np.empty((len(right), *per_leaf.shape[1:]))
        sums[tree.column < 0] = per_leaf
        for node in self._splits[::-1]:
            sums[node] = sums[node + 1] + sums[right[node]]
        return sums

    def pruned(self, alpha: float, merges_alike: bool, is_class: bool) -> Trees:
        """`merges_alike` also undoes the splits whose leaves all predict one class."""
        tree, is_kept = self._tree, self._strengths > alpha
        if merges_alike and is_class:
            tree = _collapsed(tree, is_kept)
            votes = tree.values.argmax(axis=1)[:, None] == np.arange(tree.values.shape[1])
            is_kept = np.count_nonzero(Pruner(tree)._node_sums(votes), axis=1) > 1
        return _collapsed(tree, is_kept)


def cut_at_depth(trees: Trees, depth: int) -> Trees:
    """Return the trees that would have been grown under that limit on their depth."""
    return _collapsed(trees, (trees.column >= 0) & (trees.links.depth < depth))


def _parents(tree: Trees) -> Array:
    parents, splits = np.zeros(len(tree.column), int), np.flatnonzero(tree.column >= 0)
    parents[splits + 1] = parents[tree.links.right[splits]] = splits
    return parents


def _strengths(tree: Trees) -> Array:
    """The penalty at which each split goes.

    Splits go in connected groups, at their mean gain. The strongest group left is settled if its
    parent's is, and otherwise holds that group up and joins it.
    """
    parents, gains = _parents(tree).tolist(), tree.gain.tolist()
    splits = np.flatnonzero(tree.column >= 0).tolist()
    sizes, tops, settled = [1] * len(gains), list(range(len(gains))), dict[int, float]()

    def top_of(node: int) -> int:
        while tops[node] != node:
            tops[node] = tops[tops[node]]
            node = tops[node]
        return node

    heap = sorted((-gains[node], node, 1) for node in splits)
    while heap:
        strength, node, size = heapq.heappop(heap)
        if size != sizes[node]:
            continue
        above = top_of(parents[node])
        if not node or above in settled:
            settled[node] = min(-strength, settled.get(above, np.inf))
        else:
            tops[node] = above
            gains[above], sizes[above] = gains[above] + gains[node], sizes[above] + size
            heapq.heappush(heap, (-gains[above] / sizes[above], above, sizes[above]))
    strengths = np.zeros(len(gains))
    strengths[splits] = [settled[top_of(node)] for node in splits]
    return strengths


def _collapsed(tree: Trees, is_split: Array) -> Trees:
    """`is_split` holds for all the ancestors of any node where it holds."""
    stays = is_split[_parents(tree)]
    stays[tree.links.roots[:-1]] = True
    leaves, is_old_leaf = np.flatnonzero(stays & ~is_split), tree.column < 0
    weights, firsts = tree.weight[is_old_leaf], tree.first_leaf[leaves]
    values = np.add.reduceat(tree.values * weights[:, None], firsts) / tree.weight[leaves, None]
    impurities = np.add.reduceat(tree.impurity * weights, firsts)
    impurities += np.add.reduceat(tree.gain * ~is_split, leaves)
    return Trees(
        np.where(is_split, tree.column, -1)[stays],
        np.where(is_split, tree.threshold, 0)[stays],
        (tree.missing_left & is_split)[stays],
        (tree.listed * is_split)[stays],
        tree.weight[stays],
        (tree.gain * is_split)[stays],
        tree.levels[np.repeat(is_split, tree.listed)],
        np.where(is_old_leaf[leaves, None], tree.values[firsts], values),
        impurities / tree.weight[leaves],
    )
