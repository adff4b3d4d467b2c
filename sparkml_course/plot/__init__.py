"""This package draws Matplotlib figures for notebooks and for the jobs' report.

Every function takes `ax`, the axes to draw on, and returns their `Figure`. Without `ax` it makes a
new figure, which shows itself in a notebook and needs no pyplot. Where a function takes a model, it
also takes a pipeline or a tuned model, and draws the last stage of the chosen model.

- `predictions`: figures that compare predictions with labels.
- `fits`: figures of what a model has learnt, and of how its fit and its tuning went.
- `trees`: the drawing of a tree.
- `canvas`: the style and the helpers that they share.
"""

from sparkml_course.plot.fits import (
    coefficients,
    decision_regions,
    importances,
    leaderboard,
    learning_curve,
    partial_dependence,
    regularization_path,
    training_curve,
    tuning_curve,
)
from sparkml_course.plot.predictions import (
    calibration,
    confusion_matrix,
    precision_recall,
    predicted_against_true,
    roc,
)
from sparkml_course.plot.trees import tree

__all__ = [
    "calibration",
    "coefficients",
    "confusion_matrix",
    "decision_regions",
    "importances",
    "leaderboard",
    "learning_curve",
    "partial_dependence",
    "precision_recall",
    "predicted_against_true",
    "regularization_path",
    "roc",
    "training_curve",
    "tree",
    "tuning_curve",
]
