"""This module fits naive Bayes, which scores a row by its log prior plus each log-likelihood.

In one pass, executors gather the statistics of `naive_statistics`, about classes x features in
size. The driver derives each column's model from them.

`model_type` decides the model of the numeric columns; strings and calendar parts are always
categorical. Where a column had missing values in training, being missing is one more Bernoulli
feature.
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
from sparkml_course.data.feature_encoding import Levels
from sparkml_course.data.rows.base import merge
from sparkml_course.data.training import AccumulatorFactory, TrainingData, accumulate
from sparkml_course.errors import InputError
from sparkml_course.models.bayes.core import common, likelihoods
from sparkml_course.models.bayes.core.likelihoods import Gaussian, Linear, Table, log_probs
from sparkml_course.models.bayes.core.naive_statistics import (
    MISSING,
    NEGATIVE,
    NOT_BINARY,
    ClassStatistics,
    LevelWeights,
    NaiveBayesAccumulator,
    NaiveBayesStatistics,
)
from sparkml_course.numerics.histogram import MAX_BINS
from sparkml_course.numerics.matrices import Array, Matrix, dense_columns, ratio, stored_values
from sparkml_course.numerics.moments import ColumnMoments

MODEL_TYPES = ("auto", "gaussian", "multinomial", "bernoulli", "complement", "categorical", "kde")
_MIN_RELATIVE_VARIANCE = 1e-9
_MAX_ADDED_RATIO, _MAX_BINARY_VARIANCE = 0.01, 0.25
# Over these spans, in days, the weekday or hour determines the time, which would count twice.
_REDUNDANT_TIME_SPANS = {"date": (0.0, 6.5), "timestamp": (0.04, 1.0)}
# The flag of the values that each model of counts refuses.
_REFUSED = {"multinomial": NEGATIVE, "complement": NEGATIVE, "bernoulli": NOT_BINARY}


@dataclass(frozen=True)
class NaiveBayesSettings:
    """The settings hold the Params of naive Bayes."""

    model_type: str = "auto"
    smoothing: float = 1.0
    priors: tuple[float, ...] | None = None
    bandwidth: float = 1.0
    variance_smoothing: float = 1e-9

    def accumulator_factory(self) -> AccumulatorFactory:
        """Return the factory of the accumulator that gathers this model's statistics."""
        return partial(NaiveBayesAccumulator, self.model_type in ("categorical", "kde"))


@dataclass(frozen=True)
class ColumnGroup:
    """A column group holds numeric columns that share one model."""

    name: str  # the features' names, for error messages
    model_type: str
    columns: Array  # the indices of the numeric columns
    model: Linear | Gaussian | list[Table]


