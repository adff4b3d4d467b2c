"""This module draws predictions against labels."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from pyspark.sql import DataFrame

from sparkml_course.engine.frames.columns import check_frame, column
from sparkml_course.evaluation import ClassificationReport
from sparkml_course.inspection.columns import sample_at_most
from sparkml_course.plot.canvas import GUIDE, drawing, text

_MAX_CLASSES = 25


def roc(report: ClassificationReport, ax: Any = None) -> Figure:
    """Draw the ROC curve of a classifier of two classes, and return the figure.

    `report` is the result of `ClassificationEvaluator.report`. The title gives the area.
    """
    curve = report.roc
    title = f"ROC of {text(report.positiveLabel)}: area {report.metrics['areaUnderROC']:.3f}"
    with drawing(ax, title=title, xlabel="False positive rate", ylabel="True positive rate") as ax:
        ax.plot([0, 1], [0, 1], **GUIDE)
        ax.plot(curve["FPR"], curve["TPR"])
    return ax.figure


def precision_recall(report: ClassificationReport, ax: Any = None) -> Figure:
    """Draw precision against recall for the positive class of two, and return the figure.

    `report` is the result of `ClassificationEvaluator.report`. The dashed line is the precision of
    predicting the positive class for every row.
    """
    curve, area = report.pr, report.metrics["areaUnderPR"]
    title = f"Precision and recall of {text(report.positiveLabel)}: area {area:.3f}"
    with drawing(ax, title=title, xlabel="Recall", ylabel="Precision", ylim=(0, 1.02)) as ax:
        ax.axhline(curve["precision"].iloc[-1], **GUIDE)
        ax.plot([0, *curve["recall"]], [curve["precision"].iloc[0], *curve["precision"]])
    return ax.figure


def calibration(report: ClassificationReport, ax: Any = None) -> Figure:
    """Draw the observed frequency against the predicted probability, and return the figure.

    `report` is the result of `ClassificationEvaluator.report`. The probability is that of the
    positive class, or with more than two classes that of the likeliest. Each dot is a bin of
    probabilities, and its area grows with the weight of the rows in it.
    """
    bins, label = report.calibration, report.positiveLabel
    xlabel = f"Probability given to {'the likeliest class' if label is None else text(label)}"
    with drawing(ax, title="Calibration", xlabel=xlabel, ylabel="Share that came true") as ax:
        ax.plot([0, 1], [0, 1], **GUIDE)
        ax.plot(bins["probability"], bins["observed"])
        areas = 8 + 120 * bins["weight"] / bins["weight"].max()
        ax.scatter(bins["probability"], bins["observed"], areas)
    return ax.figure


def confusion_matrix(report: ClassificationReport, ax: Any = None) -> Figure:
    """Draw the confusion matrix of the 25 most frequent classes, and return the figure.

    `report` is the result of `ClassificationEvaluator.report`. A cell is shaded by its share of the
    true class, and with up to 10 classes it also shows its count.
    """
    table = report.confusionMatrix
    top = np.sort(np.argsort(-table.sum(axis=1).to_numpy(), kind="stable")[:_MAX_CLASSES])
    counts, names = table.to_numpy()[np.ix_(top, top)], [text(table.index[i]) for i in top]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    with drawing(ax, title="Confusion matrix", xlabel="Predicted", ylabel="True") as ax:
        ax.pcolormesh(*2 * [np.arange(len(names) + 1) - 0.5], shares, cmap="Blues", vmin=0, vmax=1)
        ax.set_xticks(range(len(names)), names, rotation=90 * (len("".join(names)) > 40))
        ax.set_yticks(range(len(names)), names)
        ax.invert_yaxis()
        for (row, col), count in np.ndenumerate(counts) if len(names) <= 10 else ():
            shade = "white" if shares[row, col] > 0.6 else "black"
            cell = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
            ax.text(col, row, cell, ha="center", va="center", color=shade, size=9 - len(names) // 4)
    return ax.figure


def predicted_against_true(
    scored: DataFrame,
    labelCol: str = "label",
    predictionCol: str = "prediction",
    maxRows: int = 1500,
    ax: Any = None,
) -> Figure:
    """Draw a regressor's predictions against the labels, and return the figure.

    `scored` is the result of `transform`, and `labelCol` and `predictionCol` name its two columns.
    A sample of about `maxRows` rows is collected to the driver and drawn.
    """
    check_frame(scored)
    selected = scored.select(column(labelCol), column(predictionCol))
    pairs = sample_at_most(selected, maxRows, seed=0).collect()
    # A regressor of several outputs gives several points for each row.
    values = (np.array([pair[index] for pair in pairs], float) for index in (0, 1))
    true, predicted = (array.ravel()[: 4 * maxRows] for array in values)
    title = "Predicted against true"
    with drawing(ax, title=title, xlabel=text(labelCol), ylabel="Prediction") as ax:
        ax.axline(2 * [true.mean()], slope=1, **GUIDE)
        ax.scatter(true, predicted, 7, alpha=0.4, linewidths=0)
    return ax.figure
