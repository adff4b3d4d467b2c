"""This module minimises the mean squared loss plus any penalty, from one pass over the rows.

Executors compute the centred cross moments of the features and labels, a square matrix of their
total width. The driver solves the normal equations from those alone.

Moments square the features' condition number. Where that would lose accuracy, a second pass takes
the QR factorisation of the rows themselves.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.base import Rows, merge
from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.linear.core.regularization import Regularization
from sparkml_course.models.linear.core.settings import LinearFit
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.numerics.moments import CrossMoments, cross_moments
from sparkml_course.numerics.qr import RFactor, r_factor_of
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.quadratic import Quadratic, solve_semidefinite

# These limits count features plus outputs. Past the first, L-BFGS is quicker. At the second, each
# matrix takes 512 MB.
MAX_AUTO_WIDTH = 2048
MAX_WIDTH = 8192
_MAX_CONDITION = 1e7  # of the moments, which then still give nine digits
_RANK_TOLERANCE = 1e-12


class MomentsAccumulator:
    """This accumulator takes the cross moments of numeric blocks while the rows are first read."""

    def __init__(self, max_width: int) -> None:
        self._max_width, self._moments = max_width, CrossMoments(0.0, np.empty(0), np.empty(0))

    def add(self, block: RawBlock) -> bool:
        """Add a block. Return False, to give up, if it is too wide or has a missing value."""
        assert isinstance(block.label, np.ndarray)
        if block.features.x.shape[1] + block.label.shape[1] > self._max_width:
            return False
        self._moments += cross_moments(block.features.x, block.label, block.w)
        return bool(np.isfinite(self._moments.products[-1]).all())

    def result(self) -> CrossMoments:
        """Return the moments of the blocks so far."""
        return self._moments


def shard_moments(blocks: Iterable[Block]) -> CrossMoments:
    """Return the cross moments of one shard's encoded features and labels."""
    return merge(cross_moments(block.x, block.y, block.w) for block in blocks)


def _shard_triangle(origin: Array, blocks: Iterable[Block]) -> RFactor:
    return merge(r_factor_of(block.x, block.y, block.w, origin) for block in blocks)


@dataclass(frozen=True)
class NormalEquations:
    """The normal equations describe the squared loss for features of unit scale.

    Centring has removed the intercept, so a point here is outputs x features.
    """

    gram: Array  # features x features: `x.T @ x` divided by the weight, with a unit diagonal
    xty: Array  # outputs x features: `y.T @ x`, in the same units
    label_squares: Array  # each output's mean square about the origin
    inverse_scale: Array  # of each feature; a zero fixes its coefficient at zero
    origin: Array  # the means of the features and then the outputs, or zeros without an intercept

    @classmethod
    def of(cls, moments: CrossMoments, used: Array, fit_intercept: bool) -> NormalEquations:
        """Return the equations for the features in the mask `used`. The others stay at zero."""
        width, products = len(used), moments.products / moments.weight
        if not fit_intercept:
            products += np.outer(moments.mean, moments.mean)
        inverse = used * ratio(1, np.sqrt(products.diagonal()[:width].clip(0)))
        gram = products[:width, :width] * inverse * inverse[:, None]
        xty, label_squares = products[width:, :width] * inverse, products.diagonal()[width:]
        return cls(gram, xty, label_squares, inverse, moments.mean * fit_intercept)

    def penalty(self, regularization: Regularization) -> Penalty:
        """Return the penalty in the units of these equations."""
        return regularization.penalty(np.arange(len(self.gram)), self.inverse_scale)

    def value(self, point: Array, penalty: Penalty) -> float:
        """Return the objective at `point`."""
        loss = self.label_squares.sum() / 2 + np.vdot(point, point @ self.gram / 2 - self.xty)
        return max(float(loss), 0) + penalty.value(point)

    def solve(self, penalty: Penalty, start: Array | None = None) -> tuple[Array, bool]:
        """Return the minimiser, and whether coordinate descent converged.

        Without a `start`, a non-convex penalty is tried both from zero and from the unpenalised
        solution.
        """
        hessian = self.gram + penalty.smooth_hessian()
        if penalty.is_smooth:
            return solve_semidefinite(hessian, self.xty.T).T, True
        starts = [penalty.project(np.zeros_like(self.xty)) if start is None else start]
        if not penalty.is_convex and start is None:
            starts.append(solve_semidefinite(hessian, self.xty.T).T)
        results = (self._descend(hessian, penalty, point) for point in starts)
        return min(results, key=lambda result: self.value(result[0], penalty))

    def _descend(self, hessian: Array, penalty: Penalty, start: Array) -> tuple[Array, bool]:
        point, converged = start.copy(), True
        for output, square in enumerate(self.label_squares):
            outputs = slice(output, output + 1)
            model = Quadratic(hessian, start[outputs] @ hessian - self.xty[outputs], start[outputs])
            point[outputs], done = model.minimize(penalty.for_outputs(outputs), 1e-16 * square)
            converged &= done
        return point, converged

    def is_ill_conditioned(self, point: Array, penalty: Penalty) -> bool:
        """Return whether QR applies to this penalty, and would be more accurate than `point`."""
        used = np.flatnonzero(self.inverse_scale)
        if not (penalty.is_smooth and penalty.matrix is None and len(used)):
            return False
        hessian = self.gram[np.ix_(used, used)] + np.diag(penalty.l2[used])
        root = np.sqrt(hessian.diagonal())
        hessian /= np.outer(root, root)
        factor, failed = linalg.lapack.dpotrf(hessian)
        if failed:
            return True
        one_norm = np.abs(hessian).sum(axis=0).max()
        condition = 1 / max(linalg.lapack.dpocon(factor, one_norm)[0], 1e-99)
        # In a near-perfect fit, rounding is all the error there is, and small terms drown in it.
        is_exact = self.value(point, penalty) <= 1e-9 * self.label_squares.sum()
        return bool(condition > (1e3 if is_exact else _MAX_CONDITION))

    def triangle(self, rows: Rows[Block]) -> RFactor:
        """Return the triangular factor of the rows' QR factorisation, which takes a pass."""
        return rows.reduce(partial(_shard_triangle, self.origin), 8 * len(self.origin) ** 2)

    def solve_by_qr(
        self, triangle: RFactor, weight: float, penalty: Penalty, centered: bool
    ) -> Array:
        """Return the minimiser under a ridge or no penalty, from the triangular factor."""
        # The first row holds all that the column of ones explains.
        r = triangle.r[int(centered) :, 1:] / np.sqrt(weight)
        width = len(self.gram)
        design = np.vstack([r[:, :width] * self.inverse_scale, np.diag(np.sqrt(penalty.l2))])
        targets = np.pad(r[:, width:], [(0, width), (0, 0)])
        lengths = ratio(1, np.linalg.norm(design, axis=0))
        return np.linalg.lstsq(design * lengths, targets, rcond=_RANK_TOLERANCE)[0].T * lengths

    def fit(
        self, point: Array, regularization: Regularization, solver: str, converged: bool
    ) -> LinearFit:
        """Return the fit at `point`, in the features' units and with its intercepts."""
        weights, width = np.ascontiguousarray((point * self.inverse_scale).T), len(self.gram)
        intercepts = self.origin[width:] - self.origin[:width] @ weights
        return LinearFit(
            *regularization.within_bounds(weights, intercepts, self.origin[:width]),
            solver,
            (self.value(point, self.penalty(regularization)),),
            None if converged else "coordinate descent did not settle. Raise regParam.",
        )
