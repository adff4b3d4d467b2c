"""A model's held-out figures, under MLlib's names."""

from typing import Any

from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine import measures
from sparkml_course.engine.columns import column
from sparkml_course.errors import InputError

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
    weight = measures.weight_of(model.getWeightCol())
    scored = scored.select(
        column(model.getLabelCol()).alias("label"),
        weight.alias("weight"),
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


def _classification(
    scored: DataFrame, classes: list[Any], positive: str | None, is_split: bool
) -> dict[str, Any]:
    label, weight = F.col("label"), F.col("weight")
    truth = measures.class_place(label, classes)
    confusion = measures.confusion(scored, label, F.col("prediction"), weight, classes)
    weights = confusion.weights
    if weights[-1].any() and not is_split:
        stray = scored.where(truth == len(classes)).take(1)[0].label
        raise InputError(f"The test label {stray!r} is none of the classes {classes[:20]}.")
    figures: dict[str, Any] = {
        "accuracy": confusion.accuracy,
        "f1": confusion.weighted(confusion.f_measure()),
        "weightedPrecision": confusion.weighted(confusion.precision),
        "weightedRecall": confusion.weighted(confusion.recall),
    }
    if "probability" in scored.columns:
        likelihood = F.get(vector_to_array(F.col("probability")), truth)
        surprise = -F.log(F.greatest(likelihood, F.lit(_LEAST_PROBABILITY)))
        figures["logLoss"] = scored.agg(F.sum(weight * surprise) / F.sum(weight)).collect()[0][0]
    place = positive_class(classes, positive)
    if len(classes) == 2 and weights[:2].sum(axis=1).all():
        # A class's own score need not rank the rows, as a Bayes classifier's does not.
        raw = vector_to_array(F.col("raw"))
        score = (raw[place] - raw[1 - place]).alias("rawPrediction")
        ranked = scored.select(score, (truth == place).cast("double").alias("label"), "weight")
        evaluator = BinaryClassificationEvaluator(weightCol="weight", numBins=0)
        for name in ("areaUnderROC", "areaUnderPR"):
            figures[name] = evaluator.evaluate(ranked, {evaluator.metricName: name})
        figures["positiveLabel"] = classes[place]
    return figures


def _regression(scored: DataFrame) -> dict[str, Any]:
    errors = measures.errors(scored, *map(F.col, ("label", "prediction", "weight")))
    figures = {"rmse": errors.squared**0.5, "mse": errors.squared, "mae": errors.absolute}
    return (
        figures | {"r2": 1 - errors.squared / errors.label_variance}
        if errors.label_variance
        else figures
    )
