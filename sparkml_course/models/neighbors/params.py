"""These are the Params of the nearest-neighbour classifier and regressor."""

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import DistanceParams, SupervisedParams
from sparkml_course.models.neighbors.core.index import METRICS
from sparkml_course.models.neighbors.core.state import WEIGHTINGS


class NeighborParams(DistanceParams, SupervisedParams):
    k: TypedParam[int] = declare(
        default=5, check=Number(1, 100_000, whole=True), doc="How many neighbours vote."
    )
    weighting: TypedParam[str] = declare(
        default="uniform",
        check=OneOf(*WEIGHTINGS),
        doc="Of a neighbour's vote: uniform, distance (its inverse) or gaussian.",
    )
    bandwidth: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="The gaussian's standard deviation. If unset, the distance to the k-th neighbour.",
    )
    metric: TypedParam[str] = declare(
        default="euclidean", check=OneOf(*METRICS), doc="euclidean, manhattan or cosine."
    )
    neighborsCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="An output column of the neighbours, nearest first, each an id and a distance.",
    )
