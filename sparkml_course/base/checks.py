"""Converters for Params. Each returns a plain value that JSON can hold, or says what it wants."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.ml.param import TypeConverters

text, flag, texts = TypeConverters.toString, TypeConverters.toBoolean, TypeConverters.toListString


@dataclass(frozen=True)
class Number:
    low: float = -math.inf
    high: float = math.inf
    whole: bool = False
    above_low: bool = False
    may_be_infinite: bool = False

    def __call__(self, value: Any) -> Any:
        number = TypeConverters.toInt(value) if self.whole else TypeConverters.toFloat(value)
        inside = self.low <= number <= self.high and not (self.above_low and number == self.low)
        if not (inside and (self.may_be_infinite or math.isfinite(number))):
            raise ValueError(
                f"must lie in {'(' if self.above_low else '['}{self.low}, {self.high}]"
            )
        return number


class OneOf:
    def __init__(self, *choices: str) -> None:
        self.choices: Iterable[str] = choices

    @classmethod
    def keys_of(cls, table: Mapping[str, Any]) -> OneOf:
        """Whatever the table holds when a value is checked."""
        check = cls()
        check.choices = table
        return check

    def __reduce__(self) -> tuple[Any, ...]:
        return OneOf, tuple(self.choices)  # a table's values need not pickle

    def __call__(self, value: Any) -> str:
        for choice in self.choices:
            if choice.lower() == text(value).lower():
                return choice
        raise ValueError(f"must be one of {', '.join(map(repr, self.choices))}")


@dataclass(frozen=True)
class OneOrSeveral:
    check: Callable[[Any], Any]

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, list | tuple | np.ndarray):
            return self.check(value)
        if not len(value):
            raise ValueError("must not be empty")
        return list(map(self.check, value))


def names(value: Any) -> list[str]:
    if isinstance(value, str) or not (listed := texts(value)):
        raise ValueError("must be a list of one or more column names")
    return listed


def amounts(value: Any) -> list[float]:
    return list(map(Number(0), TypeConverters.toList(value)))


@dataclass(frozen=True)
class Bound:
    """A Matrix, a Vector or nested lists; infinite entries leave a side open."""

    dimensions: int

    def __call__(self, value: Any) -> Any:
        array = np.array(value.toArray() if hasattr(value, "toArray") else value, float)
        if array.ndim != self.dimensions or np.isnan(array).any():
            raise ValueError(f"must be a {('vector', 'matrix')[self.dimensions - 1]} of numbers")
        return array.tolist()


def thresholds(value: Any) -> list[float]:
    listed = amounts(value)
    if len(listed) < 2 or listed.count(0) > 1:
        raise ValueError("must hold a number for each class, of which at most one is zero")
    return listed


def square_matrix(value: Any) -> list[list[float]]:
    matrix = np.array(Bound(2)(value))
    if len(matrix) != matrix.shape[1] or not np.isfinite(matrix).all():
        raise ValueError("must be a square matrix of finite numbers")
    return matrix.tolist()


def class_weights(value: Any) -> Any:
    """A mapping becomes pairs, since JSON would turn its keys into strings."""
    if isinstance(value, str):
        return OneOf("balanced")(value)
    listed = list(value.items()) if isinstance(value, Mapping) else TypeConverters.toList(value)
    if not listed:
        raise ValueError("must not be empty")
    if not isinstance(listed[0], list | tuple):
        return amounts(listed)
    return [[np.asarray(label).item(), Number(0)(weight)] for label, weight in listed]
