"""This module computes learning curves: a metric against the number of training rows.

It is one cross-validated search, which fits the estimator once for each fold and fraction.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from sparkml_course.engine.frames.columns import check_frame
from sparkml_course.errors import InputError
from sparkml_course.tuning import CrossValidator
from sparkml_course.tuning.validators import score_settings


def learning_curve(
    estimator: Any,
    dataset: DataFrame,
    fractions: Sequence[float] = (0.1, 0.2, 0.4, 0.7, 1.0),
    **validation: Any,
) -> pd.DataFrame:
    """Cross-validate an estimator on growing fractions of each fold's training rows.

    `estimator` is an estimator or a pipeline, and `dataset` holds its labelled rows. Each of the
    `fractions` lies in (0, 1]. Other keyword arguments are Params of `CrossValidator`, such as
    `evaluator`, `numFolds` and `groupCol`.

    The result is a pandas table with a row for each fraction. Three columns are means over folds:
    `rows` is the number of training rows, `training` the metric on those rows, and `heldOut` the
    metric on the held-out rows. `standardError` is the standard error of `heldOut`.
    """
    if not (len(fractions) and all(0 < share <= 1 for share in fractions)):
        raise InputError("fractions must hold numbers in (0, 1].")
    check_frame(dataset)
    validator = CrossValidator(estimator=estimator, **validation)
    splits = score_settings(validator, dataset, list(fractions)).by_split
    scores = [(s.training_rows, s.training_scores[0], s.held_out[0]) for s in splits]
    table = np.reshape(scores, (len(fractions), -1, 3))  # fractions x folds x 3
    index = pd.Index(fractions, name="fraction")
    curve = pd.DataFrame(table.mean(axis=1), index, ["rows", "training", "heldOut"])
    return curve.assign(standardError=table[..., 2].std(axis=1, ddof=1) / np.sqrt(table.shape[1]))