@dataclass(frozen=True)
class NaiveBayesState(common.BayesState, ColumnsState):
    """A naive Bayes state holds only statistics, and derives its tables from them on first use."""

    classes: tuple[Any, ...]
    settings: NaiveBayesSettings
    statistics: NaiveBayesStatistics

    def __post_init__(self) -> None:
        width = self.features.numeric_width
        arrays = [*vars(stats.columns).values() for stats in self.statistics.classes]
        if any(array.shape != (width,) for array in (*arrays, self.statistics.flags)):
            raise InputError("The statistics do not match the features.")

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def raw(self, features: RawFeatures) -> Array:
        x = clip_times(features.x, self._time_limits)
        scores = np.zeros((x.shape[0], self.outputs))
        for group in self.groups:
            scores += _score(group, x if len(group.columns) == x.shape[1] else x[:, group.columns])
        columns, model = self._missing_model
        if len(columns):
            missing = likelihoods.split_missing(features.x[:, columns])[1]
            effects = 0 if missing is None else missing @ model.weights.T
            scores += model.offsets.sum(axis=1) + effects
        for (levels, logs), column in zip(self._level_models, features.categories, strict=True):
            scores += logs[levels.level_indices(column)]
        # Complement naive Bayes leaves the prior out, unless one is given.
        if self.settings.model_type == "complement" and self.settings.priors is None:
            return log_softmax(common.excluding_absent(scores, self.log_prior), axis=1)
        return common.excluding_absent(scores + self.log_prior, self.log_prior)

    @cached_property
    def _time_limits(self) -> Array:
        """The range that each time is clipped to. NaN makes it missing, so that it is ignored."""
        limits = self.features.time_spans.copy()
        for span, feature in zip(limits, self.features.time_features, strict=True):
            shortest, longest = _REDUNDANT_TIME_SPANS[feature.kind]
            if shortest < (span[1] - span[0]) * DAYS_PER_YEAR < longest:
                span[:] = np.nan
        return limits

    @cached_property
    def _by_class(self) -> list[ClassStatistics]:
        """The statistics in the order of `classes`, with empty ones for a class without rows."""
        zeros, levels = np.zeros(len(self.statistics.flags)), len(self.features.category_names)
        no_levels = (LevelWeights((), np.empty(0)),) * levels
        empty = ClassStatistics(0.0, 0.0, ColumnMoments(zeros, zeros, zeros), no_levels)
        by_label = dict(zip(self.statistics.labels, self.statistics.classes, strict=True))
        return [by_label.get(label, empty) for label in self.classes]

    def _stacked(self, pick: Callable[[ClassStatistics], Any]) -> Array:
        return np.array([pick(stats) for stats in self._by_class])

    @cached_property
    def log_prior(self) -> Array:
        """The logarithm of each class's prior probability."""
        # MLlib smooths the prior too, under its three models of counts.
        counts = all(g.model_type in _REFUSED for g in self.groups) and not self._level_models
        weights = self._stacked(lambda stats: stats.weight)
        return common.log_priors(weights, self.settings.priors, self.settings.smoothing * counts)

    @cached_property
    def _numeric_columns(self) -> dict[Feature, Array]:
        pairs = zip(self.features.numeric_features, self.features.numeric_ends, strict=True)
        return {feature: np.arange(end - feature.numeric_width, end) for feature, end in pairs}

    @cached_property
    def numeric_types(self) -> dict[str, str]:
        """The model type of each numeric feature, by name."""
        pairs = self._numeric_columns.items()
        return {feature.name: self._model_type(feature, columns) for feature, columns in pairs}

    @cached_property
    def groups(self) -> list[ColumnGroup]:
        """The column groups: one for each vector, and one for all scalars of each model type."""
        groups = defaultdict(list)
        for feature in self._numeric_columns:
            vector = feature.name if feature.kind == "vector" else None
            groups[vector, self.numeric_types[feature.name]].append(feature)
        parts = []
        for (_, model_type), features in groups.items():
            columns = np.concatenate([self._numeric_columns[feature] for feature in features])
            name = ", ".join(feature.name for feature in features)
            parts.append(ColumnGroup(name, model_type, columns, self._model(model_type, columns)))
        return parts

    def _model_type(self, feature: Feature, columns: Array) -> str:
        flags = np.bitwise_or.reduce(self.statistics.flags[columns])
        chosen = self.settings.model_type
        if feature.has_position:  # which is neither a count nor a level
            return "kde" if chosen == "kde" else "gaussian"
        if chosen == "auto" and feature.kind == "vector":
            return "gaussian" if flags & NEGATIVE or len(columns) == 1 else "multinomial"
        if chosen == "auto":
            return "gaussian" if flags & NOT_BINARY else "bernoulli"
        if flags & _REFUSED.get(chosen, 0):
            raise _invalid_values(feature.name, chosen)
        histograms = self.statistics.histograms
        if chosen == "categorical" and not all(histograms[j].is_exact for j in columns):
            raise InputError(
                f"Column '{feature.name}' has more than {MAX_BINS:,} distinct numbers. Use "
                "modelType='kde', or cast it to string if they are levels."
            )
        return chosen

    def _model(self, model_type: str, columns: Array) -> Linear | Gaussian | list[Table]:
        smoothing, moments = self.settings.smoothing, [c.columns for c in self._by_class]
        weight = np.array([m.weight[columns] for m in moments])
        mean = np.array([m.mean[columns] for m in moments])
        sums = (weight * mean).clip(0)
        if model_type == "bernoulli":
            return _bernoulli(sums, weight, smoothing)
        if model_type == "multinomial":
            return Linear(log_probs(sums, smoothing), np.zeros_like(sums))
        if model_type == "complement":
            return Linear(-log_probs(sums.sum(axis=0) - sums, smoothing), np.zeros_like(sums))
        totals, squared_totals = self._stacked(lambda c: (c.weight, c.squared_weight)).T
        if model_type == "gaussian":
            return self._gaussian(columns, weight, mean, ratio(squared_totals, totals))
        histograms = self.statistics.histograms_for(self.classes)
        chosen = [histograms[j] for j in columns]
        if model_type == "categorical":
            return [Table(h.starts, log_probs(h.weights.T, smoothing), False) for h in chosen]
        counts = ratio(totals**2, squared_totals)
        return [likelihoods.kernel_density(h, counts, self.settings.bandwidth) for h in chosen]

    def _gaussian(self, columns: Array, weight: Array, mean: Array, row_weight: Array) -> Gaussian:
        """Return the Gaussian model. `row_weight` is a typical row's weight in each class."""
        moments = [stats.columns for stats in self._by_class]
        dof = common.degrees_of_freedom(weight, weight * row_weight[:, None])
        squares, overall = np.array([m.squares[columns] for m in moments]), merge(moments)
        variance = overall.variance[columns]
        # A class with too few rows for a variance borrows that of all the rows.
        by_class = np.where(dof > 0, ratio(squares, dof), variance)
        mean = np.where(weight > 0, mean, overall.mean[columns])
        is_binary = self.statistics.flags[columns] & NOT_BINARY == 0
        added = _added_variances(by_class, variance, is_binary, self.settings.variance_smoothing)
        floor = _MIN_RELATIVE_VARIANCE * variance * (added == 0)
        return Gaussian(mean, np.maximum(by_class + added, floor))

    @cached_property
    def _missing_model(self) -> tuple[Array, Linear]:
        """The columns that were sometimes missing in training, and the model of their being so."""
        columns = np.flatnonzero(self.statistics.flags & MISSING)
        totals = self._stacked(lambda stats: stats.weight)[:, None]
        absent = totals - self._stacked(lambda stats: stats.columns.weight[columns])
        present_somewhere = (absent < totals).any(axis=0)
        columns, absent = columns[present_somewhere], absent[:, present_somewhere]
        return columns, _bernoulli(absent.clip(0), totals, self.settings.smoothing)

    @cached_property
    def _level_models(self) -> list[tuple[Levels, Array]]:
        """Each category's levels and log-probabilities, with a last row of zeros for new levels."""
        models = []
        for by_class in zip(*(stats.levels for stats in self._by_class), strict=True):
            levels = Levels.of(merge(by_class).counts)
            order = [*levels.values, None][: len(levels.frequencies)]
            counts = np.array([[t[level] for level in order] for t in (c.counts for c in by_class)])
            logs = log_probs(counts, self.settings.smoothing).T
            models.append((levels, np.pad(logs, [(0, 1), (0, 0)])))
        return models


