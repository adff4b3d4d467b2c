"""Naive Bayes: the log prior plus one log likelihood for each column.

`model_type` decides the model of the numeric columns; strings and calendar parts are always
categorical. Where training had gaps, being missing is one more yes-or-no feature.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import log_softmax

from sparkml_course.core.state import ColumnsState, FitResult
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.schema import Feature
from sparkml_course.data.columns.times import DAYS_PER_YEAR, clip_times
from sparkml_course.data.encoding import Levels
from sparkml_course.data.rows.base import merge
from sparkml_course.data.training import AccumulatorFactory, TrainingData, accumulate
from sparkml_course.errors import InputError
from sparkml_course.models.bayes.core import likelihoods
from sparkml_course.models.bayes.core.likelihoods import Gaussian, Linear, Table, log_shares
from sparkml_course.models.bayes.core.naive_statistics import (
    MISSING,
    NEGATIVE,
    NOT_BINARY,
    ClassStatistics,
    LevelWeights,
    NaiveBayesAccumulator,
    NaiveBayesStatistics,
)
from sparkml_course.models.bayes.core.priors import (
    excluding_absent,
    log_priors,
    rounded_constants,
    unbiased_weights,
)
from sparkml_course.numerics.histogram import MAX_BINS
from sparkml_course.numerics.matrices import Array, Matrix, dense_columns, ratio, stored_values
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.optim.losses import softmax

MODEL_TYPES = ("auto", "gaussian", "multinomial", "bernoulli", "complement", "categorical", "kde")
_MIN_RELATIVE_VARIANCE = 1e-9
_MAX_ADDED_SHARE, _MAX_BINARY_VARIANCE = 0.01, 0.25
# Over these spans, in days, the weekday or hour tells the position, which would then count twice.
_TOLD_BY_CALENDAR = {"date": (0.0, 6.5), "timestamp": (0.04, 1.0)}
_NEEDS = {"multinomial": NEGATIVE, "complement": NEGATIVE, "bernoulli": NOT_BINARY}


@dataclass(frozen=True)
class NaiveBayesSettings:
    model_type: str = "auto"
    smoothing: float = 1.0
    priors: tuple[float, ...] | None = None
    bandwidth: float = 1.0
    variance_smoothing: float = 1e-9

    def accumulator_factory(self) -> AccumulatorFactory:
        return partial(NaiveBayesAccumulator, self.model_type in ("categorical", "kde"))


@dataclass(frozen=True)
class Part:
    """Numeric columns that share a model."""

    name: str
    model_type: str
    columns: Array
    model: Linear | Gaussian | list[Table]


@dataclass(frozen=True)
class NaiveBayesState(ColumnsState):
    """The statistics are the model: its tables follow from them on first use."""

    classes: tuple[Any, ...]
    settings: NaiveBayesSettings
    tallies: NaiveBayesStatistics

    def __post_init__(self) -> None:
        width = self.features.numeric_width
        shapes = {array.shape for c in self.tallies.classes for array in vars(c.columns).values()}
        if shapes | {self.tallies.flags.shape} != {(width,)}:
            raise InputError("The statistics do not match the features.")

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def has_probability(self) -> bool:
        return True

    def probability(self, raw: Array) -> Array:
        return softmax(raw)

    def raw(self, features: RawFeatures) -> Array:
        x = clip_times(features.x, self._time_limits)
        scores = np.zeros((x.shape[0], self.outputs))
        for part in self.parts:
            scores += _score(part, x if len(part.columns) == x.shape[1] else x[:, part.columns])
        gappy, model = self._gap_model
        if len(gappy):
            gaps = likelihoods.split_missing(features.x[:, gappy])[1]
            scores += model.offsets.sum(axis=1) + (0 if gaps is None else gaps @ model.slopes.T)
        for (levels, logs), column in zip(self._level_models, features.categories, strict=True):
            scores += logs[levels.places(column)]
        # Complement naive Bayes leaves the prior out, unless one is given.
        if self.settings.model_type == "complement" and self.settings.priors is None:
            return log_softmax(excluding_absent(scores, self.log_prior), axis=1)
        return excluding_absent(scores + self.log_prior, self.log_prior)

    @cached_property
    def _time_limits(self) -> Array:
        """Each position is clipped to these; NaN makes it missing, so that it has no say."""
        limits = self.features.time_spans.copy()
        for own, feature in zip(limits, self.features.time_features, strict=True):
            shortest, longest = _TOLD_BY_CALENDAR[feature.kind]
            if shortest < (own[1] - own[0]) * DAYS_PER_YEAR < longest:
                own[:] = np.nan
        return limits

    @cached_property
    def _by_class(self) -> list[ClassStatistics]:
        zeros, levels = np.zeros(len(self.tallies.flags)), len(self.features.category_names)
        no_levels = (LevelWeights((), np.empty(0)),) * levels
        empty = ClassStatistics(0.0, 0.0, ColumnMoments(zeros, zeros, zeros), no_levels)
        found = dict(zip(self.tallies.labels, self.tallies.classes, strict=True))
        return [found.get(label, empty) for label in self.classes]

    def _stacked(self, pick: Callable[[ClassStatistics], Any]) -> Array:
        return np.array([pick(tally) for tally in self._by_class])

    @cached_property
    def log_prior(self) -> Array:
        # MLlib smooths the prior too, under its three models of counts.
        counts = all(part.model_type in _NEEDS for part in self.parts) and not self._level_models
        weights = self._stacked(lambda tally: tally.weight)
        return log_priors(weights, self.settings.priors, self.settings.smoothing * counts)

    @cached_property
    def _numeric_columns(self) -> dict[Feature, Array]:
        pairs = zip(self.features.numeric_features, self.features.numeric_ends, strict=True)
        return {feature: np.arange(end - feature.numeric_width, end) for feature, end in pairs}

    @cached_property
    def numeric_types(self) -> dict[str, str]:
        return {
            f.name: self._model_type(f, columns) for f, columns in self._numeric_columns.items()
        }

    @cached_property
    def parts(self) -> list[Part]:
        """A vector is one part. So are all plain numbers under one model: one multinomial, say."""
        groups = defaultdict(list)
        for feature in self._numeric_columns:
            own = feature.name if feature.kind == "vector" else None
            groups[own, self.numeric_types[feature.name]].append(feature)
        parts = []
        for (_, kind), features in groups.items():
            columns = np.concatenate([self._numeric_columns[feature] for feature in features])
            name = ", ".join(feature.name for feature in features)
            parts.append(Part(name, kind, columns, self._model(kind, columns)))
        return parts

    def _model_type(self, feature: Feature, columns: Array) -> str:
        flags, chosen = np.bitwise_or.reduce(self.tallies.flags[columns]), self.settings.model_type
        if feature.has_position:  # which is neither a count nor a level
            return "kde" if chosen == "kde" else "gaussian"
        if chosen == "auto" and feature.kind == "vector":
            return "gaussian" if flags & NEGATIVE or len(columns) == 1 else "multinomial"
        if chosen == "auto":
            return "gaussian" if flags & NOT_BINARY else "bernoulli"
        if flags & _NEEDS.get(chosen, 0):
            raise _unfit_values(feature.name, chosen)
        if chosen == "categorical" and not all(
            self.tallies.histograms[j].is_exact for j in columns
        ):
            raise InputError(
                f"Column '{feature.name}' has more than {MAX_BINS:,} distinct numbers. Use "
                "modelType='kde', or cast it to string if they are levels."
            )
        return chosen

    def _model(self, model_type: str, columns: Array) -> Linear | Gaussian | list[Table]:
        smoothing, moments = self.settings.smoothing, [c.columns for c in self._by_class]
        weight, mean = (
            np.array([getattr(m, f)[columns] for m in moments]) for f in ("weight", "mean")
        )
        sums = (weight * mean).clip(0)
        if model_type == "bernoulli":
            return _bernoulli(sums, weight, smoothing)
        if model_type == "multinomial":
            return Linear(log_shares(sums, smoothing), np.zeros_like(sums))
        if model_type == "complement":
            return Linear(-log_shares(sums.sum(axis=0) - sums, smoothing), np.zeros_like(sums))
        totals, squared_totals = self._stacked(lambda c: (c.weight, c.squared_weight)).T
        if model_type == "gaussian":
            spare = unbiased_weights(weight, weight * ratio(squared_totals, totals)[:, None])
            squares, overall = np.array([m.squares[columns] for m in moments]), merge(moments)
            variance = overall.variance[columns]
            # A class with too few rows for a variance borrows that of all the rows.
            own = np.where(spare > 0, ratio(squares, spare), variance)
            mean = np.where(weight > 0, mean, overall.mean[columns])
            is_binary = self.tallies.flags[columns] & NOT_BINARY == 0
            added = _added_variances(own, variance, is_binary, self.settings.variance_smoothing)
            least = _MIN_RELATIVE_VARIANCE * variance * (added == 0)
            return Gaussian(mean, np.maximum(own + added, least))
        histograms = self.tallies.histograms_for(self.classes)
        chosen = [histograms[j] for j in columns]
        if model_type == "categorical":
            return [Table(h.starts, log_shares(h.weights.T, smoothing), False) for h in chosen]
        counts = ratio(totals**2, squared_totals)
        return [likelihoods.kernel_density(h, counts, self.settings.bandwidth) for h in chosen]

    @cached_property
    def _gap_model(self) -> tuple[Array, Linear]:
        gappy = np.flatnonzero(self.tallies.flags & MISSING)
        totals = self._stacked(lambda tally: tally.weight)[:, None]
        absent = totals - self._stacked(lambda tally: tally.columns.weight[gappy])
        present_somewhere = (absent < totals).any(axis=0)
        gappy, absent = gappy[present_somewhere], absent[:, present_somewhere]
        return gappy, _bernoulli(absent.clip(0), totals, self.settings.smoothing)

    @cached_property
    def _level_models(self) -> list[tuple[Levels, Array]]:
        """Each category's levels and their logarithms, with a last row of zeros for the unseen."""
        models = []
        for by_class in zip(*(tally.levels for tally in self._by_class), strict=True):
            levels = Levels.of(merge(by_class).tally)
            order = [*levels.values, None][: len(levels.shares)]
            counts = np.array([[t[level] for level in order] for t in (c.tally for c in by_class)])
            logs = log_shares(counts, self.settings.smoothing).T
            models.append((levels, np.pad(logs, [(0, 1), (0, 0)])))
        return models


