"""A classifier's classes: their order, their numbers and their weights."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_course.data.columns.raw import Categorical, RawBlock
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array


def find_classes(data_stats: DataStatistics) -> tuple[Any, ...]:
    target = data_stats.schema.target
    assert isinstance(data_stats.label, Counter)
    seen = sorted(data_stats.label)
    if target.kind == "number" and max(map(abs, seen)) >= 2**53:
        raise InputError(
            f"Label column '{target.name}' holds numbers too large for a double to tell apart. "
            "Cast it to string."
        )
    if not target.declared_classes:
        return tuple(seen)
    declared = tuple(map(float, range(target.declared_classes)))
    if strays := sorted(set(seen) - set(declared)):
        raise InputError(
            f"Label column '{target.name}' holds {strays[0]}, but its metadata declares only "
            f"the classes 0 to {len(declared) - 1}."
        )
    return declared


def class_totals(data_stats: DataStatistics, classes: Sequence[Any]) -> Array:
    assert isinstance(data_stats.label, Counter)
    return np.array([data_stats.label[label] for label in classes], float)


def class_numbers(classes: Sequence[Any], block: RawBlock) -> Array:
    """Each row's place in `classes`. Only rows of no weight can be outside, and they get zero."""
    label = block.label
    assert isinstance(label, Categorical)
    places = pc.index_in(label.levels, pa.array(classes, label.levels.type))
    return label.spread(places.fill_null(0).to_numpy(), 0)


def labels_of(classes: Sequence[Any], block: RawBlock) -> Array:
    """Class numbers, or a regression's rows x outputs."""
    return class_numbers(classes, block) if isinstance(block.label, Categorical) else block.label


def weigh_classes(
    training: TrainingData, classes: Sequence[Any], weights: str | Sequence[Any] | None
) -> TrainingData:
    """`weights` is "balanced", one number for each class, or (class, number) pairs."""
    if weights is None:
        return training
    if isinstance(weights, str):
        totals = class_totals(training.data_stats, classes)
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        # The last bits of the totals depend on the partitions, and trees must not.
        fractions, exponents = np.frexp(factors)
        factors = np.ldexp(fractions.astype(np.float32).astype(float), exponents)
    elif isinstance(weights[0], Sequence):
        named = {pair[0]: pair[1] for pair in weights}
        if strays := [label for label in named if label not in classes]:
            raise InputError(f"classWeight names {strays[0]!r}; the classes are {list(classes)}.")
        factors = np.array([named.get(label, 1.0) for label in classes])
    elif len(weights) != len(classes):
        raise InputError(f"classWeight has {len(weights)} values for the classes {list(classes)}.")
    else:
        factors = np.array(weights)
    return training.reweighted(partial(_weighed, classes, factors))


def _weighed(classes: Sequence[Any], factors: Array, block: RawBlock) -> RawBlock:
    return replace(block, w=block.w * factors[class_numbers(classes, block)])
