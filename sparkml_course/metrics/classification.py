"""This module computes the classification metrics, from totals that take one pass.

There are three groups: metrics of the predicted classes, of the ranking by score, and of the
probabilities. The ranking is exact up to 16,384 distinct scores, and binned beyond that.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkml_course.data.columns.raw import Categorical
from sparkml_course.data.statistics import MAX_CLASSES, add_weights
from sparkml_course.errors import InputError
from sparkml_course.metrics.confusion_matrix import ConfusionMatrix
from sparkml_course.metrics.predictions import NO_ROWS_MESSAGE, PredictionBatch
from sparkml_course.metrics.ranking import Ranking
from sparkml_course.numerics.histogram import FineHistogram, rebatch
from sparkml_course.numerics.matrices import Array, ratio

# Scores are binned by `arcsinh(score / _SCORE_UNIT)`, a signed logarithm of any larger score.
_SCORE_UNIT = 1e-100

FROM_RANKING = ("areaUnderROC", "areaUnderPR", "averagePrecision")
FROM_PROBABILITY = ("logLoss", "brierScore", "calibrationError")
FROM_PREDICTION = (
    *("accuracy", "balancedAccuracy", "hammingLoss", "bayesRisk"),
    *("precision", "recall", "fMeasure", "falsePositiveRate"),
    *("f1", "weightedFMeasure", "weightedPrecision", "weightedRecall", "weightedFalsePositiveRate"),
)
METRICS = (*FROM_PREDICTION, *FROM_RANKING, *FROM_PROBABILITY)
_ERROR_RATES = ("hammingLoss", "bayesRisk", "falsePositiveRate", "weightedFalsePositiveRate")
# For these metrics, smaller is better.
LOSSES = (*FROM_PROBABILITY, *_ERROR_RATES)


@dataclass(frozen=True)
class ClassificationTotals:
    """Classification totals are the weighted sums from which every such metric follows."""

    rows: int
    pairs: Counter[tuple[Any, Any]]  # the weight by (label, prediction)
    losses: Array  # the sums of the log loss and of the Brier score
    # Shaped (3, bins): each bin's weight, and its sums of probabilities and of true outcomes.
    calibration: Array
    scores: FineHistogram  # the weight by score of the negative and of the positive rows

    def __add__(self, other: ClassificationTotals) -> ClassificationTotals:
        rows, pairs = self.rows + other.rows, add_weights(self.pairs, other.pairs)
        sums = self.losses + other.losses, self.calibration + other.calibration
        return ClassificationTotals(rows, pairs, *sums, self.scores + other.scores)

    @property
    def ranking(self) -> Ranking:
        """The ranking in which each bin of scores is a run of ties."""
        negatives, positives = self.scores.weights[::-1].T
        thresholds = np.sinh(self.scores.starts[::-1]) * _SCORE_UNIT
        return Ranking(thresholds, positives, negatives, positives * negatives / 2)

    def calibration_curve(self) -> tuple[Array, Array, Array]:
        """Return each bin's mean probability, observed frequency and weight."""
        weight, predicted, observed = self.calibration
        return ratio(predicted, weight), ratio(observed, weight), weight