def _added_variances(by_class: Array, overall: Array, is_binary: Array, share: float) -> Array:
    """Return what each column's variances are raised by: as in MLlib, a share of the widest's.

    That keeps a rare flag from deciding every row. The cap keeps a column of huge units, or one
    class's outlier, from drowning the rest.
    """
    cap = np.where(is_binary, _MAX_BINARY_VARIANCE, _MAX_ADDED_SHARE * np.median(by_class, axis=0))
    return np.minimum(share * overall.max(initial=0), cap) * (overall > 0)


def _bernoulli(ones: Array, totals: Array, smoothing: float) -> Linear:
    outcomes = np.stack([ones, (totals - ones).clip(0)], axis=-1)
    logs = log_shares(outcomes.reshape(-1, 2), smoothing).reshape(outcomes.shape)
    return Linear(logs[..., 0] - logs[..., 1], logs[..., 1])


def _unfit_values(name: str, model_type: str) -> InputError:
    needed = "only 0 and 1" if model_type == "bernoulli" else "values that are not negative"
    return InputError(
        f"The {model_type} model needs {needed}, and '{name}' has others. For any numbers, use "
        "modelType='gaussian' or 'kde'."
    )


def _score(part: Part, x: Matrix) -> Array:
    if isinstance(part.model, list):
        columns = dense_columns(x)
        return merge(map(Table.score, part.model, columns, strict=True))
    values = stored_values(x)
    if part.model_type in _NEEDS:
        unfit = np.abs(values * (values - 1)) > 0 if part.model_type == "bernoulli" else values < 0
        if unfit.any():
            raise _unfit_values(part.name, part.model_type)
    return part.model.score(x)


def fit_naive_bayes(
    training: TrainingData,
    classes: Sequence[Any],
    settings: NaiveBayesSettings,
    old: NaiveBayesState | None = None,
) -> FitResult:
    size = 24 * len(classes) * len(training.data_stats.missing)
    tallies = training.accumulated or training.rows.reduce(
        partial(accumulate, settings.accumulator_factory()), size
    )
    earlier = old.tallies.columns if old else None
    constants = rounded_constants(training.data_stats.columns, tallies.columns, earlier)
    tallies = (old.tallies + tallies if old else tallies).without_spread(constants)
    state = NaiveBayesState(training.data_stats.features, tuple(classes), settings, tallies)
    _ = state.log_prior  # makes the tables, so that values a model cannot take are refused now
    return FitResult(state, "statistics")
