"""A fit leaves a state that scores rows, the meaning of the state's outputs, and a report."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.schema import FeatureSchema, Target
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.data.feature_scaling import FeatureScaler
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array

# The score of a class that has no weight: finite, yet its probability is exactly zero.
ABSENT_CLASS_SCORE = -1e6


class State(ABC):
    """A state holds a fitted model's parameters, and scores rows without Spark.

    A subclass is a frozen dataclass of arrays. Its `__post_init__` checks their shapes, so that a
    damaged model fails when it is loaded.
    """

    # Whether its probabilities are shares of a vote, which are often exactly zero.
    has_vote_shares: ClassVar[bool] = False

    def __getstate__(self: Any) -> dict[str, Any]:
        """Pickle the fields alone, since cached values are quicker to recompute than to send."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    @abstractmethod
    def schema(self) -> FeatureSchema:
        """This is the schema of the columns that the state reads."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """This is the number of columns that `raw` returns."""

    @property
    @abstractmethod
    def width(self) -> int:
        """This is the length of `feature_names`."""

    @abstractmethod
    def feature_names(self) -> list[str]:
        """Return the name of each feature, after any encoding."""

    @abstractmethod
    def raw(self, features: RawFeatures) -> Array:
        """Return an array of rows x outputs: the predicted values, or a score for each class."""

    def raw_prediction(self, raw: Array) -> Array:
        """Turn a classifier's `raw` into its `rawPrediction` column.

        MLlib's evaluator and OneVsRest rank rows by the second of two scores alone, so what the two
        have in common, such as a row's likelihood, is taken out. Vote shares need no change,
        because they have a fixed sum.
        """
        if raw.shape[1] != 2 or self.has_vote_shares:
            return raw
        margin = raw[:, 1:] / 2 - raw[:, :1] / 2
        return np.hstack([-margin, margin])

    def scoring_options(self, params: Mapping[str, Any]) -> Any:
        """Return the argument of `with_options`, from the model's current Params by name."""
        return None

    def with_options(self, options: Any) -> State:
        """Return a state that scores under Params that may change after the fit, such as `k`."""
        return self

    def submodel_scores(self, features: RawFeatures, options: Sequence[Any]) -> list[Array]:
        """Return the `raw` of the submodel for each option. See `Learner.submodel`."""
        return [self.raw(features)] * len(options)

    @property
    def has_probability(self) -> bool:
        """This tells whether the state implements `probability`."""
        return False

    def probability(self, raw: Array) -> Array:
        """Turn the result of `raw` into probabilities, as rows x classes."""
        raise InputError("This model gives no probabilities.")


@dataclass(frozen=True)
class EncodedState(State):
    """An encoded state's features are the columns after imputation and one-hot encoding."""

    encoding: Encoding

    @property
    def schema(self) -> FeatureSchema:
        return self.encoding.schema

    @property
    def width(self) -> int:
        return self.encoding.width

    def feature_names(self) -> list[str]:
        return self.encoding.names()


@dataclass(frozen=True)
class ScaledState(State):
    """A scaled state's features are the encoded columns, which it may also standardise."""

    scaler: FeatureScaler

    @property
    def schema(self) -> FeatureSchema:
        return self.scaler.encoding.schema

    @property
    def width(self) -> int:
        return self.scaler.encoding.width

    def feature_names(self) -> list[str]:
        return self.scaler.encoding.names()


@dataclass(frozen=True)
class ColumnsState(State):
    """This state's features are the user's columns, where each slot of a vector counts as one."""

    features: FeatureSchema

    @property
    def schema(self) -> FeatureSchema:
        return self.features

    @property
    def width(self) -> int:
        return self.features.column_count

    def feature_names(self) -> list[str]:
        return self.features.column_names()


def known_levels(state: Any) -> dict[str, list[str]]:
    """Return the levels of each categorical column that a state, or any within it, has seen."""
    attribute = "levels" if isinstance(state, Encoding) else "vocabularies"
    if vocabularies := getattr(state, attribute, ()):
        pairs = zip(state.schema.category_names, vocabularies, strict=True)
        return {name: list(map(str, known.values)) for name, known in pairs}
    merged: dict[str, list[str]] = {}
    attributes = ("encoding", "scaler", "features", "state")
    parts = [getattr(state, name) for name in attributes if hasattr(state, name)]
    for part in (*parts, *getattr(state, "members", ())):
        for name, levels in known_levels(part).items():
            merged[name] = list(dict.fromkeys(merged.get(name, []) + levels))
    return merged


@dataclass(frozen=True)
class FitResult:
    """A fit result is what a learner returns: the state, and how the solver reached it."""

    state: State
    solver: str
    history: tuple[float, ...] = ()  # the objective at each step
    convergence_message: str | None = None  # why the fit did not converge
    sample_sizes: tuple[int, ...] = ()  # as in `FitReport`


@dataclass(frozen=True)
class FitReport:
    """A fit report says how a fit went. Every model has one as its `fitReport`.

    `rows` is the number of training rows, and `passes` counts the reads of them all, of which only
    the first reads the input DataFrame. `execution` and `solver` are those that were used, and
    `objectiveHistory` holds the objective at each step. In gradient boosting, `sampleSizes` holds
    the number of rows that each round's trees were grown on.
    """

    rows: int
    passes: int
    execution: str
    converged: bool
    seconds: float
    solver: str
    objectiveHistory: tuple[float, ...]
    sampleSizes: tuple[int, ...] = ()

    def __repr__(self) -> str:
        shown = [f"{k}={v!r}" for k, v in vars(self).items() if not isinstance(v, tuple)]
        if len(set(self.sampleSizes)) > 1:
            shown.append(f"sampleSizes=({self.sampleSizes[0]}, ..., {self.sampleSizes[-1]})")
        return f"FitReport({', '.join(shown)})"


@dataclass(frozen=True)
class Fitted:
    """A fitted record is all that a model saves beside its Params."""

    state: State
    target: Target
    classes: tuple[Any, ...]  # empty for regression
    report: FitReport
    # An ensemble whose members read different columns cannot be pointed at others by its Params.
    has_fixed_columns: bool = False

    def __post_init__(self) -> None:
        if self.target.is_class and len(self.classes) != self.state.outputs:
            raise InputError("The classes do not match the model's outputs.")
