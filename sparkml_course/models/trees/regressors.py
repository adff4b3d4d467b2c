"""Regressors made of trees."""

from typing import ClassVar

from pyspark.sql import types as T

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.engine.frames.scoring import Output
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.boosting import BOOSTED_REGRESSION_LOSSES
from sparkml_course.models.trees.estimators import (
    BoostingEstimator,
    ForestEstimator,
    SingleTreeEstimator,
)
from sparkml_course.models.trees.models import (
    BoostingModel,
    ForestModel,
    SingleTreeModel,
)
from sparkml_course.models.trees.params import (
    BoostingParams,
    ExtraTreesParams,
    VarianceParams,
)


class _DecisionTreeParams(VarianceParams):
    varianceCol: TypedParam[str] = declare(
        default="", check=checks.text, doc="An output column of the label's variance in the leaf."
    )


class DecisionTreeRegressionModel(SingleTreeModel, _DecisionTreeParams):
    """Fitted by `DecisionTreeRegressor`."""

    def _outputs(self) -> list[Output]:
        variance = Output("variance", self._value(self.varianceCol), T.DoubleType())
        return [*super()._outputs(), variance]


class DecisionTreeRegressor(SingleTreeEstimator[DecisionTreeRegressionModel], _DecisionTreeParams):
    """One tree for one or several outputs, optionally pruned.

    >>> rows = [([1.0], [0.0, 5.0]), ([2.0], [0.0, 7.0]), ([3.0], [9.0, 1.0])]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> DecisionTreeRegressor(maxDepth=1).fit(frame).predict([1.5])
    [0.0, 6.0]
    """

    _model_type = DecisionTreeRegressionModel


class _ForestRegressionModel(ForestModel, VarianceParams):
    _tree_type = DecisionTreeRegressionModel


class RandomForestRegressionModel(_ForestRegressionModel):
    """Fitted by `RandomForestRegressor`."""


class RandomForestRegressor(ForestEstimator[RandomForestRegressionModel], VarianceParams):
    """The mean of deep trees, each on a bootstrap sample of all the rows.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> round(RandomForestRegressor(numTrees=20).fit(frame).predict([14.5]))
    1
    """

    _model_type = RandomForestRegressionModel


class ExtraTreesRegressorModel(_ForestRegressionModel, ExtraTreesParams):
    """Fitted by `ExtraTreesRegressor`."""


class ExtraTreesRegressor(
    ForestEstimator[ExtraTreesRegressorModel], ExtraTreesParams, VarianceParams
):
    """A forest whose nodes choose among random cuts, one for each feature tried.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> ExtraTreesRegressor(numTrees=20).fit(frame).predict([14.5])
    1.0
    """

    _model_type = ExtraTreesRegressorModel


class _GBTParams(BoostingParams):
    supportedLossTypes: ClassVar[list[str]] = list(BOOSTED_REGRESSION_LOSSES)
    lossType: TypedParam[str] = declare(
        default="squared",
        check=OneOf(*BOOSTED_REGRESSION_LOSSES),
        doc=f"One of {', '.join(BOOSTED_REGRESSION_LOSSES)}.",
    )
    quantile: TypedParam[float] = declare(
        default=0.5,
        check=Number(1e-6, 1 - 1e-6),
        doc="For the quantile loss, the share of the labels to lie below the prediction.",
    )
    huberDelta: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="The error at which the huber loss turns straight. If unset, twice the label's median "
        "absolute deviation.",
    )


class GBTRegressionModel(BoostingModel, _GBTParams):
    """Fitted by `GBTRegressor`."""

    _tree_type = DecisionTreeRegressionModel


class GBTRegressor(BoostingEstimator[GBTRegressionModel], _GBTParams):
    """Gradient-boosted trees for means, medians, quantiles or counts.

    >>> rows = [([i % 2 * 1.0], i) for i in range(100)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> round(GBTRegressor(lossType="quantile", quantile=0.89).fit(frame).predict([0.0]))
    88
    """

    _model_type = GBTRegressionModel

    def _streamed(self, schema: TrainingSchema) -> None:
        for param, loss in ((self.quantile, "quantile"), (self.huberDelta, "huber")):
            if self.isSet(param) and self._value(self.lossType) != loss:
                raise InputError(f"{param.name} belongs to lossType='{loss}'.")

    def _loss_parameter(self) -> float | None:
        is_quantile = self._value(self.lossType) == "quantile"
        return self._value(self.quantile) if is_quantile else self._value(self.huberDelta)
