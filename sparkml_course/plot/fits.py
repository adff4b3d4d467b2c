"""What a model has learnt, and how its fit and its tuning went."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib import colormaps
from matplotlib.figure import Figure
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine.frames.columns import check_frame, column
from sparkml_course.errors import InputError
from sparkml_course.inspection.columns import at_most, final_model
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
    """The twenty largest of a tree model's, or of a table from `permutation_importance`."""
    if isinstance(source, pd.DataFrame):
        top = source.nlargest(_MAX_BARS, "importance")
        return _bars(
            top["importance"],
            ax,
            top["std"],
            title="Permutation importance",
            xlabel="Loss in the metric",
        )
    model = final_model(source)
    shares = pd.Series(model.featureImportances.toArray(), model.featureNames).nlargest(_MAX_BARS)
    return _bars(shares, ax, title="Feature importance", xlabel="Share of the splits' gain")


def coefficients(model: Any, ax: Any = None) -> Figure:
    """The twenty largest, in the features' own units."""
    model = final_model(model)
    matrix, names = model.coefficientMatrix.toArray(), model.featureNames
    outputs, places = np.unravel_index(np.argsort(-np.abs(matrix), None)[:_MAX_BARS], matrix.shape)
    groups = getattr(model, "classes", range(len(matrix)))
    labels = [
        f"{groups[o]}: " * (len(matrix) > 1) + names[p]
        for o, p in zip(outputs, places, strict=True)
    ]
    return _bars(
        pd.Series(matrix[outputs, places], labels),
        ax,
        title="Coefficients",
        xlabel="Per unit of the feature",
    )


def training_curve(model: Any, ax: Any = None) -> Figure:
    model = final_model(model)
    with drawing(ax, title="Training", xlabel="Step", ylabel="Objective") as ax:
        ax.plot(model.fitReport.objectiveHistory, label="training rows")
        if held_out := getattr(model, "validationHistory", None):
            ax.plot(held_out, label="held-out rows")
            ax.legend()
        ax.xaxis.get_major_locator().set_params(integer=True)
    return ax.figure


def tuning_curve(tuned: Any, ax: Any = None) -> Figure:
    """The metric against the grid's Param of most values, with a line for each other setting."""
    table, metric = tuned.results, tuned._metric()[0]
    settings = table.iloc[:, : table.columns.get_loc(metric)]
    shown = settings.map(text)
    along = shown.nunique().idxmax() if len(shown.columns) else None
    values = settings[along] if along else pd.Series([""])
    is_number = pd.api.types.is_numeric_dtype(values) and values.dtype != bool
    x = values if is_number else values.map(text)
    others = [
        ", ".join(f"{name}={row[name]}" for name in shown if name != along)
        for _, row in shown.iterrows()
    ]
    with drawing(ax, title="Tuning", xlabel=text(along or ""), ylabel=text(metric)) as ax:
        lines = {}
        for name, own in table.groupby(others, sort=False):
            own = own.loc[x[own.index].sort_values().index] if is_number else own
            lines[name] = ax.errorbar(
                x[own.index], own[metric], own.get("standardError"), marker="o", markersize=4
            )
        ax.scatter(
            x[table["chosen"]],
            table[metric][table["chosen"]],
            150,
            "none",
            edgecolors="black",
            zorder=3,
        )
        if is_number and 0 < 50 * x.min() < x.max():
            ax.set_xscale("log")
        if 1 < len(lines) <= _MAX_LINES:
            legend(ax, lines.values(), lines)
    return ax.figure


def leaderboard(scores: pd.DataFrame, metric: str, ax: Any = None) -> Figure:
    """From rows of `estimator`, `score` and `standardError`, as in leaderboard.json."""
    scores = scores.dropna(subset="score")
    with drawing(ax, title="Leaderboard", xlabel=f"{text(metric)}, cross-validated") as ax:
        ax.errorbar(scores["score"], range(len(scores)), xerr=scores["standardError"], fmt="o")
        ax.set_yticks(range(len(scores)), list(map(text, scores["estimator"])))
        ax.invert_yaxis()
    return ax.figure


def learning_curve(curve: pd.DataFrame, ax: Any = None) -> Figure:
    """From `inspection.learning_curve`."""
    with drawing(ax, title="Learning curve", xlabel="Training rows", ylabel="Metric") as ax:
        ax.plot(curve["rows"], curve["training"], marker="o", label="training rows")
        ax.errorbar(
            curve["rows"],
            curve["heldOut"],
            curve["standardError"],
            marker="o",
            label="held-out rows",
        )
        ax.legend()
    return ax.figure


