"""This module checks whether a fit ended at its optimum, and says why if it did not.

A message follows "did not converge: " in a `ConvergenceWarning`, so it starts in lower case.
"""

import numpy as np

from sparkml_course.models.linear.core.objective import LinearObjective
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.separation import separating_columns
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import ClassificationLoss, Logistic, Softmax
from sparkml_course.optim.minimize import Solution, Stopping
from sparkml_course.optim.solver import HessianMode

_MAX_NAMED = 5


def early_stop_message(solution: Solution, settings: LinearSettings) -> str | None:
    """Return why the solver stopped before it converged, or None if it did converge."""
    if solution.converged:
        return None
    if len(solution.history) <= settings.max_iter:
        return "no step lowers the objective any further. Raise tol or regParam."
    return f"it took all maxIter={settings.max_iter} steps. Raise maxIter, tol or regParam."


def separation_message(
    problem: Problem, objective: LinearObjective, solution: Solution
) -> str | None:
    """Return a message if an unpenalised logistic fit has no optimum, or else None."""
    if not (isinstance(solution.loss, Logistic | Softmax) and problem.settings.is_unregularized):
        return None
    step = 0 * solution.point if solution.last_step is None else solution.last_step
    weights, last_step = (objective.coefficients(point)[0] for point in (solution.point, step))
    columns = separating_columns(problem, weights, last_step)
    if not len(columns) and solution.history[-1] >= 1e-6 * problem.baseline_loss:
        return None
    cause = f", wholly or in part, by {_column_names(problem, columns)}" if len(columns) else ""
    return (
        f"the classes are separable{cause}, so the coefficients have no finite optimum and the "
        "probabilities are extreme. Set regParam above zero."
    )


def masking_message(problem: Problem) -> str:
    """Return the message for a fit that outliers may have stopped short of the optimum."""
    limits = problem.outlier_limits
    cause = _column_names(problem, limits.columns) if limits.max_weight == np.inf else "the weights"
    return (
        f"outliers in {cause} hide the other rows from the solver, and the model is too wide for "
        "Newton's method. Clip or remove them."
    )


def outliers_matter(objective: LinearObjective, solution: Solution, stopping: Stopping) -> bool:
    """Return whether the inliers' optimum falls short of the optimum of all the rows."""
    outliers = objective.with_loss(solution.loss).of_outliers()
    added = outliers.evaluate(solution.point, HessianMode.NONE)
    # No loss is below zero. One that is not convex can also be flat at its top.
    is_convex = objective.loss.convex
    bound = added.value + added.duality_gap if is_convex else np.abs(added.gradient).max()
    return bool(bound > stopping.tolerance * stopping.scale(solution.history[-1]))


def outliers_fix_their_coefficients(problem: Problem) -> bool:
    """Return whether outliers that matter decide every coefficient of their columns alone."""
    limits = problem.outlier_limits
    if limits.max_weight < np.inf:
        return False
    if isinstance(problem.loss, ClassificationLoss):
        return len(limits.columns) == len(problem.baseline) == 1
    rows = problem.training.rows.map_blocks(problem.encode)
    return len(limits.columns) == 1 or not rows.reduce(limits.count_multiple_outliers)


def masked_decrease(problem: Problem, objective: LinearObjective, solution: Solution) -> float:
    """Estimate how far the objective could still fall along the columns that have outliers.

    Outliers inflate those columns' Hessian, which masks this decrease from the solver. The estimate
    takes one pass, and uses the inliers' variance instead.
    """
    limits, penalty = problem.outlier_limits, objective.penalty
    if limits.max_weight < np.inf:
        return np.inf
    current = objective.with_loss(solution.loss).evaluate(solution.point, HessianMode.DIAGONAL)
    indices = np.searchsorted(objective.preprocessor.kept, limits.columns)
    gradient = penalty.pseudo_gradient(current.point, current.gradient)[:, indices]
    inlier_variance = limits.variance / problem.moments.variance[limits.columns]
    hessian = penalty.smooth_diagonal()[indices] + current.hessian[:, -1:] * inlier_variance
    return float((gradient**2 / hessian).sum() / 2)


def _column_names(problem: Problem, columns: Array) -> str:
    names = problem.training.encoding.names()
    listed = ", ".join(f"'{names[column]}'" for column in columns[:_MAX_NAMED])
    return listed + " and other features" * (len(columns) > _MAX_NAMED)
