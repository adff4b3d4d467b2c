"""These classes hold the fitted state of each tree learner, and score rows with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit

from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.features import TreeFeatures
from sparkml_course.models.trees.core.predictor import TreePredictor, add_values
from sparkml_course.models.trees.core.pruning import PruningPath
from sparkml_course.models.trees.core.shap import shap_values
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.jit import read_only
from sparkml_course.numerics.matrices import Array, Matrix, ratio, weighted_median
from sparkml_course.optim.losses import softmax

SOLVER = "histogram"  # the solver's name in a fit report


@dataclass(frozen=True)
class TreeState(State):
    """A tree state scores rows by their *margins*: `base` plus the trees' weighted values."""

    features: TreeFeatures
    trees: Trees
    weights: Array  # one for each tree
    base: Array  # the initial value of each margin
    classes: int  # the number of classes; zero for regression

    def __post_init__(self) -> None:
        outputs = self.trees.values.shape[1]
        if not (
            self.weights.shape == (self.trees.count,)
            and self.base.ndim == 1
            and outputs in (1, len(self.base))
            and len(self.base) >= 1
            and self.trees.column.min(initial=0) >= -1
            and self.trees.column.max(initial=0) < self.features.width
        ):
            raise InputError("The trees do not match the features or the outputs.")

    @property
    def schema(self) -> FeatureSchema:
        return self.features.schema

    @property
    def outputs(self) -> int:
        return self.classes or len(self.base)

    @property
    def width(self) -> int:
        return self.schema.column_count

    def feature_names(self) -> list[str]:
        return self.schema.column_names()

    @property
    def has_probability(self) -> bool:
        return self.classes > 0

    @cached_property
    def predictor(self) -> TreePredictor:
        """Return the predictor of these trees, which is built at first use."""
        return TreePredictor(self.trees)

    @cached_property
    def leaf_values(self) -> Array:
        """Return what each leaf adds to the margins before weighting, leaves x outputs."""
        return read_only(self.trees.values)

    def margins(self, features: RawFeatures) -> Array:
        """Return the margins, rows x `len(base)`."""
        margins = np.tile(self.base, (features.x.shape[0], 1))
        for rows, leaves in self.predictor.leaves(self.features.matrix(features)):
            add_values(leaves, self.leaf_values, read_only(self.weights), margins[rows])
        return margins

    def raw(self, features: RawFeatures) -> Array:
        return self.margins(features)

    def _leaves(self, features: RawFeatures) -> Array:
        """Return the leaves that the rows reach, rows x trees, numbered across all the trees."""
        chunks = self.predictor.leaves(self.features.matrix(features))
        return np.concatenate([leaves.T for _, leaves in chunks])

    def leaf(self, features: RawFeatures) -> Array:
        """Return each leaf's index within its tree, counted from the left, as rows x trees."""
        firsts = self.trees.first_leaf[self.trees.topology.roots[:-1]]
        return np.ascontiguousarray(self._leaves(features) - firsts, float)

    def importances(self) -> Array:
        """Return each column's share of the gain."""
        trees, columns = self.trees, self.features.schema_columns()
        is_split = trees.column >= 0
        totals = np.bincount(columns[trees.column[is_split]], self._gains()[is_split], self.width)
        return ratio(totals, totals.sum())

    def _gains(self) -> Array:
        """Return each node's gain, scaled so that a tree's gains add up to its weight."""
        roots = self.trees.topology.roots
        scales = ratio(self.weights, np.add.reduceat(self.trees.gain, roots[:-1]))
        return self.trees.gain * np.repeat(scales, np.diff(roots))

    @property
    def explained_outputs(self) -> int:
        """Return how many margins have SHAP values. Two classes need only one."""
        return 1 if self.classes == 2 else len(self.base)

    def contributions(self, features: RawFeatures) -> Matrix:
        """Return the rows' SHAP values, laid out as `shap_values` describes."""
        count, x = self.explained_outputs, self.features.matrix(features)
        values, base = np.ascontiguousarray(self.leaf_values[:, -count:]), self.base[-count:]
        weights, columns = self._explained_weights(), self.features.schema_columns()
        return shap_values(self.trees, self.predictor, values, weights, base, columns, x)

    def _explained_weights(self) -> Array:
        return self.weights


