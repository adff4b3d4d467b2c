"""Scores against the number of training rows."""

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
    """Cross-validate on growing shares of each fold's training rows.

    `validation` are Params of `CrossValidator`, such as `evaluator`, `numFolds` and `groupCol`.
    """
    if not (len(fractions) and all(0 < share <= 1 for share in fractions)):
        raise InputError("fractions must hold numbers in (0, 1].")
    check_frame(dataset)
    validator = CrossValidator(estimator=estimator, **validation)
    found = score_settings(validator, dataset, list(fractions)).by_split
    table = np.reshape(
        [(s.training_rows, s.trained[0], s.held_out[0]) for s in found], (len(fractions), -1, 3)
    )
    curve = pd.DataFrame(
        table.mean(axis=1), pd.Index(fractions, name="fraction"), ["rows", "training", "heldOut"]
    )
    return curve.assign(standardError=table[..., 2].std(axis=1, ddof=1) / np.sqrt(table.shape[1]))
