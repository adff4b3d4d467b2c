"""This module defines the input of every metric: labels beside a model's outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkml_course.core.scoring import Decision
from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import Categorical
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array

NO_ROWS_MESSAGE = "There are no rows with weight to measure on."


@dataclass(frozen=True)
class PredictionBatch:
    """A prediction batch holds the labels, weights and model outputs of some rows."""

    label: Any  # a `Categorical` of classes, or an array shaped (rows, outputs)
    w: Array  # the weights, shaped (rows,)
    prediction: Any  # in the same form as `label`
    raw: Array | None = None  # a classifier's rawPrediction, shaped (rows, classes)
    probability: Array | None = None  # shaped (rows, classes)

    def __post_init__(self) -> None:
        if not ((self.w >= 0) & (self.w < np.inf)).all():
            raise InputError("A weight is negative, null or infinite.")

    @classmethod
    def of(
        cls,
        state: State,
        raw: Array,
        label: Any,
        w: Array,
        classes: tuple[Any, ...],
        decision: Decision,
    ) -> PredictionBatch:
        """Return the batch for a fitted state's raw scores. A regressor has no `classes`."""
        if not classes:
            return cls(label, w, raw)
        probability = state.probability(raw) if state.has_probability else None
        chosen = Categorical(decision.choose(raw, probability), pa.array(classes))
        return cls(label, w, chosen, state.raw_prediction(raw), probability)