@dataclass(frozen=True)
class ForestState(TreeState):
    """A forest averages its trees.

    As in MLlib, a class's raw score is the sum of its shares in the leaves.
    """

    out_of_bag_score: float | None = None
    has_vote_shares = True

    def raw(self, features: RawFeatures) -> Array:
        return self.margins(features) / (1 if self.classes else len(self.weights))

    def probability(self, raw: Array) -> Array:
        return raw / raw.sum(axis=1, keepdims=True)

    def _explained_weights(self) -> Array:
        return self.weights / len(self.weights)


@dataclass(frozen=True)
class SingleTreeState(TreeState):
    """A single tree predicts its leaf's values.

    As in MLlib, a class's raw score is its weight in the leaf.
    """

    path: PruningPath | None = None  # from before the tree was pruned
    alpha: float = 0.0  # the penalty that it was pruned with
    has_vote_shares = True

    def probability(self, raw: Array) -> Array:
        return raw / raw.sum(axis=1, keepdims=True)

    @cached_property
    def _raw_values(self) -> Array:
        trees = self.trees
        return trees.values * trees.weight[trees.column < 0, None] if self.classes else trees.values

    def raw(self, features: RawFeatures) -> Array:
        return self._raw_values[self._leaves(features)[:, 0]]

    def raw_prediction(self, raw: Array) -> Array:
        """Return shares for two classes, whose weights would rank rows by the leaf's size."""
        return raw / raw.sum(axis=1, keepdims=True) if self.classes == 2 else raw

    def leaf(self, features: RawFeatures) -> Array:
        return super().leaf(features)[:, 0]

    def variance(self, features: RawFeatures) -> Array:
        """Return the variance of the training labels in each row's leaf."""
        return self.trees.impurity[self._leaves(features)[:, 0]]


@dataclass(frozen=True)
class BoostedState(TreeState):
    """Gradient boosting adds up its trees. Two classes have one margin, the log-odds."""

    loss: str
    loss_parameter: float  # the quantile, or Huber's threshold
    validation_history: tuple[float, ...]  # the held-out loss at the start and after each round

    def raw(self, features: RawFeatures) -> Array:
        return self._from_margins(self.margins(features))

    def submodel_scores(self, features: RawFeatures, options: Sequence[int | None]) -> list[Array]:
        """Return the raw scores after each number of rounds in `options`, where None means all."""
        ends = [self.trees.count if n is None else n * len(self.base) for n in options]
        by_end = {end: np.empty((features.x.shape[0], len(self.base))) for end in sorted(ends)}
        for rows, leaves in self.predictor.leaves(self.features.matrix(features)):
            margins, start = np.tile(self.base, (leaves.shape[1], 1)), 0
            for end, result in by_end.items():
                weights = read_only(self.weights[start:end])
                add_values(leaves[start:end], self.leaf_values, weights, margins)
                result[rows], start = margins, end
        return [self._from_margins(by_end[end]) for end in ends]

    def _from_margins(self, margins: Array) -> Array:
        if self.classes == 2:
            return np.hstack([-margins, margins])
        return np.exp(margins) if self.loss == "poisson" else margins

    def probability(self, raw: Array) -> Array:
        if self.classes == 2:
            return expit(raw)
        return softmax(log_expit(raw) if self.loss == "exponential" else raw)

    def _gains(self) -> Array:
        return self.trees.gain


@dataclass(frozen=True)
class VoteState(TreeState):
    """Under AdaBoost's SAMME, each tree votes for the heaviest class in its leaf."""

    @cached_property
    def leaf_values(self) -> Array:
        values = self.trees.values
        return read_only(1.0 * (values.argmax(axis=1)[:, None] == np.arange(values.shape[1])))

    def probability(self, raw: Array) -> Array:
        return softmax(raw)


@dataclass(frozen=True)
class MedianState(TreeState):
    """AdaBoost.R2 predicts the weighted median of its trees' predictions."""

    def raw(self, features: RawFeatures) -> Array:
        return weighted_median(self.trees.values[self._leaves(features), 0], self.weights)
