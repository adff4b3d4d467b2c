"""Run the steps of a TOML file in one Spark application."""

import json
import re
import tomllib
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NoReturn

from pyspark.sql import SparkSession

from sparkml_course.engine.frames.columns import suggestion
from sparkml_course.errors import InputError
from sparkml_course.workflow import compare, evaluate, predict, prepare, train, tune
from sparkml_course.workflow.catalog import build_estimator, build_grid
from sparkml_course.workflow.output import check_output
from sparkml_course.workflow.overlap import check_overlap

STEPS = {
    "prepare": prepare,
    "train": train,
    "tune": tune,
    "compare": compare,
    "evaluate": evaluate,
    "predict": predict,
}

# These keys describe the raw files, and not the Parquet that prepare makes of them.
_RAW_FILE_KEYS = ("input-format", "columns", "skip-rows")


def add_arguments(parser: ArgumentParser) -> None:
    """Add this job's arguments to the parser."""
    add = parser.add_argument
    example = "such as conf/flights.toml, on the driver's disk"
    add("--config", required=True, metavar="FILE", help=example)
    add("--input", metavar="PATH", help="instead of the file's")
    add("--output", metavar="PATH", help="instead of the file's")
    add("--overwrite", action="store_true", help="replace each step's output once it has succeeded")


def run(spark: SparkSession, options: Namespace) -> None:
    """Check every step's arguments and output, and then run the steps in order."""
    steps = plan(options)
    check_overlap(spark, [arguments for _, arguments in steps])
    for _, arguments in steps:
        check_output(spark, arguments)
    for job, arguments in steps:
        print(f"== {job}")
        STEPS[job].run(spark, arguments)


class _StepParser(ArgumentParser):
    """A step parser knows a job's TOML keys, and raises `InputError` instead of exiting."""

    def __init__(self, job: str) -> None:
        super().__init__(job, add_help=False, allow_abbrev=False, color=False)
        STEPS[job].add_arguments(self)
        self.keys = re.findall(r"--([\w-]+)", self.format_usage())

    def error(self, message: str) -> NoReturn:
        raise InputError(f"In the {self.prog} step, {message}.")


def plan(options: Namespace) -> list[tuple[str, Namespace]]:
    """Return each step's job and parsed arguments.

    All are checked here, so that a mistake in the last step is found before the first runs.
    """
    try:
        shared = tomllib.loads(Path(options.config).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{options.config} cannot be read: {error}") from None
    parsers = {job: _StepParser(job) for job in STEPS}
    all_keys = dict.fromkeys(key for parser in parsers.values() for key in parser.keys)
    _check_keys(shared, ["step", *all_keys], options.config)
    overrides = {key: getattr(options, key) for key in ("input", "output", "overwrite")}
    shared |= {key: value for key, value in overrides.items() if value}
    steps, root = shared.pop("step", None), shared.pop("output", None)
    are_tables = isinstance(steps, list) and all(isinstance(step, dict) for step in steps)
    if not (are_tables and steps and root):
        raise InputError(f"{options.config} needs an output, and one or more [[step]] tables.")
    planned: list[tuple[str, Namespace]] = []
    prepared = None
    for step in steps:
        if (job := str(step.get("job"))) not in STEPS:
            raise InputError(f"There is no job '{job}'. {suggestion(job, list(STEPS))}")
        _check_keys(step, ["job", "name", *parsers[job].keys], f"the {job} step")
        values = shared | {"output": f"{str(root).rstrip('/')}/{step.get('name', job)}"}
        if prepared and "input" not in step:
            splits = {"input": f"{prepared}/train", "test": f"{prepared}/test"}
            values |= {"input": splits["test"]} if job in ("evaluate", "predict") else splits
            values = {key: value for key, value in values.items() if key not in _RAW_FILE_KEYS}
        values = {key: value for key, value in (values | step).items() if key in parsers[job].keys}
        words = [word for key, value in values.items() for word in _as_arguments(key, value)]
        arguments = parsers[job].parse_args(words)
        _check_step(arguments, planned)
        planned.append((job, arguments))
        prepared = arguments.output if job == "prepare" else prepared
        if job in ("train", "tune", "compare"):
            shared["model"] = f"{arguments.output}/model"
    return planned


def _check_keys(table: dict[str, Any], known: list[str], where: str) -> None:
    if unknown := [key for key in table if key not in known]:
        raise InputError(
            f"There is no key '{unknown[0]}' in {where}. {suggestion(unknown[0], known)}"
        )


def _check_step(arguments: Namespace, earlier: list[tuple[str, Namespace]]) -> None:
    """Refuse a step that shares an earlier one's output, or has a bad estimator or grid."""
    if any(other.output == arguments.output for _, other in earlier):
        raise InputError(f"Two steps would write {arguments.output}. Give one of them a name.")
    if hasattr(arguments, "estimator"):
        estimator = build_estimator(arguments.estimator, arguments.param)
        build_grid(estimator, getattr(arguments, "grid", ()))
    for name in getattr(arguments, "estimators", ()):
        build_estimator(name)


def _as_arguments(key: str, value: Any) -> list[str]:
    """Return the command-line arguments that stand for a TOML key and its value."""
    if isinstance(value, dict):
        arguments = []
        for name, item in value.items():
            text = item if isinstance(item, str) else json.dumps(item)
            text = text[1:-1] if key == "grid" and isinstance(item, list) else text
            arguments.append(f"--{key}={name}={text}")
        return arguments
    if isinstance(value, bool) and key != "positive":  # There it is a label, not a switch.
        return [f"--{key}"] * value
    return [f"--{key}={','.join(map(str, value)) if isinstance(value, list) else value}"]
