"""Measure a saved model on a labelled file, and write a report."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from pyspark.sql import SparkSession

from sparkml_course.base.nesting import value_of
from sparkml_course.inspection.columns import final_model
from sparkml_course.tuning.refitted import label_source
from sparkml_course.workflow import evaluation
from sparkml_course.workflow import options as shared
from sparkml_course.workflow.labelled import with_labels
from sparkml_course.workflow.output import output_folder
from sparkml_course.workflow.report import Extras
from sparkml_course.workflow.scoring import load_model, open_for

_LABEL_KINDS = {"string": "category"}


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_files(parser)
    shared.add_judging(parser)
    parser.add_argument(
        "--drop-null-labels", action="store_true", help="leave out, and count, unlabelled rows"
    )


def run(spark: SparkSession, options: Namespace) -> None:
    with (
        output_folder(spark, options) as folder,
        ExitStack() as keeper,
    ):
        model = load_model(spark, options.model, options.trust)
        table, kinds, known = open_for(model, spark, options.input, shared.reading_of(options))
        last = final_model(model)
        label, counts = label_source(model, table.columns) or last.getLabelCol(), {}
        kinds[label] = None
        if (fitted := getattr(last, "_fitted", None)) and label == last.getLabelCol():
            kinds[label] = _LABEL_KINDS.get(fitted.target.kind, fitted.target.kind)
            known[label], counts = list(map(str, fitted.classes)), {"trainRows": fitted.report.rows}
        if weight := value_of(last, "weightCol"):
            kinds[weight] = "number"
        typed = table.typed(kinds, keeper=keeper, known=known)
        test, _, dropped = with_labels(typed.rows, label, options.drop_null_labels)
        counts |= {"droppedRows": dropped} if options.drop_null_labels else {}
        figures = evaluation.judge(model, test, options, folder, counts, Extras(), is_split=False)
    evaluation.announce(figures, options)
