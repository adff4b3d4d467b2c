"""Cross-validate a grid of an estimator's settings, and save the best with a report."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import SparkSession

from sparkml_course.tuning import CrossValidator, ParamGridBuilder
from sparkml_course.tuning.params import last_stages
from sparkml_course.workflow import options as shared
from sparkml_course.workflow import train
from sparkml_course.workflow.catalog import build_estimator, build_grid
from sparkml_course.workflow.fitting import Problem, Result, run_fitting
from sparkml_course.workflow.report import ReportExtras


def add_arguments(parser: ArgumentParser) -> None:
    """Add this job's arguments to the parser."""
    train.add_arguments(parser)
    shared.add_folds(parser)
    add = parser.add_argument
    add("--grid", action="append", required=True, metavar="NAME=V1,V2", help="may be repeated")
    add("--selection", default="best", help="best, oneStandardError, aic or bic")


def build_validator(
    estimator: Any, values: Mapping[Any, Sequence[Any]], evaluator: Any, options: Namespace
) -> Any:
    """Return a cross-validator over every combination of the Params' values."""
    grid = ParamGridBuilder()
    for param, candidates in values.items():
        grid.addGrid(param, list(candidates))
    params = {"numFolds": options.folds, "seed": options.seed, "evaluator": evaluator}
    return CrossValidator(estimator=estimator, estimatorParamMaps=grid.build(), **params)


def run(spark: SparkSession, options: Namespace) -> None:
    """Cross-validate the grid, print its results, and keep the chosen setting's model."""
    estimator = build_estimator(options.estimator, options.param)
    values = build_grid(estimator, options.grid)

    def fit(problem: Problem) -> Result:
        search = build_validator(problem.configure(estimator), values, None, options)
        # The grid may set the loss, which the default metric follows.
        search.setEvaluator(problem.evaluator(last_stages(search)))
        tuned = search.setSelection(options.selection).fit(problem.train)
        print(tuned.results.loc[:, :"chosen"].to_string(index=False))
        return Result(tuned.bestModel, ReportExtras(tuned=tuned))

    run_fitting(spark, options, [estimator], fit)
