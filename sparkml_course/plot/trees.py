"""This module draws the top levels of a decision tree."""

from itertools import count
from typing import Any

from matplotlib.figure import Figure

from sparkml_course.errors import InputError
from sparkml_course.inspection.columns import final_model
from sparkml_course.models.trees.core.describe import conditions
from sparkml_course.plot.canvas import drawing, text


def tree(model: Any, maxDepth: int = 3, number: int = 0, ax: Any = None) -> Figure:
    """Draw one tree of a model down to `maxDepth` levels of splits, and return the figure.

    `model` is a decision tree or an ensemble of trees, in which `number` counts from 0. Rows that
    meet a node's condition go left. Each node shows the weight of its training rows.
    """
    model = final_model(model)
    state = getattr(model, "_state", None)
    if not 0 <= number < getattr(getattr(state, "trees", None), "count", 0):
        raise InputError(f"{type(model).__name__} has no tree {number}.")
    assert state is not None
    trees = state.trees.tree(number)
    names = (state.features.names(), state.features.level_names())
    leaf_positions = count()
    depth = min(maxDepth, int(trees.topology.depth.max()))

    def draw(node: int, level: int) -> float:
        """Draw a subtree, and return its root's x, which lies midway between its children."""
        is_leaf = trees.column[node] < 0
        if is_leaf or level == depth:
            value = model._leaf_text(trees.values[trees.topology.right[node]]) if is_leaf else "…"
            x, shade = float(next(leaf_positions)), "#fdebd0"
            label = text(f"{value:.4g}" if isinstance(value, float) else value)
        else:
            children = [draw(child, level + 1) for child in (node + 1, trees.topology.right[node])]
            x, shade = sum(children) / 2, "#dbe9f6"
            condition = conditions(trees, node, *names, ".6g")[0]
            label = text(condition).replace(" or missing", "\nor missing")
            for child in children:
                ax.plot([x, child], [-level, -level - 1], color="0.6", linewidth=1)
        label += f"\nweight {trees.weight[node]:,.6g}"
        box = {"boxstyle": "round", "facecolor": shade, "edgecolor": "0.6"}
        ax.text(x, -level, label, ha="center", va="center", size=8, bbox=box)
        return x

    with drawing(ax, (min(1 + 1.4 * 2**depth, 40), 1 + 0.9 * depth)) as ax:
        draw(0, 0)
        ax.set(xlim=(-0.5, next(leaf_positions) - 0.5), ylim=(-depth - 0.5, 0.5))
        ax.set_axis_off()
    return ax.figure
