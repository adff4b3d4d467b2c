"""These are the Params of the nearest-neighbour classifier and regressor."""

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import DistanceParams, SupervisedParams
from sparkml_course.models.neighbors.core.index import METRICS
from sparkml_course.models.neighbors.core.state import WEIGHTINGS


class NeighborParams(DistanceParams, SupervisedParams):
    """These are the Params of `KNNClassifier` and `KNNRegressor`."""

    k: TypedParam[int] = declare(
        default=5,
        check=Number(1, 100_000, whole=True),
        doc="The number of nearest training rows that a prediction is made from.",
    )
    weighting: TypedParam[str] = declare(
        default="uniform",
        check=OneOf(*WEIGHTINGS),
        doc="How a neighbour's weight depends on its distance: not at all for 'uniform', as its "
        "inverse for 'distance', and as exp(-distance^2 / (2 bandwidth^2)) for 'gaussian'.",
    )
    bandwidth: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="The standard deviation for weighting='gaussian'. If unset, it is each row's distance "
        "to its k-th neighbour.",
    )
    metric: TypedParam[str] = declare(
        default="euclidean",
        check=OneOf(*METRICS),
        doc="The measure of the distance between two rows. It cannot be changed after the fit.",
    )
    neighborsCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="The output column that lists each neighbour's id and distance, nearest first. The id "
        "is the value of idCol, or else the training row's number. An empty name leaves the "
        "column out.",
    )
