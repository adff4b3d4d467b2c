"""This module computes partial dependence: a model's mean output over a grid of values.

The executors repeat each sampled row for every point of the grid, and score and average them in
one pass. Before that, counting the rows takes a pass, and choosing a column's values one or two.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.base.nesting import OUTPUT_PARAMS, value_of
from sparkml_course.base.selected_rows import reads_other_rows
from sparkml_course.engine.frames.columns import column
from sparkml_course.engine.frames.sql_metrics import weight_of
from sparkml_course.errors import InputError
from sparkml_course.inspection.columns import (
    Slot,
    best_model,
    final_model,
    find_slots,
    sample_at_most,
)

_POINT = "__sparkml_course_point"


def partial_dependence(
    model: Any,
    dataset: DataFrame,
    columns: str | Sequence[str],
    values: Mapping[str, Sequence[Any]] | None = None,
    numValues: int = 20,
    maxRows: int | None = 100_000,
    seed: int = 0,
) -> pd.DataFrame:
    """Return a model's mean output when `columns` are set to each point of a grid of values.

    `columns` names one or more columns of `dataset`, or slots of its vectors. `values` maps any of
    those names to the values to try. A column without an entry gets its distinct values, if it has
    at most `numValues`. Otherwise it gets that many quantiles from 5% to 95%, or for text that
    many of the most frequent levels. The mean is weighted by the model's `weightCol`, over a
    sample of about `maxRows` rows that is drawn with `seed`. `maxRows=None` takes every row.

    The result is a pandas table that is indexed by the grid's values. For a regressor it holds the
    mean `prediction`. For a classifier it has a column for each class, with the mean probability,
    or the mean raw score if the model gives no probabilities.

    A pipeline that makes lags is refused. Pass its last stage and the transformed rows instead.
    """
    slots = find_slots(model, dataset, columns)
    if reads_other_rows(best_model(model)):
        raise InputError(
            "This model makes lags, so one row's values cannot be varied alone. Pass its last "
            "stage, and the rows that the earlier stages give."
        )
    rows = sample_at_most(dataset, maxRows, seed)
    axes = [
        [None if pd.isna(value) else value for value in (values or {}).get(slot.name, ())]
        or _default_values(rows, slot, numValues)
        for slot in slots
    ]
    points = list(product(*(range(len(axis)) for axis in axes)))
    rows = rows.withColumn(_POINT, F.explode(F.sequence(F.lit(0), F.lit(len(points) - 1))))
    for number, (slot, axis) in enumerate(zip(slots, axes, strict=True)):
        data_type = rows.select(slot.value(rows)).schema[0].dataType
        if isinstance(data_type, T.IntegralType) and any((value or 0) % 1 for value in axis):
            data_type = T.DoubleType()
        by_point = F.lit([np.asarray(axis[point[number]]).item() for point in points])
        rows = slot.replaced(rows, F.get(by_point, F.col(_POINT)).cast(data_type))
    means, labels = _mean_outputs(model.transform(rows), final_model(model))
    index = pd.MultiIndex.from_product(axes, names=[slot.name for slot in slots])
    index = index if len(slots) > 1 else index.get_level_values(0)
    return pd.DataFrame(np.reshape(means, (len(points), -1)), index, labels)


def _mean_outputs(scored: DataFrame, model: Any) -> tuple[list[float], list[Any] | None]:
    """Return the weighted means, by grid point and then by output, and the outputs' labels."""
    names = (value_of(model, p) for p in OUTPUT_PARAMS)
    name = next(name for name in names if name in scored.columns)
    type_name = dict(scored.dtypes)[name]
    output = vector_to_array(column(name)) if type_name == "vector" else column(name)
    output = F.array(output) if type_name == "double" else output
    weight_name = value_of(model, "weightCol")
    weight = weight_of(weight_name if weight_name in scored.columns else None).alias("w")
    cells = scored.select(_POINT, weight, F.posexplode(output)).groupBy(_POINT, "pos")
    if not (means := cells.agg(F.sum(F.col("w") * F.col("col")) / F.sum("w")).collect()):
        raise InputError("There are no rows to average over.")
    labels = getattr(model, "classes", None) or (["prediction"] if type_name == "double" else None)
    return [mean for *_, mean in sorted(means)], labels


def _default_values(rows: DataFrame, slot: Slot, count: int) -> list[Any]:
    """Return up to `count` values to try: the most frequent ones, or else quantiles."""
    present = rows.select(slot.value(rows).alias("value")).dropna()
    frequent = present.groupBy("value").count().orderBy(F.desc("count"), "value").take(count + 1)
    if not frequent:
        raise InputError(f"Column '{slot.name}' has no value in any row.")
    if len(frequent) <= count or isinstance(present.schema[0].dataType, T.StringType):
        return sorted(row.value for row in frequent[:count])
    probabilities = np.linspace(0.05, 0.95, count).tolist()
    return sorted(set(present.agg(F.percentile_approx("value", probabilities)).collect()[0][0]))
