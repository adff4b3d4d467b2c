"""This package computes every metric, from totals that merge across shards. It has no Spark.

A metric object turns a shard's predictions into totals, on an executor. The totals merge with `+`,
and the same object computes the metrics from them on the driver. Evaluators, summaries, tuning and
permutation importance all go this way.

- `predictions.py`: `PredictionBatch`, the labels and predictions that a metric reads.
- `classification.py`: `ClassificationMetric`, with its totals and its list of names.
- `regression.py`: `RegressionMetric`, likewise.
- `confusion_matrix.py`: accuracy, precision, recall and F-measure.
- `ranking.py`: the ROC and precision-recall curves, and the areas under them.
- `held_out.py`: the evaluation of fitted models on staged rows, without a DataFrame.
"""
