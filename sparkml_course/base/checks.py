"""These checks validate and convert the values of Params.

A check returns a value that JSON can hold, or raises a ValueError that says what it accepts. If a
check has an `allowed` attribute, that text appears in the Param's documentation.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.ml.param import TypeConverters

text, flag, texts = TypeConverters.toString, TypeConverters.toBoolean, TypeConverters.toListString


@dataclass(frozen=True)
class Number:
    """This check accepts a number from `low` to `high`, or only an integer if `whole` is set."""

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False
    above_low: bool = False  # whether `low` itself is refused
    may_be_infinite: bool = False

    @property
    def allowed(self) -> str:
        """The range is given in words, and is empty if there are no bounds."""
        bounds = {"above" if self.above_low else "at least": self.low, "at most": self.high}
        return " and ".join(f"{word} {x:.12g}" for word, x in bounds.items() if math.isfinite(x))

    def __call__(self, value: Any) -> Any:
        number = TypeConverters.toInt(value) if self.whole else TypeConverters.toFloat(value)
        inside = self.low <= number <= self.high and not (self.above_low and number == self.low)
        if not (inside and (self.may_be_infinite or math.isfinite(number))):
            bracket = "(" if self.above_low else "["
            raise ValueError(f"must lie in {bracket}{self.low}, {self.high}]")
        return number


class OneOf:
    """This check accepts one of the choices in any letter case, and returns it as spelt here."""

    def __init__(self, *choices: str) -> None:
        self.choices: Iterable[str] = choices

    @classmethod
    def keys_of(cls, table: Mapping[str, Any]) -> OneOf:
        """Return a check that accepts the table's keys, including those that are added later."""
        check = cls()
        check.choices = table
        return check

    @property
    def allowed(self) -> str:
        """The choices are quoted and separated by commas."""
        return ", ".join(map(repr, self.choices))

    def __reduce__(self) -> tuple[Any, ...]:
        return OneOf, tuple(self.choices)  # a table's values need not pickle

    def __call__(self, value: Any) -> str:
        for choice in self.choices:
            if choice.lower() == text(value).lower():
                return choice
        raise ValueError(f"must be one of {self.allowed}")


@dataclass(frozen=True)
class OneOrSeveral:
    """This check accepts one value that passes `check`, or a non-empty list of such values."""

    check: Callable[[Any], Any]

    @property
    def allowed(self) -> str:
        """The text is that of the inner check, if it has one."""
        inner = getattr(self.check, "allowed", "")
        return inner and f"{inner}, or a list of such values"

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, list | tuple | np.ndarray):
            return self.check(value)
        if not len(value):
            raise ValueError("must not be empty")
        return list(map(self.check, value))


def names(value: Any) -> list[str]:
    """Accept a non-empty list of column names."""
    if isinstance(value, str) or not (listed := texts(value)):
        raise ValueError("must be a list of one or more column names")
    return listed


def amounts(value: Any) -> list[float]:
    """Accept a list of finite, non-negative numbers."""
    return list(map(Number(0), TypeConverters.toList(value)))


@dataclass(frozen=True)
class Bound:
    """This check accepts a Vector, a Matrix or nested lists of numbers, and returns lists.

    Entries may be infinite, which in a bound on coefficients leaves that side open.
    """

    dimensions: int  # 1 for a vector, 2 for a matrix

    def __call__(self, value: Any) -> Any:
        array = np.array(value.toArray() if hasattr(value, "toArray") else value, float)
        if array.ndim != self.dimensions or np.isnan(array).any():
            raise ValueError(f"must be a {('vector', 'matrix')[self.dimensions - 1]} of numbers")
        return array.tolist()


def thresholds(value: Any) -> list[float]:
    """Accept a non-negative threshold for each class, of which at most one is zero."""
    listed = amounts(value)
    if len(listed) < 2 or listed.count(0) > 1:
        raise ValueError("must hold a number for each class, of which at most one is zero")
    return listed


def square_matrix(value: Any) -> list[list[float]]:
    """Accept a square matrix of finite numbers."""
    matrix = np.array(Bound(2)(value))
    if len(matrix) != matrix.shape[1] or not np.isfinite(matrix).all():
        raise ValueError("must be a square matrix of finite numbers")
    return matrix.tolist()


def class_weights(value: Any) -> Any:
    """Accept "balanced", a list of weights, or a mapping from each label to its weight.

    A mapping is stored as pairs, since JSON would turn its keys into strings.
    """
    if isinstance(value, str):
        return OneOf("balanced")(value)
    listed = list(value.items()) if isinstance(value, Mapping) else TypeConverters.toList(value)
    if not listed:
        raise ValueError("must not be empty")
    if not isinstance(listed[0], list | tuple):
        return amounts(listed)
    return [[np.asarray(label).item(), Number(0)(weight)] for label, weight in listed]
