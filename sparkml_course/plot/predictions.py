"""Predictions against the truth. The classifiers' figures take `ClassificationEvaluator.report`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from pyspark.sql import DataFrame

from sparkml_course.engine.frames.columns import check_frame, column
from sparkml_course.evaluation import ClassificationReport
from sparkml_course.inspection.columns import at_most
from sparkml_course.plot.canvas import GUIDE, drawing, text

_MAX_CLASSES = 25


def roc(report: ClassificationReport, ax: Any = None) -> Figure:
    curve = report.roc
    title = f"ROC of {text(report.positiveLabel)}: area {report.metrics['areaUnderROC']:.3f}"
    with drawing(ax, title=title, xlabel="False positive rate", ylabel="True positive rate") as ax:
        ax.plot([0, 1], [0, 1], **GUIDE)
        ax.plot(curve["FPR"], curve["TPR"])
    return ax.figure


def precision_recall(report: ClassificationReport, ax: Any = None) -> Figure:
    curve, area = report.pr, report.metrics["areaUnderPR"]
    title = f"Precision and recall of {text(report.positiveLabel)}: area {area:.3f}"
    with drawing(ax, title=title, xlabel="Recall", ylabel="Precision", ylim=(0, 1.02)) as ax:
        ax.axhline(curve["precision"].iloc[-1], **GUIDE)
        ax.plot([0, *curve["recall"]], [curve["precision"].iloc[0], *curve["precision"]])
    return ax.figure


def calibration(report: ClassificationReport, ax: Any = None) -> Figure:
    """A dot's area follows the weight in its bin."""
    bins, label = report.calibration, report.positiveLabel
    claim = f"Probability given to {'the likeliest class' if label is None else text(label)}"
    with drawing(ax, title="Calibration", xlabel=claim, ylabel="Share that came true") as ax:
        ax.plot([0, 1], [0, 1], **GUIDE)
        ax.plot(bins["probability"], bins["observed"])
        ax.scatter(
            bins["probability"], bins["observed"], 8 + 120 * bins["weight"] / bins["weight"].max()
        )
    return ax.figure


def confusion_matrix(report: ClassificationReport, ax: Any = None) -> Figure:
    """Of the 25 commonest classes, shaded by the share of each true class."""
    table = report.confusionMatrix
    places = np.sort(np.argsort(-table.sum(axis=1).to_numpy(), kind="stable")[:_MAX_CLASSES])
    counts, names = table.to_numpy()[np.ix_(places, places)], [text(table.index[p]) for p in places]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    with drawing(ax, title="Confusion matrix", xlabel="Predicted", ylabel="True") as ax:
        ax.pcolormesh(*2 * [np.arange(len(names) + 1) - 0.5], shares, cmap="Blues", vmin=0, vmax=1)
        ax.set_xticks(range(len(names)), names, rotation=90 * (len("".join(names)) > 40))
        ax.set_yticks(range(len(names)), names)
        ax.invert_yaxis()
        for (row, place), count in np.ndenumerate(counts) if len(names) <= 10 else ():
            shade = "white" if shares[row, place] > 0.6 else "black"
            shown = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
            ax.text(
                place, row, shown, ha="center", va="center", color=shade, size=9 - len(names) // 4
            )
    return ax.figure


def predicted_against_true(
    scored: DataFrame,
    labelCol: str = "label",
    predictionCol: str = "prediction",
    maxRows: int = 1500,
    ax: Any = None,
) -> Figure:
    """Of a sample of the rows."""
    check_frame(scored)
    pairs = at_most(scored.select(column(labelCol), column(predictionCol)), maxRows, 0).collect()
    true, predicted = (
        np.ravel(np.array([pair[side] for pair in pairs], float))[: 4 * maxRows] for side in (0, 1)
    )
    with drawing(
        ax, title="Predicted against true", xlabel=text(labelCol), ylabel="Prediction"
    ) as ax:
        ax.axline(2 * [true.mean()], slope=1, **GUIDE)
        ax.scatter(true, predicted, 7, alpha=0.4, linewidths=0)
    return ax.figure
