"""What train, tune and compare share: from a file to a problem, and from a model to the output."""

import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from pyspark.ml import PipelineModel
from pyspark.sql import DataFrame, SparkSession

from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import kind_of
from sparkml_course.errors import InputError
from sparkml_course.feature import WordHasher
from sparkml_course.io.formats import open_table
from sparkml_course.io.tables import Table
from sparkml_course.workflow import evaluation
from sparkml_course.workflow.labelled import Labelled, read_labelled, roles_of, task_of, with_labels
from sparkml_course.workflow.options import reading_of
from sparkml_course.workflow.output import output_folder, write_json
from sparkml_course.workflow.profile import kind_name
from sparkml_course.workflow.report import Extras

_log = logging.getLogger(__name__)
_ROLES = ("weightCol", "idCol", "groupCol", "timeCol", "validationIndicatorCol")
_LEFT_OUT = {"id": "an id", "constant": "constant", "unsupported": "of a type that no model takes"}


@dataclass(frozen=True)
class Problem:
    train: DataFrame  # with the hashed words
    data: Labelled
    params: dict[str, Any]  # the columns, for any estimator
    options: Namespace

    def aimed(self, estimator: Any) -> Any:
        return estimator.setParams(**self.params)

    def evaluator(self, estimators: Sequence[Any]) -> Any:
        return evaluation.evaluator_for(estimators, self.data, self.options)


@dataclass(frozen=True)
class Result:
    model: Any
    extras: Extras = field(default_factory=Extras)


def run_fitting(
    spark: SparkSession,
    options: Namespace,
    estimators: Sequence[Any],
    fit: Callable[[Problem], Result],
) -> None:
    """Without `estimators`, the label tells whether it holds classes."""
    tasks = {*(isinstance(own, ClassifierParams) for own in estimators), task_of(options)} - {None}
    if len(tasks) > 1:
        raise InputError(
            "The estimators, and any --task, must all be for classes or all for a quantity."
        )
    evaluation.check_metric(options.metric, next(iter(tasks), None))
    with output_folder(spark, options) as folder, ExitStack() as keeper:
        table = open_table(spark, options.input, reading_of(options))
        given = estimators[0] if estimators else None
        others = {
            n: given.getOrDefault(n)
            for n in _ROLES
            if given and given.hasParam(n) and given.isSet(n)
        }
        roles = roles_of(table, options, **others)
        named, candidates = _candidates(table, options, given, roles)
        data = read_labelled(table, options, roles, candidates, next(iter(tasks), None), keeper)
        hashers, features, notes = _choose_features(data, candidates, named)
        train, test, dropped = _sides(spark, table, data, options, keeper)
        is_vector = len(features) == 1 and (
            bool(hashers) or kind_name(train.schema[features[0]]) == "vector"
        )
        reads = (
            {"featuresCol": features[0], "featureCols": None}
            if is_vector
            else {"featuresCol": None, "featureCols": features}
        )
        result = fit(Problem(PipelineModel(hashers).transform(train), data, roles | reads, options))
        report = result.model.fitReport
        _log.info("%s", report)
        model = PipelineModel([*hashers, result.model]) if hashers else result.model
        model.save(f"{folder}/model")
        counts = {"trainRows": report.rows} | (
            {"droppedRows": dropped} if options.drop_null_labels else {}
        )
        result.extras.notes[:0] = notes
        figures = evaluation.judge(
            model, test, options, folder, counts, result.extras, is_split=not options.test
        )
        if result.extras.leaderboard:
            write_json(spark, f"{folder}/leaderboard.json", result.extras.leaderboard)
    evaluation.announce(
        figures, options, execution=report.execution, model=f"{options.output.rstrip('/')}/model"
    )


def _candidates(
    table: Table, options: Namespace, estimator: Any, roles: dict[str, str | None]
) -> tuple[bool, list[str]]:
    """Whether the user named the features, and the columns that may be."""
    chosen = options.features or (estimator and estimator.getFeatureCols())
    if estimator and estimator.isSet("featuresCol"):
        chosen = chosen or [estimator.getFeaturesCol()]
    names = table.names(chosen or [n for n in table.named_columns if n not in roles.values()])
    excluded = table.names(options.exclude)
    return bool(chosen), [name for name in names if name not in excluded]


def _choose_features(
    data: Labelled, candidates: list[str], are_named: bool
) -> tuple[list[Any], list[str], list[str]]:
    """The stages that hash free text, the features, and what the user should know of the choice."""
    hashers, features, notes = [], [], []
    for name, own in data.profiles(candidates).items():
        reason = next(
            (_LEFT_OUT[word] for word in (*own.flags, own.kind) if word in _LEFT_OUT), None
        )
        if reason and not are_named:
            notes.append(f"'{name}' is left out, being {reason}. --features can name it.")
            _log.warning("%s", notes[-1])
            continue
        if "leak" in own.flags:
            notes.append(f"'{name}' alone all but gives the label. It may be a leak.")
        if own.kind == "text":
            hashers.append(WordHasher(inputCol=name, outputCol=f"{name} (words)"))
            notes.append(f"'{name}' is free text, and its words are hashed.")
            _log.info("%s", notes[-1])
        features.append(f"{name} (words)" if own.kind == "text" else name)
    if not features:
        raise InputError(" ".join(["No column is left to learn from.", *notes]))
    return hashers, features, notes


def _sides(
    spark: SparkSession, table: Table, data: Labelled, options: Namespace, keeper: ExitStack
) -> tuple[DataFrame, DataFrame, int]:
    if not options.test:
        train, test = data.split(options)
        return train, keeper.enter_context(derived_columns.cached(test)), data.dropped
    other = open_table(spark, options.test, reading_of(options), table.width)
    kinds = {name: kind or _kind_in(data, name) for name, kind in data.kinds.items()}
    known = {
        n: data.sample[n].dropna().unique().tolist()
        for n, kind in kinds.items()
        if kind == "category"
    }
    typed = other.typed(kinds, keeper=keeper, known=known)
    test, _, dropped = with_labels(typed.rows, data.label, options.drop_null_labels)
    return data.rows, test, data.dropped + dropped


def _kind_in(data: Labelled, name: str) -> str | None:
    """For a test file of text beside typed training rows."""
    own = data.rows.schema[name]
    return (
        "boolean"
        if own.dataType.typeName() == "boolean"
        else None
        if kind_name(own) == "unsupported"
        else kind_of(own)
    )
