"""This module finds a classifier's classes, numbers them and applies class weights."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import Categorical, RawBlock
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array


def find_classes(data_stats: DataStatistics) -> tuple[Any, ...]:
    """Return the classes that the label's metadata declares, or else the sorted labels seen."""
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
    if unknown := sorted(set(seen) - set(declared)):
        raise InputError(
            f"Label column '{target.name}' holds {unknown[0]}, but its metadata declares only "
            f"the classes 0 to {len(declared) - 1}."
        )
    return declared


def class_totals(data_stats: DataStatistics, classes: Sequence[Any]) -> Array:
    """Return the total weight of the rows in each class, shaped (classes,). It takes no pass."""
    assert isinstance(data_stats.label, Counter)
    return np.array([data_stats.label[label] for label in classes], float)


def class_numbers(classes: Sequence[Any], block: RawBlock) -> Array:
    """Return the index in `classes` of each row's label, shaped (rows,).

    Only rows of zero weight can have another label, and they get index zero.
    """
    assert isinstance(block.label, Categorical)
    return block.label.indices_in(classes, default=0)


def encode_labels(classes: Sequence[Any], block: RawBlock) -> Array:
    """Return class numbers shaped (rows,), or a regression's labels shaped (rows, outputs)."""
    return class_numbers(classes, block) if isinstance(block.label, Categorical) else block.label


def apply_class_weights(
    training: TrainingData, classes: Sequence[Any], weights: str | Sequence[Any] | None
) -> TrainingData:
    """Return the data with each row's weight multiplied by its class's, which takes one pass.

    `weights` is "balanced", one number for each class, (class, number) pairs, or None for no
    change.
    """
    if weights is None:
        return training
    if isinstance(weights, str):
        totals = class_totals(training.data_stats, classes)
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        # The last bits of the totals depend on the partitions, and trees must not.
        fractions, exponents = np.frexp(factors)
        factors = np.ldexp(fractions.astype(np.float32).astype(float), exponents)
    elif isinstance(weights[0], Sequence):
        by_label = {pair[0]: pair[1] for pair in weights}
        if unknown := [label for label in by_label if label not in classes]:
            raise InputError(f"classWeight names {unknown[0]!r}; the classes are {list(classes)}.")
        factors = np.array([by_label.get(label, 1.0) for label in classes])
    elif len(weights) != len(classes):
        raise InputError(f"classWeight has {len(weights)} values for the classes {list(classes)}.")
    else:
        factors = np.array(weights)
    return training.reweighted(partial(_scale_weights, classes, factors))


def _scale_weights(classes: Sequence[Any], factors: Array, block: RawBlock) -> RawBlock:
    return replace(block, w=block.w * factors[class_numbers(classes, block)])
