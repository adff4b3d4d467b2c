"""This module selects a grid's setting from the scores, which are (splits, settings)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array

_SIMPLER_WHEN_LARGER = (
    *("regParam", "elasticNetParam", "l2", "k", "bandwidth", "smoothing", "shrinkage", "dropout"),
    *("ccpAlpha", "minInstancesPerNode", "minInfoGain", "minWeightFractionPerNode"),
)
_SIMPLER_WHEN_SMALLER = (
    *("maxDepth", "maxLeaves", "maxBins", "maxIter", "numTrees", "numEstimators", "stepSize"),
    *("degree", "gamma", "numComponents", "numFeatures", "featureCols", "hiddenLayers"),
)


def best_index(scores: Array, is_larger_better: bool) -> int:
    """Return the index of the setting with the best mean score. A tie goes to the first."""
    means = scores.mean(axis=0)
    if np.isnan(means).all():
        raise InputError(
            "The metric is undefined for every setting, as r2 is for a constant label."
        )
    return int(np.nanargmax(means if is_larger_better else -means))


def within_one_error(scores: Array, is_larger_better: bool, grid: Sequence[dict[Any, Any]]) -> int:
    """Return the index of the simplest setting within a standard error of the best mean."""
    best, means = best_index(scores, is_larger_better), scores.mean(axis=0)
    distances = np.abs(means - means[best])
    standard_error = scores[:, best].std(ddof=1) / math.sqrt(len(scores))
    near = np.flatnonzero(distances <= standard_error).tolist()
    if not any(_complexity(grid[index]) for index in near):
        return near[0]
    return min(near, key=lambda index: (_complexity(grid[index]), distances[index]))


def _complexity(setting: dict[Any, Any]) -> list[float]:
    """Return a key that sorts simpler settings first. The grid's first Param counts most."""
    sizes = []
    for param, value in setting.items():
        if isinstance(value, list):
            value = sum(part if isinstance(part, int) else 1 for part in value)
        if isinstance(value, int | float) and param.name in _SIMPLER_WHEN_LARGER:
            sizes.append(-value)
        elif isinstance(value, int | float) and param.name in _SIMPLER_WHEN_SMALLER:
            sizes.append(math.inf if value < 0 else value)
    return sizes
