"""Squared loss from one pass: centred cross moments, then a solve on the driver."""

from collections.abc import Iterable

import numpy as np

from sparkml_course.algorithms.linear.settings import LinearFit, LinearSettings
from sparkml_course.inputs.raw import RawBlock
from sparkml_course.numerics.blocks import Block
from sparkml_course.numerics.matrices import ratio
from sparkml_course.numerics.moments import CrossMoments, cross_moments
from sparkml_course.numerics.quadratic import minimise_quadratic, solve_semidefinite
from sparkml_course.numerics.rows import merge

# Features and outputs together. Past the first, L-BFGS is quicker; the second is 512 MB a matrix.
WIDEST_BY_DEFAULT = 2048
WIDEST = 8192


def streamed_moments(block: RawBlock) -> CrossMoments | None:
    assert isinstance(block.label, np.ndarray)
    if block.features.x.shape[1] + block.label.shape[1] > WIDEST_BY_DEFAULT:
        return None
    return cross_moments(block.features.x, block.label, block.w)


def shard_moments(blocks: Iterable[Block]) -> CrossMoments:
    return merge(cross_moments(block.x, block.y, block.w) for block in blocks)


def solve_moments(moments: CrossMoments, width: int, settings: LinearSettings) -> LinearFit:
    products, mean = moments.products / moments.weight, moments.mean
    spread = np.sqrt(products.diagonal()[:width].clip(0))
    if not settings.fit_intercept:
        products += np.outer(mean, mean)
    scale = np.sqrt(products.diagonal()[:width].clip(0))
    inverse = ratio(1, scale)
    penalty = settings.penalty(spread, inverse)
    hessian = products[:width, :width] * inverse * inverse[:, None] + np.diag(penalty.l2)
    pull, energies = products[:width, width:] * inverse[:, None], products.diagonal()[width:]

    settled = [True]
    if penalty.is_smooth:
        point = solve_semidefinite(hessian, pull)
    else:
        solved = [
            minimise_quadratic(hessian, -column, np.zeros(width), penalty.l1, 1e-18 * energy)
            for column, energy in zip(pull.T, energies, strict=True)
        ]
        point, settled = np.column_stack([p for p, _ in solved]), [s for _, s in solved]
    value = energies.sum() / 2 + np.vdot(point, hessian @ point / 2 - pull)
    weights = point * inverse[:, None]
    return LinearFit(
        weights,
        (mean[width:] - mean[:width] @ weights) * settings.fit_intercept,
        "normal",
        (float(max(value, 0) + penalty.corner_value(point.T)),),
        None if all(settled) else "coordinate descent did not settle. Raise regParam.",
    )
