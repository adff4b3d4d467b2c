"""Run the steps of a TOML file in one Spark application."""

import json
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

# They describe the raw files, and not the Parquet that prepare makes of them.
_OF_RAW_FILES = ("input-format", "columns", "skip-rows")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--config",
        required=True,
        metavar="FILE",
        help="such as conf/flights.toml, on the driver's disk",
    )
    add("--input", metavar="PATH", help="instead of the file's")
    add("--output", metavar="PATH", help="instead of the file's")
    add("--overwrite", action="store_true", help="replace each step's output once it has succeeded")


def run(spark: SparkSession, options: Namespace) -> None:
    steps = plan(options)
    check_overlap(spark, [own for _, own in steps])
    for _, own in steps:
        check_output(spark, own)
    for job, own in steps:
        print(f"== {job}")
        STEPS[job].run(spark, own)


class _Parser(ArgumentParser):
    def __init__(self, job: str) -> None:
        super().__init__(job, add_help=False, allow_abbrev=False)
        STEPS[job].add_arguments(self)
        self.keys = [action.option_strings[0][2:] for action in self._actions]

    def error(self, message: str) -> NoReturn:
        raise InputError(f"In the {self.prog} step, {message}.")


def plan(options: Namespace) -> list[tuple[str, Namespace]]:
    """Every step's arguments, so that a mistake in the last is found before the first runs."""
    try:
        shared = tomllib.loads(Path(options.config).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{options.config} cannot be read: {error}") from None
    parsers = {job: _Parser(job) for job in STEPS}
    _check_keys(
        shared,
        ["step", *dict.fromkeys(k for p in parsers.values() for k in p.keys)],
        options.config,
    )
    shared |= {
        key: value for key in ("input", "output", "overwrite") if (value := getattr(options, key))
    }
    steps, root = shared.pop("step", None), shared.pop("output", None)
    if not (
        isinstance(steps, list) and all(isinstance(step, dict) for step in steps) and steps and root
    ):
        raise InputError(f"{options.config} needs an output, and one or more [[step]] tables.")
    planned: list[tuple[str, Namespace]] = []
    prepared = None
    for step in steps:
        if (job := str(step.get("job"))) not in STEPS:
            raise InputError(f"There is no job '{job}'. {suggestion(job, list(STEPS))}")
        _check_keys(step, ["job", "name", *parsers[job].keys], f"the {job} step")
        values = shared | {"output": f"{str(root).rstrip('/')}/{step.get('name', job)}"}
        if prepared and "input" not in step:
            sides = {"input": f"{prepared}/train", "test": f"{prepared}/test"}
            values |= {"input": sides["test"]} if job in ("evaluate", "predict") else sides
            values = {key: value for key, value in values.items() if key not in _OF_RAW_FILES}
        values = {key: value for key, value in (values | step).items() if key in parsers[job].keys}
        own = parsers[job].parse_args([word for pair in values.items() for word in _words(*pair)])
        _check_step(own, planned)
        planned.append((job, own))
        prepared = own.output if job == "prepare" else prepared
        if job in ("train", "tune", "compare"):
            shared["model"] = f"{own.output}/model"
    return planned


def _check_keys(table: dict[str, Any], known: list[str], where: str) -> None:
    if unknown := [key for key in table if key not in known]:
        raise InputError(
            f"There is no key '{unknown[0]}' in {where}. {suggestion(unknown[0], known)}"
        )


def _check_step(own: Namespace, earlier: list[tuple[str, Namespace]]) -> None:
    if any(other.output == own.output for _, other in earlier):
        raise InputError(f"Two steps would write {own.output}. Give one of them a name.")
    if hasattr(own, "estimator"):
        build_grid(build_estimator(own.estimator, own.param), getattr(own, "grid", ()))
    for name in getattr(own, "estimators", ()):
        build_estimator(name)


def _words(key: str, value: Any) -> list[str]:
    """A key and its value as command-line arguments."""
    if isinstance(value, dict):
        texts = {
            name: own if isinstance(own, str) else json.dumps(own) for name, own in value.items()
        }
        are_lists = key == "grid"
        return [
            f"--{key}={n}={t[1:-1] if are_lists and isinstance(value[n], list) else t}"
            for n, t in texts.items()
        ]
    if isinstance(value, bool) and key != "positive":
        return [f"--{key}"] * value
    return [f"--{key}={','.join(map(str, value)) if isinstance(value, list) else value}"]
