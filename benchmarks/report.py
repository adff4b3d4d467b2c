"""This module times work, measures the transfer floor, and prints Markdown tables."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.numerics.matrices import Array


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def move_rows(train: DataFrame) -> None:
    """Send only the features' values to Python, and drop them. This is the transfer floor."""

    def drain(batches: Iterator[Any]) -> Iterator[Any]:
        yield from [batch for batch in batches if not len(batch)]

    values = train.drop("label", "value")
    if "features" in values.columns:
        values = values.select(F.unwrap_udt("features")["values"].alias("values"))
    values.coalesce(2).mapInArrow(drain, values.schema).collect()


def arrays(frame: DataFrame) -> tuple[Array, Array]:
    """Collect the features and the labels, for a peer that runs in one process."""
    table = frame.select(vector_to_array("features").alias("x"), "label").toArrow()
    x = table["x"].combine_chunks().flatten().to_numpy()
    return x.reshape(len(table), -1), table["label"].to_numpy()


def row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))
