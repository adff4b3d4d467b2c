"""A job's labelled input: typed, cached, profiled, and cut into training and test rows."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.classification import NaiveBayes
from sparkml_course.data import statistics
from sparkml_course.engine.frames.columns import column
from sparkml_course.errors import InputError
from sparkml_course.io.tables import Table
from sparkml_course.regression import RidgeRegression
from sparkml_course.tuning import TrainValidationSplit
from sparkml_course.workflow import profile

_log = logging.getLogger(__name__)
_FOLD = "__sparkml_course_fold"


@dataclass(frozen=True)
class Labelled:
    rows: DataFrame
    count: int
    dropped: int
    kinds: dict[str, str | None]
    roles: dict[str, str | None]  # the column of each Param, such as labelCol
    is_class: bool
    sample: pd.DataFrame

    @property
    def label(self) -> str:
        return str(self.roles["labelCol"])

    def profiles(self, names: Sequence[str]) -> dict[str, profile.Profile]:
        found = profile.profile_columns(
            self.rows, self.count, self.sample, names, self.label, self.is_class
        )
        for name in (name for name, own in found.items() if "leak" in own.flags):
            _log.warning(
                "'%s' alone all but gives the label. Unless it is known beforehand, --exclude it.",
                name,
            )
        return found

    def split(
        self, options: Namespace, rows: DataFrame | None = None, id_name: str | None = None
    ) -> tuple[DataFrame, DataFrame]:
        """Stratified, or by group or time."""
        roles = {name: self.roles.get(name) for name in ("labelCol", "groupCol", "timeCol")}
        # Only its kind and its columns matter.
        learner = (NaiveBayes if self.is_class else RidgeRegression)().setParams(**roles)
        how = {
            "trainRatio": 1 - options.test_share,
            "seed": options.seed,
            "idCol": id_name or self.roles.get("idCol"),
        }
        parted = TrainValidationSplit(estimator=learner, **how).assignFolds(
            rows or self.rows, _FOLD
        )
        train, test = (parted.where(F.col(_FOLD) == number).drop(_FOLD) for number in (-1, 0))
        return train, test


def roles_of(table: Table, options: Namespace, **others: str | None) -> dict[str, str | None]:
    given = others | {
        k: v
        for k, v in {
            "labelCol": options.label,
            "groupCol": options.group,
            "timeCol": options.time,
        }.items()
        if v
    }
    roles = {param: table.names([name])[0] if name else None for param, name in given.items()}
    if roles.get("groupCol") and roles.get("timeCol") and not getattr(options, "test", None):
        raise InputError("Give --group or --time, not both; or split the rows and give --test.")
    return roles


def read_labelled(
    table: Table,
    options: Namespace,
    roles: dict[str, str | None],
    names: Sequence[str],
    is_class: bool | None,
    keeper: ExitStack,
    finds_whole: bool = False,
) -> Labelled:
    """`names` are the other columns to read; `is_class` is None where only the label can tell."""
    label, as_text = str(roles["labelCol"]), table.names(options.categories)
    as_text += [
        n
        for role in ("groupCol", "idCol")
        if (n := roles.get(role)) and n not in names and table.is_text(n)
    ]
    wanted = [name for name in table.columns if name in (*names, *roles.values())]
    kinds: dict[str, str | None] = {n: "category" if n in as_text else None for n in wanted}
    if is_class is False and table.is_text(label):
        kinds[label] = "number"
    typed = table.typed(kinds, keeper=keeper, finds_whole=finds_whole)
    rows, count, dropped = with_labels(typed.rows, label, options.drop_null_labels)
    if not count:
        raise InputError("There are no rows to learn from.")
    sample = profile.sample_of(rows, count)
    if is_class is None:
        is_class = profile.holds_classes(rows, sample, label)
        _log.info(
            "'%s' is taken for %s; --task says otherwise.",
            label,
            "classes" if is_class else "a quantity",
        )
    if is_class and label in sample:
        _check_label_is_no_id(rows, count, sample[label])
    return Labelled(rows, count, dropped, typed.kinds, roles, is_class, sample)


def _check_label_is_no_id(rows: DataFrame, count: int, sampled: pd.Series) -> None:
    """Refuse it before any split or fit, since `compare` would otherwise try every estimator."""
    if statistics.is_nearly_all_distinct(sampled.nunique(), len(sampled)):
        # A sample of many classes can look so too, and only then are all the rows counted.
        classes = rows.select(column(str(sampled.name))).distinct().count()
        if statistics.is_nearly_all_distinct(classes, count):
            raise statistics.label_is_id(str(sampled.name), classes, count)


def with_labels(rows: DataFrame, label: str, may_drop: bool) -> tuple[DataFrame, int, int]:
    """The rows that have a label, their number, and that of the others."""
    is_unlabelled = column(label).isNull()
    if dict(rows.dtypes)[label] in ("double", "float"):
        is_unlabelled |= F.isnan(column(label))
    count, dropped = rows.agg(F.count("*"), F.count_if(is_unlabelled)).collect()[0]
    if dropped and not may_drop:
        raise InputError(
            f"Column '{label}' is null in {dropped:,} rows. --drop-null-labels leaves them out."
        )
    return rows.where(~is_unlabelled) if dropped else rows, count - dropped, dropped


def task_of(options: Namespace) -> bool | None:
    return options.task and options.task == "classification"