@dataclass(frozen=True)
class ClassificationMetric:
    """A classification metric computes totals from predictions, and metrics from those totals."""

    classes: tuple[Any, ...]  # in the order of the vectors; empty if only predictions are known
    name: str | None = None  # with None, the totals serve every metric that the outputs allow
    positive: Any = None  # the positive label; by default, the second of two classes
    costs: Sequence[Sequence[float]] | None = None  # for bayesRisk, by [label][prediction]
    beta: float = 1.0
    bins: int = 10  # the number of probability bins, for calibration
    min_probability: float = 1e-15  # the log loss clips probabilities to this
    # "raw" or "probability" ranks by the second entry of that vector alone, as MLlib does.
    ranks_by: str | None = None

    @property
    def result_bytes(self) -> int:
        """The approximate size of one shard's totals."""
        return 24 * FineHistogram.max_bins * self.wants(FROM_RANKING)

    def wants(self, metrics: Sequence[str]) -> bool:
        """Return whether the totals must serve any of these metrics."""
        return self.name is None or self.name in metrics

    def positive_index(self, classes: Sequence[Any]) -> int | None:
        """Return the index of the positive class, or None if there is no such class."""
        if self.positive is None:
            return 1 if len(classes) == 2 else None
        if self.positive not in classes:
            raise InputError(
                f"The positive label {self.positive!r} is none of {list(classes)[:20]}."
            )
        return classes.index(self.positive)

    def totals(self, batches: Iterable[PredictionBatch]) -> ClassificationTotals:
        """Return the totals of these batches, which merge with other shards' by `+`."""
        positive = self.positive_index(self.classes) if self.classes else None
        pairs: Counter[tuple[Any, Any]] = Counter()
        losses, calibration, rows = np.zeros(2), np.zeros((3, self.bins)), 0

        def scored() -> Iterator[tuple[Array, ...]]:
            """Add each batch to the other totals, and yield its rows for the histogram."""
            nonlocal rows, losses, calibration
            for batch in batches:
                rows += len(batch.w)
                _add_pairs(pairs, batch)
                vectors = batch.raw if batch.probability is None else batch.probability
                if vectors is None:
                    continue
                if (size := vectors.shape[1]) != len(self.classes):
                    raise InputError(f"The vectors have {size} entries for {self.classes[:20]}.")
                truth = _class_indices(batch.label, self.classes)
                if batch.probability is not None and self.wants(FROM_PROBABILITY):
                    losses += self._losses(truth, batch.probability, batch.w)
                    calibration += self._calibration(truth, batch.probability, batch.w, positive)
                if positive is not None and self.wants(FROM_RANKING):
                    score, kept = self._score(batch, positive), batch.w > 0
                    yield score[kept], 1 * (truth == positive)[kept], batch.w[kept]

        scores = FineHistogram.empty(2)
        for part in rebatch(scored()):
            scores = scores.with_rows(*part)
        return ClassificationTotals(rows, pairs, losses, calibration, scores)

    def _losses(self, truth: Array, p: Array, w: Array) -> Array:
        """Return the weighted sums of the log loss and the Brier score."""
        p_true, eps = p[np.arange(len(p)), truth] * (truth >= 0), self.min_probability
        squares = (np.einsum("ij,ij->i", p, p) - 2 * p_true + 1) / (2 if p.shape[1] == 2 else 1)
        return np.array([-w @ np.log(p_true.clip(eps, 1 - eps)), w @ squares])

    def _calibration(self, truth: Array, p: Array, w: Array, positive: int | None) -> Array:
        """Return one batch's term of `ClassificationTotals.calibration`."""
        # Without a positive class, the probability of the likeliest class is evaluated.
        confidence = p.max(axis=1) if positive is None else p[:, positive]
        hits = truth == (p.argmax(axis=1) if positive is None else positive)
        bins = np.searchsorted(np.linspace(0, 1, self.bins + 1)[1:-1], confidence)
        return np.array([np.bincount(bins, t, self.bins) for t in (w, w * confidence, w * hits)])

    def _score(self, batch: PredictionBatch, positive: int) -> Array:
        """Return the log-odds or margin, on a log scale so that bins suit scores of any size."""
        p, raw = batch.probability, batch.raw
        if p is not None and self.ranks_by != "raw":
            rest = 1 - p[:, positive] if self.ranks_by else np.delete(p, positive, 1).sum(axis=1)
            with np.errstate(divide="ignore"):
                score = (np.log(p[:, positive]) - np.log(rest)).clip(-750, 750)
        else:
            assert raw is not None
            is_pair = raw.shape[1] == 2 and not self.ranks_by
            score = (raw[:, positive] - raw[:, 1 - positive]) / 2 if is_pair else raw[:, positive]
        if not np.isfinite(score).all():
            raise InputError("A score is NaN or infinite.")
        return np.arcsinh(score / _SCORE_UNIT)

    def confusion(self, totals: ClassificationTotals) -> tuple[list[Any], ConfusionMatrix]:
        """Return the labels and their confusion matrix. Labels outside the classes come last."""
        labels = [*self.classes, *sorted(_labels_seen(totals.pairs) - set(self.classes))]
        index = {label: i for i, label in enumerate(labels)}
        weights = np.zeros((len(labels), len(labels)))
        for (label, prediction), weight in totals.pairs.items():
            weights[index[label], index[prediction]] += weight
        if not weights.sum() > 0:
            raise InputError(NO_ROWS_MESSAGE)
        return labels, ConfusionMatrix(weights)

    def all_values(self, totals: ClassificationTotals) -> dict[str, float]:
        """Return every metric that the totals allow, by name."""
        labels, confusion = self.confusion(totals)
        values, weight = self._from_confusion(labels, confusion), confusion.weights.sum()
        if totals.calibration[0].any():
            error = np.abs(totals.calibration[1] - totals.calibration[2]).sum()
            values |= zip(FROM_PROBABILITY, np.append(totals.losses, error) / weight, strict=True)
        if totals.scores.weights.sum(axis=0).all():
            ranking = totals.ranking
            areas = ranking.area_under_roc, ranking.area_under_pr, ranking.average_precision
            values |= zip(FROM_RANKING, areas, strict=True)
        return {name: float(value) for name, value in values.items()}

    def _from_confusion(self, labels: list[Any], confusion: ConfusionMatrix) -> dict[str, float]:
        """Return the metrics of the predicted classes.

        Precision and the like are those of the positive class, or macro averages if there is none.
        """
        positive, weights = self.positive_index(self.classes or labels), confusion.weights
        by_class = {
            "Precision": confusion.precision,
            "Recall": confusion.recall,
            "FMeasure": confusion.f_measure(self.beta),
            "FalsePositiveRate": confusion.false_positive_rate,
        }
        occurs = weights.sum(axis=1) > 0
        metrics = {
            "accuracy": confusion.accuracy,
            "balancedAccuracy": confusion.recall[occurs].mean(),
            "hammingLoss": 1 - confusion.accuracy,
            "f1": confusion.weighted(confusion.f_measure()),
        }
        for name, values in by_class.items():
            macro = values[occurs | weights.any(axis=0)].mean()
            metrics[name[0].lower() + name[1:]] = macro if positive is None else values[positive]
            metrics[f"weighted{name}"] = confusion.weighted(values)
        if self.costs is not None:
            if np.shape(self.costs) != weights.shape:
                raise InputError(f"costMatrix must have a row and a column for each of {labels}.")
            metrics["bayesRisk"] = float(ratio((weights * self.costs).sum(), weights.sum()))
        return metrics

    def value(self, totals: ClassificationTotals) -> float:
        """Return the value of this metric, or raise an error that says what it lacks."""
        if (value := self.all_values(totals).get(str(self.name))) is not None:
            return value
        if self.name == "bayesRisk":
            lacking = "a costMatrix"
        elif self.name in FROM_PROBABILITY:
            lacking = "probabilities, and there are none"
        elif self.positive_index(self.classes) is None:
            lacking = f"two classes or a positiveLabel; there are {len(self.classes)} classes"
        else:
            lacking = "scores, and rows both of the positive class and of another, in every fold"
        raise InputError(f"{self.name} needs {lacking}.")


