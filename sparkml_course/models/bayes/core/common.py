"""This module holds what naive Bayes and the discriminants share, such as the classes' priors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparkml_course.core.state import ABSENT_CLASS_SCORE, State
from sparkml_course.data.columns.raw import Categorical, RawBlock
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import SINGLE_ROUNDING, ColumnMoments, is_rounding_error
from sparkml_course.optim.losses import softmax

_FRACTIONS_BELOW = 2.0**23  # from here on, single precision holds whole numbers only


class BayesState(State):
    """A Bayes state's raw scores are log posteriors, up to a constant in each row."""

    has_probability = True

    def probability(self, raw: Array) -> Array:
        return softmax(raw)


def rows_by_class(block: RawBlock) -> Iterator[tuple[Any, Array]]:
    """Yield each label of the block, with the indices of its rows that have weight."""
    label = block.label
    assert isinstance(label, Categorical)
    codes = np.where(block.w > 0, label.codes, -1).astype(np.int16)  # sorts in linear time
    order = np.argsort(codes, kind="stable")
    edges = np.searchsorted(codes[order], np.arange(len(label.levels) + 1))
    for value, start, end in zip(label.levels.to_pylist(), edges, edges[1:], strict=False):
        if start < end:
            yield value, order[start:end]


def rounded_constants(
    cleaned: ColumnMoments, gathered: ColumnMoments, old: ColumnMoments | None
) -> Array:
    """Return the columns whose only spread is rounding error, in the new rows and the `old`.

    Both `cleaned` and `gathered` describe the new rows. The first comes from the data statistics,
    which have had rounding error removed; the second still holds it.
    """
    is_constant = cleaned.variance == 0
    if old is not None:
        gathered, size = gathered + old, np.abs(old.mean)
        is_single = (size % 1 != 0) & (size < _FRACTIONS_BELOW)
        is_single &= is_rounding_error(np.sqrt(gathered.variance), size, SINGLE_ROUNDING)
        is_constant = gathered.is_constant | (is_constant & old.is_constant & is_single)
    return np.flatnonzero(is_constant & (gathered.squares > 0))


def log_priors(weights: Array, given: Sequence[float] | None, smoothing: float = 0.0) -> Array:
    """Return each class's log prior, from `given` or else from its smoothed total weight.

    A class without rows gets `ABSENT_CLASS_SCORE`.
    """
    if given is not None and len(given) != len(weights):
        raise InputError(f"priors has {len(given)} values for {len(weights)} classes.")
    priors = (weights + smoothing if given is None else np.array(given)) * (weights > 0)
    if not priors.any():
        raise InputError("priors gives nothing to any class that has rows.")
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(priors / priors.sum()), ABSENT_CLASS_SCORE)


def excluding_absent(raw: Array, log_prior: Array) -> Array:
    """Put the classes without a prior last in `raw`, however unlikely the other classes are."""
    absent = log_prior <= ABSENT_CLASS_SCORE
    if absent.any():
        lowest = np.minimum(raw[:, ~absent].min(axis=1, keepdims=True), 0)
        raw[:, absent] = lowest * 2 + ABSENT_CLASS_SCORE
    return raw


def degrees_of_freedom(weight: Array, squared_weight: Array) -> Array:
    """Return what `n - 1` becomes for weighted rows, which is zero for one row or none."""
    dof = weight - squared_weight / np.where(weight > 0, weight, 1)
    return np.where(dof > 1e-12 * weight, dof, 0)
