"""These are the fitted ensembles. Their members are states too, so one UDF scores them all."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sparkml_course.core.scoring import Decision, check_finite
from sparkml_course.core.state import ColumnsState, State
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.data.columns.selection import ColumnSelection
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, to_format, weighted_median
from sparkml_course.optim.losses import softmax

_RULES = ("soft", "hard", "samme", "mean", "median")


@dataclass(frozen=True)
class ForeignState(ColumnsState):
    """This state stands for another library's model, whose outputs arrive as a feature vector."""

    probabilistic: bool
    has_vote_shares = True  # it may have, so `Member.scores` allows for probabilities of zero

    @property
    def outputs(self) -> int:
        return self.width

    @property
    def has_probability(self) -> bool:
        return self.probabilistic

    def raw(self, features: RawFeatures) -> Array:
        return to_format(False, features.x)

    def probability(self, raw: Array) -> Array:
        return raw


@dataclass(frozen=True)
class Member:
    """A member is a fitted state, with its columns and its rule for choosing a class."""

    state: State
    selection: ColumnSelection | None = None  # None stands for all the ensemble's columns
    decision: Decision = Decision()

    def check(self, ensemble: FeatureSchema, outputs: int) -> None:
        """Raise an error unless the member suits an ensemble with these features and outputs."""
        if self.selection:
            self.selection.check(ensemble, self.state.schema)
        has_columns = self.selection or self.state.schema.features == ensemble.features
        if self.state.outputs != outputs or not has_columns:
            raise InputError("A member does not match its ensemble.")

    def raw(self, features: RawFeatures) -> Array:
        """Return the member's (rows, outputs) raw scores, given the ensemble's features."""
        if self.selection:
            features = self.selection(features)
            check_finite(self.state.schema, features)
        return self.state.raw(features)

    def probability(self, features: RawFeatures) -> Array:
        """Return the member's (rows, classes) probabilities."""
        return self.state.probability(self.raw(features))

    def choice(self, features: RawFeatures) -> Array:
        """Return the index of the class that the member predicts for each row."""
        raw, state = self.raw(features), self.state
        return self.decision.choose(raw, state.probability(raw) if state.has_probability else None)

    def scores(self, features: RawFeatures) -> Array:
        """Return each class's margin or log-odds against the rest; of two classes, the second's."""
        raw = self.raw(features)
        if self.state.has_probability:
            p, floor = self.state.probability(raw), 0.01 if self.state.has_vote_shares else 1e-15
            p_rest = p[:, ::-1] if p.shape[1] == 2 else (1 - p).clip(0)
            raw = np.log(p + floor) - np.log(p_rest + floor)
        return (raw[:, 1:] - raw[:, :1]) / 2 if raw.shape[1] == 2 else raw


@dataclass(frozen=True)
class MixtureState(ColumnsState):
    """A mixture combines its members' outputs by their weights.

    The rule "soft" averages probabilities, "hard" averages votes and "mean" averages predicted
    numbers. AdaBoost uses "samme", a softmax of the summed votes, or "median", a weighted median.
    """

    members: tuple[Member, ...]
    weights: Array
    rule: str
    has_vote_shares = True

    def __post_init__(self) -> None:
        count = len(self.members)
        if not count or self.weights.shape != (count,) or self.rule not in _RULES:
            raise InputError("The members do not match their weights.")
        for member in self.members:
            member.check(self.features, self.outputs)

    @property
    def outputs(self) -> int:
        return self.members[0].state.outputs

    @property
    def has_probability(self) -> bool:
        return self.rule in ("soft", "hard", "samme")

    def raw(self, features: RawFeatures) -> Array:
        if self.rule == "median":
            return weighted_median(np.hstack([m.raw(features) for m in self.members]), self.weights)
        total = np.zeros((features.x.shape[0], self.outputs))
        for member, weight in zip(self.members, self.weights, strict=True):
            if weight and self.rule in ("hard", "samme"):
                total[np.arange(len(total)), member.choice(features)] += weight
            elif weight:
                output = member.probability if self.rule == "soft" else member.raw
                total += weight * output(features)
        return total

    def probability(self, raw: Array) -> Array:
        return softmax(raw) if self.rule == "samme" else raw


@dataclass(frozen=True)
class Sigmoid:
    """This calibration curve is the logistic function of a linear function of the score."""

    slope: float
    intercept: float

    def __call__(self, scores: Array) -> Array:
        return expit(self.slope * scores + self.intercept)


@dataclass(frozen=True)
class IsotonicCurve:
    """This calibration curve interpolates between the points of an isotonic regression."""

    scores: Array
    probabilities: Array

    def __call__(self, scores: Array) -> Array:
        return np.interp(scores, self.scores, self.probabilities)


@dataclass(frozen=True)
class CalibratedState(ColumnsState):
    """A calibrated state passes its one member's scores through curves, to give probabilities."""

    members: tuple[Member]
    curves: tuple[Sigmoid | IsotonicCurve, ...]  # one for each of the member's `scores`
    has_probability = True

    def __post_init__(self) -> None:
        self.members[0].check(self.features, self.outputs)
        if len(self.curves) != self.outputs - (self.outputs == 2):
            raise InputError("The calibration does not match the classes.")

    @property
    def outputs(self) -> int:
        return self.members[0].state.outputs

    def raw(self, features: RawFeatures) -> Array:
        pairs = zip(self.curves, self.members[0].scores(features).T, strict=True)
        p = np.column_stack([curve(scores) for curve, scores in pairs])
        p = np.hstack([1 - p, p]) if self.outputs == 2 else p + 1e-300
        return p / p.sum(axis=1, keepdims=True)

    def raw_prediction(self, raw: Array) -> Array:
        return raw

    def probability(self, raw: Array) -> Array:
        return raw
