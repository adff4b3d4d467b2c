"""Evaluate a saved model on a labelled file, and write a report."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from pyspark.sql import SparkSession

from sparkml_course.base.nesting import value_of
from sparkml_course.inspection.columns import final_model
from sparkml_course.tuning.refit_search import label_source
from sparkml_course.workflow import options as shared
from sparkml_course.workflow.evaluation import evaluate_model, print_summary
from sparkml_course.workflow.labeled import labeled_rows
from sparkml_course.workflow.loading import load_model, open_for_model
from sparkml_course.workflow.output import output_folder
from sparkml_course.workflow.report import ReportExtras

_LABEL_KINDS = {"string": "category"}


def add_arguments(parser: ArgumentParser) -> None:
    """Add this job's arguments to the parser."""
    shared.add_model(parser)
    shared.add_files(parser)
    shared.add_evaluation(parser)
    parser.add_argument(
        "--drop-null-labels", action="store_true", help="leave out, and count, unlabelled rows"
    )


def run(spark: SparkSession, options: Namespace) -> None:
    """Read the input with the model's types, and write metrics.json and report.html."""
    with output_folder(spark, options) as folder, ExitStack() as cache_scope:
        model = load_model(spark, options.model, options.trust)
        table, kinds, levels = open_for_model(model, spark, options)
        last = final_model(model)
        label, counts = label_source(model, table.columns) or last.getLabelCol(), {}
        kinds[label] = None
        if (fitted := getattr(last, "_fitted", None)) and label == last.getLabelCol():
            kinds[label] = _LABEL_KINDS.get(fitted.target.kind, fitted.target.kind)
            levels[label] = list(map(str, fitted.classes))
            counts["trainRows"] = fitted.report.rows
        if weight := value_of(last, "weightCol"):
            kinds[weight] = "number"
        typed = table.parse(kinds, cache_scope=cache_scope, known_levels=levels)
        test, _, dropped = labeled_rows(typed.rows, label, options.drop_null_labels)
        counts |= {"droppedRows": dropped} if options.drop_null_labels else {}
        extras = ReportExtras()
        summary = evaluate_model(model, test, options, folder, counts, extras, is_split=False)
    print_summary(summary, options)
