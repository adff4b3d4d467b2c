"""This module evaluates a linear model's objective and its derivatives, one pass at a time.

The driver maps a point, outputs x parameters, to weights in the rows' units. Each executor returns
the `LossSums` of its shards. The driver divides them by the total weight, maps them back to the
solver's basis and adds the penalty.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from sparkml_course.data.rows.base import Additive, Rows
from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.linear.core.basis import Basis, Preprocessor
from sparkml_course.numerics import matrices
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import Loss, SmoothedLoss
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.solver import Evaluation, HessianMode

_TILE_VALUES, _MIN_TILE_ROWS = 1 << 17, 256


@dataclass
class LossSums(Additive):
    """The loss sums are weighted sums over rows of the loss and its derivatives."""

    value: float
    duality_gap: float
    # Parameters x outputs: `[x, 1].T @ (w * gradient)`. For a diagonal Hessian, as many columns
    # again hold `[x**2, 1].T @ (w * hessian)`.
    columns: Array
    grams: Array  # for a full Hessian, `gram_count` matrices of parameters x parameters


def gram_count(loss: Loss, outputs: int) -> int:
    """Return the number of Gram matrices in a Hessian: one per output, or per coupled pair."""
    return outputs * (outputs - 1) // 2 if loss.coupled else outputs


def _shapes(loss: Loss, mode: HessianMode, size: int, outputs: int) -> list[tuple[int, ...]]:
    """Return the shapes of `LossSums.columns` and `LossSums.grams`."""
    grams = gram_count(loss, outputs) if mode is HessianMode.FULL else 0
    return [(size, outputs * (1 + (mode is HessianMode.DIAGONAL))), (grams, size, size)]


def loss_sums(
    loss: Loss, mode: HessianMode, weights: Array, intercepts: Array, blocks: Iterable[Block]
) -> LossSums:
    """Return the sums of one shard. `weights` is features x outputs."""
    outputs = len(intercepts)
    sums = LossSums(0.0, 0.0, *map(np.zeros, _shapes(loss, mode, len(weights) + 1, outputs)))
    for block in blocks:
        for tile in _tiles(block, outputs, mode):
            _add_tile(sums, loss, tile, matrices.product(tile.x, weights) + intercepts)
    return sums


def _tiles(block: Block, outputs: int, mode: HessianMode) -> Iterator[Block]:
    """Split a dense block into tiles that stay in the CPU's cache, with the loss's temporaries.

    A Gram matrix is quicker from the whole block.
    """
    step = max(_MIN_TILE_ROWS, _TILE_VALUES // (block.x.shape[1] + 8 * outputs))
    if mode is HessianMode.FULL or not matrices.is_dense(block.x) or len(block.w) <= step:
        yield block
        return
    for start in range(0, len(block.w), step):
        rows = slice(start, start + step)
        yield Block(block.x[rows], block.y[rows], block.w[rows], block.key[rows])


def _add_tile(sums: LossSums, loss: Loss, tile: Block, raw: Array) -> None:
    terms, w = loss.terms(tile.y, raw), tile.w[:, None]
    sums.value += tile.w @ terms.value
    if isinstance(loss, SmoothedLoss):
        sums.duality_gap += tile.w @ loss.duality_gap(tile.y, raw)
    w_gradient = w * terms.gradient
    w_hessian = w * terms.hessian[:, : sums.columns.shape[1] - raw.shape[1]]
    matrices.add_column_sums(sums.columns[:-1], tile.x, w_gradient, w_hessian)
    sums.columns[-1] += np.concatenate([w_gradient.sum(axis=0), w_hessian.sum(axis=0)])
    if len(sums.grams):
        hessians = loss.pair_hessians(tile.y, raw) if loss.coupled else terms.hessian.T
        for gram, hessian in zip(sums.grams, hessians, strict=True):
            matrices.add_gram(gram, tile.x, tile.w * hessian)


def _losses_along(
    loss: Loss, weights: Array, intercepts: Array, steps: Array, blocks: Iterable[Block]
) -> Array:
    """Return one shard's loss at each step. `weights` holds the point, and then the direction."""
    values = np.zeros(len(steps))
    for tile in (t for block in blocks for t in _tiles(block, len(intercepts), HessianMode.NONE)):
        raw, change = (part.copy() for part in np.hsplit(tile.x @ weights + intercepts, 2))
        values += [tile.w @ loss.terms(tile.y, raw + step * change).value for step in steps]
    return values


