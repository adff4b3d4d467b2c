"""Exact TreeSHAP, with absent columns following the training weights.

A leaf of value v gives column i the share v (o_i - z_i) times the integral over [0, 1] of the
product, over the path's other columns, of z_j (1 - t) + o_j t. Here z is the part of the weight
that follows the path at that column's splits, and o is whether the row does. The integrand is a
polynomial, so a few Gauss-Legendre points give it exactly, and one visit to each node is enough.
"""

import numpy as np
from scipy import sparse

from sparkml_course.models.trees.core.predictor import Tests, Walker, goes_right
from sparkml_course.models.trees.core.trees import Links, Trees
from sparkml_course.numerics.jit import jit, read_only
from sparkml_course.numerics.matrices import Array, Matrix, is_dense


def shap_values(
    trees: Trees,
    walker: Walker,
    values: Array,
    weights: Array,
    base: Array,
    owners: Array,
    x: Matrix,
) -> Matrix:
    """For each margin, a value for each owner of columns and then the baseline."""
    players, player_of = np.unique(owners[walker.used], return_inverse=True)
    depth, roots = trees.links.depth, trees.links.roots
    degree = min(int(depth.max(initial=0)), len(players))
    points, masses = np.polynomial.legendre.leggauss(max(1, (degree + 1) // 2))
    shares = np.zeros((x.shape[0], len(base), len(players) + 1))
    for rows, chunk in walker.chunks(x):
        _explain(
            *(
                chunk,
                walker.tests,
                trees.links,
                read_only(trees.weight),
                read_only(values),
                read_only(weights),
            ),
            *(player_of, (points + 1) / 2, masses / 2, int(depth.max(initial=0)), shares[rows]),
        )
    firsts = trees.first_leaf[roots[:-1]]
    means = np.add.reduceat(trees.weight[trees.column < 0, None] * values, firsts)
    means *= (weights / trees.weight[roots[:-1]])[:, None]
    shares[:, :, -1] = base + means.reshape(-1, len(base)).sum(axis=0)

    size = int(owners.max()) + 2
    columns = (np.arange(len(base))[:, None] * size + np.append(players, size - 1)).ravel()
    parts = shares.ravel(), np.tile(columns, len(shares)), np.arange(len(shares) + 1) * len(columns)
    spread = sparse.csr_array(parts, shape=(len(shares), len(base) * size))
    return spread.toarray() if is_dense(x) else spread


@jit
def _explain(
    x: Array,
    tests: Tests,
    links: Links,
    node_weights: Array,
    values: Array,
    weights: Array,
    player_of: Array,
    points: Array,
    masses: Array,
    max_depth: int,
    shares: Array,
) -> None:
    outputs, count, levels = values.shape[1], len(points), max_depth + 2
    # By depth, for the edge into the path's node there. The last place stands for no edge.
    path = np.zeros(levels, np.int64)
    players = np.zeros(levels, np.int64)
    earlier = np.zeros(levels, np.int64)
    zeros, ones = np.ones(levels), np.ones(levels)
    products, inverses = np.ones((levels, count)), np.ones((levels, count))
    below = np.zeros((levels, outputs, count))
    latest = np.full(shares.shape[2], levels - 1)
    for tree in range(len(weights)):
        root, end = links.roots[tree], links.roots[tree + 1]
        first = tree * outputs % shares.shape[1]
        for row in range(len(x) if end > root + 1 else 0):
            path[0], depth = root, 0
            for node in range(root + 1, end + 1):
                while depth >= (links.depth[node] if node < end else 1):  # leave finished subtrees
                    before, player = earlier[depth], players[depth]
                    lead, old_lead = ones[depth] - zeros[depth], ones[before] - zeros[before]
                    for output in range(outputs):
                        share = 0.0
                        for at in range(count):
                            change = lead * inverses[depth, at] - old_lead * inverses[before, at]
                            share += masses[at] * change * below[depth, output, at]
                            below[depth - 1, output, at] += below[depth, output, at]
                        shares[row, first + output, player] += share
                    latest[player], depth = before, depth - 1
                if node == end:
                    break
                parent, depth = np.uint32(path[depth]), depth + 1
                place = tests.place[parent]
                player = player_of[place]
                before = latest[player]
                path[depth], players[depth], earlier[depth] = node, player, before
                latest[player] = depth
                follows = goes_right(tests, parent, x[row, place]) == (node > parent + 1)
                zero = zeros[depth] = zeros[before] * node_weights[node] / node_weights[parent]
                one = ones[depth] = ones[before] * follows
                for at in range(count):
                    factor = zero + (one - zero) * points[at]
                    products[depth, at] = products[depth - 1, at] * factor * inverses[before, at]
                    inverses[depth, at] = 1 / factor
                for output in range(outputs):
                    is_leaf = tests.children[2 * node] == node
                    value = weights[tree] * values[links.right[node], output] if is_leaf else 0.0
                    for at in range(count):
                        below[depth, output, at] = value * products[depth, at]
