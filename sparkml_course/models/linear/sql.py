"""This module scores a small linear model in SQL, which costs less than moving rows to Python."""

from collections.abc import Sequence
from typing import Any

from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.columns.features_from_arrow import (
    INFINITE_MESSAGE,
    NAN_MESSAGE,
    size_mismatch_error,
)
from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.engine.frames.columns import feature_arrays
from sparkml_course.engine.frames.scoring import OutputColumn, check_output_names
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.numerics.matrices import Array

# Beyond these sizes, planning and compiling the expression take longer than moving rows to Python.
MAX_COEFFICIENTS, MAX_CLASSES = 128, 4
_VALUES, _INDICES, _SIZE, _SUMS, _RAW, _ZERO = (
    f"__sparkml_course_{name}" for name in ("values", "indices", "size", "sums", "raw", "zero")
)


def score_in_sql(
    frame: DataFrame,
    schema: FeatureSchema,
    state: LinearState,
    classes: Sequence[Any],
    outputs: Sequence[OutputColumn],
) -> DataFrame:
    """Append the outputs to the DataFrame as SQL expressions.

    `schema` must be one vector column without missing values, and the predicted class is always the
    one of the highest score.
    """
    check_output_names(frame, outputs)
    values, indices, size = feature_arrays(frame, schema)
    name, width = schema.features[0].name, state.width
    sums = ", ".join(map(_margin, state.weights.T, state.intercepts, strict=True))
    raw = _SUMS
    if state.outputs == 2 and classes:  # as `State.raw_prediction` gives it
        margin = f"{_SUMS}[0]" if state.binary else f"({_SUMS}[1] / 2 - {_SUMS}[0] / 2)"
        raw = f"array(-{margin}, {margin})"
    # Spark would push a filter on the outputs, errors and all, below the user's filters and joins.
    # It cannot push one below a generator that it reads, so the size, which every output depends
    # on, adds a generated zero. Filters on other columns still reach the source.
    scored = (
        frame.withColumn(_ZERO, F.explode(F.array(F.lit(0))))
        .select(
            "*", values.alias(_VALUES), indices.alias(_INDICES), (size + F.col(_ZERO)).alias(_SIZE)
        )
        .withColumn(_SUMS, _check_size(name, width).otherwise(F.expr(f"array({sums})")))
        .withColumn(_RAW, _check_finite(name, F.expr(raw)))
    )
    columns = (_output(o, state, classes).alias(o.name, metadata=o.metadata) for o in outputs)
    return scored.select("*", *columns).drop(_VALUES, _INDICES, _SIZE, _SUMS, _RAW, _ZERO)


def _margin(weights: Array, intercept: float) -> str:
    """Return the SQL for one output of a dense or a sparse row. A dense row's size is negative."""
    numbers = [f"{weight!r}D" for weight in weights.tolist()]
    dense = _sum([f"{_VALUES}[{index}] * {number}" for index, number in enumerate(numbers)])
    products = f"zip_with({_INDICES}, {_VALUES}, (i, x) -> x * array({', '.join(numbers)})[i])"
    sparse = f"aggregate({products}, 0D, (total, x) -> total + x)"
    return f"IF({_SIZE} < 0, {dense}, {sparse}) + {float(intercept)!r}D"


def _sum(terms: Sequence[str]) -> str:
    """Add the terms as a balanced tree, since Spark's planner recurses to an expression's depth."""
    half = len(terms) // 2
    return f"({_sum(terms[:half])} + {_sum(terms[half:])})" if half else terms[0]


def _error(name: str, text: str) -> Column:
    return F.raise_error(F.lit(f"Column '{name}' {text.format(rows='a row')}"))


def _check_size(name: str, width: int) -> Column:
    """Start a CASE expression that raises an error for a null vector or one of another size."""
    size = F.expr(f"IF({_SIZE} < 0, size({_VALUES}), {_SIZE})")
    before, _, after = str(size_mismatch_error(name, width, -1)).rpartition("-1")
    mismatch = F.raise_error(F.concat(F.lit(before), size.cast("string"), F.lit(after)))
    return F.when(F.isnull(_VALUES), _error(name, NAN_MESSAGE)).when(size != width, mismatch)


def _check_finite(name: str, raw: Column) -> Column:
    """Return `raw`, or raise an error for a row with a missing or infinite value.

    Any such value spoils every margin, so the values are examined only if the first is not finite.
    """
    is_finite = F.expr(f"abs({_SUMS}[0]) < double('inf')")
    has_missing = F.expr(f"exists({_VALUES}, x -> x IS NULL OR isnan(x))")
    has_infinite = F.expr(f"exists({_VALUES}, x -> abs(x) = double('inf'))")
    checked = F.when(is_finite, raw).when(has_missing, _error(name, NAN_MESSAGE))
    return checked.when(has_infinite, _error(name, INFINITE_MESSAGE)).otherwise(raw)


def _output(output: OutputColumn, state: LinearState, classes: Sequence[Any]) -> Column:
    if output.attribute == "raw":
        return array_to_vector(F.col(_RAW))
    if output.attribute == "probability":
        scale = 0.5 if state.binary else 1.0
        odds = [f"exp(({_RAW}[{k}] - array_max({_RAW})) * {scale}D)" for k in range(len(classes))]
        return array_to_vector(F.expr(f"array({', '.join(f'{o} / {_sum(odds)}' for o in odds)})"))
    if classes:
        return F.lit(list(classes))[F.expr(f"int(array_position({_RAW}, array_max({_RAW}))) - 1")]
    return F.col(_RAW) if output.data_type.typeName() == "array" else F.col(_RAW)[0]