def _class_indices(labels: Categorical, classes: Sequence[Any]) -> Array:
    """Return the index of each label in `classes`, or -1 for a label outside them."""
    try:
        return labels.indices_in(classes, default=-1)
    except pa.ArrowInvalid, pa.ArrowTypeError:
        raise InputError(f"The labels are not of the type of the classes {classes[:20]}.") from None


def _add_pairs(pairs: Counter[tuple[Any, Any]], batch: PredictionBatch) -> None:
    """Add each row's weight to its (label, prediction) pair, in place."""
    for name in ("label", "prediction"):
        if (getattr(batch, name).codes < 0).any():
            raise InputError(f"A {name} is null or NaN. Filter those rows out.")
    labels, predicted = batch.label.levels.to_pylist(), batch.prediction.levels.to_pylist()
    cells = batch.label.codes.astype(np.int64) * len(predicted) + batch.prediction.codes
    if 0 < len(labels) * len(predicted) < 1 << 16:
        seen = np.arange(len(labels) * len(predicted))
    else:  # too many to count every possible cell
        seen, cells = np.unique(cells, return_inverse=True)
    weights = np.bincount(cells, batch.w, len(seen))
    for cell, weight in zip(seen[weights > 0].tolist(), weights[weights > 0].tolist(), strict=True):
        pairs[labels[cell // len(predicted)], predicted[cell % len(predicted)]] += weight
    if len(pairs) > MAX_CLASSES:
        _labels_seen(pairs)  # refuses too many classes before the counter grows large


def _labels_seen(pairs: Counter[tuple[Any, Any]]) -> set[Any]:
    """Return every value that occurs as a label or a prediction, and refuse too many."""
    if len(seen := {value for pair in pairs for value in pair}) > MAX_CLASSES:
        raise InputError(
            f"More than {MAX_CLASSES:,} classes. For a quantity, use RegressionEvaluator."
        )
    return seen


def baseline_metrics(class_weights: Mapping[Any, float], positive: Any) -> dict[str, float]:
    """Return the metrics of the best constant prediction, which is the classes' frequencies."""
    total = sum(class_weights.values())
    priors = np.array([weight / total for weight in class_weights.values() if weight > 0])
    metrics = {
        "logLoss": -priors @ np.log(priors),
        "brierScore": (1 - priors @ priors) / (2 if len(class_weights) == 2 else 1),
        "accuracy": priors.max(),
        "balancedAccuracy": 1 / len(priors),
    }
    if positive is not None:
        metrics |= {"areaUnderROC": 0.5, "areaUnderPR": class_weights.get(positive, 0.0) / total}
    return metrics
