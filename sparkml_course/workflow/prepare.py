"""Type a file's columns, profile them, and split its rows for training and testing."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from pyspark.sql import SparkSession

from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.identity import with_content_keys
from sparkml_course.engine.runtime import files
from sparkml_course.io.formats import open_table
from sparkml_course.workflow import options as shared
from sparkml_course.workflow.labelled import read_labelled, roles_of, task_of
from sparkml_course.workflow.output import output_folder, write_json
from sparkml_course.workflow.profile import add_figures

_ID = "__sparkml_course_id"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_files(parser)
    shared.add_label(parser)


def run(spark: SparkSession, options: Namespace) -> None:
    with output_folder(spark, options) as folder, ExitStack() as keeper:
        table = open_table(spark, options.input, shared.reading_of(options))
        roles = roles_of(table, options)
        data = read_labelled(
            table, options, roles, table.named_columns, task_of(options), keeper, True
        )
        profiles = data.profiles([name for name in data.rows.columns if name != data.label])
        add_figures(data.rows, data.sample, profiles)
        rows = keeper.enter_context(derived_columns.cached(with_content_keys(data.rows, _ID)))
        counts = {}
        for name, side in zip(("train", "test"), data.split(options, rows, _ID), strict=True):
            side.drop(_ID).write.parquet(f"{folder}/{name}")
            counts[f"{name}Rows"] = spark.read.parquet(files.literal(f"{folder}/{name}")).count()
        task = "classification" if data.is_class else "regression"
        summary = {"label": data.label, "task": task, **counts, "droppedRows": data.dropped}
        columns = {
            n: {"kind": own.kind, "flags": own.flags, **own.figures} for n, own in profiles.items()
        }
        write_json(
            spark,
            f"{folder}/profile.json",
            summary | {"sampleRows": len(data.sample), "columns": columns},
        )
    for name, value in summary.items():
        print(f"{name}: {value}")
    for flag in ("id", "constant", "leak"):
        if flagged := [name for name, own in profiles.items() if flag in own.flags]:
            print(f"likely {flag}s: {', '.join(flagged)}")
    print(f"profile: {options.output.rstrip('/')}/profile.json")
