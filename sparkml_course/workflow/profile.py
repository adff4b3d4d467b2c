"""This module describes each column, and flags ids, constants, free text and likely leaks.

Most of this is computed on the driver, from a sample of about 20,000 rows at most. Only a column
that looks constant there is checked on every row. `add_statistics` takes one more pass.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.engine.frames.columns import column, kind_of, quoted
from sparkml_course.errors import InputError

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 2_000_000
_MIN_ROWS = 20  # Fewer values say nothing about ids or leaks.
_NEARLY_ALL = 0.95
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index)$)|[a-z]I[dD]$")
_MAX_CLASSES = 20  # A label with more whole numbers is a quantity, unless --task says otherwise.


@dataclass
class Profile:
    """A profile describes one column of a job's input."""

    kind: str  # a feature's kind, or "text" for free text, or "unsupported"
    flags: list[str] = field(default_factory=list)  # any of "id", "leak" and "constant"
    statistics: dict[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        """Return the column's entry in profile.json."""
        return {"kind": self.kind, "flags": self.flags, **self.statistics}


def sample_rows(rows: DataFrame, count: int) -> pd.DataFrame:
    """Return a bounded sample of the `count` rows, with only the columns of single values."""
    kinds = {column_field.name: kind_name(column_field) for column_field in rows.schema}
    types = {"number": "DOUBLE", "category": "STRING", "date": "STRING", "timestamp": "STRING"}
    casts = {n: f"CAST({quoted(n)} AS {types[kind]})" for n, kind in kinds.items() if kind in types}
    casts |= {n: f"left({cast}, 500)" for n, cast in casts.items() if kinds[n] == "category"}
    cells = [f"{cell} AS {quoted(name)}" for name, cell in casts.items()]
    size = max(1000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(len(cells), 1)))
    sampled = rows.sample(fraction=size / count, seed=0) if count > size else rows
    return sampled.selectExpr(*cells).toArrow().to_pandas() if cells else pd.DataFrame()


def kind_name(column_field: T.StructField) -> str:
    """Return the kind of feature that a column would be, or "unsupported"."""
    try:
        return kind_of(column_field)
    except InputError:
        return "unsupported"


def holds_classes(rows: DataFrame, sample: pd.DataFrame, label: str) -> bool:
    """Return whether the label is text, has two values, or has only a few whole numbers."""
    if (kind := kind_name(rows.schema[label])) != "number":
        return kind == "category"
    values = sample[label].dropna().unique()
    return len(values) <= 2 or (len(values) <= _MAX_CLASSES and not (values % 1).any())


def profile_columns(
    rows: DataFrame,
    count: int,
    sample: pd.DataFrame,
    names: Sequence[str],
    label: str,
    is_class: bool,
) -> dict[str, Profile]:
    """Return the kind and the flags of each named column."""
    profiles = {name: Profile(kind_name(rows.schema[name])) for name in names}
    sampled = [name for name in names if name in sample]
    for name in sampled:
        values, profile = sample[name].dropna(), profiles[name]
        if len(values) < _MIN_ROWS:
            continue
        distinct_share = values.nunique() / len(values)
        if profile.kind == "category" and distinct_share > 0.3 and _mean_word_breaks(values) >= 3:
            profile.kind = "text"
        elif distinct_share >= _NEARLY_ALL and _is_id(name, profile.kind, values, count):
            profile.flags.append("id")
        if label in sample:
            explained = _explained_share(sample[name], sample[label], profile.kind, is_class)
            profile.flags += ["leak"] * bool(explained >= _NEARLY_ALL)
    suspects = [name for name in sampled if sample[name].nunique(dropna=False) <= 1]
    for name, is_constant in zip(suspects, _are_constant(rows, suspects), strict=True):
        profiles[name].flags += ["constant"] * is_constant
    return profiles


def _mean_word_breaks(texts: pd.Series) -> float:
    """Return the mean number of spaces. Each Chinese or Japanese character counts as one too."""
    return texts.str.count(r"\s+|[\u3040-\u9fff]").mean()


def _is_id(name: str, kind: str, values: pd.Series, count: int) -> bool:
    """Return whether a column of nearly all distinct values is an id.

    Text is, and so are whole numbers that count up or whose column is named like an id.
    """
    if kind != "number":
        return kind == "category"
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    return bool(_ID_NAME.search(name)) or np.ptp(values) < count / _NEARLY_ALL


def _are_constant(rows: DataFrame, names: Sequence[str]) -> list[bool]:
    tests = (f"min({n}) <=> max({n}) AND count({n}) IN (0, count(*))" for n in map(quoted, names))
    return list(rows.selectExpr(*tests).collect()[0]) if names else []


def _explained_share(values: pd.Series, label: pd.Series, kind: str, is_class: bool) -> float:
    """Return the share of a constant prediction's error that this column alone removes.

    It predicts the majority class or the mean label for each value, or for each bin of numbers.
    That is fitted on a random half of the sample and evaluated on the other half.
    """
    values, label = values[label.notna()], label.dropna()
    if kind == "number" and values.nunique() > (bins := min(256, len(values) // 10)):
        values = values.rank(method="min", pct=True) * bins // 1
    groups = pd.Series(pd.factorize(values)[0], label.index)
    is_train = np.random.default_rng(0).random(len(label)) < 0.5
    if is_train.all() or not is_train.any():
        return 0.0
    train_labels, test_labels = label[is_train], label[~is_train]
    if is_class:
        pairs = pd.DataFrame({"group": groups[is_train], "label": train_labels}).value_counts()
        modes = pairs.reset_index().drop_duplicates("group").set_index("group")["label"]
        predicted = groups[~is_train].map(modes)
        majority = train_labels.mode().iloc[0]
        error = (predicted.where(predicted.notna(), majority) != test_labels).sum()
        baseline_error = (test_labels != majority).sum()
        return 1 - error / baseline_error if baseline_error >= 5 else 0.0
    if not pd.api.types.is_numeric_dtype(label):
        return 0.0
    means = train_labels.groupby(groups[is_train]).mean()
    error = ((test_labels - groups[~is_train].map(means).fillna(train_labels.mean())) ** 2).sum()
    baseline_error = ((test_labels - train_labels.mean()) ** 2).sum()
    return 1 - error / baseline_error if baseline_error > 0 else 0.0


def add_statistics(rows: DataFrame, sample: pd.DataFrame, profiles: dict[str, Profile]) -> None:
    """Fill in each profile's statistics.

    The missing count, the range and the mean cover all the rows. The rest come from the sample.
    """
    names, structs = [name for name in profiles if name in sample], []
    for name in names:
        value, terms = column(name), {}
        if profiles[name].kind == "number":
            value = F.when(~F.isnan(value.cast("double")), value.cast("double"))
            terms = {"min": F.min(value), "mean": F.avg(value), "max": F.max(value)}
        elif profiles[name].kind in ("date", "timestamp"):
            terms = {"min": F.min(value).cast("string"), "max": F.max(value).cast("string")}
        terms = {"missing": F.count_if(value.isNull())} | terms
        structs.append(F.struct(*(term.alias(key) for key, term in terms.items())))
    for name, row in zip(names, rows.agg(*structs).collect()[0] if structs else (), strict=True):
        profiles[name].statistics = row.asDict() | {"distinctInSample": sample[name].nunique()}
        if profiles[name].kind == "category":
            shares = sample[name].value_counts(normalize=True)
            profiles[name].statistics["commonest"] = shares.head(5).round(4).to_dict()
