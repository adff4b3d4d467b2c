"""This module holds the served model, which takes rows in many forms and scores them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sparkml_course.core.state import known_levels
from sparkml_course.data.columns import features_from_python as from_python
from sparkml_course.data.columns.features_from_python import find_value, values_by_name
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, to_format
from sparkml_course.serving.cleaning import ColumnCleaner
from sparkml_course.serving.steps import Step

_BATCH_ROWS = 10_000


class ServedModel:
    """A served model scores rows in this process, and gives the numbers that `transform` gives.

    Get one from `serving.load`. Every method takes `rows`, which is one row or many:

    - One row is a dict, a Series, a named tuple, or a flat list or array in the order of `columns`.
    - Many rows are a pandas or Arrow table, a list of dicts, a dict of columns, or a NumPy or SciPy
      matrix.

    Many rows give a NumPy array whose first axis is the rows. One row gives the same without that
    axis. None, NaN, `NaT`, `pandas.NA` and masked entries are missing values. A value of the wrong
    type raises an `InputError` that names its column.
    """

    def __init__(self, steps: Sequence[Step], cleans_text: bool) -> None:
        *self._earlier_steps, self._last = steps
        if self._last.scorer is None:
            raise InputError("The last stage is not a model that predicts.")
        self._scorer, produced, inputs = self._last.scorer, set[str](), dict[str, Feature]()
        for step in steps:
            for feature in step.schema.features:
                if feature.name not in produced:
                    inputs.setdefault(feature.name, feature)
            produced.update(step.outputs.values())
        self._inputs = FeatureSchema(tuple(inputs.values()), allows_missing=True)
        self._cleaners: dict[str, ColumnCleaner] = {}
        if cleans_text:
            levels = known_levels(self._scorer.fitted.state)
            self._cleaners = {n: ColumnCleaner(f, levels.get(n, ())) for n, f in inputs.items()}

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the model reads. Any others in the input are ignored."""
        return [feature.name for feature in self._inputs.features]

    @property
    def classes(self) -> list[Any]:
        """A classifier's labels in sorted order, or an empty list for a regressor."""
        return list(self._scorer.fitted.classes)

    @property
    def contribution_names(self) -> list[str]:
        """The name of each value of `contributions`: the features, and then `"(baseline)"`."""
        return [*self._last.schema.column_names(), "(baseline)"]

    def predict(self, rows: Any) -> Any:
        """Return each row's prediction: a regressor's value, or a classifier's label.

        The label follows the thresholds or costs that the model was saved with. One row gives a
        Python value, or a list if a regressor has several outputs.
        """
        output, is_one = self._score(rows, "prediction")
        return output[0].tolist() if is_one else output

    def predict_proba(self, rows: Any) -> Array:
        """Return each row's probability of each class, in the order of `classes`.

        A model that gives no probabilities raises `InputError`.
        """
        if not self._scorer.fitted.state.has_probability:
            raise InputError("This model gives no probabilities.")
        return self._output(rows, "probability")

    def predict_log_proba(self, rows: Any) -> Array:
        """Return the natural logarithm of `predict_proba`, which is -inf for a zero."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(rows))

    def decision_function(self, rows: Any) -> Array:
        """Return a classifier's `rawPrediction`, which is a score for each of `classes`.

        With two classes it returns only the second class's score, as scikit-learn does.
        """
        if not self.classes:
            raise InputError("A regressor has no decision function. Use predict.")
        raw = self._output(rows, "raw")
        return raw[..., 1] if len(self.classes) == 2 else raw

    def contributions(self, rows: Any) -> Array:
        """Return each row's SHAP values, in the order of `contribution_names`.

        With several outputs, or more than two classes, that sequence repeats for each of them. Only
        tree models and linear models give contributions.
        """
        if not hasattr(self._scorer.fitted.state, "contributions"):
            raise InputError("Only trees and linear models give contributions.")
        return self._output(rows, "contributions")

    def _output(self, rows: Any, name: str) -> Array:
        output, is_one = self._score(rows, name)
        return output[0] if is_one else output

    def _score(self, rows: Any, name: str) -> tuple[Array, bool]:
        """Return the named output with an axis for the rows, and whether the input was one row."""
        values, is_one = self._as_columns(rows)
        if self._cleaners:
            values = {
                column: (cleaner.value if is_one else cleaner.column)(find_value(values, column))
                for column, cleaner in self._cleaners.items()
            }
        read = from_python.read_record if is_one else from_python.read_columns
        for step in self._earlier_steps:
            results = step.compute(read(step.schema, values))
            values = dict(values)
            for key, column in step.outputs.items():
                if key in results:
                    values[column] = results[key][0] if is_one else results[key]
        scorer = replace(self._scorer, extras=[name]) if name == "contributions" else self._scorer
        features = read(self._last.schema, values)
        if is_one:
            return to_format(False, scorer.score(features)[name]), True
        outputs = [to_format(False, scorer.score(batch)[name]) for batch in _batches(features)]
        return np.concatenate(outputs), False

    def _as_columns(self, rows: Any) -> tuple[Mapping[str, Any], bool]:
        """Return the input by column name, and whether it is one row."""
        features = self._inputs.features
        if isinstance(rows, np.ndarray) and rows.ndim == 1 and rows.dtype.kind == "f":
            return values_by_name(self._inputs, rows), True
        if isinstance(rows, Mapping):
            first = find_value(rows, features[0].name)
            return rows, _depth(first) <= (features[0].kind == "vector")
        if isinstance(rows, pd.DataFrame):
            self._check_unique(list(rows.columns))
            return {name: rows[name] for name in rows.columns}, False
        if isinstance(rows, pa.Table | pa.RecordBatch):
            self._check_unique(rows.column_names)
            return dict(zip(rows.column_names, rows.columns, strict=True)), False
        if isinstance(rows, pd.Series) or _has_names(rows):
            return values_by_name(self._inputs, rows), True
        if isinstance(rows, list | tuple) and rows and _has_names(rows[0]):
            rows = [values_by_name(self._inputs, row) for row in rows]
        if isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
            return {f.name: [find_value(row, f.name) for row in rows] for f in features}, False
        if isinstance(rows, np.ndarray) and rows.dtype.names:
            return {name: rows[name] for name in rows.dtype.names}, False
        if _depth(rows) < 2 or (len(features) > 1 and _depth(rows[-1]) != _depth(rows[0])):
            return values_by_name(self._inputs, rows), True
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
    """Return whether the row is Spark's Row or a named tuple."""
    return isinstance(row, tuple) and (hasattr(row, "asDict") or hasattr(row, "_asdict"))


def _depth(value: Any) -> int:
    """Return how deeply sequences are nested in the value, going by their first entries."""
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
