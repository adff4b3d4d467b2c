"""This module computes exact TreeSHAP values, where absent columns follow the training weights.

A leaf of value v gives column i the amount v (o_i - z_i) times the integral over [0, 1] of the
product, over the path's other columns, of z_j (1 - t) + o_j t. Here z is the part of the weight
that follows the path at that column's splits, and o is whether the row does. The integrand is a
polynomial, so a few Gauss-Legendre points give it exactly, and one visit to each node is enough.
"""

import numpy as np
from scipy import sparse

from sparkml_course.models.trees.core.predictor import SplitTable, TreePredictor, goes_right
from sparkml_course.models.trees.core.trees import Topology, Trees
from sparkml_course.numerics.jit import jit, read_only
from sparkml_course.numerics.matrices import Array, Matrix, is_dense


def shap_values(
    trees: Trees,
    predictor: TreePredictor,
    values: Array,
    weights: Array,
    base: Array,
    schema_columns: Array,
    x: Matrix,
) -> Matrix:
    """Return each row's SHAP values, dense or sparse as `x` is.

    For each margin, a row has one value for each column of the schema and then the baseline.
    `values` is leaves x outputs, and `schema_columns` maps the columns of `x` to the schema's.
    """
    features, feature_of = np.unique(schema_columns[predictor.used_columns], return_inverse=True)
    max_depth, roots = int(trees.topology.depth.max(initial=0)), trees.topology.roots
    degree = min(max_depth, len(features))
    points, quad_weights = np.polynomial.legendre.leggauss(max(1, (degree + 1) // 2))
    shap = np.zeros((x.shape[0], len(base), len(features) + 1))
    model = predictor.table, trees.topology, *map(read_only, (trees.weight, values, weights))
    quadrature = (points + 1) / 2, quad_weights / 2
    for rows, chunk in predictor.chunks(x):
        _explain(chunk, *model, feature_of, *quadrature, max_depth, shap[rows])
    firsts = trees.first_leaf[roots[:-1]]
    means = np.add.reduceat(trees.weight[trees.column < 0, None] * values, firsts)
    means *= (weights / trees.weight[roots[:-1]])[:, None]
    shap[:, :, -1] = base + means.reshape(-1, len(base)).sum(axis=0)

    size = int(schema_columns.max()) + 2
    columns = (np.arange(len(base))[:, None] * size + np.append(features, size - 1)).ravel()
    parts = shap.ravel(), np.tile(columns, len(shap)), np.arange(len(shap) + 1) * len(columns)
    result = sparse.csr_array(parts, shape=(len(shap), len(base) * size))
    return result.toarray() if is_dense(x) else result


@jit
def _explain(
    x: Array,
    table: SplitTable,
    topology: Topology,
    node_weights: Array,
    values: Array,
    weights: Array,
    feature_of: Array,
    points: Array,
    masses: Array,
    max_depth: int,
    shap: Array,
) -> None:
    """Add every tree's contributions to `shap`, which is rows x margins x (features + 1)."""
    outputs, count, size = values.shape[1], len(points), max_depth + 2
    # These are indexed by depth, and describe the edge into the path's node at that depth.
    # The last index stands for no edge.
    path = np.zeros(size, np.int64)
    features = np.zeros(size, np.int64)
    earlier = np.zeros(size, np.int64)
    zeros, ones = np.ones(size), np.ones(size)
    products, inverses = np.ones((size, count)), np.ones((size, count))
    below = np.zeros((size, outputs, count))
    latest = np.full(shap.shape[2], size - 1)
    for tree in range(len(weights)):
        root, end = topology.roots[tree], topology.roots[tree + 1]
        first = tree * outputs % shap.shape[1]
        for row in range(len(x) if end > root + 1 else 0):
            path[0], depth = root, 0
            for node in range(root + 1, end + 1):
                while depth >= (
                    topology.depth[node] if node < end else 1
                ):  # leave finished subtrees
                    before, feature = earlier[depth], features[depth]
                    lead, old_lead = ones[depth] - zeros[depth], ones[before] - zeros[before]
                    for output in range(outputs):
                        total = 0.0
                        for k in range(count):
                            change = lead * inverses[depth, k] - old_lead * inverses[before, k]
                            total += masses[k] * change * below[depth, output, k]
                            below[depth - 1, output, k] += below[depth, output, k]
                        shap[row, first + output, feature] += total
                    latest[feature], depth = before, depth - 1
                if node == end:
                    break
                parent, depth = np.uint32(path[depth]), depth + 1
                column = table.column[parent]
                feature = feature_of[column]
                before = latest[feature]
                path[depth], features[depth], earlier[depth] = node, feature, before
                latest[feature] = depth
                follows = goes_right(table, parent, x[row, column]) == (node > parent + 1)
                zero = zeros[depth] = zeros[before] * node_weights[node] / node_weights[parent]
                one = ones[depth] = ones[before] * follows
                for k in range(count):
                    factor = zero + (one - zero) * points[k]
                    products[depth, k] = products[depth - 1, k] * factor * inverses[before, k]
                    inverses[depth, k] = 1 / factor
                for output in range(outputs):
                    is_leaf = table.children[2 * node] == node
                    value = weights[tree] * values[topology.right[node], output] if is_leaf else 0.0
                    for k in range(count):
                        below[depth, output, k] = value * products[depth, k]
