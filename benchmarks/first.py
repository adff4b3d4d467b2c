"""This benchmark times the first fit and transform of a new process, on 1,000 rows."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial

from pyspark.sql import SparkSession

from benchmarks import competitors
from benchmarks.report import header, row, timed
from benchmarks.shapes import SHAPES

_SHAPE = SHAPES["small"]
_NAMES = "LogisticRegression", "LinearRegression", "NaiveBayes", "DecisionTreeClassifier"


def compare_first_calls(spark: SparkSession, names: Sequence[str]) -> None:
    header("Estimator", "Our fit, s", "MLlib's", "Our transform, s", "MLlib's")
    with tempfile.TemporaryDirectory() as folder:
        _SHAPE.frame(spark, _SHAPE.rows, seed=1).write.parquet(f"{folder}/rows")
        for name in names or (*_NAMES, "GBTClassifier"):
            command = [sys.executable, "-m", __name__, f"{folder}/rows", name]
            outputs = (
                subprocess.check_output([*command, side], text=True, timeout=300).split()
                for side in ("ours", "mllib")
            )
            row(name, *(cell for pair in zip(*outputs, strict=True) for cell in pair))


if __name__ == "__main__":
    path, name, side = sys.argv[1:]
    builder = SparkSession.builder.master("local[2]").config("spark.ui.showConsoleProgress", False)
    rows = builder.getOrCreate().read.parquet(path)
    fitting, model = timed(partial(getattr(competitors, side)(name, _SHAPE).fit, rows))
    scoring, _ = timed(lambda: model.transform(rows).select("prediction").collect())
    print(f"{fitting:.1f} {scoring:.1f}")
