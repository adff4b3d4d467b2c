"""Write the fixtures of the saved format that the `sparkml_course` on the path has.

Fixtures that exist are left alone: they stand for what a release saved.
"""

import json
import sys
from pathlib import Path

import numpy as np
from pyspark.ml import Pipeline
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_course import classification, regression
from sparkml_course.format.codec import FORMAT_VERSION

SCHEMA = "row long, x double, kind string, day string, at string"
TIMES = {"featureCols": ["x", "day", "at"]}
ESTIMATORS = {
    "dates-linear": regression.LinearRegression(**TIMES, regParam=0.01),
    "dates-boosting": regression.GBTRegressor(**TIMES, maxIter=5),
    "dates-kernel": regression.KernelRidge(**TIMES, numComponents=20),
    "dates-naive-bayes": classification.NaiveBayes(**TIMES, labelCol="band"),
    "dates-lda": classification.LinearDiscriminantAnalysis(**TIMES, labelCol="band"),
    "indexed": regression.DecisionTreeRegressor(),
    "outliers": regression.MultilayerPerceptronRegressor(featureCols=["x"], hiddenLayers=[3]),
}


def rows_of(count, days, seed):
    """`day` spans so many days, and `at` a sixth of that, which is less than a year in training."""
    rng = np.random.default_rng(seed)
    offsets = rng.integers(days, size=count)
    dates = np.datetime64("2020-01-01") + offsets
    times = np.datetime64("2023-01-01T00:30:00") + offsets // 6 * 86_400 + 3600 * (offsets % 8 + 8)
    columns = rng.normal(size=count).round(2).tolist(), rng.choice(list("abc"), count).tolist()
    return [
        [i, *row] for i, row in enumerate(zip(*columns, *map(as_text, (dates, times)), strict=True))
    ]


def as_text(times):
    return [text.replace("T", " ") for text in np.datetime_as_string(times).tolist()]


def typed(spark, rows):
    frame = spark.createDataFrame(rows, SCHEMA).coalesce(1)
    return frame.withColumns({"day": F.to_date("day"), "at": F.to_timestamp("at")})


def write(spark, name, folder):
    train = typed(spark, rows_of(200, 1461, 0))
    label = F.col("x") + F.unix_date("day") / 200 - 95 + (F.col("kind") == "a").cast("int")
    train = train.withColumns({"label": label, "band": F.signum(F.round(label / 3))})
    if name == "outliers":  # narrow beside a sentinel, so that the scored rows lie in its tails
        train = train.withColumn("x", F.when(F.col("row") > 0, F.col("x") / 10).otherwise(999))
    indexer = StringIndexer(inputCol="kind", outputCol="index")
    before = [indexer, VectorAssembler(inputCols=["x", "index"], outputCol="features")]
    estimator = (
        Pipeline(stages=[*before, ESTIMATORS[name]]) if name == "indexed" else ESTIMATORS[name]
    )
    model, rows = estimator.fit(train), rows_of(12, 4000, 1)  # some lie far beyond training
    output = "rawPrediction" if hasattr(model, "classes") else "prediction"
    scores = [
        np.array(row[output]).tolist() for row in model.transform(typed(spark, rows)).collect()
    ]
    model.save(str(folder / "model"))
    for path in [*folder.rglob(".*.crc"), *folder.rglob("_SUCCESS")]:
        path.unlink()
    (folder / "expected.json").write_text(
        json.dumps({"schema": SCHEMA, "rows": rows, "scores": scores})
    )


if __name__ == "__main__":
    builder = SparkSession.builder.master("local[1]").config("spark.driver.host", "127.0.0.1")
    session = builder.config("spark.sql.session.timeZone", "America/New_York").getOrCreate()
    for wanted in sys.argv[1:] or ESTIMATORS:
        target = Path(__file__).resolve().parent / f"format-{FORMAT_VERSION}" / wanted
        if not target.exists():
            write(session, wanted, target)
