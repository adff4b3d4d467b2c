"""A loaded model, and the forms of input that it takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sparkml_course.core.state import known_levels
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.record import find, named, read_columns, read_record
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, in_form
from sparkml_course.serving.steps import Step
from sparkml_course.serving.tidying import Tidier

_BATCH_ROWS = 10_000


class ServedModel:
    """Every method takes one row or many, and answers in kind.

    One row is a dict, a Series, or a flat list or array in the order of `columns`. Many are a
    pandas or Arrow table, a list of dicts, a dict of columns, or a NumPy or SciPy matrix.
    """

    def __init__(self, steps: Sequence[Step], tidies: bool) -> None:
        *self._before, self._last = steps
        if self._last.scorer is None:
            raise InputError("The last stage is not a model that predicts.")
        self._scorer, made, inputs = self._last.scorer, set[str](), dict[str, Feature]()
        for step in steps:
            inputs |= {
                f.name: f
                for f in step.schema.features
                if f.name not in made and f.name not in inputs
            }
            made.update(step.outputs.values())
        self._inputs = FeatureSchema(tuple(inputs.values()), allows_missing=True)
        levels = known_levels(self._scorer.fitted.state) if tidies else {}
        self._tidiers = {n: Tidier(f, levels.get(n, ())) for n, f in inputs.items() if tidies}

    @property
    def columns(self) -> list[str]:
        """Those that it reads."""
        return [feature.name for feature in self._inputs.features]

    @property
    def classes(self) -> list[Any]:
        return list(self._scorer.fitted.classes)

    @property
    def contribution_names(self) -> list[str]:
        return [*self._last.schema.column_names(), "(baseline)"]

    def predict(self, rows: Any) -> Any:
        found, is_one = self._score(rows, "prediction")
        return found[0].tolist() if is_one else found

    def predict_proba(self, rows: Any) -> Array:
        """In the order of `classes`."""
        if not self._scorer.fitted.state.has_probability:
            raise InputError("This model gives no probabilities.")
        return self._output(rows, "probability")

    def predict_log_proba(self, rows: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(rows))

    def decision_function(self, rows: Any) -> Array:
        """A classifier's `rawPrediction`; of two classes, only the second's entry."""
        if not self.classes:
            raise InputError("A regressor has no decision function. Use predict.")
        raw = self._output(rows, "raw")
        return raw[..., 1] if len(self.classes) == 2 else raw

    def contributions(self, rows: Any) -> Array:
        """SHAP values by `contribution_names`, which repeat for each output or class past two."""
        if not hasattr(self._scorer.fitted.state, "contributions"):
            raise InputError("Only trees and linear models give contributions.")
        return self._output(rows, "contributions")

    def _output(self, rows: Any, name: str) -> Array:
        found, is_one = self._score(rows, name)
        return found[0] if is_one else found

    def _score(self, rows: Any, name: str) -> tuple[Array, bool]:
        values, is_one = self._as_columns(rows)
        if self._tidiers:
            values = {
                own: (tidier.value if is_one else tidier.column)(find(values, own))
                for own, tidier in self._tidiers.items()
            }
        for step in self._before:
            made = step.compute((read_record if is_one else read_columns)(step.schema, values))
            values = {
                **values,
                **{
                    to: made[own][0] if is_one else made[own]
                    for own, to in step.outputs.items()
                    if own in made
                },
            }
        scorer = replace(self._scorer, extras=[name]) if name == "contributions" else self._scorer
        if is_one:
            return in_form(False, scorer.score(read_record(self._last.schema, values))[name]), True
        batches = _batches(read_columns(self._last.schema, values))
        return np.concatenate(
            [in_form(False, scorer.score(batch)[name]) for batch in batches]
        ), False

    def _as_columns(self, rows: Any) -> tuple[Mapping[str, Any], bool]:
        """By name; and whether they are one row's values."""
        features = self._inputs.features
        if isinstance(rows, np.ndarray) and rows.ndim == 1 and rows.dtype.kind == "f":
            return named(self._inputs, rows), True
        if isinstance(rows, Mapping):
            first = find(rows, features[0].name)
            return rows, _depth(first) <= (features[0].kind == "vector")
        if isinstance(rows, pd.DataFrame):
            self._check_unique(list(rows.columns))
            return {name: rows[name] for name in rows.columns}, False
        if isinstance(rows, pa.Table | pa.RecordBatch):
            self._check_unique(rows.column_names)
            return dict(zip(rows.column_names, rows.columns, strict=True)), False
        if isinstance(rows, pd.Series) or _has_names(rows):
            return named(self._inputs, rows), True
        if isinstance(rows, list | tuple) and rows and _has_names(rows[0]):
            rows = [named(self._inputs, row) for row in rows]
        if isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
            return {f.name: [find(row, f.name) for row in rows] for f in features}, False
        if isinstance(rows, np.ndarray) and rows.dtype.names:
            return {name: rows[name] for name in rows.dtype.names}, False
        if _depth(rows) < 2 or (len(features) > 1 and _depth(rows[-1]) != _depth(rows[0])):
            return named(self._inputs, rows), True
        if len(features) == 1 and features[0].kind == "vector":
            return {features[0].name: rows}, False
        table = rows.toarray() if sparse.issparse(rows) else rows
        table = table if isinstance(table, np.ndarray) else np.array(table, object)
        if table.ndim != 2 or table.shape[1] != len(features):
            raise InputError(f"Each row must hold a value for each of {self.columns}.")
        return dict(zip(self.columns, table.T, strict=True)), False

    def _check_unique(self, names: Sequence[Any]) -> None:
        if len(set(names)) < len(names):
            for name in self.columns:
                if (count := names.count(name)) > 1:
                    raise InputError(f"{count} columns are named '{name}'. Drop all but one.")

    def __repr__(self) -> str:
        classes = f", classes={self.classes[:20]}" * bool(self.classes)
        return f"ServedModel(columns={self.columns[:20]}{classes})"


def _has_names(row: Any) -> bool:
    """Tell whether it is Spark's Row or a named tuple."""
    return isinstance(row, tuple) and (hasattr(row, "asDict") or hasattr(row, "_asdict"))


def _depth(value: Any) -> int:
    """How many levels of sequence there are, by the first entries."""
    if value is None or isinstance(value, str | int | float):
        return 0
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return 1 + pa.types.is_nested(value.type)
    if hasattr(value, "toArray"):
        return 1
    if isinstance(value, list | tuple | pd.Series) or getattr(value, "dtype", None) == "object":
        return 1 + _depth(next((entry for entry in value if entry is not None), None))
    return getattr(value, "ndim", 0) + isinstance(value, dict)


def _batches(features: RawFeatures) -> Iterator[RawFeatures]:
    if not (count := features.x.shape[0]):
        raise InputError("There are no rows to score.")
    for start in range(0, count, _BATCH_ROWS):
        yield features.take(np.arange(start, min(start + _BATCH_ROWS, count)))
