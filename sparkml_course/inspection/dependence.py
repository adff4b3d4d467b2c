"""A model's mean output as one or two columns are set to each value of a grid."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.base.nesting import value_of
from sparkml_course.base.subsets import reads_other_rows
from sparkml_course.engine.frames.columns import column
from sparkml_course.engine.frames.measures import weight_of
from sparkml_course.errors import InputError
from sparkml_course.inspection.columns import Slot, at_most, chosen_model, final_model, slots_of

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
    """The mean prediction, or each class's mean probability or else raw score, by the values.

    Unless `values` gives them, they are quantiles from 5% to 95%, or the commonest levels. The
    mean is over a sample of `maxRows`; None takes every row.
    """
    slots, last = slots_of(model, dataset, columns), final_model(model)
    if reads_other_rows(chosen_model(model)):
        raise InputError(
            "This model makes lags, so one row's values cannot be varied alone. Pass its last "
            "stage, and the rows that the earlier stages give."
        )
    rows = at_most(dataset, maxRows, seed)
    axes = [
        [None if pd.isna(value) else value for value in (values or {}).get(slot.name, ())]
        or _usual_values(rows, slot, numValues)
        for slot in slots
    ]
    points = list(product(*(range(len(axis)) for axis in axes)))
    rows = rows.withColumn(_POINT, F.explode(F.sequence(F.lit(0), F.lit(len(points) - 1))))
    for number, (slot, axis) in enumerate(zip(slots, axes, strict=True)):
        kind = rows.select(slot.value(rows)).schema[0].dataType
        listed = F.lit([np.asarray(axis[point[number]]).item() for point in points])
        is_whole = isinstance(kind, T.IntegralType) and any((value or 0) % 1 for value in axis)
        rows = slot.replaced(
            rows, F.get(listed, F.col(_POINT)).cast("double" if is_whole else kind)
        )
    scored = model.transform(rows)
    outputs = (value_of(last, p) for p in ("probabilityCol", "rawPredictionCol", "predictionCol"))
    name = next(name for name in outputs if name in scored.columns)
    kind_name = dict(scored.dtypes)[name]
    output = vector_to_array(column(name)) if kind_name == "vector" else column(name)
    output = F.array(output) if kind_name == "double" else output
    weight_name = value_of(last, "weightCol")
    weight = weight_of(weight_name if weight_name in scored.columns else None).alias("w")
    cells = scored.select(_POINT, weight, F.posexplode(output))
    means = (
        cells.groupBy(_POINT, "pos").agg(F.sum(F.col("w") * F.col("col")) / F.sum("w")).collect()
    )
    if not means:
        raise InputError("There are no rows to average over.")
    table = np.array([mean for *_, mean in sorted(means)]).reshape(len(points), -1)
    index = pd.MultiIndex.from_product(axes, names=[slot.name for slot in slots])
    labels = getattr(last, "classes", None) or (["prediction"] if kind_name == "double" else None)
    return pd.DataFrame(table, index if len(slots) > 1 else index.get_level_values(0), labels)


def _usual_values(rows: DataFrame, slot: Slot, count: int) -> list[Any]:
    present = rows.select(slot.value(rows).alias("value")).dropna()
    commonest = present.groupBy("value").count().orderBy(F.desc("count"), "value").take(count + 1)
    if not commonest:
        raise InputError(f"Column '{slot.name}' has no value in any row.")
    if len(commonest) <= count or isinstance(present.schema[0].dataType, T.StringType):
        return sorted(row.value for row in commonest[:count])
    levels = np.linspace(0.05, 0.95, count).tolist()
    return sorted(set(present.agg(F.percentile_approx("value", levels)).collect()[0][0]))