@dataclass(frozen=True)
class LinearObjective:
    """A linear objective is a linear model's mean loss plus its penalty, as solvers see it."""

    rows: Rows[Block]
    weight: float  # the total that the sums are divided by
    loss: Loss
    penalty: Penalty
    basis: Basis
    preprocessor: Preprocessor  # which `rows` have been through
    mean_squares: Array  # of each preprocessed column
    # Rows set apart from `rows`. They count in the value, but not in the derivatives.
    outliers: Rows[Block] | None = None

    def with_loss(self, loss: Loss) -> LinearObjective:
        """Return the same objective under another loss."""
        return replace(self, loss=loss)

    def coefficients(self, point: Array) -> tuple[Array, Array]:
        """Return a point's weights, encoded features x outputs, and its intercepts."""
        return self.preprocessor.restore(*self.basis.weights(point))

    def of_outliers(self) -> LinearObjective:
        """Return the outliers' share of the loss, without the penalty."""
        assert self.outliers is not None
        zeros = np.zeros_like(self.penalty.l2)
        return replace(self, rows=self.outliers, outliers=None, penalty=Penalty(zeros, zeros))

    def evaluate(self, point: Array, mode: HessianMode) -> Evaluation:
        """Return the value and derivatives at `point`, in one pass over the rows."""
        outputs, size = point.shape
        task = partial(loss_sums, self.loss, mode, *self.basis.weights(point))
        result_size = sum(map(np.prod, _shapes(self.loss, mode, size, outputs)))
        sums = self.rows.reduce(task, 8 * int(result_size))
        columns = np.ascontiguousarray(sums.columns.T) / self.weight
        gradient = self.basis.standardize_sums(columns[:outputs])
        gradient += self.penalty.smooth_gradient(point)
        if mode is HessianMode.FULL:
            hessian = self.hessian(sums.grams / self.weight, outputs)
        elif mode is HessianMode.DIAGONAL:
            hessian = self._diagonal(columns[outputs:])
        else:
            hessian = np.empty(0)
        value = sums.value / self.weight + self.penalty.value(point)
        gap = sums.duality_gap / self.weight
        if self.outliers is not None:
            added = self.of_outliers().evaluate(point, HessianMode.NONE)
            value, gap = value + added.value, gap + added.duality_gap
        return Evaluation(point, value, gradient, hessian, gap)

    def values_along(self, point: Array, direction: Array, steps: Array) -> Array:
        """Return the value at `point + step * direction` for every step, in one pass."""
        weights = self.basis.weights(np.vstack([point, direction]))
        values = self.rows.reduce(partial(_losses_along, self.loss, *weights, steps)) / self.weight
        if self.outliers is not None:
            values += self.of_outliers().values_along(point, direction, steps)
        return values + [self.penalty.value(point + step * direction) for step in steps]

    def _diagonal(self, squares: Array) -> Array:
        """Return an estimate of the Hessian's diagonal, outputs x parameters.

        Features have unit variance, so an entry is about the mean hessian of the rows in which that
        feature is not zero.
        """
        squares = squares * self.basis.scale_factor**2
        overall = np.maximum(squares[:, -1:], max(1e-6, 1e-3 * squares[:, -1].max(initial=0)))
        mean_squares = np.append(self.mean_squares, 1)
        average = squares / np.where(mean_squares > 0, mean_squares, np.inf)
        floor = self.loss.min_hessian_fraction * overall
        return np.maximum(average, floor) + self.penalty.smooth_diagonal()

    def hessian_root(self, block: Block, point: Array, output: int) -> Array:
        """Return rows whose Gram matrix is a block's share of an independent output's Hessian."""
        weights, intercepts = self.basis.weights(point)
        hessian = self.loss.terms(block.y, matrices.product(block.x, weights) + intercepts).hessian
        rows = np.column_stack([matrices.to_format(False, block.x), np.ones(len(block.w))])
        factors = block.w * hessian[:, output] / self.weight
        return self.basis.standardize_sums(rows) * np.sqrt(np.maximum(factors, 0))[:, None]

    def hessian(self, grams: Array, outputs: int) -> Array:
        """Return the full Hessian of the loss and penalty, laid out as in an `Evaluation`."""
        grams = self.basis.standardize_sums(self.basis.standardize_sums(grams).transpose(0, 2, 1))
        ridge, size = self.penalty.smooth_hessian(), grams.shape[1]
        if not self.loss.coupled:
            return grams + ridge
        hessian = np.zeros((outputs, size, outputs, size))
        for gram, (one, other) in zip(grams, combinations(range(outputs), 2), strict=True):
            hessian[one, :, other] = hessian[other, :, one] = -gram
        for output in range(outputs):
            hessian[output, :, output] = ridge - hessian[output].sum(axis=1)
        return hessian.reshape(1, outputs * size, outputs * size)
