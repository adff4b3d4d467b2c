"""A model's held-out figures, under MLlib's names."""

from typing import Any

import numpy as np
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine.columns import column
from sparkml_course.errors import InputError
from sparkml_course.numerics.metrics import Confusion

_LEAST_PROBABILITY = 1e-15  # as in MLlib's logLoss


def positive_class(classes: list[Any], typed: str | None) -> int:
    if typed is None:
        return 1
    for place, label in enumerate(classes):
        spellings = {str(label), str(label).lower() if isinstance(label, bool) else ""}
        if isinstance(label, float):
            spellings |= {f"{label:.15g}", f"{label:+.15g}"}
        if typed in spellings and len(classes) == 2:
            return place
    raise InputError(f"--positive {typed} is not one of two classes: they are {classes[:20]}.")


def measure(model: Any, test: DataFrame, positive: str | None, is_split: bool) -> dict[str, Any]:
    """A class that training lacks is an error in a test file, but only a miss after a split."""
    outputs = {"predictionCol": "__prediction"}
    if is_classifier := hasattr(model, "classes"):
        outputs |= {"rawPredictionCol": "__raw", "probabilityCol": "__probability"}
    scored = model.copy().setParams(**outputs).transform(test)
    weight = column(model.getWeightCol()) if model.getWeightCol() else F.lit(1)
    scored = scored.select(
        column(model.getLabelCol()).alias("label"),
        weight.cast("double").alias("weight"),
        *(F.col(name).alias(name[2:]) for name in outputs.values() if name in scored.columns),
    ).persist()
    try:
        faulty = F.count_if(~F.coalesce(F.col("weight").between(0, 1e308), F.lit(False)))
        rows, weights, faults = scored.agg(F.count("*"), F.sum("weight"), faulty).first()
        if faults:
            raise InputError(f"{faults:,} test rows have a negative, null or infinite weight.")
        if not weights:
            raise InputError("No rows are held out to measure on. Give more rows, or --test.")
        if is_classifier:
            return _classification(scored, model.classes, positive, is_split) | {"testRows": rows}
        return _regression(scored) | {"testRows": rows}
    finally:
        scored.unpersist()


def _place(labels: Column, classes: list[Any]) -> Column:
    """Labels outside `classes` get the place after the last."""
    labels = labels.cast("double") if isinstance(classes[0], float) else labels
    place = F.array_position(F.lit(classes), labels).cast("int")
    return F.when(place > 0, place - 1).otherwise(len(classes))


def _classification(
    scored: DataFrame, classes: list[Any], positive: str | None, is_split: bool
) -> dict[str, Any]:
    truth, guess = _place(F.col("label"), classes), _place(F.col("prediction"), classes)
    surprise = F.lit(0)
    if "probability" in scored.columns:
        likelihood = F.get(vector_to_array(F.col("probability")), truth)
        surprise = -F.log(F.greatest(likelihood, F.lit(_LEAST_PROBABILITY)))
    sums = F.sum("weight"), F.sum(surprise * F.col("weight")), F.first("label")
    weights, loss = np.zeros((len(classes) + 1,) * 2), 0.0
    for true, guessed, weight, lost, label in scored.groupBy(truth, guess).agg(*sums).collect():
        if true == len(classes) and not is_split:
            raise InputError(f"The test label {label!r} is none of the classes {classes[:20]}.")
        weights[true, guessed], loss = weight, loss + lost
    confusion = Confusion(weights)
    figures: dict[str, Any] = {
        "accuracy": confusion.accuracy,
        "f1": confusion.weighted(confusion.f_measure()),
        "weightedPrecision": confusion.weighted(confusion.precision),
        "weightedRecall": confusion.weighted(confusion.recall),
    }
    if "probability" in scored.columns:
        figures["logLoss"] = loss / weights.sum()
    place = positive_class(classes, positive)
    if len(classes) == 2 and weights[:2].sum(axis=1).all():
        score = vector_to_array(F.col("raw"))[place].alias("rawPrediction")
        ranked = scored.select(score, (truth == place).cast("double").alias("label"), "weight")
        evaluator = BinaryClassificationEvaluator(weightCol="weight", numBins=0)
        for name in ("areaUnderROC", "areaUnderPR"):
            figures[name] = evaluator.evaluate(ranked, {evaluator.metricName: name})
        figures["positiveLabel"] = classes[place]
    return figures


def _regression(scored: DataFrame) -> dict[str, Any]:
    """Several outputs are pooled, each about its own mean."""
    label, guess = F.col("label"), F.col("prediction")
    if dict(scored.dtypes)["prediction"] == "double":
        label, guess = F.array(label), F.array(guess)
    pairs = F.arrays_zip(label.cast("array<double>").alias("y"), guess.alias("guess"))
    cells = scored.select("weight", F.posexplode(pairs).alias("output", "pair"))
    y, weight = F.col("pair.y"), F.col("weight")
    error = y - F.col("pair.guess")
    means = cells.groupBy("output").agg((F.sum(weight * y) / F.sum(weight)).alias("mean"))
    terms = error * error, F.abs(error), (y - F.col("mean")) ** 2
    averages = (F.sum(weight * term) / F.sum(weight) for term in terms)
    mse, mae, variance = cells.join(F.broadcast(means), "output").agg(*averages).collect()[0]
    figures = {"rmse": mse**0.5, "mse": mse, "mae": mae}
    return figures | {"r2": 1 - mse / variance} if variance else figures
