"""This module gathers the discriminants' sufficient statistics: each class's mean and scatter.

A scatter matrix is the weighted sum of centred products, features x features. Executors accumulate
the statistics in one pass, and the driver adds them up.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.data.rows.base import merge
from sparkml_course.errors import InputError
from sparkml_course.models.bayes.core.common import rows_by_class
from sparkml_course.numerics.matrices import Array, Matrix, is_dense
from sparkml_course.numerics.moments import ColumnMoments, CrossMoments, cross_moments

MAX_WIDTH = 4096
MAX_BYTES = 1 << 30


@dataclass(frozen=True)
class Scatter:
    """A scatter holds the cross moments of one class's rows `x`.

    Ledoit-Wolf shrinkage needs fourth moments, so for it they are those of `u = x - origin`
    followed by `u**2`.
    """

    moments: CrossMoments  # with no products where they are pooled
    squared_weight: float
    origin: Array | None = None  # set only for Ledoit-Wolf shrinkage

    def __add__(self, other: Scatter) -> Scatter:
        other = other if self.origin is None else other.about(self.origin)
        squared_weight = self.squared_weight + other.squared_weight
        return Scatter(self.moments + other.moments, squared_weight, self.origin)

    @property
    def mean(self) -> Array:
        """The mean of the class's rows."""
        mean = self.moments.mean
        return mean if self.origin is None else self.origin + mean[: len(self.origin)]

    def about(self, origin: Array) -> Scatter:
        """Return the same Ledoit-Wolf moments about another origin."""
        assert self.origin is not None
        move, eye = self.origin - origin, sparse.eye_array(len(origin))
        mapping = sparse.block_array([[eye, sparse.diags_array(2 * move)], [None, eye]])
        moments = self.moments.mapped(mapping, np.concatenate([move, move**2]))
        return Scatter(moments, self.squared_weight, origin)

    @property
    def columns(self) -> ColumnMoments:
        """The moments of each column, without the squares where those are pooled."""
        products, width = self.moments.products, len(self.mean)
        squares = products.diagonal()[:width].clip(0) if products.size else np.zeros(width)
        return ColumnMoments(np.full(width, self.moments.weight), self.mean, squares)

    def with_constants(self, columns: Array, values: Array) -> Scatter:
        """Return the scatter as it would be if these columns held these values in every row."""
        mean, origin = self.moments.mean.copy(), self.origin
        if origin is None:
            mean[columns] = values
        else:
            origin = origin.copy()
            origin[columns] = values
            columns = np.concatenate([columns, columns + len(origin)])
            mean[columns] = 0
        moments = replace(self.moments.without_spread(columns), mean=mean)
        return Scatter(moments, self.squared_weight, origin)

    def recoded(self, change: Recoding) -> Scatter:
        """Return the scatter that the same rows would have under the new encoding."""
        if self.origin is None:
            return replace(self, moments=self.moments.mapped(change.mapping, 0))
        # An imputed row's square moves by a constant too, so the indicator carries both changes.
        origin, embed = self.origin @ change.embedding, change.embedding
        before, after = (fill - origin[change.filled] for fill in change.fills)
        squares = change.by_indicator(after**2 - before**2)
        mapping = sparse.block_array([[change.mapping, squares], [None, embed]])
        offset = np.concatenate([self.origin @ (change.mapping - embed), self.origin @ squares])
        return Scatter(self.moments.mapped(mapping, offset), self.squared_weight, origin)


class Recoding:
    """A recoding is the linear map from rows under an old encoding to a wider, new one.

    `embedding` moves each old column to its new index. `mapping` also changes the imputed values
    from the old encoding's to the new one's. Both are old width x new width.
    """

    def __init__(self, old: Encoding, new: Encoding) -> None:
        self._shape = old.width, new.width
        indices = old.columns_in(new)
        entries = np.ones(old.width), (np.arange(old.width), indices)
        self.embedding = sparse.csr_array(entries, self._shape)
        filled, self._indicators = old.imputed_columns
        self.filled = indices[filled]
        self.fills = old.fill[old.missing_columns], new.fill[old.missing_columns]
        self.mapping = self.embedding + self.by_indicator(self.fills[1] - self.fills[0])

    def by_indicator(self, changes: Array) -> Matrix:
        """Return the matrix that adds `changes` to each imputed column where it was missing."""
        return sparse.csr_array((changes, (self._indicators, self.filled)), self._shape)


