"""What each column is like, and whether it is an id, a constant, free text or a likely leak.

A bounded sample tells most of it. Only what looks constant there is checked on every row.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine.frames.columns import column, kind_of, quoted
from sparkml_course.errors import InputError

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 2_000_000
_MIN_ROWS = 20  # fewer tell nothing of ids or leaks
_NEARLY_ALL = 0.95
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index)$)|[a-z]I[dD]$")
_MAX_CLASSES = 20  # of whole numbers, unless the user says


@dataclass
class Profile:
    kind: str  # or "text", or "unsupported"
    flags: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)


def sample_of(rows: DataFrame, count: int) -> pd.DataFrame:
    """Of the columns that hold single values."""
    kinds = {own.name: kind_name(own) for own in rows.schema}
    types = {"number": "DOUBLE", "category": "STRING", "date": "STRING", "timestamp": "STRING"}
    casts = {n: f"CAST({quoted(n)} AS {types[kind]})" for n, kind in kinds.items() if kind in types}
    short = {n: f"left({cast}, 500)" for n, cast in casts.items() if kinds[n] == "category"}
    cells = [f"{cell} AS {quoted(name)}" for name, cell in (casts | short).items()]
    wanted = max(1000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(len(cells), 1)))
    drawn = rows.sample(fraction=wanted / count, seed=0) if count > wanted else rows
    return drawn.selectExpr(*cells).toArrow().to_pandas() if cells else pd.DataFrame()


def kind_name(own: Any) -> str:
    try:
        return kind_of(own)
    except InputError:
        return "unsupported"


def holds_classes(rows: DataFrame, sample: pd.DataFrame, label: str) -> bool:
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
    profiles = {name: Profile(kind_name(rows.schema[name])) for name in names}
    for name in (name for name in names if name in sample):
        values, profile = sample[name].dropna(), profiles[name]
        if len(values) < _MIN_ROWS:
            continue
        share = values.nunique() / len(values)
        if (
            profile.kind == "category"
            and share > 0.3
            and values.str.count(r"\s+|[\u3040-\u9fff]").mean() >= 3
        ):
            profile.kind = "text"
        elif share >= _NEARLY_ALL and _is_id(name, profile.kind, values, count):
            profile.flags.append("id")
        if (
            label in sample
            and _explained_share(sample[name], sample[label], profile.kind, is_class) >= _NEARLY_ALL
        ):
            profile.flags.append("leak")
    suspects = [
        name for name in names if name in sample and sample[name].nunique(dropna=False) <= 1
    ]
    for name, is_constant in zip(suspects, _are_constant(rows, suspects), strict=True):
        profiles[name].flags += ["constant"] * is_constant
    return profiles


def _is_id(name: str, kind: str, values: pd.Series, count: int) -> bool:
    """Of a column whose values all differ: text, or whole numbers that are so named or count up."""
    if kind != "number":
        return kind == "category"
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    return bool(_ID_NAME.search(name)) or np.ptp(values) < count / _NEARLY_ALL


def _are_constant(rows: DataFrame, names: Sequence[str]) -> list[bool]:
    tests = (f"min({n}) <=> max({n}) AND count({n}) IN (0, count(*))" for n in map(quoted, names))
    return list(rows.selectExpr(*tests).collect()[0]) if names else []


def _explained_share(values: pd.Series, label: pd.Series, kind: str, is_class: bool) -> float:
    """Of a constant's error, what this column alone removes: learnt on half, judged on the rest."""
    values, label = values[label.notna()], label.dropna()
    if kind == "number" and values.nunique() > (bins := min(256, len(values) // 10)):
        values = values.rank(method="min", pct=True) * bins // 1
    cells = pd.Series(pd.factorize(values)[0], label.index)
    learns = np.random.default_rng(0).random(len(label)) < 0.5
    if learns.all() or not learns.any():
        return 0.0
    known, truth = label[learns], label[~learns]
    if is_class:
        pairs = pd.DataFrame({"cell": cells[learns], "label": known}).value_counts().reset_index()
        guesses = cells[~learns].map(pairs.drop_duplicates("cell").set_index("cell")["label"])
        usual = known.mode().iloc[0]
        errors = (guesses.where(guesses.notna(), usual) != truth).sum(), (truth != usual).sum()
        return 1 - errors[0] / errors[1] if errors[1] >= 5 else 0.0
    if not pd.api.types.is_numeric_dtype(label):
        return 0.0
    guesses = cells[~learns].map(known.groupby(cells[learns]).mean()).fillna(known.mean())
    spread = ((truth - known.mean()) ** 2).sum()
    return 1 - ((truth - guesses) ** 2).sum() / spread if spread > 0 else 0.0


def add_figures(rows: DataFrame, sample: pd.DataFrame, profiles: dict[str, Profile]) -> None:
    """Missing values and extremes of all the rows; the rest is of the sample."""
    names, terms = [name for name in profiles if name in sample], []
    for name in names:
        value = column(name).cast("double") if profiles[name].kind == "number" else column(name)
        value = F.when(~F.isnan(value), value) if profiles[name].kind == "number" else value
        own = {"missing": F.count_if(value.isNull())}
        if profiles[name].kind == "number":
            own |= {"min": F.min(value), "mean": F.avg(value), "max": F.max(value)}
        elif profiles[name].kind in ("date", "timestamp"):
            own |= {"min": F.min(value).cast("string"), "max": F.max(value).cast("string")}
        terms.append(F.struct(*(term.alias(key) for key, term in own.items())))
    for name, found in zip(names, rows.agg(*terms).collect()[0] if terms else (), strict=True):
        figures = found.asDict() | {"distinctInSample": sample[name].nunique()}
        if profiles[name].kind == "category":
            figures["commonest"] = (
                sample[name].value_counts(normalize=True).head(5).round(4).to_dict()
            )
        profiles[name].figures = figures
