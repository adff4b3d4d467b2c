"""Fit an estimator to a file, evaluate it on held-out rows, and save it with a report."""

from argparse import ArgumentParser, Namespace

from pyspark.sql import SparkSession

from sparkml_course.workflow import options as shared
from sparkml_course.workflow.catalog import build_estimator
from sparkml_course.workflow.fitting import Problem, Result, run_fitting


def add_arguments(parser: ArgumentParser) -> None:
    """Add this job's arguments to the parser."""
    shared.add_files(parser)
    shared.add_estimator(parser)
    shared.add_fitting(parser)


def run(spark: SparkSession, options: Namespace) -> None:
    """Fit the one estimator that the arguments describe."""
    estimator = build_estimator(options.estimator, options.param)

    def fit(problem: Problem) -> Result:
        problem.configure(estimator)
        if options.positive:
            problem.evaluator([estimator])  # This refuses a wrong --positive before the fit.
        return Result(estimator.fit(problem.train))

    run_fitting(spark, options, [estimator], fit)
