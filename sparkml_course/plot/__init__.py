"""Figures for notebooks and the report. Each function returns a Matplotlib Figure."""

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