def _added_variances(by_class: Array, overall: Array, is_binary: Array, fraction: float) -> Array:
    """Return what each column's variances are raised by: as in MLlib, a fraction of the largest.

    That keeps a rare flag from deciding every row. The cap keeps a column of huge units, or one
    class's outlier, from drowning the rest.
    """
    cap = np.where(is_binary, _MAX_BINARY_VARIANCE, _MAX_ADDED_RATIO * np.median(by_class, axis=0))
    return np.minimum(fraction * overall.max(initial=0), cap) * (overall > 0)


def _bernoulli(ones: Array, totals: Array, smoothing: float) -> Linear:
    outcomes = np.stack([ones, (totals - ones).clip(0)], axis=-1)
    logs = log_probs(outcomes.reshape(-1, 2), smoothing).reshape(outcomes.shape)
    return Linear(logs[..., 0] - logs[..., 1], logs[..., 1])


def _invalid_values(name: str, model_type: str) -> InputError:
    needed = "only 0 and 1" if model_type == "bernoulli" else "values that are not negative"
    return InputError(
        f"The {model_type} model needs {needed}, and '{name}' has others. For any numbers, use "
        "modelType='gaussian' or 'kde'."
    )


def _score(group: ColumnGroup, x: Matrix) -> Array:
    if isinstance(group.model, list):
        return merge(map(Table.score, group.model, dense_columns(x), strict=True))
    values = stored_values(x)
    if group.model_type in _REFUSED:
        is_binary = group.model_type == "bernoulli"
        if (np.abs(values * (values - 1)) > 0 if is_binary else values < 0).any():
            raise _invalid_values(group.name, group.model_type)
    return group.model.score(x)


def fit_naive_bayes(
    training: TrainingData,
    classes: Sequence[Any],
    settings: NaiveBayesSettings,
    old: NaiveBayesState | None = None,
) -> FitResult:
    """Fit naive Bayes to the rows, together with those that the model `old` has seen."""
    size = 24 * len(classes) * len(training.data_stats.missing)
    task = partial(accumulate, settings.accumulator_factory())
    statistics = training.accumulated or training.rows.reduce(task, size)
    earlier = old.statistics.columns if old else None
    constants = common.rounded_constants(training.data_stats.columns, statistics.columns, earlier)
    statistics = (old.statistics + statistics if old else statistics).without_spread(constants)
    state = NaiveBayesState(training.data_stats.features, tuple(classes), settings, statistics)
    _ = state.log_prior  # makes the tables, so that values a model cannot take are refused now
    return FitResult(state, "statistics")
