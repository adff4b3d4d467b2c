"""These are the Params of the linear classifiers and regressors."""

from typing import Any

from pyspark.ml.param import TypeConverters

from sparkml_course.base import checks
from sparkml_course.base.checks import Bound, Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import (
    ClassifierParams,
    MarginParams,
    SupervisedParams,
    declare_contributions_col,
)
from sparkml_course.models.linear.core.combinations import SOLVERS
from sparkml_course.models.linear.core.sgd import OPTIMIZERS
from sparkml_course.optim import losses
from sparkml_course.optim.nonsmooth import PENALTIES


class LinearParams(SupervisedParams):
    regParam: TypedParam[float] = declare(
        default=0.0, check=Number(0), doc="The penalty's strength."
    )
    elasticNetParam: TypedParam[float] = declare(
        default=0.0, check=Number(0, 1), doc="The share of the penalty that is L1; the rest is L2."
    )
    penalty: TypedParam[str] = declare(
        default="elasticNet", check=OneOf.keys_of(PENALTIES), doc=f"One of {', '.join(PENALTIES)}."
    )
    groups: TypedParam[list[int] | None] = declare(
        default=None,
        check=TypeConverters.toListInt,
        doc="For groupLasso, the group of each feature name; by default each column is one.",
    )
    penaltyMatrix: TypedParam[list[list[float]] | None] = declare(
        default=None, check=checks.square_matrix, doc="For mahalanobis, the M in b'Mb / 2."
    )
    concavity: TypedParam[float | None] = declare(
        default=None,
        check=Number(1, above_low=True),
        doc="The multiple of regParam from which mcp (by default 3) and scad (3.7) are flat.",
    )
    lowerBoundsOnCoefficients: TypedParam[Any] = declare(
        default=None, check=Bound(2), doc="Shaped like coefficientMatrix."
    )
    upperBoundsOnCoefficients: TypedParam[Any] = declare(
        default=None, check=Bound(2), doc="Shaped like coefficientMatrix."
    )
    lowerBoundsOnIntercepts: TypedParam[Any] = declare(
        default=None, check=Bound(1), doc="Shaped like interceptVector."
    )
    upperBoundsOnIntercepts: TypedParam[Any] = declare(
        default=None, check=Bound(1), doc="Shaped like interceptVector."
    )
    fitIntercept: TypedParam[bool] = declare(
        default=True, check=checks.flag, doc="Whether to fit an intercept, which is not penalised."
    )
    standardization: TypedParam[bool] = declare(
        default=True,
        check=checks.flag,
        doc="Whether the penalty sees features scaled to unit variance. Coefficients are always "
        "given in the features' own units.",
    )
    solver: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", *SOLVERS),
        doc=f"One of {', '.join(SOLVERS)}; 'auto' takes the one with the fewest passes.",
    )
    optimizer: TypedParam[str] = declare(
        default="svrg", check=OneOf(*OPTIMIZERS), doc=f"For sgd, one of {', '.join(OPTIMIZERS)}."
    )
    maxIter: TypedParam[int] = declare(
        default=100, check=Number(0, whole=True), doc="Most steps of the solver on all the rows."
    )
    tol: TypedParam[float] = declare(
        default=1e-6,
        check=Number(0),
        doc="Stop when a step would lower the objective by less than this share of it.",
    )
    aggregationDepth: TypedParam[int] = declare(
        default=2,
        check=Number(2, whole=True),
        doc="No effect: the depth follows the result's size.",
    )
    maxBlockSizeInMB: TypedParam[float] = declare(
        default=0.0, check=Number(0), doc="No effect: a block is one Arrow batch."
    )
    contributionsCol: TypedParam[str] = declare_contributions_col()


class LogisticParams(LinearParams, ClassifierParams):
    family: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", "binomial", "multinomial"),
        doc="'auto' is binomial for two classes and multinomial (softmax) for more.",
    )


class LinearClassifierParams(LinearParams, MarginParams):
    loss: TypedParam[str] = declare(
        default="logistic",
        check=OneOf.keys_of(losses.CLASSIFICATION_LOSSES),
        doc=f"One of {', '.join(losses.CLASSIFICATION_LOSSES)}. "
        "With more than two classes, logistic is the softmax.",
    )

    def _gives_probabilities(self) -> bool:
        return losses.classification_loss(self._value(self.loss), 0).probabilistic


class SVCParams(LinearClassifierParams):
    loss: TypedParam[str] = declare(
        default="hinge", check=OneOf("hinge", "squaredHinge"), doc="'hinge' or 'squaredHinge'."
    )


class LinearRegressorParams(LinearParams):
    loss: TypedParam[str] = declare(
        default="squaredError",
        check=OneOf.keys_of(losses.REGRESSION_LOSSES),
        doc=f"One of {', '.join(losses.REGRESSION_LOSSES)}.",
    )
    epsilon: TypedParam[float] = declare(
        default=1.35,
        check=Number(0),
        doc="The error at which huber turns straight, or up to which epsilonInsensitive is zero. "
        "In the label's units, but for LinearRegression's huber in units of the learnt scale.",
    )


class RidgeParams(LinearRegressorParams):
    regParam: TypedParam[float] = declare(
        default=1e-3, check=Number(0), doc="The penalty's strength."
    )


class LassoParams(RidgeParams):
    elasticNetParam: TypedParam[float] = declare(
        default=1.0, check=Number(0, 1), doc="The share of the penalty that is L1; the rest is L2."
    )
