"""This module turns features into predictions, for `transform`, `predict` and serving alike.

A stage and a saved folder both pass in their Params by name, so the two give the same predictions.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkml_course.core.state import Fitted
from sparkml_course.data.columns import features_from_arrow
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, stored_values


def check_finite(schema: FeatureSchema, features: RawFeatures) -> None:
    """Refuse an infinite value, or a missing one that the schema forbids, and name its column."""
    if not np.isfinite(stored_values(features.x)).all():
        counts = features_from_arrow.count_bad_features(schema, features.x)
        features_from_arrow.raise_for_bad_rows(counts)


@dataclass(frozen=True)
class Decision:
    """A decision is the rule by which a classifier picks a class from its scores.

    With no field set it picks the highest score. A tie goes to the first class.
    """

    threshold: float | None = None
    thresholds: Sequence[float] | None = None
    costs: Sequence[Sequence[float]] | None = None

    @classmethod
    def from_params(cls, params: Mapping[str, Any], has_probability: bool) -> Decision:
        """Return the decision of a stage, from the Params that were set, without the defaults."""
        threshold, thresholds = params.get("threshold"), params.get("thresholds")
        # MLlib programs often spell out the default, whatever the number of classes.
        threshold = None if threshold == 0.5 * has_probability else threshold
        if threshold is not None and thresholds is not None:
            if len(thresholds) != 2 or not math.isclose(threshold, thresholds[1] / sum(thresholds)):
                raise InputError("threshold and thresholds disagree. Set only one of them.")
            thresholds = None
        return cls(threshold, thresholds, params.get("costMatrix"))

    def check(self, classes: Sequence[object], has_probability: bool) -> None:
        """Raise an error if the rule does not suit these classes, or needs absent probabilities."""
        count = len(classes)
        if self.costs is not None and (self.threshold, self.thresholds) != (None, None):
            raise InputError("Set costMatrix or a threshold, not both.")
        for name, value, shape in [
            ("thresholds", self.thresholds, (count,)),
            ("costMatrix", self.costs, (count, count)),
        ]:
            if value is not None and not has_probability:
                raise InputError(f"{name} needs probabilities, and this model gives none.")
            if value is not None and np.shape(value) != shape:
                raise InputError(f"{name} must have the shape {shape} for classes {list(classes)}.")
        if has_probability and not 0 <= (self.threshold or 0) <= 1:
            raise InputError("threshold is a probability here, and must lie in [0, 1].")
        if self.threshold is not None and count > 2:
            raise InputError(f"threshold needs two classes, and there are {count}.")

    def choose(self, raw: Array, probability: Array | None) -> Array:
        """Return the index of each row's class, from arrays of rows x classes."""
        if self.costs is not None:
            return (probability @ np.array(self.costs)).argmin(axis=1)
        if self.thresholds is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                return np.nan_to_num(probability / np.array(self.thresholds)).argmax(axis=1)
        if self.threshold is not None and raw.shape[1] == 2:
            return ((raw if probability is None else probability)[:, 1] > self.threshold) * 1
        return raw.argmax(axis=1)


@dataclass(frozen=True)
class Scorer:
    """A scorer computes a model's output columns for a batch of rows."""

    fitted: Fitted
    decision: Decision = Decision()
    extras: Sequence[str] = ()  # methods of the state, such as `contributions`, to call as well
    options: Any = None  # for a state whose way of scoring can be changed after the fit

    @classmethod
    def from_params(
        cls, fitted: Fitted, defaults: Mapping[str, Any], explicit: Mapping[str, Any]
    ) -> Scorer:
        """Return the scorer of a model that has these default Params and these that were set."""
        decision = Decision.from_params(explicit, fitted.state.has_probability)
        decision.check(fitted.classes, fitted.state.has_probability)
        return cls(fitted, decision, options=fitted.state.scoring_options({**defaults, **explicit}))

    def __call__(self, arrays: Sequence[pa.Array]) -> dict[str, Array]:
        """Score Arrow arrays that are laid out as `read_features` expects."""
        return self.score(features_from_arrow.read_features(self.fitted.state.schema, arrays))

    def score(self, features: RawFeatures) -> dict[str, Array]:
        """Return an array for each of "raw", "prediction", any "probability", and the extras."""
        state = self.fitted.state.with_options(self.options)
        check_finite(state.schema, features)
        raw = state.raw(features)
        scores = {"raw": raw} | {name: getattr(state, name)(features) for name in self.extras}
        if not self.fitted.target.is_class:
            is_vector = self.fitted.target.kind == "vector"
            return scores | {"prediction": raw if is_vector else raw[:, 0]}
        if state.has_probability:
            scores["probability"] = state.probability(raw)
        scores["raw"] = state.raw_prediction(raw)
        chosen = self.decision.choose(raw, scores.get("probability"))
        return scores | {"prediction": np.array(self.fitted.classes)[chosen]}


def input_schema(fitted: Fitted, params: Mapping[str, Any]) -> FeatureSchema:
    """Return the columns that a model reads, which its Params may have renamed since the fit."""
    if fitted.has_fixed_columns:
        return fitted.state.schema
    names = params.get("inputCols" if "inputCol" in params else "featureCols")
    return fitted.state.schema.renamed(names or [params.get("inputCol") or params["featuresCol"]])


def score_shared(
    fitted: Callable[[], Fitted],
    decision: Decision,
    extras: Sequence[str],
    options: Any,
    arrays: Sequence[pa.Array],
) -> dict[str, Array]:
    """Score a batch of `transform` in a worker, which imports only the model's own family."""
    return Scorer(fitted(), decision, extras, options)(arrays)
