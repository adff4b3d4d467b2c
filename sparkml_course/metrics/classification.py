"""Figures of predicted classes, of their ranking and of their probabilities."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_course.data.columns.raw import Categorical
from sparkml_course.data.statistics import MAX_CLASSES
from sparkml_course.errors import InputError
from sparkml_course.metrics.confusion import Confusion, Ranking
from sparkml_course.metrics.predictions import Predicted
from sparkml_course.numerics.histogram import FineHistogram, in_bulk
from sparkml_course.numerics.matrices import Array, ratio

_FINEST = 1e-100

OF_RANKING = ("areaUnderROC", "areaUnderPR", "averagePrecision")
OF_PROBABILITY = ("logLoss", "brierScore", "calibrationError")
OF_PREDICTION = (
    *("accuracy", "balancedAccuracy", "hammingLoss", "bayesRisk"),
    *("precision", "recall", "fMeasure", "falsePositiveRate"),
    *("f1", "weightedFMeasure", "weightedPrecision", "weightedRecall", "weightedFalsePositiveRate"),
)
METRICS = (*OF_PREDICTION, *OF_RANKING, *OF_PROBABILITY)
LOSSES = (
    *OF_PROBABILITY,
    "hammingLoss",
    "bayesRisk",
    "falsePositiveRate",
    "weightedFalsePositiveRate",
)


@dataclass(frozen=True)
class ClassificationTotals:
    rows: int
    pairs: Counter[tuple[Any, Any]]  # weight by label and prediction
    losses: Array  # logarithmic and squared
    calibration: Array  # weight, probability and hits, by bin
    scores: FineHistogram  # of the other classes, and of the positive one

    def __add__(self, other: ClassificationTotals) -> ClassificationTotals:
        pairs = self.pairs.copy()
        pairs.update(other.pairs)
        sums = self.losses + other.losses, self.calibration + other.calibration
        return ClassificationTotals(
            self.rows + other.rows, pairs, *sums, self.scores + other.scores
        )

    @property
    def ranking(self) -> Ranking:
        negatives, positives = self.scores.weights[::-1].T
        return Ranking(
            np.sinh(self.scores.starts[::-1]) * _FINEST,
            positives,
            negatives,
            positives * negatives / 2,
        )


@dataclass(frozen=True)
class ClassificationMetric:
    classes: tuple[Any, ...]  # in the order of the vectors; empty if only predictions are known
    metric: str | None = None  # None takes all that the outputs allow
    positive: Any = None
    costs: Sequence[Sequence[float]] | None = None
    beta: float = 1.0
    bins: int = 10
    min_probability: float = 1e-15
    # As in MLlib, rank by the second entry of "raw" or "probability" alone.
    ranks_by: str | None = None

    @property
    def result_bytes(self) -> int:
        return 24 * FineHistogram.max_bins * self.wants(OF_RANKING)

    def wants(self, metrics: Sequence[str]) -> bool:
        return self.metric is None or self.metric in metrics

    def positive_place(self, classes: Sequence[Any]) -> int | None:
        if self.positive is None:
            return 1 if len(classes) == 2 else None
        if self.positive not in classes:
            raise InputError(
                f"The positive label {self.positive!r} is none of {list(classes)[:20]}."
            )
        return classes.index(self.positive)

    def totals(self, runs: Iterable[Predicted]) -> ClassificationTotals:
        place = self.positive_place(self.classes) if self.classes else None
        pairs: Counter[tuple[Any, Any]] = Counter()
        losses, calibration, rows = np.zeros(2), np.zeros((3, self.bins)), 0

        def scored() -> Iterator[tuple[Array, ...]]:
            nonlocal rows
            for run in runs:
                rows += len(run.w)
                _add_pairs(pairs, run)
                if (vectors := run.raw if run.probability is None else run.probability) is None:
                    continue
                if (size := vectors.shape[1]) != len(self.classes):
                    raise InputError(f"The vectors have {size} entries for {self.classes[:20]}.")
                truth = _places(run.label, self.classes)
                if run.probability is not None and self.wants(OF_PROBABILITY):
                    self._add_losses(losses, calibration, truth, run.probability, run.w, place)
                if place is not None and self.wants(OF_RANKING):
                    counts = run.w > 0
                    yield (
                        self._score(run, place)[counts],
                        1 * (truth == place)[counts],
                        run.w[counts],
                    )

        scores = FineHistogram.empty(2)
        for part in in_bulk(scored()):
            scores = scores.with_rows(*part)
        return ClassificationTotals(rows, pairs, losses, calibration, scores)

    def _add_losses(
        self, losses: Array, calibration: Array, truth: Array, p: Array, w: Array, place: int | None
    ) -> None:
        own = p[np.arange(len(p)), truth] * (truth >= 0)
        least = self.min_probability
        squares = (np.einsum("ij,ij->i", p, p) - 2 * own + 1) / (2 if p.shape[1] == 2 else 1)
        losses += -w @ np.log(own.clip(least, 1 - least)), w @ squares
        # Without a positive class, the confidence in the likeliest one is what is judged.
        claimed = p.max(axis=1) if place is None else p[:, place]
        hits = truth == (p.argmax(axis=1) if place is None else place)
        bins = np.searchsorted(np.linspace(0, 1, self.bins + 1)[1:-1], claimed)
        calibration += [np.bincount(bins, terms, self.bins) for terms in (w, w * claimed, w * hits)]

    def _score(self, run: Predicted, place: int) -> Array:
        """Log-odds or a margin, on a logarithmic scale so that bins suit scores of every size."""
        p, raw = run.probability, run.raw
        if p is not None and self.ranks_by != "raw":
            rest = 1 - p[:, place] if self.ranks_by else np.delete(p, place, axis=1).sum(axis=1)
            with np.errstate(divide="ignore"):
                score = (np.log(p[:, place]) - np.log(rest)).clip(-750, 750)
        else:
            assert raw is not None
            is_pair = raw.shape[1] == 2 and not self.ranks_by
            score = (raw[:, place] - raw[:, 1 - place]) / 2 if is_pair else raw[:, place]
        if not np.isfinite(score).all():
            raise InputError("A score is NaN or infinite.")
        return np.arcsinh(score / _FINEST)

    def confusion(self, totals: ClassificationTotals) -> tuple[list[Any], Confusion]:
        """The classes, and after them any other label that was met."""
        met = _labels_met(totals.pairs)
        labels = [*self.classes, *sorted(met - set(self.classes))]
        places, weights = {label: i for i, label in enumerate(labels)}, np.zeros((len(labels),) * 2)
        for (label, prediction), weight in totals.pairs.items():
            weights[places[label], places[prediction]] += weight
        if not weights.sum() > 0:
            raise InputError("There are no rows with weight to measure on.")
        return labels, Confusion(weights)

    def figures(self, totals: ClassificationTotals) -> dict[str, float]:
        """Those that can be told."""
        labels, confusion = self.confusion(totals)
        figures, weight = self._of_predictions(labels, confusion), confusion.weights.sum()
        if totals.calibration[0].any():
            gaps = np.abs(totals.calibration[1] - totals.calibration[2]).sum()
            figures |= zip(OF_PROBABILITY, np.append(totals.losses, gaps) / weight, strict=True)
        if totals.scores.weights.sum(axis=0).all():
            ranking = totals.ranking
            areas = ranking.area_under_roc, ranking.area_under_pr, ranking.average_precision
            figures |= zip(OF_RANKING, areas, strict=True)
        return {name: float(value) for name, value in figures.items()}

    def _of_predictions(self, labels: list[Any], confusion: Confusion) -> dict[str, float]:
        place, weights = self.positive_place(self.classes or labels), confusion.weights
        by_class = {
            "Precision": confusion.precision,
            "Recall": confusion.recall,
            "FMeasure": confusion.f_measure(self.beta),
            "FalsePositiveRate": confusion.false_positive_rate,
        }
        occurs = weights.sum(axis=1) > 0
        figures = {
            "accuracy": confusion.accuracy,
            "balancedAccuracy": confusion.recall[occurs].mean(),
            "hammingLoss": 1 - confusion.accuracy,
            "f1": confusion.weighted(confusion.f_measure()),
        }
        for name, values in by_class.items():
            own = values[occurs | weights.any(axis=0)].mean() if place is None else values[place]
            figures |= {
                name[0].lower() + name[1:]: own,
                f"weighted{name}": confusion.weighted(values),
            }
        if self.costs is not None:
            if np.shape(self.costs) != weights.shape:
                raise InputError(f"costMatrix must have a row and a column for each of {labels}.")
            figures["bayesRisk"] = float(ratio((weights * self.costs).sum(), weights.sum()))
        return figures

    def value(self, totals: ClassificationTotals) -> float:
        if (value := self.figures(totals).get(str(self.metric))) is not None:
            return value
        if self.metric == "bayesRisk":
            lacking = "a costMatrix"
        elif self.metric in OF_PROBABILITY:
            lacking = "probabilities, and there are none"
        elif self.positive_place(self.classes) is None:
            lacking = f"two classes or a positiveLabel; there are {len(self.classes)} classes"
        else:
            lacking = "scores, and rows both of the positive class and of another, in every fold"
        raise InputError(f"{self.metric} needs {lacking}.")


def _places(labels: Categorical, classes: Sequence[Any]) -> Array:
    """-1 outside the classes."""
    try:
        found = pc.index_in(labels.levels, pa.array(classes, labels.levels.type))
    except pa.ArrowInvalid, pa.ArrowTypeError:
        raise InputError(f"The labels are not of the type of the classes {classes[:20]}.") from None
    return labels.spread(found.fill_null(-1).to_numpy(), -1)


def _add_pairs(pairs: Counter[tuple[Any, Any]], run: Predicted) -> None:
    for name in ("label", "prediction"):
        if (getattr(run, name).codes < 0).any():
            raise InputError(f"A {name} is null or NaN. Filter those rows out.")
    labels, guesses = run.label.levels.to_pylist(), run.prediction.levels.to_pylist()
    cells = run.label.codes.astype(np.int64) * len(guesses) + run.prediction.codes
    met = np.arange(len(labels) * len(guesses) if len(labels) * len(guesses) < 1 << 16 else 0)
    if not len(met):
        met, cells = np.unique(cells, return_inverse=True)
    weights = np.bincount(cells, run.w, len(met))
    for cell, weight in zip(met[weights > 0].tolist(), weights[weights > 0].tolist(), strict=True):
        pairs[labels[cell // len(guesses)], guesses[cell % len(guesses)]] += weight
    if len(pairs) > MAX_CLASSES:
        _labels_met(pairs)


def _labels_met(pairs: Counter[tuple[Any, Any]]) -> set[Any]:
    if len(met := {value for pair in pairs for value in pair}) > MAX_CLASSES:
        raise InputError(
            f"More than {MAX_CLASSES:,} classes. For a quantity, use RegressionEvaluator."
        )
    return met