@dataclass(frozen=True)
class Scatters:
    """The scatters hold all that a discriminant needs of some rows. They merge by addition."""

    labels: tuple[Any, ...] = ()
    classes: tuple[Scatter, ...] = ()  # in the order of `labels`
    pooled: Array | None = None  # the sum of the classes' products, if the model needs no more

    def __add__(self, other: Scatters) -> Scatters:
        if not (self.labels and other.labels):
            return self if self.labels else other
        joined, shifts = dict(zip(self.labels, self.classes, strict=True)), []
        for label, second in zip(other.labels, other.classes, strict=True):
            if first := joined.get(label):
                weights = first.moments.weight, second.moments.weight
                factor = np.sqrt(weights[0] / sum(weights) * weights[1])
                shifts.append((first.mean - second.mean) * factor)
            joined[label] = first + second if first else second
        pooled = None
        if self.pooled is not None:
            between = np.reshape(shifts, (len(shifts), len(self.pooled)))
            pooled = self.pooled + other.pooled + between.T @ between
        check_size(len(self.classes[0].mean), len(joined), pooled is not None, self.has_squares)
        return Scatters(tuple(joined), tuple(joined.values()), pooled)

    @property
    def has_squares(self) -> bool:
        """Whether they hold the moments of squares, which Ledoit-Wolf shrinkage needs."""
        return self.classes[0].origin is not None

    @property
    def columns(self) -> ColumnMoments:
        """The moments of each column, over all the classes."""
        moments = merge(scatter.columns for scatter in self.classes)
        pooled = 0 if self.pooled is None else self.pooled.diagonal().clip(0)
        return replace(moments, squares=moments.squares + pooled)

    def without_spread(self, columns: Array) -> Scatters:
        """Return the scatters as they would be if these columns held their mean in every row."""
        if not len(columns):
            return self
        values, pooled = self.columns.mean[columns], None
        if self.pooled is not None:
            pooled = self.pooled.copy()
            pooled[columns] = pooled[:, columns] = 0
        classes = tuple(scatter.with_constants(columns, values) for scatter in self.classes)
        return Scatters(self.labels, classes, pooled)

    def recoded(self, change: Recoding) -> Scatters:
        """Return the scatters that the same rows would have under the new encoding."""
        pooled = None if self.pooled is None else change.mapping.T @ self.pooled @ change.mapping
        return Scatters(self.labels, tuple(c.recoded(change) for c in self.classes), pooled)


def check_size(width: int, classes: int, pools: bool, squares: bool) -> int:
    """Return the statistics' size in bytes, or raise `InputError` if they are too large."""
    size = 8 * (width * (1 + squares)) ** 2 * (1 if pools else classes)
    if width > MAX_WIDTH or size > MAX_BYTES:
        raise InputError(
            f"A discriminant holds covariance matrices, for up to {MAX_WIDTH:,} features and "
            f"{MAX_BYTES >> 20:,} MB; {width:,} features take {size >> 20:,} MB. Use "
            "LogisticRegression or NaiveBayes."
        )
    return size


class ScatterAccumulator:
    """This accumulator builds one shard's scatters. Without `encode`, the rows must be numeric."""

    def __init__(
        self, pools: bool, squares: bool, encode: Callable[[Any], Matrix] | None = None
    ) -> None:
        self._pools, self._squares, self._encode = pools and not squares, squares, encode
        self._total = Scatters()

    def add(self, block: RawBlock) -> bool:
        """Add a block. Return False, to give up, if it has a missing value that was not imputed."""
        x = self._encode(block.features) if self._encode else block.features.x
        groups = dict(rows_by_class(block))
        check_size(x.shape[1], len(groups), self._pools, self._squares)
        classes, pooled = [], np.zeros((x.shape[1],) * 2) if self._pools else None
        for rows in groups.values():
            scatter = self._scatter(x, block.w, rows)
            if pooled is not None:
                pooled += scatter.moments.products
                scatter = replace(scatter, moments=replace(scatter.moments, products=np.empty(0)))
            classes.append(scatter)
        self._total += Scatters(tuple(groups), tuple(classes), pooled)
        return all(np.isfinite(scatter.mean).all() for scatter in classes)

    def _scatter(self, x: Matrix, w: Array, rows: Array) -> Scatter:
        origin, class_w = None, w[rows]
        if self._squares:
            x = x[rows] if is_dense(x) else x[rows].toarray()
            origin = x[class_w.argmax()].copy()
            x, w = np.hstack([x - origin, (x - origin) ** 2]), class_w
        elif is_dense(x):  # rows of no weight are skipped, which spares a copy
            w = np.zeros(len(w))
            w[rows] = class_w
        else:
            x, w = x[rows], class_w
        return Scatter(cross_moments(x, np.empty((len(w), 0)), w), float(class_w @ class_w), origin)

    def result(self) -> Scatters:
        """Return the scatters of the blocks so far."""
        return self._total
