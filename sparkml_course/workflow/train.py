"""Fit an estimator to a file, measure it on held-out rows, and save both."""

import logging
from argparse import ArgumentParser, Namespace
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_course.engine.columns import column, kind_of
from sparkml_course.errors import InputError
from sparkml_course.stage.shared import ClassifierParams
from sparkml_course.workflow.catalog import build_estimator
from sparkml_course.workflow.metrics import measure
from sparkml_course.workflow.output import output_folder, write_json
from sparkml_course.workflow.tables import Reading, Table, open_table

_log = logging.getLogger(__name__)

HELD_OUT_PERCENT = 20
_HELD_OUT = "__held_out"


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_arguments(parser: ArgumentParser) -> None:
    add, listed = parser.add_argument, {"type": _names, "default": [], "metavar": "A,B"}
    add("--label", required=True, help="the column to predict; 'label' in a LIBSVM file")
    add("--estimator", required=True, metavar="CLASS", help="such as LogisticRegression")
    add("--param", action="append", default=[], metavar="NAME=VALUE", help="may be repeated")
    for name, meaning in [
        ("--features", "the columns to learn from; by default all the others"),
        ("--exclude", "columns to leave out"),
        ("--categories", "columns to take as categories although they hold numbers"),
    ]:
        add(name, help=meaning, **listed)  # type: ignore[arg-type]
    add(
        "--test",
        metavar="PATH",
        help=f"rows to measure on; by default {HELD_OUT_PERCENT}%% held out",
    )
    add("--group", metavar="COL", help="hold out whole groups")
    add("--time", metavar="COL", help="hold out the latest rows")
    add("--positive", metavar="LABEL", help="the positive one of two classes; by default the later")
    add("--drop-null-labels", action="store_true", help="leave out, and count, unlabelled rows")


def run(spark: SparkSession, options: Namespace, reading: Reading) -> None:
    estimator = build_estimator(options.estimator, options.param)
    sources = [options.input, *filter(None, [options.test])]
    with output_folder(spark, options.output, options.overwrite, sources) as folder:
        table = open_table(spark, options.input, reading)
        typed, kinds = table.typed(_assign_columns(table, estimator, options))
        rows = table.frame.select(*typed)
        _pass_lone_vector(rows, estimator)
        rows, dropped = _labelled(rows.persist(), estimator, options)
        if options.test:
            other = open_table(spark, options.test, reading, table.width)
            test = other.frame.select(*other.typed(kinds)[0])
            test, also_dropped = _labelled(test, estimator, options)
            train, dropped = rows, dropped + also_dropped
        else:
            # Cached, so that both sides see one draw.
            rows = rows.withColumn(_HELD_OUT, _is_held_out(rows, estimator)).persist()
            train, test = rows.where(~F.col(_HELD_OUT)), rows.where(_HELD_OUT)
        model = estimator.fit(train)
        _log.info("%s", model.fitReport)
        figures = measure(model, test, options.positive, is_split=not options.test)
        figures |= {"trainRows": model.fitReport.rows}
        if options.drop_null_labels:
            figures["droppedRows"] = dropped
        model.save(f"{folder}/model")
        write_json(spark, f"{folder}/metrics.json", figures)
    for name, value in figures.items():
        print(f"{name}: {value:.6g}" if isinstance(value, float) else f"{name}: {value}")
    print(f"execution: {model.fitReport.execution}\nmodel: {options.output.rstrip('/')}/model")


def _assign_columns(table: Table, estimator: Any, options: Namespace) -> dict[str, str | None]:
    """Tell the estimator its columns, and return all that are read, with any kind asked for."""
    if options.group and options.time and not options.test:
        raise InputError("Give --group or --time, not both; or split the rows and give --test.")
    roles = {"labelCol": options.label, "groupCol": options.group, "timeCol": options.time}
    for param in ("labelCol", "groupCol", "timeCol", "weightCol", "idCol"):
        name = roles.get(param) or estimator._value(estimator.getParam(param))
        roles[param] = table.names([name])[0] if name else None
    reserved = [name for name in roles.values() if name]
    chosen = options.features or estimator.getFeatureCols()
    if estimator.isSet("featuresCol"):
        chosen = chosen or [estimator.getFeaturesCol()]
    features = table.names(chosen or [n for n in table.named_columns if n not in reserved])
    excluded = table.names(options.exclude)
    if not (features := [name for name in features if name not in excluded]):
        raise InputError("No column is left to learn from.")
    estimator.setParams(featuresCol=None, featureCols=features, **roles)
    as_text = table.names(options.categories)
    as_text += [roles[role] for role in ("groupCol", "idCol") if roles[role] not in features]
    kinds: dict[str, str | None] = {
        n: "category" if n in as_text else None for n in features + reserved
    }
    if table.text and not isinstance(estimator, ClassifierParams):
        kinds[roles["labelCol"]] = "number"
    return kinds


def _pass_lone_vector(rows: DataFrame, estimator: Any) -> None:
    first, *others = estimator.getFeatureCols()
    if not others and kind_of(rows.schema[first]) == "vector":
        estimator.setParams(featuresCol=first, featureCols=None)


def _labelled(rows: DataFrame, estimator: Any, options: Namespace) -> tuple[DataFrame, int]:
    name = estimator.getLabelCol()
    unlabelled = column(name).isNull()
    if dict(rows.dtypes)[name] in ("double", "float"):
        unlabelled |= F.isnan(column(name))
    count = rows.where(unlabelled).count()
    if count and not options.drop_null_labels:
        raise InputError(
            f"Column '{name}' is null in {count:,} rows. Add --drop-null-labels to leave them out."
        )
    return rows.where(~unlabelled), count


def _is_held_out(rows: DataFrame, estimator: Any) -> Column:
    """By time, by group, by id or by position; never by content, which duplicates share."""
    if name := estimator.getTimeCol():
        time = column(name)
        if kind_of(rows.schema[name]) == "category" or rows.where(time.isNull()).head():
            raise InputError(f"--time {name} must be a number, date or timestamp in every row.")
        cut = rows.agg(F.percentile_approx(time, 1 - HELD_OUT_PERCENT / 100).alias("cut"))
        return time > cut.scalar()
    name = estimator.getGroupCol() or estimator.getIdCol()
    key = column(name) if name else F.monotonically_increasing_id()
    return F.pmod(F.xxhash64(key, F.lit(estimator.getSeed())), F.lit(100)) < HELD_OUT_PERCENT
