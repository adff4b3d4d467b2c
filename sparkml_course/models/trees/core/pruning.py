"""This module prunes fitted trees: by cost-complexity, as in CART, or at a depth.

Cost-complexity pruning minimises the leaves' weighted impurity plus alpha times their number. It
runs on the driver and reads only the tree.
"""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class PruningPath:
    """A pruning path gives the best subtree's leaf count and impurity from each alpha on."""

    alphas: Array
    leaves: Array
    impurities: Array


class Pruner:
    """A pruner finds the subtrees of one tree that are best under each penalty."""

    def __init__(self, tree: Trees) -> None:
        self._tree, self._splits = tree, np.flatnonzero(tree.column >= 0)
        self._leaf_weights = tree.weight[tree.column < 0]
        self._node_alphas = _effective_alphas(tree) / tree.weight[0]
        self._alphas, self._steps = np.unique(self._node_alphas[self._splits], return_inverse=True)

    def _along_path(self, start: float, per_split: Array) -> Array:
        """Return, at each alpha of the path, `start` plus `per_split` of the splits removed."""
        return start + np.append(0, np.cumsum(np.bincount(self._steps, per_split)))

    def path(self) -> PruningPath:
        """Return the pruning path, from the whole tree to its root alone."""
        tree = self._tree
        leaves = self._along_path(len(tree.values), -np.ones(len(self._splits)))
        unpruned = np.dot(tree.impurity, self._leaf_weights)
        impurity = self._along_path(unpruned, tree.gain[self._splits]) / tree.weight[0]
        return PruningPath(np.append(0, self._alphas), leaves.astype(int), impurity)

    def alpha_by_aic(self, rows: int, is_classifier: bool) -> float:
        """Return the alpha of the subtree that has the lowest AIC.

        The correction for small samples is applied, and every split counts as a parameter too.
        """
        path, outputs = self.path(), self._tree.values.shape[1]
        if is_classifier:
            deviances = 2 * rows * self._entropies()
        else:
            floor = max(1e-15 * path.impurities[-1], np.finfo(float).tiny)
            deviances = rows * outputs * np.log(np.maximum(path.impurities, floor))
        params = path.leaves * (outputs - is_classifier + 1) - 1.0
        slack = rows * max(1, outputs - is_classifier) - params - 1
        scores = deviances + 2 * params * (1 + (params + 1) / np.maximum(slack, 1e-9))
        return float(path.alphas[len(scores) - 1 - scores[::-1].argmin()])

    def _entropies(self) -> Array:
        """Return the leaves' mean entropy, in nats, at each alpha of the path."""
        tree, right = self._tree, self._tree.topology.right
        totals = self._node_sums(tree.values * self._leaf_weights[:, None])
        entropy = -xlogy(totals, totals / totals.sum(axis=1, keepdims=True)).sum(axis=1)
        gains = entropy[self._splits] - entropy[self._splits + 1] - entropy[right[self._splits]]
        return self._along_path(entropy[tree.column < 0].sum(), gains) / tree.weight[0]

    def _node_sums(self, per_leaf: Array) -> Array:
        """Return, for each node, the sum of `per_leaf` over the leaves below it."""
        tree, right = self._tree, self._tree.topology.right
        sums = np.empty((len(right), *per_leaf.shape[1:]))
        sums[tree.column < 0] = per_leaf
        for node in self._splits[::-1]:
            sums[node] = sums[node + 1] + sums[right[node]]
        return sums

    def pruned(self, alpha: float, merges_leaves: bool, is_classifier: bool) -> Trees:
        """Return the best subtree under the penalty `alpha`.

        `merges_leaves` also undoes the splits whose leaves all predict one class.
        """
        tree, is_kept = self._tree, self._node_alphas > alpha
        if merges_leaves and is_classifier:
            tree = _collapse(tree, is_kept)
            votes = tree.values.argmax(axis=1)[:, None] == np.arange(tree.values.shape[1])
            is_kept = np.count_nonzero(Pruner(tree)._node_sums(votes), axis=1) > 1
        return _collapse(tree, is_kept)


def cut_at_depth(trees: Trees, depth: int) -> Trees:
    """Return the trees that would have been grown under that limit on their depth."""
    return _collapse(trees, (trees.column >= 0) & (trees.topology.depth < depth))


def _parents(tree: Trees) -> Array:
    parents, splits = np.zeros(len(tree.column), int), np.flatnonzero(tree.column >= 0)
    parents[splits + 1] = parents[tree.topology.right[splits]] = splits
    return parents


def _effective_alphas(tree: Trees) -> Array:
    """Return the alpha at which each split is pruned.

    Splits are pruned in connected groups, at their mean gain. The group with the highest mean gain
    is taken next. Its alpha is settled if its parent's is; otherwise it joins the parent's group,
    whose mean gain it raises.
    """
    parents, gains = _parents(tree).tolist(), tree.gain.tolist()
    splits = np.flatnonzero(tree.column >= 0).tolist()
    sizes, heads, settled = [1] * len(gains), list(range(len(gains))), dict[int, float]()

    def head_of(node: int) -> int:
        while heads[node] != node:
            heads[node] = heads[heads[node]]
            node = heads[node]
        return node

    heap = sorted((-gains[node], node, 1) for node in splits)
    while heap:
        negated, node, size = heapq.heappop(heap)
        if size != sizes[node]:
            continue
        above = head_of(parents[node])
        if not node or above in settled:
            settled[node] = min(-negated, settled.get(above, np.inf))
        else:
            heads[node] = above
            gains[above], sizes[above] = gains[above] + gains[node], sizes[above] + size
            heapq.heappush(heap, (-gains[above] / sizes[above], above, sizes[above]))
    alphas = np.zeros(len(gains))
    alphas[splits] = [settled[head_of(node)] for node in splits]
    return alphas


def _collapse(tree: Trees, is_split: Array) -> Trees:
    """Return the tree with only the splits in `is_split`, which must include their ancestors."""
    stays = is_split[_parents(tree)]
    stays[tree.topology.roots[:-1]] = True
    leaves, is_old_leaf = np.flatnonzero(stays & ~is_split), tree.column < 0
    weights, firsts = tree.weight[is_old_leaf], tree.first_leaf[leaves]
    values = np.add.reduceat(tree.values * weights[:, None], firsts) / tree.weight[leaves, None]
    impurities = np.add.reduceat(tree.impurity * weights, firsts)
    impurities += np.add.reduceat(tree.gain * ~is_split, leaves)
    return Trees(
        np.where(is_split, tree.column, -1)[stays],
        np.where(is_split, tree.threshold, 0)[stays],
        (tree.missing_left & is_split)[stays],
        (tree.level_count * is_split)[stays],
        tree.weight[stays],
        (tree.gain * is_split)[stays],
        tree.levels[np.repeat(is_split, tree.level_count)],
        np.where(is_old_leaf[leaves, None], tree.values[firsts], values),
        impurities / tree.weight[leaves],
    )
