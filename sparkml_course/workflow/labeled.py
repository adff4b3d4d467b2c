"""This module reads a job's labelled input, and splits it into training and test rows."""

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
class LabeledData:
    """Labelled data is a job's typed and cached rows, with what is known about them."""

    rows: DataFrame
    count: int
    dropped: int  # the number of rows that were left out for having no label
    kinds: dict[str, str | None]
    roles: dict[str, str | None]  # the column of each Param, such as labelCol
    is_class: bool
    sample: pd.DataFrame  # a bounded sample on the driver, for profiling

    @property
    def label(self) -> str:
        """The name of the label column."""
        return str(self.roles["labelCol"])

    def profiles(self, names: Sequence[str]) -> dict[str, profile.Profile]:
        """Return the named columns' profiles, and log a warning for each likely leak."""
        profiles = profile.profile_columns(
            self.rows, self.count, self.sample, names, self.label, self.is_class
        )
        for name in (name for name in profiles if "leak" in profiles[name].flags):
            advice = "Unless it is known beforehand, --exclude it."
            _log.warning("'%s' alone all but gives the label. %s", name, advice)
        return profiles

    def split(
        self, options: Namespace, rows: DataFrame | None = None, id_name: str | None = None
    ) -> tuple[DataFrame, DataFrame]:
        """Return the training rows and the test rows: stratified, or else by group or by time.

        `rows` replaces the data's own rows, and `id_name` names the column that identifies them.
        """
        roles = {name: self.roles.get(name) for name in ("labelCol", "groupCol", "timeCol")}
        # It is never fitted: it only tells the validator the task and the columns.
        estimator = (NaiveBayes if self.is_class else RidgeRegression)().setParams(**roles)
        splitter = TrainValidationSplit(estimator=estimator, trainRatio=1 - options.test_share)
        splitter.setParams(seed=options.seed, idCol=id_name or self.roles.get("idCol"))
        with_folds = splitter.assignFolds(rows or self.rows, _FOLD)
        train, test = (with_folds.where(F.col(_FOLD) == number).drop(_FOLD) for number in (-1, 0))
        return train, test


def role_columns(table: Table, options: Namespace, **others: str | None) -> dict[str, str | None]:
    """Return the table's column for each Param that gives one a role, such as labelCol."""
    arguments = {"labelCol": options.label, "groupCol": options.group, "timeCol": options.time}
    given = others | {param: name for param, name in arguments.items() if name}
    roles = {param: table.resolve([name])[0] if name else None for param, name in given.items()}
    if roles.get("groupCol") and roles.get("timeCol") and not getattr(options, "test", None):
        raise InputError("Give --group or --time, not both; or split the rows and give --test.")
    return roles


def read_labeled(
    table: Table,
    options: Namespace,
    roles: dict[str, str | None],
    names: Sequence[str],
    is_class: bool | None,
    cache_scope: ExitStack,
    infer_integers: bool = False,
) -> LabeledData:
    """Parse and cache the columns of `roles` and `names`, and check the label.

    `is_class` is None where the task must be inferred from the label.
    """
    label, as_text = str(roles["labelCol"]), table.resolve(options.categories)
    keys = filter(None, map(roles.get, ["groupCol", "idCol"]))
    as_text += [name for name in keys if name not in names and table.is_text(name)]
    selected = [name for name in table.columns if name in (*names, *roles.values())]
    kinds: dict[str, str | None] = {n: "category" if n in as_text else None for n in selected}
    if is_class is False and table.is_text(label):
        kinds[label] = "number"
    typed = table.parse(kinds, cache_scope=cache_scope, infer_integers=infer_integers)
    rows, count, dropped = labeled_rows(typed.rows, label, options.drop_null_labels)
    if not count:
        raise InputError("There are no rows to learn from.")
    sample = profile.sample_rows(rows, count)
    if is_class is None:
        is_class = profile.holds_classes(rows, sample, label)
        task = "classes" if is_class else "a quantity"
        _log.info("'%s' is taken for %s; --task says otherwise.", label, task)
    if is_class and label in sample:
        _check_label_is_no_id(rows, count, sample[label])
    return LabeledData(rows, count, dropped, typed.kinds, roles, is_class, sample)


def _check_label_is_no_id(rows: DataFrame, count: int, sampled: pd.Series) -> None:
    """Refuse such a label before any fit, since `compare` would try every estimator on it."""
    if statistics.is_nearly_all_distinct(sampled.nunique(), len(sampled)):
        # A sample of many classes can look so too, and only then are all the rows counted.
        classes = rows.select(column(str(sampled.name))).distinct().count()
        if statistics.is_nearly_all_distinct(classes, count):
            raise statistics.label_is_id_error(str(sampled.name), classes, count)


def labeled_rows(rows: DataFrame, label: str, drop_nulls: bool) -> tuple[DataFrame, int, int]:
    """Return the rows that have a label, their number, and the number of rows dropped."""
    is_unlabeled = column(label).isNull()
    if dict(rows.dtypes)[label] in ("double", "float"):
        is_unlabeled |= F.isnan(column(label))
    count, dropped = rows.agg(F.count("*"), F.count_if(is_unlabeled)).collect()[0]
    if dropped and not drop_nulls:
        raise InputError(
            f"Column '{label}' is null in {dropped:,} rows. --drop-null-labels leaves them out."
        )
    return rows.where(~is_unlabeled) if dropped else rows, count - dropped, dropped


def requested_is_class(options: Namespace) -> bool | None:
    """Return whether `--task` asks for classification, or None if it was not given."""
    return options.task and options.task == "classification"
