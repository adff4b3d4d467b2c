"""Judge whether a fit ended at its optimum, and say why if it did not."""

from dataclasses import replace

import numpy as np

from sparkml_course.models.linear.core.basis import Preparation
from sparkml_course.models.linear.core.objective import LinearObjective
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.separation import separating_columns
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.models.linear.core.solve import Solution, Stopping
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import ClassificationLoss
from sparkml_course.optim.solver import Curvature

_MAX_NAMED = 5


def shortfall_message(solution: Solution, settings: LinearSettings) -> str | None:
    if solution.converged:
        return None
    if len(solution.history) <= settings.max_iter:
        return "no step lowers the objective any further. Raise tol or regParam."
    return f"it took all maxIter={settings.max_iter} steps. Raise maxIter, tol or regParam."


def separation_message(
    problem: Problem, solution: Solution, weights: Array, last_step: Array
) -> str | None:
    columns = separating_columns(problem, weights, last_step)
    if not len(columns) and solution.history[-1] >= 1e-6 * problem.constant_loss:
        return None
    cause = f", wholly or in part, by {_named(problem, columns)}" if len(columns) else ""
    return (
        f"the classes are separable{cause}, so the coefficients have no finite optimum and the "
        "probabilities are extreme. Set regParam above zero."
    )


def hiding_message(
    problem: Problem,
    objective: LinearObjective,
    preparation: Preparation,
    solution: Solution,
    stopping: Stopping,
) -> str | None:
    """Say so if a fit in the scales that the outliers set may have stopped short."""
    fences, hidden = problem.fences, hidden_gain(problem, objective, preparation, solution)
    if hidden <= stopping.gap_tolerance * stopping.scale(solution.history[-1]):
        return None
    cause = _named(problem, fences.columns) if fences.heaviest == np.inf else "the weights"
    return (
        f"outliers in {cause} hide the other rows from the solver, and the model is too wide for "
        "Newton's method. Clip or remove them."
    )


def outliers_matter(objective: LinearObjective, solution: Solution, stopping: Stopping) -> bool:
    """Tell whether the other rows' optimum falls short of the optimum of all the rows."""
    outliers = replace(objective, loss=solution.loss).of_outliers()
    added = outliers.evaluate(solution.point, Curvature.NONE)
    # No loss is below zero. One that is not convex can also be flat at its top.
    at_stake = added.value + added.gap if objective.loss.convex else np.abs(added.gradient).max()
    return bool(at_stake > stopping.tolerance * stopping.scale(solution.history[-1]))


def outliers_pin_their_columns(problem: Problem) -> bool:
    """Tell whether outliers that matter leave no coefficient of their columns to the other rows."""
    fences = problem.fences
    if fences.heaviest < np.inf:
        return False
    if isinstance(problem.loss, ClassificationLoss):
        return len(fences.columns) == len(problem.constant) == 1
    rows = problem.training.rows.derive(problem.encode)
    return len(fences.columns) == 1 or not rows.reduce(fences.count_shared_rows)


def hidden_gain(
    problem: Problem, objective: LinearObjective, preparation: Preparation, solution: Solution
) -> float:
    """Estimate what the columns with outliers could still gain, were the outliers no obstacle."""
    fences, penalty = problem.fences, objective.penalty
    if fences.heaviest < np.inf:
        return np.inf
    here = replace(objective, loss=solution.loss).evaluate(solution.point, Curvature.DIAGONAL)
    places = np.searchsorted(preparation.kept, fences.columns)
    slope = penalty.steepest_slope(here.point, here.gradient)[:, places]
    inlier_variance = fences.variance / problem.moments.variance[fences.columns]
    curvature = penalty.smooth_diagonal()[places] + here.hessian[:, -1:] * inlier_variance
    return float((slope**2 / curvature).sum() / 2)


def _named(problem: Problem, columns: Array) -> str:
    names = problem.training.encoding.names()
    listed = ", ".join(f"'{names[column]}'" for column in columns[:_MAX_NAMED])
    return listed + " and other features" * (len(columns) > _MAX_NAMED)
