"""This module draws what a model has learnt, and how its fit and its tuning went."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib import colormaps
from matplotlib.figure import Figure
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_course.engine.frames.columns import check_frame, column
from sparkml_course.errors import InputError
from sparkml_course.inspection.columns import final_model, sample_at_most
from sparkml_course.numerics.matrices import Array
from sparkml_course.plot.canvas import GUIDE, drawing, legend, text

_MAX_BARS, _MAX_LINES = 20, 10
_GRID_SIDE = 120


def _bars(values: pd.Series, ax: Any, errors: Any = None, **labels: Any) -> Figure:
    with drawing(ax, (4.6, max(3.5, 0.8 + 0.2 * len(values))), **labels) as ax:
        ax.barh(range(len(values)), values, xerr=errors, color=np.where(values < 0, "C1", "C0"))
        ax.set_yticks(range(len(values)), list(map(text, values.index)))
        ax.invert_yaxis()
    return ax.figure


def importances(source: Any, ax: Any = None) -> Figure:
    """Draw the 20 largest feature importances as bars, and return the figure.

    `source` is a tree model, whose importances are shares of the splits' gain, or the table that
    `inspection.permutation_importance` returns, whose deviations become error bars.
    """
    if isinstance(source, pd.DataFrame):
        top, title = source.nlargest(_MAX_BARS, "importance"), "Permutation importance"
        return _bars(top["importance"], ax, top["std"], title=title, xlabel="Loss in the metric")
    model = final_model(source)
    shares = pd.Series(model.featureImportances.toArray(), model.featureNames).nlargest(_MAX_BARS)
    return _bars(shares, ax, title="Feature importance", xlabel="Share of the splits' gain")


def coefficients(model: Any, ax: Any = None) -> Figure:
    """Draw a linear model's 20 coefficients of largest magnitude, and return the figure.

    They are in the features' own units. With several rows of coefficients, each label starts with
    its class or output.
    """
    model = final_model(model)
    matrix, names = model.coefficientMatrix.toArray(), model.featureNames
    rows, indices = np.unravel_index(np.argsort(-np.abs(matrix), None)[:_MAX_BARS], matrix.shape)
    outputs = getattr(model, "classes", range(len(matrix)))
    prefixes = [f"{output}: " * (len(matrix) > 1) for output in outputs]
    labels = [prefixes[row] + names[index] for row, index in zip(rows, indices, strict=True)]
    values = pd.Series(matrix[rows, indices], labels)
    return _bars(values, ax, title="Coefficients", xlabel="Per unit of the feature")


def training_curve(model: Any, ax: Any = None) -> Figure:
    """Draw a model's objective after each step of its fit, and return the figure.

    If the fit held out rows for early stopping, their loss is a second line.
    """
    model = final_model(model)
    with drawing(ax, title="Training", xlabel="Step", ylabel="Objective") as ax:
        ax.plot(model.fitReport.objectiveHistory, label="training rows")
        if held_out := getattr(model, "validationHistory", None):
            ax.plot(held_out, label="held-out rows")
            ax.legend()
        ax.xaxis.get_major_locator().set_params(integer=True)
    return ax.figure


def tuning_curve(tuned: Any, ax: Any = None) -> Figure:
    """Draw the validation metric across a grid, and return the figure.

    `tuned` is the model of a `CrossValidator` or a `TrainValidationSplit`. The x axis is the Param
    with the most values, and each combination of the other Params is a line. The chosen setting
    is circled. A Param that a setting leaves out, or sets to None, is labelled "unset".
    """
    table, metric = tuned.results, tuned.metricName
    settings = table.iloc[:, : table.columns.get_loc(metric)]
    labels = settings.map(text).where(settings.notna(), "unset")
    x_param = labels.nunique().idxmax() if len(labels.columns) else None
    values = settings[x_param] if x_param else pd.Series([""])
    # An unset value has no position on a numeric axis.
    is_number = pd.api.types.is_any_real_numeric_dtype(values) and not values.hasnans
    x = labels[x_param] if x_param and not is_number else values
    line_names = [
        ", ".join(f"{name}={row[name]}" for name in labels if name != x_param)
        for _, row in labels.iterrows()
    ]
    with drawing(ax, title="Tuning", xlabel=text(x_param or ""), ylabel=text(metric)) as ax:
        lines = {}
        for name, rows in table.groupby(pd.Series(line_names), sort=False):
            rows = rows.loc[x[rows.index].sort_values().index] if is_number else rows
            errors = rows.get("standardError")
            lines[name] = ax.errorbar(x[rows.index], rows[metric], errors, marker="o", markersize=4)
        chosen = table["chosen"]
        ax.scatter(x[chosen], table[metric][chosen], 150, "none", edgecolors="black", zorder=3)
        if is_number and 0 < 50 * x.min() < x.max():
            ax.set_xscale("log")
        if 1 < len(lines) <= _MAX_LINES:
            legend(ax, lines.values(), lines)
    return ax.figure


def leaderboard(scores: pd.DataFrame, metric: str, ax: Any = None) -> Figure:
    """Draw each estimator's cross-validated score with its standard error, and return the figure.

    `scores` has the columns `estimator`, `score` and `standardError`, as the `compare` job's
    leaderboard.json does. Rows without a score are left out. `metric` labels the axis.
    """
    scores = scores.dropna(subset="score")
    with drawing(ax, title="Leaderboard", xlabel=f"{text(metric)}, cross-validated") as ax:
        ax.errorbar(scores["score"], range(len(scores)), xerr=scores["standardError"], fmt="o")
        ax.set_yticks(range(len(scores)), list(map(text, scores["estimator"])))
        ax.invert_yaxis()
    return ax.figure


def learning_curve(curve: pd.DataFrame, ax: Any = None) -> Figure:
    """Draw the training and held-out metric against the number of rows, and return the figure.

    `curve` is the table that `inspection.learning_curve` returns.
    """
    with drawing(ax, title="Learning curve", xlabel="Training rows", ylabel="Metric") as ax:
        ax.plot(curve["rows"], curve["training"], marker="o", label="training rows")
        errors = curve["standardError"]
        ax.errorbar(curve["rows"], curve["heldOut"], errors, marker="o", label="held-out rows")
        ax.legend()
    return ax.figure


def partial_dependence(table: pd.DataFrame, ax: Any = None) -> Figure:
    """Draw a model's mean output against a column's values, and return the figure.

    `table` is what `inspection.partial_dependence` returns. For one column, each class is a line,
    except that of two classes only the second is drawn. For two columns, each value of the second
    is a line, of the last class or output. At most 10 lines are drawn.
    """
    table = table.iloc[:, -1:] if len(table.columns) == 2 or table.index.nlevels > 1 else table
    output = text(table.columns[0]) if len(table.columns) == 1 else "output"
    lines = (table.iloc[:, 0].unstack() if table.index.nlevels > 1 else table).iloc[:, :_MAX_LINES]
    is_levels = lines.index.inferred_type in ("string", "boolean")
    x, xlabel = lines.index.map(text) if is_levels else lines.index, text(lines.index.name)
    with drawing(ax, title="Partial dependence", xlabel=xlabel, ylabel=f"Mean {output}") as ax:
        drawn = ax.plot(x, lines.to_numpy(), "o" if is_levels else "-")
        if len(drawn) > 1:
            legend(ax, drawn, lines.columns)
    return ax.figure


def regularization_path(path: Any, ax: Any = None) -> Figure:
    """Draw each coefficient against `regParam`, and return the figure.

    `path` is the result of a linear estimator's `fitPath`. Of several outputs, the first is drawn.
    The 10 largest coefficients are named in the legend, and the rest of the 200 largest are grey.
    """
    values = path.coefficients if path.coefficients.ndim == 2 else path.coefficients[:, 0]
    order = np.argsort(-np.abs(values).max(axis=0))
    labels = {"title": "Regularisation path", "xlabel": "regParam", "ylabel": "Coefficient"}
    with drawing(ax, (6, 3.5), xscale="log", **labels) as ax:
        ax.plot(path.regParams, values[:, order[_MAX_LINES:200]], color="0.8", linewidth=0.7)
        drawn = ax.plot(path.regParams, values[:, order[:_MAX_LINES]])
        ax.axhline(0, **GUIDE)
        names = [path.featureNames[index] for index in order[:_MAX_LINES]]
        legend(ax, drawn, names, bbox_to_anchor=(1, 1))
    return ax.figure


def decision_regions(
    model: Any,
    dataset: DataFrame,
    columns: Sequence[str] | None = None,
    maxRows: int = 1000,
    ax: Any = None,
) -> Figure:
    """Shade the plane by a classifier's predicted class, and return the figure.

    `model` reads two numbers, or one vector of two. A sample of about `maxRows` rows of `dataset`
    sets the range of the axes, and is drawn as dots in the colours of their labels. `columns`
    names the feature columns. It is needed for a pipeline, and otherwise comes from the model.
    """
    check_frame(dataset)
    last = final_model(model)
    names = list(columns or getattr(last, "getFeatureCols", list)() or [last.getFeaturesCol()])
    selected = dataset.select(*map(column, [*names, last.getLabelCol()]))
    rows = sample_at_most(selected, maxRows, seed=0).collect()
    try:
        features = [np.hstack([np.array(value, float) for value in row[:-1]]) for row in rows]
        points = np.array(features).reshape(len(rows), 2)
    except ValueError:
        raise InputError("Decision regions need rows with exactly two numeric features.") from None
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = np.where(high > low, high - low, 1) / 20
    xs, ys = np.linspace(low - margin, high + margin, _GRID_SIDE).T
    predicted = _predict_grid(model, dataset.sparkSession, names, xs, ys)
    labels = np.array([row[-1] for row in rows])
    classes, colors = np.union1d(predicted, labels), colormaps["tab10"]
    axes = names if len(names) == 2 else [f"{names[0]}_{index}" for index in (0, 1)]
    title = type(last).__name__.removesuffix("Model")
    with drawing(ax, title=title, xlabel=text(axes[0]), ylabel=text(axes[1])) as ax:
        shades = colors(np.searchsorted(classes, predicted) % 10, alpha=0.25)
        ax.imshow(shades, origin="lower", extent=(xs[0], xs[-1], ys[0], ys[-1]), aspect="auto")
        dots = [
            ax.scatter(*points[labels == c].T, 8, color=colors(n % 10), linewidths=0)
            for n, c in enumerate(classes)
        ]
        legend(ax, dots[:_MAX_LINES], classes.tolist()[:_MAX_LINES], frameon=True)
    return ax.figure


def _predict_grid(model: Any, spark: SparkSession, names: list[str], xs: Array, ys: Array) -> Array:
    """Return the predicted class at each point of a grid, as an array of len(ys) x len(xs)."""
    x, y = np.tile(xs, len(ys)), np.repeat(ys, len(xs))
    grid = spark.createDataFrame(pa.table({"__cell": np.arange(len(x)), "x": x, "y": y}))
    features = [F.col("x"), F.col("y")] if len(names) == 2 else [array_to_vector(F.array("x", "y"))]
    scored = model.transform(grid.coalesce(2).select("__cell", *features).toDF("__cell", *names))
    table = scored.select("__cell", column(final_model(model).getPredictionCol())).toArrow()
    return np.array(table.sort_by("__cell").column(1).to_pylist()).reshape(len(ys), len(xs))
