"""A run of rows' labels beside what a model made of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkml_course.core.scoring import Decision
from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import Categorical
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class Predicted:
    label: Any  # Coded classes, or rows x outputs
    w: Array
    prediction: Any  # likewise
    raw: Array | None = None
    probability: Array | None = None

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
    ) -> Predicted:
        if not classes:
            return cls(label, w, raw)
        probability = state.probability(raw) if state.has_probability else None
        chosen = Categorical(decision.choose(raw, probability), pa.array(classes))
        return cls(label, w, chosen, state.raw_prediction(raw), probability)
