"""Race the families of estimators under cross-validation, and save the winner with a report."""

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
from sparkml_course.inspection.columns import at_most
from sparkml_course.io.faults import input_fault
from sparkml_course.tuning.validators import fit_without_refit
from sparkml_course.workflow import options as shared
from sparkml_course.workflow.catalog import build_estimator
from sparkml_course.workflow.fitting import Problem, Result, run_fitting
from sparkml_course.workflow.report import Extras
from sparkml_course.workflow.tune import validator

_log = logging.getLogger(__name__)

# The quick and the likely first, in case time runs out.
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
# By the start of the name. Most cost little more than one setting does.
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


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_files(parser)
    shared.add_fitting(parser)
    shared.add_folds(parser)
    add = parser.add_argument
    add(
        "--estimators",
        type=shared.names,
        default=[],
        metavar="A,B",
        help="by default one or two of each family",
    )
    add(
        "--budget",
        type=shared.positive_number,
        default=600,
        metavar="SECONDS",
        help="for the race; by default %(default)s",
    )
    add(
        "--race-rows",
        type=int,
        default=200_000,
        metavar="N",
        help="race on a sample of about so many; by default %(default)s",
    )


def run(spark: SparkSession, options: Namespace) -> None:
    given = list(map(build_estimator, options.estimators))

    def fit(problem: Problem) -> Result:
        entrants = given or map(
            build_estimator, _CLASSIFIERS if problem.data.is_class else _REGRESSORS
        )
        return _race(problem, [_with_fixed_params(problem.aimed(own)) for own in entrants])

    run_fitting(spark, options, given, fit)


def _values_for(estimator: Any) -> dict[Any, list[Any]]:
    grid = next(
        (own for start, own in _GRIDS.items() if type(estimator).__name__.startswith(start)), {}
    )
    return {estimator.getParam(name): values for name, values in grid.items()}


def _with_fixed_params(estimator: Any) -> Any:
    return estimator.copy(
        {p: values[0] for p, values in _values_for(estimator).items() if len(values) == 1}
    )


def _race(problem: Problem, entrants: list[Any]) -> Result:
    options, evaluator = problem.options, problem.evaluator(entrants)
    entries: list[tuple[dict[str, Any], Any]] = []
    with derived_columns.cached(at_most(problem.train, options.race_rows, options.seed)) as rows:
        count, end = rows.count(), time.monotonic() + options.budget
        for place, estimator in enumerate(entrants):
            # Up to twice an even share of what is left; and no limit until one has finished.
            limit = (end - time.monotonic()) * min(1, 2 / (len(entrants) - place))
            has_leader = any(tuned for _, tuned in entries)
            entries.append(
                _enter(estimator, evaluator, rows, options, limit if has_leader else None)
            )
    sign = -1 if evaluator.isLargerBetter() else 1
    entries.sort(key=lambda pair: (pair[1] is None, sign * (pair[0]["score"] or 0)))
    board = [entry for entry, _ in entries]
    notes = [f"The race was run on {count:,} of the training rows, in {options.folds} folds."]
    for entry, tuned in entries:
        if tuned:
            try:
                model = tuned.getEstimator().fit(
                    problem.train, tuned.getEstimatorParamMaps()[tuned.bestIndex]
                )
            except InputError as error:  # as where all the rows are past a learner's limit
                entry["status"] = f"failed on all the rows: {error}"
                continue
            entry["status"] = "winner"
            table = (
                pd.DataFrame(board)
                .drop(columns="metric")
                .rename(columns={"score": entry["metric"]})
            )
            print(
                table.to_string(
                    index=False, max_colwidth=60, float_format="{:.4g}".format, na_rep=""
                )
            )
            return Result(model, Extras(notes, tuned, board))
    raise InputError(f"No estimator could be fitted. {board[0]['estimator']} {board[0]['status']}")


def _enter(
    estimator: Any, evaluator: Any, rows: DataFrame, options: Namespace, limit: float | None
) -> tuple[dict[str, Any], Any]:
    """Its row of the leaderboard, and its scores if it finished."""
    name, started, tuned = type(estimator).__name__, time.monotonic(), None
    entry = {
        "estimator": name,
        "metric": evaluator.getMetricName(),
        "score": None,
        "standardError": None,
        "params": {},
    }
    values = {param: own for param, own in _values_for(estimator).items() if len(own) > 1}
    search_of = validator(estimator, values, evaluator, options)
    try:
        with time_limit(rows.sparkSession, limit), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the winner's own fit will say
            tuned = fit_without_refit(search_of, rows)
        best = tuned.results.iloc[tuned.bestIndex]
        entry |= {
            "score": float(best[entry["metric"]]),
            "standardError": float(best["standardError"]),
        }
        entry, status = entry | {"params": tuned.bestParams}, "finished"
    except OutOfTime:
        status = "out of time"
    except Exception as error:  # whatever it is, the others may still do well
        tuned, status = None, f"failed: {input_fault(error) or repr(error)[:300]}"
    _log.info(
        "%s: %s",
        name,
        status if entry["score"] is None else f"{entry['metric']} {entry['score']:.5g}",
    )
    return entry | {"seconds": round(time.monotonic() - started, 1), "status": status}, tuned
