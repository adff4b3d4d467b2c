"""A tree builder starts and finalises the trees that are fitted to labels, not to gradients."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import entr

from sparkml_course.models.trees.core.binning import Bins
from sparkml_course.models.trees.core.criteria import CHI_SQUARED, ENTROPY, VARIANCE, SplitConfig
from sparkml_course.models.trees.core.growing_tree import GrowingTree
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.targets import Scales, Targets
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class TreeBuilder:
    """A tree builder holds what a task needs to grow a single tree, a forest or AdaBoost."""

    bins: Bins
    targets: Targets
    scales: Scales
    config: SplitConfig

    @classmethod
    def of(cls, bins: Bins, targets: Targets, totals: Array, settings: TreeSettings) -> TreeBuilder:
        """Return the builder for rows whose `Targets.exact_sums` have the values `totals`."""
        scales = targets.scales(totals)
        config = SplitConfig.of(settings, targets.outputs, bins.width, totals[0], scales)
        return cls(bins, targets, scales, config)

    def with_config(self, **changes: Any) -> TreeBuilder:
        """Return a builder with these fields of its split config changed."""
        return replace(self, config=self.config._replace(**changes))

    def new_tree(self, key: int, depth: int = 0) -> GrowingTree:
        """Return a growing tree whose root has this random key and lies at this depth."""
        return GrowingTree(key, self.targets.channels, self.config, depth)

    def finalize(self, growing: GrowingTree) -> Trees:
        """Return the fitted tree, with each leaf's mean (or class shares) and its impurity."""
        sums, criterion = growing.sums[growing.leaves()], self.config.criterion
        values = self.targets.means(sums, self.scales)
        if criterion == VARIANCE:
            impurities = self.targets.variances(sums, self.scales)
        elif criterion == ENTROPY:
            impurities = entr(values).sum(axis=1) / np.log(2)
        else:  # chi-squared measures splits, and gives a leaf no impurity
            impurities = (values * (1 - values)).sum(axis=1) * (criterion != CHI_SQUARED)
        return growing.finalize(self.bins, self.scales, values, impurities)
