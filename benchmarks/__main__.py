"""Print the benchmarks as Markdown tables. Nothing else should run on the machine meanwhile."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any

from pyspark.ml.evaluation import BinaryClassificationEvaluator, RegressionEvaluator
from pyspark.sql import DataFrame, SparkSession

from benchmarks import data, memory
from benchmarks.boosting import compare_boosting
from benchmarks.cases import Case, cases
from benchmarks.deep import compare_deep
from benchmarks.first import compare_first_calls
from benchmarks.job import compare_job
from benchmarks.nonlinear import compare_nonlinear
from benchmarks.public_trees import compare_on_public_data
from benchmarks.report import header, move_rows, row, timed
from benchmarks.serving import time_serving
from benchmarks.sweep import sweep
from benchmarks.tuning import compare_tuning


def quality(model: Any, test: DataFrame) -> str:
    """Return a model's RMSE or area under the ROC curve on the test rows, as a table cell."""
    if model is None:
        return "(transfer floor)"
    scored = model.transform(test)
    if model.getLabelCol() == "value":
        return f"RMSE {RegressionEvaluator(labelCol='value').evaluate(scored):.5f}"
    score = "probability" if "probability" in scored.columns else "rawPrediction"
    evaluator = BinaryClassificationEvaluator(rawPredictionCol=score, numBins=0)
    return f"AUC {evaluator.evaluate(scored):.5f}"


def _short_fits(case: Case) -> list[Callable[[DataFrame], Any]]:
    """Return both sides' fit functions, cut to two rounds or trees for warming up."""
    names = "maxIter", "numTrees"
    pair = (
        e.copy({e.getParam(n): 2 for n in names if e.hasParam(n)}) for e in (case.ours, case.peer)
    )
    return [estimator.fit for estimator in pair]


def time_case(case: Case, train: DataFrame, test: DataFrame, repeats: int, scoring: bool) -> None:
    """Time our estimator and its peer alternately, and print their row."""
    fits = getattr(case.ours, case.method), case.peer.fit if case.peer else move_rows
    works = [partial(fit, train) for fit in fits]
    warm_up_rows = train.sample(0.02, seed=0) if case.is_long and not scoring else train
    models = [
        fit(warm_up_rows) for fit in (_short_fits(case) if warm_up_rows is not train else fits)
    ]
    if scoring:
        sinks = [m.transform(train).drop("features").write.format("noop") for m in models]
        works = [sink.mode("overwrite").save for sink in sinks]
        for work in works:
            work()
    timings, peaks = [], []
    for _ in range(1 if case.is_long and not scoring else repeats):
        memory.reset_peaks()
        ours, our_model = timed(works[0])
        peaks.append(memory.read_peaks())
        peer, peer_model = timed(works[1])
        timings.append((ours, peer))
        models = models if scoring else [our_model, peer_model]
    if case.method == "fitPath":
        models[0] = models[0][-1]
    ours, peer = map(median, zip(*timings, strict=True))
    report, peak = models[0].fitReport, memory.Peaks(*map(max, zip(*peaks, strict=True)))
    row(
        case.name,
        case.data.name,
        f"{ours:.2f}",
        f"{peer:.2f}",
        f"{peer / ours:.1f}x" if case.peer else f"{ours / peer:.2f} floors",
        *(quality(model, test) for model in models),
        f"{report.execution}, {report.solver}, {report.passes}",
        f"{peak.driver} / {peak.worker} / {peak.jvm}",
    )


def compare(spark: SparkSession, chosen: list[Case], repeats: int, scoring: bool) -> None:
    """Print the main table, generating each data set once for all its cases."""
    times = "Work", "Data", "Ours, s", "Peer, s", "Speed-up", "Ours, held out", "Peer, held out"
    header(*times, "Execution, solver, passes", "Peak MB: driver / worker / JVM")
    for source, group in groupby(chosen, lambda case: case.data):
        train = data.frame(spark, source.draw, source.rows, seed=1).cache()
        test = data.frame(spark, source.draw, max(source.rows // 10, 10_000), seed=2).cache()
        train.count()
        for case in group:
            # A new JVM needs more warming up than the one fit that every case gets.
            if case is chosen[0] and not case.is_long:
                for estimator in 2 * [case.ours, case.peer or case.ours]:
                    estimator.fit(train)
            time_case(case, train, test, repeats, scoring)
        spark.catalog.clearCache()


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("cases", nargs="*", help="names of rows; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--transform", action="store_true", help="time scoring, not fitting")
    parser.add_argument("--public", action="store_true", help="forests on the named data sets")
    parser.add_argument("--boosting", action="store_true", help="boosting on checked samples")
    parser.add_argument("--nonlinear", action="store_true", help="kNN, perceptrons, kernels")
    parser.add_argument("--first", action="store_true", help="the first calls of a new process")
    parser.add_argument("--sweep", action="store_true", help="the named shapes and estimators")
    parser.add_argument("--tuning", action="store_true", help="cross-validation and evaluators")
    parser.add_argument("--serving", action="store_true", help="one row without Spark")
    parser.add_argument("--job", action="store_true", help="the train job on 2M rows")
    parser.add_argument(
        "--deep", action="store_true", help="a convolutional network on Fashion-MNIST"
    )
    options = parser.parse_args()
    if options.job:
        return compare_job(options.cases)
    os.environ.setdefault("SPARK_CONF_DIR", str(Path(__file__).parents[1] / "conf"))
    settings = {"spark.driver.memory": "10g", "spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    if options.boosting:
        return compare_boosting(spark, options.cases)
    if options.sweep:
        return sweep(spark, options.cases)
    if options.first:
        return compare_first_calls(spark, options.cases)
    if options.tuning:
        return compare_tuning(spark, options.cases, options.repeats)
    if options.serving:
        return time_serving(spark)
    if options.deep:
        return compare_deep(spark)
    if options.nonlinear:
        return compare_nonlinear(spark, options.cases)
    if options.public:
        return compare_on_public_data(spark, options.cases)
    known = {case.name: case for case in cases()}
    if unknown := set(options.cases) - set(known):
        parser.error(f"unknown {sorted(unknown)}; choose from {list(known)}")
    chosen = [case for name, case in known.items() if name in (options.cases or known)]
    chosen = [case for case in chosen if case.peer or not options.transform]
    compare(spark, chosen, options.repeats, options.transform)


main()
