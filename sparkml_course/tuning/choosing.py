"""Which setting wins."""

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


def best_place(scores: Array, is_larger_better: bool) -> int:
    """`scores` are splits x settings. Ties go to the first."""
    means = scores.mean(axis=0)
    if np.isnan(means).all():
        raise InputError(
            "The metric is undefined for every setting, as r2 is for a constant label."
        )
    return int(np.nanargmax(means if is_larger_better else -means))


def within_one_error(scores: Array, is_larger_better: bool, grid: Sequence[dict[Any, Any]]) -> int:
    """The simplest setting whose mean is within a standard error of the best one's."""
    best, means = best_place(scores, is_larger_better), scores.mean(axis=0)
    gaps = np.abs(means - means[best])
    near = np.flatnonzero(gaps <= scores[:, best].std(ddof=1) / math.sqrt(len(scores))).tolist()
    if not any(_complexity(grid[place]) for place in near):
        return near[0]
    return min(near, key=lambda place: (_complexity(grid[place]), gaps[place]))


def _complexity(setting: dict[Any, Any]) -> list[float]:
    """The grid's first Param counts most."""
    sizes = []
    for param, value in setting.items():
        if isinstance(value, list):
            value = sum(part if isinstance(part, int) else 1 for part in value)
        if isinstance(value, int | float) and param.name in _SIMPLER_WHEN_LARGER:
            sizes.append(-value)
        elif isinstance(value, int | float) and param.name in _SIMPLER_WHEN_SMALLER:
            sizes.append(math.inf if value < 0 else value)
    return sizes
