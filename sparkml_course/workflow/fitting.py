"""This module holds the steps that train, tune and compare share.

It reads the input, chooses the features and splits the rows. The job's own function then fits a
model, which is saved and evaluated here.
"""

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
from sparkml_course.errors import InputError
from sparkml_course.feature import WordHasher
from sparkml_course.io.formats import open_table
from sparkml_course.io.tables import Table
from sparkml_course.workflow import evaluation, labeled
from sparkml_course.workflow.labeled import LabeledData
from sparkml_course.workflow.options import read_options
from sparkml_course.workflow.output import output_folder, write_json
from sparkml_course.workflow.profile import kind_name
from sparkml_course.workflow.report import ReportExtras

_log = logging.getLogger(__name__)
_ROLES = ("weightCol", "idCol", "groupCol", "timeCol", "validationIndicatorCol")
# A column is left out for these flags and kinds, with these words in the note.
_EXCLUDED = {"id": "an id", "constant": "constant", "unsupported": "of a type that no model takes"}


@dataclass(frozen=True)
class Problem:
    """A problem is what a job's fitting function is given: the training rows and their roles."""

    train: DataFrame  # with a column of hashed words for each column of free text
    data: LabeledData
    params: dict[str, Any]  # the Params that name the features, the label and the other roles
    options: Namespace

    def configure(self, estimator: Any) -> Any:
        """Set the estimator's column Params for these rows, and return it."""
        return estimator.setParams(**self.params)

    def evaluator(self, estimators: Sequence[Any]) -> Any:
        """Return an evaluator that suits all the estimators, with the job's metric."""
        return evaluation.evaluator_for(estimators, self.data, self.options)


@dataclass(frozen=True)
class Result:
    """A result is the model that a job fitted, with what the job adds to the report."""

    model: Any
    extras: ReportExtras = field(default_factory=ReportExtras)


def run_fitting(
    spark: SparkSession,
    options: Namespace,
    estimators: Sequence[Any],
    fit: Callable[[Problem], Result],
) -> None:
    """Run a fitting job, in which `fit` makes the model.

    `estimators` are those that the user named. With none, and no `--task`, the label decides
    between classification and regression.
    """
    tasks: set[bool | None] = {isinstance(estimator, ClassifierParams) for estimator in estimators}
    is_class, *conflicting = (tasks | {labeled.requested_is_class(options)}) - {None} or [None]
    if conflicting:
        raise InputError(
            "The estimators, and any --task, must all be for classes or all for a quantity."
        )
    evaluation.check_metric(options.metric, is_class)
    with output_folder(spark, options) as folder, ExitStack() as cache_scope:
        table = open_table(spark, options.input, read_options(options))
        first: Any = estimators[0] if estimators else None
        set_roles = [r for r in _ROLES if first and first.hasParam(r) and first.isSet(r)]
        given = {role: first.getOrDefault(role) for role in set_roles}
        roles = labeled.role_columns(table, options, **given)
        are_named, candidates = _candidate_features(table, options, first, roles)
        data = labeled.read_labeled(table, options, roles, candidates, is_class, cache_scope)
        hashers, features, notes = _choose_features(data, candidates, are_named)
        train, test, dropped = _train_and_test(spark, table, data, options, cache_scope)
        train = PipelineModel(hashers).transform(train)
        result = fit(Problem(train, data, roles | _feature_params(train, features), options))
        report, extras = result.model.fitReport, result.extras
        _log.info("%s", report)
        model = PipelineModel([*hashers, result.model]) if hashers else result.model
        model.save(f"{folder}/model")
        counts = {"trainRows": report.rows}
        counts |= {"droppedRows": dropped} if options.drop_null_labels else {}
        extras.notes[:0] = notes
        summary = evaluation.evaluate_model(
            model, test, options, folder, counts, extras, is_split=not options.test
        )
        if extras.leaderboard:
            write_json(spark, f"{folder}/leaderboard.json", extras.leaderboard)
    model_path = f"{options.output.rstrip('/')}/model"
    evaluation.print_summary(summary, options, execution=report.execution, model=model_path)


def _feature_params(rows: DataFrame, features: list[str]) -> dict[str, Any]:
    """Return the Params that name the features. A lone vector column is the `featuresCol`."""
    if len(features) == 1 and kind_name(rows.schema[features[0]]) == "vector":
        return {"featuresCol": features[0], "featureCols": None}
    return {"featuresCol": None, "featureCols": features}


def _candidate_features(
    table: Table, options: Namespace, estimator: Any, roles: dict[str, str | None]
) -> tuple[bool, list[str]]:
    """Return whether the user named the features, and the columns that may become features."""
    chosen = options.features or (estimator and estimator.getFeatureCols())
    if estimator and estimator.isSet("featuresCol"):
        chosen = chosen or [estimator.getFeaturesCol()]
    names = table.resolve(chosen or [n for n in table.named_columns if n not in roles.values()])
    excluded = table.resolve(options.exclude)
    return bool(chosen), [name for name in names if name not in excluded]


def _choose_features(
    data: LabeledData, candidates: list[str], are_named: bool
) -> tuple[list[Any], list[str], list[str]]:
    """Return the stages that hash free text, the features, and notes for the user about both."""
    hashers, features, notes = [], [], []
    for name, profile in data.profiles(candidates).items():
        reason = next(filter(None, map(_EXCLUDED.get, [*profile.flags, profile.kind])), None)
        if reason and not are_named:
            notes.append(f"'{name}' is left out, being {reason}. --features can name it.")
            _log.warning("%s", notes[-1])
            continue
        if "leak" in profile.flags:
            notes.append(f"'{name}' alone all but gives the label. It may be a leak.")
        if profile.kind == "text":
            hashers.append(WordHasher(inputCol=name, outputCol=f"{name} (words)"))
            notes.append(f"'{name}' is free text, and its words are hashed.")
            _log.info("%s", notes[-1])
        features.append(f"{name} (words)" if profile.kind == "text" else name)
    if not features:
        raise InputError(" ".join(["No column is left to learn from.", *notes]))
    return hashers, features, notes


def _train_and_test(
    spark: SparkSession, table: Table, data: LabeledData, options: Namespace, cache_scope: ExitStack
) -> tuple[DataFrame, DataFrame, int]:
    """Return the training rows, the test rows, and the number of unlabelled rows dropped."""
    if not options.test:
        train, test = data.split(options)
        return train, cache_scope.enter_context(derived_columns.cached(test)), data.dropped
    test_table = open_table(spark, options.test, read_options(options), table.width)
    kinds = {name: kind or _training_kind(data, name) for name, kind in data.kinds.items()}
    categories = [name for name, kind in kinds.items() if kind == "category"]
    levels = {name: data.sample[name].dropna().unique().tolist() for name in categories}
    typed = test_table.parse(kinds, cache_scope=cache_scope, known_levels=levels)
    test, _, dropped = labeled.labeled_rows(typed.rows, data.label, options.drop_null_labels)
    return data.rows, test, data.dropped + dropped


def _training_kind(data: LabeledData, name: str) -> str | None:
    """Return the kind of a typed training column, as which a test file's text must be parsed."""
    if data.rows.schema[name].dataType.typeName() == "boolean":
        return "boolean"
    kind = kind_name(data.rows.schema[name])
    return None if kind == "unsupported" else kind
