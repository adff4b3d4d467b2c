"""Cross-validate several estimators, and save the best with a report."""

import logging
import time
import warnings
from argparse import ArgumentParser, Namespace
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.runtime.deadline import OutOfTime, time_limit
from sparkml_course.errors import ConvergenceWarning, InputError
from sparkml_course.inspection.columns import sample_at_most
from sparkml_course.io.error_messages import input_error_message
from sparkml_course.tuning.validators import fit_without_refit
from sparkml_course.workflow import options as shared
from sparkml_course.workflow.catalog import build_estimator
from sparkml_course.workflow.fitting import Problem, Result, run_fitting
from sparkml_course.workflow.report import ReportExtras
from sparkml_course.workflow.tune import build_validator

_log = logging.getLogger(__name__)

# Quick estimators and likely winners come first, in case time runs out.
_CLASSIFIERS = (
    "LogisticRegression",
    "GBTClassifier",
    "NaiveBayes",
    "LinearDiscriminantAnalysis",
    "RandomForestClassifier",
    "MultilayerPerceptronClassifier",
    "KNNClassifier",
    "KernelSVC",
)
_REGRESSORS = (
    "RidgeRegression",
    "GBTRegressor",
    "LassoRegression",
    "RandomForestRegressor",
    "MultilayerPerceptronRegressor",
    "KNNRegressor",
    "KernelRidge",
)
_STRENGTHS = {"regParam": [1e-4, 1e-2, 0.1, 1.0]}
# A grid applies to the estimators whose names start with its key. Most grids cost little more than
# one setting does. A Param with a single value is set on the estimator instead of being searched.
_GRIDS: dict[str, dict[str, list[Any]]] = {
    **dict.fromkeys(["Logistic", "LinearSVC", "Ridge", "Lasso"], _STRENGTHS),
    "GBT": {"maxIter": [50, 70, 100]},
    "KNN": {"k": [5, 25, 100], "standardization": [True]},
    "LinearDiscriminant": {"shrinkage": [0.0, 0.2]},
    "Quadratic": {"shrinkage": [0.01, 0.2]},
    "RandomForest": {"minInstancesPerNode": [3]},
    "DecisionTree": {"maxDepth": [3, 6, 10], "minInstancesPerNode": [10]},
    "Multilayer": {"validationFraction": [0.1], "patience": [4]},
    "KernelSVC": {"loss": ["logistic"], "standardization": [True]},
    "KernelRidge": {"standardization": [True]},
}

# An entry is an estimator's row of the leaderboard, and its validator's model if it finished.
type _Entry = tuple[dict[str, Any], Any]


def add_arguments(parser: ArgumentParser) -> None:
    """Add this job's arguments to the parser."""
    shared.add_files(parser)
    shared.add_fitting(parser)
    shared.add_folds(parser)
    add = parser.add_argument
    meaning = "by default one or two of each family"
    add("--estimators", type=shared.names, default=[], metavar="A,B", help=meaning)
    meaning = "for the comparison; by default %(default)s"
    add("--budget", type=shared.positive_number, default=600, metavar="SECONDS", help=meaning)
    meaning = "compare on a sample of about N rows; by default %(default)s"
    add("--race-rows", type=int, default=200_000, metavar="N", help=meaning)


def run(spark: SparkSession, options: Namespace) -> None:
    """Compare the estimators that the options name, or else the default ones."""
    given = list(map(build_estimator, options.estimators))

    def fit(problem: Problem) -> Result:
        defaults = _CLASSIFIERS if problem.data.is_class else _REGRESSORS
        estimators = given or map(build_estimator, defaults)
        return _compare(problem, [_with_fixed_params(problem.configure(e)) for e in estimators])

    run_fitting(spark, options, given, fit)


def _grid_for(estimator: Any) -> dict[Any, list[Any]]:
    name = type(estimator).__name__
    grid = next((grid for prefix, grid in _GRIDS.items() if name.startswith(prefix)), {})
    return {estimator.getParam(param): values for param, values in grid.items()}


def _with_fixed_params(estimator: Any) -> Any:
    return estimator.copy({p: v[0] for p, v in _grid_for(estimator).items() if len(v) == 1})


def _compare(problem: Problem, estimators: list[Any]) -> Result:
    """Cross-validate the estimators within the time budget, and fit the best on all the rows."""
    options, evaluator, entries = problem.options, problem.evaluator(estimators), list[_Entry]()
    sample = sample_at_most(problem.train, options.race_rows, options.seed)
    with derived_columns.cached(sample) as rows:
        count, end = rows.count(), time.monotonic() + options.budget
        for index, estimator in enumerate(estimators):
            # Each gets up to twice an even share of the time left, but no limit until one finishes.
            share = (end - time.monotonic()) * min(1, 2 / (len(estimators) - index))
            limit = share if any(tuned for _, tuned in entries) else None
            entries.append(_cross_validate(estimator, evaluator, rows, options, limit))
    sign = -1 if evaluator.isLargerBetter() else 1
    entries.sort(key=lambda entry: (entry[1] is None, sign * (entry[0]["score"] or 0)))
    model, tuned = _fit_winner(entries, problem.train)
    leaderboard = [row for row, _ in entries]
    table = pd.DataFrame(leaderboard).drop(columns="metric")
    table = table.rename(columns={"score": evaluator.getMetricName()})
    print(table.to_string(index=False, max_colwidth=60, float_format="{:.4g}".format, na_rep=""))
    note = f"The comparison was run on {count:,} of the training rows, in {options.folds} folds."
    return Result(model, ReportExtras([note], tuned, leaderboard))


def _fit_winner(entries: list[_Entry], train: DataFrame) -> tuple[Any, Any]:
    """Fit the first entry that works on all the rows, and return its model and its scores."""
    for row, tuned in entries:
        if tuned:
            row["status"], setting = "winner", tuned.getEstimatorParamMaps()[tuned.bestIndex]
            try:
                return tuned.getEstimator().fit(train, setting), tuned
            except InputError as error:  # for example, the full data is beyond an estimator's limit
                row["status"] = f"failed on all the rows: {error}"
    first, _ = entries[0]
    raise InputError(f"No estimator could be fitted. {first['estimator']} {first['status']}")


def _cross_validate(
    estimator: Any, evaluator: Any, rows: DataFrame, options: Namespace, limit: float | None
) -> _Entry:
    """Search one estimator's grid, for at most `limit` seconds."""
    name, metric, started = type(estimator).__name__, evaluator.getMetricName(), time.monotonic()
    row = {"estimator": name, "metric": metric, "score": None, "standardError": None, "params": {}}
    grid = {param: values for param, values in _grid_for(estimator).items() if len(values) > 1}
    search, tuned = build_validator(estimator, grid, evaluator, options), None
    try:
        with time_limit(rows.sparkSession, limit), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the winner's final fit will warn
            tuned = fit_without_refit(search, rows)
        best = tuned.results.iloc[tuned.bestIndex]
        row |= {"score": float(best[metric]), "standardError": float(best["standardError"])}
        row["params"], status = tuned.bestParams, "finished"
    except OutOfTime:
        status = "out of time"
    except Exception as error:  # whatever it is, the other estimators may still do well
        tuned, status = None, f"failed: {input_error_message(error) or repr(error)[:300]}"
    _log.info("%s: %s", name, status if row["score"] is None else f"{metric} {row['score']:.5g}")
    return row | {"seconds": round(time.monotonic() - started, 1), "status": status}, tuned
