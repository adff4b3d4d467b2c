"""This benchmark times every estimator's interfaces on every shape of input, beside MLlib."""

import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from timeit import repeat
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks import competitors
from benchmarks.report import header, move_rows, row, timed
from benchmarks.shapes import SHAPES, Shape
from sparkml_course import serving
from sparkml_course.engine.runtime.deadline import OutOfTime, time_limit
from sparkml_course.errors import InputError

MAX_SECONDS = 20.0
PEER_PATIENCE = 2.0  # a peer that has taken so many times as long as we did is stopped
_SHORT_SECONDS = 1.0
_TEST_ROWS = 2000
_QUADRATIC = "KNN"  # scores the test rows alone


@contextmanager
def _training_rows(spark: SparkSession, shape: Shape) -> Iterator[DataFrame]:
    rows = shape.frame(spark, shape.rows, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        if shape.is_cached:
            rows.cache().count()
        else:
            rows.write.parquet(f"{folder}/rows")
        yield rows if shape.is_cached else spark.read.parquet(f"{folder}/rows")
    spark.catalog.clearCache()


def _limited(spark: SparkSession, seconds: float, work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds (infinite if stopped) and the result. Short work takes the best of two."""
    cached = set(spark.sparkContext._jsc.getPersistentRDDs())
    try:
        with time_limit(spark, seconds):
            first, result = timed(work)
    except OutOfTime:
        time.sleep(0.5)  # for its tasks to end
        for number, left in spark.sparkContext._jsc.getPersistentRDDs().items():
            if number not in cached:
                left.unpersist()
        return float("inf"), None
    return min(first, timed(work)[0]) if first < _SHORT_SECONDS else first, result


def _score_all(model: Any, rows: DataFrame) -> None:
    scored = model.transform(rows)
    outputs = {"rawPrediction", "probability", "prediction"}.intersection(scored.columns)
    scored.select(*outputs).write.format("noop").mode("overwrite").save()


def _quality(model: Any, test: DataFrame, is_class: bool) -> str:
    """Return the accuracy, or the RMSE."""
    term = "avg(int(prediction = label))" if is_class else "sqrt(avg(pow(prediction - value, 2)))"
    return f"{model.transform(test).agg(F.expr(term)).first()[0]:.3f}"


def _microseconds(call: Callable[[], Any]) -> str:
    return f"{min(repeat(call, number=3, repeat=5)) / 3e-6:,.0f}"


def _format_seconds(seconds: float, limit: float) -> str:
    return f">{limit:.0f}" if seconds == float("inf") else f"{seconds:.{1 + (seconds < 1)}f}"


def _interfaces(name: str, shape: Shape, train: DataFrame, test: DataFrame) -> dict[str, list[str]]:
    """Return our measurement and then the peer's, for each interface."""
    spark, cells = train.sparkSession, defaultdict(list)
    limits = dict.fromkeys(["fit", "transform"], MAX_SECONDS)
    one = test.first()
    for estimator in filter(None, (competitors.ours(name, shape), competitors.mllib(name, shape))):

        def measure(interface: str, work: Callable[[], Any]) -> Any:
            seconds, result = _limited(spark, limits[interface], work)
            cells[interface].append(_format_seconds(seconds, limits[interface]))
            limits[interface] = min(MAX_SECONDS, round(PEER_PATIENCE * min(seconds, 99) + 2))
            return result

        try:
            model = measure("fit", partial(estimator.fit, train))
        except InputError as refusal:
            print(refusal, file=sys.stderr)
            return {"fit": ["refused"]}
        if model is None:
            continue
        cells["quality"].append(
            _quality(model, test, hasattr(competitors.ESTIMATORS[name], "thresholds"))
        )
        measure("transform", partial(_score_all, model, test if _QUADRATIC in name else train))
        is_ours, value = hasattr(model, "fitReport"), one.asDict() if shape.is_raw else one.features
        if hasattr(model, "predict"):
            cells["predict"].append(_microseconds(partial(model.predict, value)))
        if shape in (SHAPES["small"], SHAPES["sparse"]):
            with tempfile.TemporaryDirectory() as folder:
                cells["save"].append(f"{timed(partial(model.save, f'{folder}/m'))[0]:.2f}")
                cells["load"].append(f"{timed(partial(type(model).load, f'{folder}/m'))[0]:.2f}")
                if is_ours:
                    served = serving.load(f"{folder}/m")
                    cells["serve"].append(_microseconds(partial(served.predict, value)))
    return cells


def sweep(spark: SparkSession, words: Sequence[str]) -> None:
    """Print a table for each interface. `words` name shapes and estimators, by default all."""
    if unknown := set(words) - {*SHAPES, *competitors.ESTIMATORS}:
        sys.exit(f"unknown {sorted(unknown)}; choose from {[*SHAPES, *competitors.ESTIMATORS]}")
    warnings.simplefilter("ignore")
    shapes, names = (
        [n for n in known if n in words] or list(known)
        for known in (SHAPES, competitors.ESTIMATORS)
    )
    _warm_up(spark, names)
    tables: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for shape_name in shapes:
        shape = SHAPES[shape_name]
        with _training_rows(spark, shape) as train:
            test = shape.frame(spark, _TEST_ROWS, seed=2).cache()
            floor = min(timed(partial(move_rows, train))[0] for _ in range(2))
            tables["fit"]["(transfer floor)"][shape_name] = _format_seconds(floor, 0)
            for name in names:
                cells = {k: " / ".join(v) for k, v in _interfaces(name, shape, train, test).items()}
                print(shape_name, name, cells, f"floor {floor:.2f}", file=sys.stderr, flush=True)
                for interface, cell in cells.items():
                    tables[interface][name][shape_name] = cell
    for interface, table in tables.items():
        columns = [shape for shape in shapes if any(shape in cells for cells in table.values())]
        print()
        header(interface, *columns)
        for name, cells in table.items():
            row(name, *(cells.get(shape, "") for shape in columns))


def _warm_up(spark: SparkSession, names: Sequence[str]) -> None:
    """Run both sides once, so that neither pays for the JVM's compiling or for new workers."""
    shape = Shape(20_000, 5)
    with _training_rows(spark, shape) as rows:
        for name in names:
            if peer := competitors.mllib(name, shape):
                for estimator in competitors.ours(name, shape).setExecution("jobs"), peer:
                    brief = {estimator.maxIter: 2} if estimator.hasParam("maxIter") else {}
                    _score_all(estimator.fit(rows, brief), rows)
