"""Type a file's columns, profile them, and split its rows for training and testing."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from pyspark.sql import SparkSession

from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.row_keys import with_content_keys
from sparkml_course.engine.runtime import files
from sparkml_course.io.formats import open_table
from sparkml_course.workflow import options as shared
from sparkml_course.workflow.labeled import read_labeled, requested_is_class, role_columns
from sparkml_course.workflow.output import output_folder, write_json
from sparkml_course.workflow.profile import add_statistics

_ID = "__sparkml_course_id"


def add_arguments(parser: ArgumentParser) -> None:
    """Add this job's arguments to the parser."""
    shared.add_files(parser)
    shared.add_label(parser)


def run(spark: SparkSession, options: Namespace) -> None:
    """Write train/, test/ and profile.json, and print what was found."""
    with output_folder(spark, options) as folder, ExitStack() as cache_scope:
        table = open_table(spark, options.input, shared.read_options(options))
        roles = role_columns(table, options)
        names, is_class = table.named_columns, requested_is_class(options)
        data = read_labeled(table, options, roles, names, is_class, cache_scope, True)
        profiles = data.profiles([name for name in data.rows.columns if name != data.label])
        add_statistics(data.rows, data.sample, profiles)
        # Keys made from the rows' contents make the split independent of their order and files.
        rows = cache_scope.enter_context(derived_columns.cached(with_content_keys(data.rows, _ID)))
        counts = {}
        for name, part in zip(("train", "test"), data.split(options, rows, _ID), strict=True):
            path = f"{folder}/{name}"
            part.drop(_ID).write.parquet(path)
            counts[f"{name}Rows"] = spark.read.parquet(files.escape_glob(path)).count()
        task = "classification" if data.is_class else "regression"
        summary = {"label": data.label, "task": task, **counts, "droppedRows": data.dropped}
        columns = {name: profile.as_json() for name, profile in profiles.items()}
        details = {"sampleRows": len(data.sample), "columns": columns}
        write_json(spark, f"{folder}/profile.json", summary | details)
    for name, value in summary.items():
        print(f"{name}: {value}")
    for flag in ("id", "constant", "leak"):
        if flagged := [name for name, profile in profiles.items() if flag in profile.flags]:
            print(f"likely {flag}s: {', '.join(flagged)}")
    print(f"profile: {options.output.rstrip('/')}/profile.json")
