"""This module fits and applies stages to some of a table's rows, where a stage needs the others.

A lag of a held-out row is a value of an earlier row, which is usually a training row. Such a stage
is therefore given the surrounding rows too, and they are dropped after it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.ml import PipelineModel, Transformer
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import Column, DataFrame

from sparkml_course.base.nesting import nested_stages, stages_of
from sparkml_course.errors import InputError

_SELECTED = "__sparkml_course_chosen"
_WINDOW_OF_OTHER_ROWS = re.compile(r"\b(lag|lead)\s*\(|\bpreceding\b", re.IGNORECASE)


def reads_other_rows(stage: Any) -> bool:
    """Tell whether a stage, or one within it, makes a row's output from its neighbours."""
    return any(
        bool(_WINDOW_OF_OTHER_ROWS.search(inner.getStatement()))
        if isinstance(inner, SQLTransformer)
        else getattr(inner, "_reads_other_rows", False)
        for leaf in stages_of(stage)
        for inner in nested_stages(leaf)
    )


@dataclass(frozen=True)
class SelectedRows:
    """This holds some selected `rows`, and the whole `table` with a column that marks them."""

    rows: DataFrame
    table: DataFrame

    @classmethod
    def of(cls, table: DataFrame, is_selected: Column, dropped: Sequence[str] = ()) -> SelectedRows:
        """Select the rows where `is_selected` is true, and leave out the `dropped` columns."""
        marked = table.withColumn(_SELECTED, is_selected).drop(*dropped)
        return cls(table.where(is_selected).drop(*dropped), marked)

    def transformed(self, stages: Sequence[Any]) -> DataFrame:
        """Apply fitted stages, and return the selected rows."""
        end = max((n + 1 for n, stage in enumerate(stages) if reads_other_rows(stage)), default=0)
        if not end:
            return PipelineModel(list(stages)).transform(self.rows)
        table = self.table
        for stage in stages[:end]:
            table = stage.transform(table)
            if _SELECTED not in table.columns:
                raise InputError(
                    f"{type(stage).__name__} drops columns, so held-out rows cannot be given their "
                    "lags. Keep every column until the lags are made, as with SELECT *."
                )
        return PipelineModel(list(stages[end:])).transform(table.where(_SELECTED).drop(_SELECTED))

    def fit(self, stages: Sequence[Any]) -> list[Any]:
        """Fit the estimators among the stages on the selected rows, as a Pipeline would."""
        fitted: list[Any] = []
        for stage in stages:
            is_fitted = isinstance(stage, Transformer)
            fitted.append(stage if is_fitted else stage.fit(self.transformed(fitted)))
        return fitted
