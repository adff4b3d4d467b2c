"""This module writes a tree as text, laid out as MLlib's `toDebugString` is."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.matrices import Array


def tree_lines(
    tree: Trees,
    names: Sequence[str],
    level_names: Mapping[int, Sequence[str]],
    prediction: Callable[[Array], object],
) -> Iterator[str]:
    """Yield the lines of one tree. `prediction` turns a leaf's values into what is shown."""
    topology, else_conditions = tree.topology, dict[int, str]()
    for node, column in enumerate(tree.column.tolist()):
        indent = " " * int(topology.depth[node])
        if node in else_conditions:
            yield f"{indent[1:]}Else ({else_conditions.pop(node)})"
        if column < 0:
            yield f"{indent}Predict: {prediction(tree.values[topology.right[node]])}"
            continue
        left, right = conditions(tree, node, names, level_names)
        else_conditions[int(topology.right[node])] = right
        yield f"{indent}If ({left})"


def conditions(
    tree: Trees,
    node: int,
    names: Sequence[str],
    level_names: Mapping[int, Sequence[str]],
    digits: str = "",
) -> tuple[str, str]:
    """Return the conditions under which a row goes left at a split, and right.

    `digits` is the format specification of the threshold.
    """
    column, threshold = int(tree.column[node]), float(tree.threshold[node])
    name, cut = names[column], format(threshold, digits)
    if np.isnan(threshold):
        levels = tree.levels[tree.topology.first_level[node] : tree.topology.first_level[node + 1]]
        level_set = "{" + ", ".join(level_names[column][level] for level in levels) + "}"
        return f"{name} in {level_set}", f"{name} not in {level_set}"
    if np.isinf(threshold):
        return f"{name} is present", f"{name} is missing"
    if tree.missing_left[node]:
        return f"{name} <= {cut} or missing", f"{name} > {cut}"
    return f"{name} <= {cut}", f"{name} > {cut} or missing"
