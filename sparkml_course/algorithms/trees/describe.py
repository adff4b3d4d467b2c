"""A tree as text, laid out as MLlib's `toDebugString`."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from sparkml_course.algorithms.trees.trees import Trees
from sparkml_course.numerics.matrices import Array


def tree_lines(
    tree: Trees,
    names: Sequence[str],
    level_names: Mapping[int, Sequence[str]],
    prediction: Callable[[Array], object],
) -> Iterator[str]:
    links, otherwise = tree.links, dict[int, str]()
    for node, column in enumerate(tree.column.tolist()):
        indent = " " * int(links.depth[node])
        if node in otherwise:
            yield f"{indent[1:]}Else ({otherwise.pop(node)})"
        if column < 0:
            yield f"{indent}Predict: {prediction(tree.values[links.right[node]])}"
            continue
        name, threshold = names[column], float(tree.threshold[node])
        if np.isnan(threshold):
            levels = tree.levels[links.first_level[node] : links.first_level[node + 1]]
            listed = "{" + ", ".join(level_names[column][level] for level in levels) + "}"
            left, right = f"{name} in {listed}", f"{name} not in {listed}"
        elif np.isinf(threshold):
            left, right = f"{name} is present", f"{name} is missing"
        elif tree.missing_left[node]:
            left, right = f"{name} <= {threshold} or missing", f"{name} > {threshold}"
        else:
            left, right = f"{name} <= {threshold}", f"{name} > {threshold} or missing"
        yield f"{indent}If ({left})"
        otherwise[int(links.right[node])] = right
