"""What every task needs to grow trees on labels: bins, integer scales and rules."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from sparkml_course.models.trees.core.binning import Bins
from sparkml_course.models.trees.core.criteria import CHI_SQUARED, ENTROPY, VARIANCE, Rules
from sparkml_course.models.trees.core.growing_tree import Sapling
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.targets import Scales, Targets
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class Plan:
    bins: Bins
    targets: Targets
    scales: Scales
    rules: Rules

    @classmethod
    def of(cls, bins: Bins, targets: Targets, totals: Array, settings: TreeSettings) -> Plan:
        scales = targets.scales(totals)
        rules = Rules.of(settings, targets.outputs, bins.width, totals[0], scales)
        return cls(bins, targets, scales, rules)

    def sapling(self, key: int, depth: int = 0) -> Sapling:
        return Sapling(key, self.targets.lanes, self.rules, depth)

    def finish(self, sapling: Sapling) -> Trees:
        sums, criterion = sapling.sums[sapling.leaves()], self.rules.criterion
        values = self.targets.means(sums, self.scales)
        if criterion == VARIANCE:
            impurities = self.targets.variances(sums, self.scales)
        elif criterion == ENTROPY:
            impurities = entr(values).sum(axis=1) / np.log(2)
        else:  # chi-squared measures splits, and gives a leaf no impurity
            impurities = (values * (1 - values)).sum(axis=1) * (criterion != CHI_SQUARED)
        return sapling.finish(self.bins, self.scales, values, impurities)