def partial_dependence(table: pd.DataFrame, ax: Any = None) -> Figure:
    """From `inspection.partial_dependence`. Of two columns, the second gives the lines."""
    table = table.iloc[:, -1:] if len(table.columns) == 2 or table.index.nlevels > 1 else table
    output = text(table.columns[0]) if len(table.columns) == 1 else "output"
    lines = (table.iloc[:, 0].unstack() if table.index.nlevels > 1 else table).iloc[:, :_MAX_LINES]
    is_levels = lines.index.inferred_type in ("string", "boolean")
    with drawing(
        ax, title="Partial dependence", xlabel=text(lines.index.name), ylabel=f"Mean {output}"
    ) as ax:
        drawn = ax.plot(
            lines.index.map(text) if is_levels else lines.index,
            lines.to_numpy(),
            "o" if is_levels else "-",
        )
        if len(drawn) > 1:
            legend(ax, drawn, lines.columns)
    return ax.figure


def regularization_path(path: Any, ax: Any = None) -> Figure:
    """From `fitPath`; of several outputs, the first. The ten largest coefficients are named."""
    values = path.coefficients if path.coefficients.ndim == 2 else path.coefficients[:, 0]
    order = np.argsort(-np.abs(values).max(axis=0))
    with drawing(
        ax,
        (6, 3.5),
        title="Regularisation path",
        xlabel="regParam",
        ylabel="Coefficient",
        xscale="log",
    ) as ax:
        ax.plot(path.regParams, values[:, order[_MAX_LINES:200]], color="0.8", linewidth=0.7)
        drawn = ax.plot(path.regParams, values[:, order[:_MAX_LINES]])
        ax.axhline(0, **GUIDE)
        legend(
            ax,
            drawn,
            [path.featureNames[place] for place in order[:_MAX_LINES]],
            bbox_to_anchor=(1, 1),
        )
    return ax.figure


def decision_regions(
    model: Any,
    dataset: DataFrame,
    columns: Sequence[str] | None = None,
    maxRows: int = 1000,
    ax: Any = None,
) -> Figure:
    """For a classifier of two numbers, or of a vector of two; with a sample of the rows.

    A pipeline needs its two `columns` named.
    """
    check_frame(dataset)
    last = final_model(model)
    names = list(columns or getattr(last, "getFeatureCols", list)() or [last.getFeaturesCol()])
    rows = at_most(dataset.select(*map(column, [*names, last.getLabelCol()])), maxRows, 0).collect()
    try:
        points = np.array(
            [np.hstack([np.array(v, float) for v in row[:-1]]) for row in rows]
        ).reshape(len(rows), 2)
    except ValueError:
        raise InputError("Decision regions need rows with exactly two numeric features.") from None
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = np.where(high > low, high - low, 1) / 20
    xs, ys = np.linspace(low - margin, high + margin, _GRID_SIDE).T
    grid = pd.DataFrame({"x": np.tile(xs, _GRID_SIDE), "y": np.repeat(ys, _GRID_SIDE)}).reset_index(
        names="__cell"
    )
    frame = dataset.sparkSession.createDataFrame(pa.Table.from_pandas(grid)).coalesce(2)
    made = [F.col("x"), F.col("y")] if len(names) == 2 else [array_to_vector(F.array("x", "y"))]
    frame = frame.select(
        "__cell", *(own.alias(name) for own, name in zip(made, names, strict=True))
    )
    scored = model.transform(frame).select("__cell", column(last.getPredictionCol()))
    found = scored.toArrow().sort_by("__cell")
    chosen, labels = np.array(found.column(1).to_pylist()), np.array([row[-1] for row in rows])
    classes, colours = np.union1d(chosen, labels), colormaps["tab10"]
    axes = names if len(names) == 2 else [f"{names[0]}_{place}" for place in (0, 1)]
    title = type(last).__name__.removesuffix("Model")
    with drawing(ax, title=title, xlabel=text(axes[0]), ylabel=text(axes[1])) as ax:
        shades = colours(np.searchsorted(classes, chosen).reshape(_GRID_SIDE, -1) % 10, alpha=0.25)
        ax.imshow(shades, origin="lower", extent=(xs[0], xs[-1], ys[0], ys[-1]), aspect="auto")
        dots = [
            ax.scatter(*points[labels == c].T, 8, color=colours(n % 10), linewidths=0)
            for n, c in enumerate(classes)
        ]
        legend(ax, dots[:_MAX_LINES], classes.tolist()[:_MAX_LINES], frameon=True)
    return ax.figure
