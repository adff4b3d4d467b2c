"""This module gives each row a key that stays the same when the DataFrame is read again.

Folds, bags and other random draws follow a row's key. Without an id column, the key is the row's
position, which costs nothing. A position identifies a row only while the source keeps its order and
its partitions, so rows that have no fixed order are identified by their contents instead.
"""

import re
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from sparkml_course.engine.frames.columns import KEY, column, find_field
from sparkml_course.engine.runtime.deployment import is_connect
from sparkml_course.engine.runtime.internals import optional_internals
from sparkml_course.errors import InputError

_CONTENT = "__sparkml_course_content"
# This finds a shuffle, whose blocks arrive in any order, or a database in an RDD's lineage.
_UNORDERED = re.compile(r"\+-\(\d+\)|JDBCRDD|DataSourceRDD")
_RUNS_PYTHON = re.compile(r"Python|InArrow|InPandas")
_NOT_COMPARABLE = re.compile(r"\bmap<|\bvariant\b")


def with_row_keys(frame: DataFrame, id_name: str | None, is_snapshot: bool = True) -> DataFrame:
    """Add each row's key in `KEY`. It is the key that a fit gives it, if the order is fixed.

    `is_snapshot` says that the caller caches the result, so that the source is read only once
    unless an executor is lost. Otherwise a source that may change is read twice to find out.
    """
    if frame.isStreaming:
        raise InputError("The rows of a streaming DataFrame cannot be split or sampled.")
    if id_name:
        id_column = column(find_field(frame.schema, id_name).name)
        keyed = frame.withColumn(KEY, id_column if id_name == KEY else F.xxhash64(id_column))
        if is_snapshot or is_connect(frame.sparkSession) or _has_deterministic_keys(keyed):
            return keyed
        return _with_fixed_plan(keyed.repartition(KEY))  # whose files hold one reading
    if is_connect(frame.sparkSession):
        if not (is_snapshot or _is_repeatable(frame)):
            raise InputError(
                "The input gives other rows each time it is read, so its folds would overlap. "
                "Set idCol, or write it out and read that."
            )
        return with_content_keys(frame, KEY)
    frame = frame.select("*")  # the caller's own may hold a plan of older files or tables
    is_ordered, runs_python = _inspect_lineage(frame)
    if is_ordered:
        keyed = with_positions(frame)
        if is_snapshot or not runs_python or _is_repeatable(keyed):
            return keyed
    # With fixed plans, the source is read once, and later reads come from the shuffle's files.
    return _with_fixed_plan(with_content_keys(_with_fixed_plan(frame), KEY))


def with_positions(frame: DataFrame) -> DataFrame:
    """Add keys that hold for one reading only."""
    return frame.withColumn(KEY, F.monotonically_increasing_id())


def with_fixed_partitions(frame: DataFrame) -> DataFrame:
    """Keep the partitions, which Spark would otherwise choose anew as executors come and go."""
    return frame if is_connect(frame.sparkSession) else _with_fixed_plan(frame)


def with_content_keys(frame: DataFrame, name: str) -> DataFrame:
    """Add a hash of each row's values and of its number among its duplicates. It takes a shuffle.

    Duplicates may swap their keys from one reading to the next, which changes nothing.
    """
    columns = _comparable_columns(frame)
    # Unequal rows can hash alike, since the hash skips nulls. Sorting by the values separates them.
    copy = F.row_number().over(Window.partitionBy(_CONTENT).orderBy(*columns))
    hashed = frame.withColumn(_CONTENT, F.xxhash64(*columns))
    return hashed.withColumn(name, F.xxhash64(_CONTENT, copy)).drop(_CONTENT)


def in_content_order(frame: DataFrame, partitions: int) -> DataFrame:
    """Give the rows partitions and an order that depend on their values alone."""
    columns = _comparable_columns(frame)
    content = F.xxhash64(*columns)
    return frame.repartition(partitions, content).sortWithinPartitions(content, *columns)


def _comparable_columns(frame: DataFrame) -> list[Column]:
    """List a row's values in forms that Spark can hash and sort."""
    types = frame.dtypes
    if len({name.lower() for name, _ in types}) < len(types):  # a join may repeat a name
        micros = "yyyy-MM-dd HH:mm:ss.SSSSSS"
        formats = {"timestampFormat": f"{micros}XXX", "timestampNTZFormat": micros}
        return [F.to_json(F.struct("*"), formats)]
    return [
        F.to_json(column(name)) if _NOT_COMPARABLE.search(dtype) else column(name)
        for name, dtype in types
    ]


def _inspect_lineage(frame: DataFrame) -> tuple[bool, bool]:
    """Return whether Spark keeps the rows' order, and whether Python code runs, which may not."""
    with optional_internals("tell whether the input's order is fixed"):
        execution = frame._jdf.queryExecution()
        lineage, plan = execution.toRdd().toDebugString(), execution.executedPlan().toString()
        return not _UNORDERED.search(lineage), bool(_RUNS_PYTHON.search(lineage + plan))
    return False, True


def _has_deterministic_keys(keyed: DataFrame) -> bool:
    """Return whether the id is data, as opposed to `monotonically_increasing_id` or the like."""
    with optional_internals("tell whether the id column is deterministic"):
        return keyed.select(KEY)._jdf.queryExecution().optimizedPlan().deterministic()
    return False


def _is_repeatable(frame: DataFrame) -> bool:
    """Return whether two readings give the same rows, in whatever order."""
    checksum = F.sum(F.xxhash64(*_comparable_columns(frame)).cast("decimal(20, 0)"))
    first, second = (frame.agg(checksum).first() for _ in range(2))
    return first == second


def _with_fixed_plan(frame: DataFrame) -> DataFrame:
    """Plan the frame now, so that every later query reads the same partitions. Not for Connect.

    It is `localCheckpoint` without the copy: lineage still makes a lost partition again. Any
    shuffle in the plan runs now. If Spark does not allow this, the rows are checkpointed after all,
    and losing an executor then fails the query.
    """
    with optional_internals("fix a DataFrame's partitions without a copy"):
        return _as_logical_rdd(frame)
    return frame.localCheckpoint()


def _as_logical_rdd(frame: DataFrame) -> DataFrame:
    """Wrap the frame's RDD in a new DataFrame, as `localCheckpoint` does with its copy."""
    spark, source = frame.sparkSession, frame._jdf

    def scala_object(name: str) -> Any:
        return getattr(getattr(spark._jvm, f"org.apache.spark.sql.{name}$"), "MODULE$")

    logical_rdd = scala_object("execution.LogicalRDD")
    # Later Sparks take more arguments, whose defaults Scala keeps in methods.
    defaults = sorted(name for name in dir(logical_rdd) if name.startswith("fromDataset$default$"))
    others = [getattr(logical_rdd, name)() for name in defaults]
    plan = logical_rdd.fromDataset(source.queryExecution().toRdd(), source, False, *others)
    return DataFrame(scala_object("classic.Dataset").ofRows(spark._jsparkSession, plan), spark)
