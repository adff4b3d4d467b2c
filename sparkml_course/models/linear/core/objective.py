"""A linear model's objective, with its derivatives, as passes over the rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from sparkml_course.data.rows.base import Additive, Rows
from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.linear.core.basis import Basis
from sparkml_course.numerics.matrices import (
    Array,
    add_column_sums,
    add_gram,
    in_form,
    is_dense,
    product,
)
from sparkml_course.optim.losses import Loss, SmoothedLoss
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.solver import Curvature, Evaluation

_TILE_VALUES, _MIN_TILE_ROWS = 1 << 17, 256


@dataclass
class LossSums(Additive):
    value: float
    gap: float
    columns: Array  # of `[x, 1]`: the slope per output, then for a diagonal the curvature
    grams: Array  # one per output, or per pair of outputs where they are coupled


def gram_count(loss: Loss, outputs: int) -> int:
    return outputs * (outputs - 1) // 2 if loss.coupled else outputs


def _shapes(loss: Loss, curvature: Curvature, size: int, outputs: int) -> list[tuple[int, ...]]:
    grams = gram_count(loss, outputs) if curvature is Curvature.FULL else 0
    return [(size, outputs * (1 + (curvature is Curvature.DIAGONAL))), (grams, size, size)]


def loss_sums(
    loss: Loss, curvature: Curvature, weights: Array, offsets: Array, blocks: Iterable[Block]
) -> LossSums:
    outputs = len(offsets)
    sums = LossSums(0.0, 0.0, *map(np.zeros, _shapes(loss, curvature, len(weights) + 1, outputs)))
    for block in blocks:
        for tile in _tiles(block, outputs, curvature):
            _add_tile(sums, loss, tile, product(tile.x, weights) + offsets)
    return sums


def _tiles(block: Block, outputs: int, curvature: Curvature) -> Iterator[Block]:
    """Rows few enough to stay in the cache with the loss's temporaries; a Gram matrix wants all."""
    step = max(_MIN_TILE_ROWS, _TILE_VALUES // (block.x.shape[1] + 8 * outputs))
    if curvature is Curvature.FULL or not is_dense(block.x) or len(block.w) <= step:
        yield block
        return
    for start in range(0, len(block.w), step):
        rows = slice(start, start + step)
        yield Block(block.x[rows], block.y[rows], block.w[rows], block.key[rows])


def _add_tile(sums: LossSums, loss: Loss, tile: Block, raw: Array) -> None:
    terms, w = loss.terms(tile.y, raw), tile.w[:, None]
    sums.value += tile.w @ terms.value
    if isinstance(loss, SmoothedLoss):
        sums.gap += tile.w @ loss.gap(tile.y, raw)
    slope = w * terms.gradient
    bend = w * terms.hessian[:, : sums.columns.shape[1] - raw.shape[1]]
    add_column_sums(sums.columns[:-1], tile.x, slope, bend)
    sums.columns[-1] += np.concatenate([slope.sum(axis=0), bend.sum(axis=0)])
    if len(sums.grams):
        bends = loss.pair_curvatures(tile.y, raw) if loss.coupled else terms.hessian.T
        for gram, row_bends in zip(sums.grams, bends, strict=True):
            add_gram(gram, tile.x, tile.w * row_bends)


def _losses_along(
    loss: Loss, weights: Array, offsets: Array, steps: Array, blocks: Iterable[Block]
) -> Array:
    values = np.zeros(len(steps))
    for tile in (t for block in blocks for t in _tiles(block, len(offsets), Curvature.NONE)):
        raw, change = (part.copy() for part in np.hsplit(tile.x @ weights + offsets, 2))
        values += [tile.w @ loss.terms(tile.y, raw + step * change).value for step in steps]
    return values


@dataclass(frozen=True)
class LinearObjective:
    rows: Rows[Block]
    weight: float
    loss: Loss
    penalty: Penalty
    basis: Basis
    mean_squares: Array
    # Rows set apart from `rows`. They count in the value, but not in the derivatives.
    outliers: Rows[Block] | None = None

    def of_outliers(self) -> LinearObjective:
        """Return the outliers' share of the loss, without the penalty."""
        assert self.outliers is not None
        zeros = np.zeros_like(self.penalty.l2)
        return replace(self, rows=self.outliers, outliers=None, penalty=Penalty(zeros, zeros))

    def evaluate(self, point: Array, curvature: Curvature) -> Evaluation:
        outputs, size = point.shape
        task = partial(loss_sums, self.loss, curvature, *self.basis.weights(point))
        result_size = sum(map(np.prod, _shapes(self.loss, curvature, size, outputs)))
        sums = self.rows.reduce(task, 8 * int(result_size))
        columns = np.ascontiguousarray(sums.columns.T) / self.weight
        gradient = self.basis.pull_back(columns[:outputs]) + self.penalty.smooth_gradient(point)
        if curvature is Curvature.FULL:
            hessian = self.hessian(sums.grams / self.weight, outputs)
        elif curvature is Curvature.DIAGONAL:
            hessian = self._diagonal(columns[outputs:])
        else:
            hessian = np.empty(0)
        value = sums.value / self.weight + self.penalty.value(point)
        gap = sums.gap / self.weight
        if self.outliers is not None:
            theirs = self.of_outliers().evaluate(point, Curvature.NONE)
            value, gap = value + theirs.value, gap + theirs.gap
        return Evaluation(point, value, gradient, hessian, gap)

    def values_along(self, point: Array, direction: Array, steps: Array) -> Array:
        weights = self.basis.weights(np.vstack([point, direction]))
        values = self.rows.reduce(partial(_losses_along, self.loss, *weights, steps)) / self.weight
        if self.outliers is not None:
            values += self.of_outliers().values_along(point, direction, steps)
        return values + [self.penalty.value(point + step * direction) for step in steps]

    def _diagonal(self, squares: Array) -> Array:
        """With features of unit spread, about the mean curvature over the rows that have each."""
        squares = squares * self.basis.gain**2
        overall = np.maximum(squares[:, -1:], max(1e-6, 1e-3 * squares[:, -1].max(initial=0)))
        mean_squares = np.append(self.mean_squares, 1)
        average = squares / np.where(mean_squares > 0, mean_squares, np.inf)
        least = self.loss.min_curvature_share * overall
        return np.maximum(average, least) + self.penalty.smooth_diagonal()

    def hessian_root(self, block: Block, point: Array, output: int) -> Array:
        """Return rows whose Gram matrix is a block's share of an independent output's Hessian."""
        weights, offsets = self.basis.weights(point)
        curvature = self.loss.terms(block.y, product(block.x, weights) + offsets).hessian
        rows = np.column_stack([in_form(False, block.x), np.ones(len(block.w))])
        shares = block.w * curvature[:, output] / self.weight
        return self.basis.pull_back(rows) * np.sqrt(np.maximum(shares, 0))[:, None]

    def hessian(self, grams: Array, outputs: int) -> Array:
        grams = self.basis.pull_back(self.basis.pull_back(grams).transpose(0, 2, 1))
        ridge, size = self.penalty.smooth_hessian(), grams.shape[1]
        if not self.loss.coupled:
            return grams + ridge
        hessian = np.zeros((outputs, size, outputs, size))
        for gram, (one, other) in zip(grams, combinations(range(outputs), 2), strict=True):
            hessian[one, :, other] = hessian[other, :, one] = -gram
        for output in range(outputs):
            hessian[output, :, output] = ridge - hessian[output].sum(axis=1)
        return hessian.reshape(1, outputs * size, outputs * size)
