"""Do what the train job does, as an MLlib user would write it, but without a report."""

import json
import sys
from pathlib import Path

from pyspark.ml import Pipeline, evaluation, feature
from pyspark.ml.classification import LogisticRegression
from pyspark.sql import SparkSession

form, source, output = sys.argv[1:]
rows = (
    SparkSession.builder.getOrCreate()
    .read.load(source, form, header=True, inferSchema=True)
    .cache()
)
texts = [name for name, kind in rows.dtypes if kind == "string" and name != "late"]
numbers = [name for name, kind in rows.dtypes if kind != "string"]
indexed, coded = ([f"{name}_{role}" for name in texts] for role in ("index", "code"))
stages = [
    feature.StringIndexer(inputCols=[*texts, "late"], outputCols=[*indexed, "label"]),
    feature.OneHotEncoder(inputCols=indexed, outputCols=coded),
    feature.VectorAssembler(inputCols=numbers + coded, outputCol="features"),
    LogisticRegression(regParam=1e-4),
]
train, test = rows.randomSplit([0.8, 0.2], seed=0)
model = Pipeline(stages=stages).fit(train)
model.save(f"{output}/model")
scored = model.transform(test).select("label", "prediction", "rawPrediction", "probability").cache()
metrics = {"areaUnderROC": evaluation.BinaryClassificationEvaluator().evaluate(scored)}
for name in "accuracy", "logLoss":
    metrics[name] = evaluation.MulticlassClassificationEvaluator(metricName=name).evaluate(scored)
Path(output, "metrics.json").write_text(json.dumps(metrics))
