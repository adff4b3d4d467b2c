"""Squared loss from one pass: centred cross moments, then any penalty on the driver.

Moments square the features' condition number. Where that would cost digits, a second pass takes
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
from sparkml_course.numerics.qr import Triangle, triangle_of
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.quadratic import Quadratic, solve_semidefinite

# Features and outputs together. Past the first, L-BFGS is quicker; the second is 512 MB a matrix.
WIDEST_BY_DEFAULT = 2048
WIDEST = 8192
_WORST_CONDITION = 1e7  # of the moments, which then still give nine digits
_RANK_TOLERANCE = 1e-12


class MomentsAccumulator:
    """Of blocks that are all numbers, until one is too wide or has a gap."""

    def __init__(self, widest: int) -> None:
        self._widest, self._moments = widest, CrossMoments(0.0, np.empty(0), np.empty(0))

    def add(self, block: RawBlock) -> bool:
        assert isinstance(block.label, np.ndarray)
        if block.features.x.shape[1] + block.label.shape[1] > self._widest:
            return False
        self._moments += cross_moments(block.features.x, block.label, block.w)
        return bool(np.isfinite(self._moments.products[-1]).all())

    def result(self) -> CrossMoments:
        return self._moments


def shard_moments(blocks: Iterable[Block]) -> CrossMoments:
    return merge(cross_moments(block.x, block.y, block.w) for block in blocks)


def _shard_triangle(origin: Array, blocks: Iterable[Block]) -> Triangle:
    return merge(triangle_of(block.x, block.y, block.w, origin) for block in blocks)


@dataclass(frozen=True)
class NormalEquations:
    """In parameters of unit scale, without the intercept. A point is outputs x features."""

    gram: Array
    pull: Array
    energies: Array  # each output's mean square
    inverse_scale: Array
    origin: Array  # of the features and then the outputs

    @classmethod
    def of(cls, moments: CrossMoments, used: Array, fit_intercept: bool) -> NormalEquations:
        width, products = len(used), moments.products / moments.weight
        if not fit_intercept:
            products += np.outer(moments.mean, moments.mean)
        inverse = used * ratio(1, np.sqrt(products.diagonal()[:width].clip(0)))
        gram = products[:width, :width] * inverse * inverse[:, None]
        pull, energies = products[width:, :width] * inverse, products.diagonal()[width:]
        return cls(gram, pull, energies, inverse, moments.mean * fit_intercept)

    def penalty(self, regularization: Regularization) -> Penalty:
        return regularization.penalty(np.arange(len(self.gram)), self.inverse_scale)

    def value(self, point: Array, penalty: Penalty) -> float:
        loss = self.energies.sum() / 2 + np.vdot(point, point @ self.gram / 2 - self.pull)
        return max(float(loss), 0) + penalty.value(point)

    def solve(self, penalty: Penalty, start: Array | None = None) -> tuple[Array, bool]:
        hessian = self.gram + penalty.smooth_hessian()
        if penalty.is_smooth:
            return solve_semidefinite(hessian, self.pull.T).T, True
        starts = [penalty.inside(np.zeros_like(self.pull)) if start is None else start]
        if not penalty.is_convex and start is None:
            starts.append(solve_semidefinite(hessian, self.pull.T).T)
        found = (self._descend(hessian, penalty, point) for point in starts)
        return min(found, key=lambda result: self.value(result[0], penalty))

    def _descend(self, hessian: Array, penalty: Penalty, start: Array) -> tuple[Array, bool]:
        point, settled = start.copy(), True
        for output, energy in enumerate(self.energies):
            own = slice(output, output + 1)
            model = Quadratic(hessian, start[own] @ hessian - self.pull[own], start[own])
            point[own], done = model.minimize(penalty.for_outputs(own), 1e-16 * energy)
            settled &= done
        return point, settled

    def loses_digits(self, point: Array, penalty: Penalty) -> bool:
        used = np.flatnonzero(self.inverse_scale)
        if not (penalty.is_smooth and penalty.matrix is None and len(used)):
            return False
        hessian = self.gram[np.ix_(used, used)] + np.diag(penalty.l2[used])
        root = np.sqrt(hessian.diagonal())
        hessian /= np.outer(root, root)
        factor, failed = linalg.lapack.dpotrf(hessian)
        if failed:
            return True
        condition = 1 / max(
            linalg.lapack.dpocon(factor, np.abs(hessian).sum(axis=0).max())[0], 1e-99
        )
        # In a near-perfect fit, rounding is all the error there is, and small terms drown in it.
        is_exact = self.value(point, penalty) <= 1e-9 * self.energies.sum()
        return bool(condition > (1e3 if is_exact else _WORST_CONDITION))

    def triangle(self, rows: Rows[Block]) -> Triangle:
        return rows.reduce(partial(_shard_triangle, self.origin), 8 * len(self.origin) ** 2)

    def solve_by_qr(
        self, triangle: Triangle, weight: float, penalty: Penalty, centered: bool
    ) -> Array:
        # The first row holds all that the column of ones explains.
        r = triangle.r[int(centered) :, 1:] / np.sqrt(weight)
        width = len(self.gram)
        design = np.vstack([r[:, :width] * self.inverse_scale, np.diag(np.sqrt(penalty.l2))])
        targets = np.pad(r[:, width:], [(0, width), (0, 0)])
        lengths = ratio(1, np.linalg.norm(design, axis=0))
        return np.linalg.lstsq(design * lengths, targets, rcond=_RANK_TOLERANCE)[0].T * lengths

    def fit(
        self, point: Array, regularization: Regularization, solver: str, settled: bool
    ) -> LinearFit:
        weights, width = np.ascontiguousarray((point * self.inverse_scale).T), len(self.gram)
        intercepts = self.origin[width:] - self.origin[:width] @ weights
        return LinearFit(
            *regularization.within_bounds(weights, intercepts, self.origin[:width]),
            solver,
            (self.value(point, self.penalty(regularization)),),
            None if settled else "coordinate descent did not settle. Raise regParam.",
        )
