"""These are the Params of the linear classifiers and regressors."""

from typing import Any

from pyspark.ml.param import TypeConverters

from sparkml_course.base import checks, shared_params
from sparkml_course.base.checks import Bound, Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.models.linear.core.sgd import OPTIMIZERS
from sparkml_course.models.linear.core.solver_choice import SOLVERS
from sparkml_course.optim import losses
from sparkml_course.optim.nonsmooth import PENALTIES


class LinearParams(shared_params.SupervisedParams):
    """These are the Params of every linear estimator."""

    regParam: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="The strength of the penalty, which is added to the mean loss. Zero means no penalty.",
    )
    elasticNetParam: TypedParam[float] = declare(
        default=0.0,
        check=Number(0, 1),
        doc="The fraction of the elastic-net penalty that is L1, while the rest is L2. It is ridge "
        "at 0 and lasso at 1.",
    )
    penalty: TypedParam[str] = declare(
        default="elasticNet",
        check=OneOf.keys_of(PENALTIES),
        doc="The penalty on the coefficients, which regParam scales. 'groupLasso' keeps or drops "
        "whole groups, and 'mahalanobis' uses penaltyMatrix. 'mcp', 'scad' and 'l0' are not "
        "convex, so a fit ends at a local optimum.",
    )
    groups: TypedParam[list[int] | None] = declare(
        default=None,
        check=TypeConverters.toListInt,
        doc="The group number of each feature name, for penalty='groupLasso'. If unset, each input "
        "column is a group, so the levels of a category are kept or dropped together.",
    )
    penaltyMatrix: TypedParam[list[list[float]] | None] = declare(
        default=None,
        check=checks.square_matrix,
        doc="The matrix M for penalty='mahalanobis', which is regParam * b'Mb / 2 for the "
        "coefficients b. Other penalties do not need it.",
    )
    concavity: TypedParam[float | None] = declare(
        default=None,
        check=Number(1, above_low=True),
        doc="The size of a coefficient, as a multiple of regParam, beyond which the 'mcp' and "
        "'scad' penalties stop growing. If unset, it is 3 for 'mcp' and 3.7 for 'scad'.",
    )
    lowerBoundsOnCoefficients: TypedParam[Any] = declare(
        default=None,
        check=Bound(2),
        doc="The lowest value that each coefficient may take, as a matrix of the shape of "
        "coefficientMatrix. If unset, there is no lower bound.",
    )
    upperBoundsOnCoefficients: TypedParam[Any] = declare(
        default=None,
        check=Bound(2),
        doc="The highest value that each coefficient may take, as a matrix of the shape of "
        "coefficientMatrix. If unset, there is no upper bound.",
    )
    lowerBoundsOnIntercepts: TypedParam[Any] = declare(
        default=None,
        check=Bound(1),
        doc="The lowest value that each intercept may take, as a vector of the length of "
        "interceptVector. If unset, there is no lower bound.",
    )
    upperBoundsOnIntercepts: TypedParam[Any] = declare(
        default=None,
        check=Bound(1),
        doc="The highest value that each intercept may take, as a vector of the length of "
        "interceptVector. If unset, there is no upper bound.",
    )
    fitIntercept: TypedParam[bool] = declare(
        default=True, check=checks.flag, doc="Whether to fit an intercept, which is not penalised."
    )
    standardization: TypedParam[bool] = declare(
        default=True,
        check=checks.flag,
        doc="Whether the penalty applies as if the features had unit variance. The coefficients "
        "are always given in the features' own units.",
    )
    solver: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", *SOLVERS),
        doc="The algorithm that minimises the objective. 'normal' solves the normal equations, "
        "'cd' is coordinate descent and 'gd' is gradient descent. 'auto' takes the one that "
        "should need the fewest passes over the rows.",
    )
    optimizer: TypedParam[str] = declare(
        default="svrg",
        check=OneOf(*OPTIMIZERS),
        doc="The update rule for solver='sgd'. Other solvers ignore it.",
    )
    maxIter: TypedParam[int] = declare(
        default=100,
        check=Number(0, whole=True),
        doc="The maximum number of the solver's steps on all the rows.",
    )
    tol: TypedParam[float] = declare(
        default=1e-6,
        check=Number(0),
        doc="The fit stops when a step would lower the objective by less than this fraction of it.",
    )
    aggregationDepth: TypedParam[int] = declare(
        default=2,
        check=Number(2, whole=True),
        doc="This MLlib Param has no effect, since the depth of an aggregation follows the size of "
        "its result.",
    )
    maxBlockSizeInMB: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="This MLlib Param has no effect, since a block of rows is one Arrow batch.",
    )
    contributionsCol: TypedParam[str] = shared_params.declare_contributions_col()


class LogisticParams(LinearParams, shared_params.ClassifierParams):
    """These are the Params of `LogisticRegression`."""

    family: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", "binomial", "multinomial"),
        doc="'binomial' fits one set of coefficients for two classes, and 'multinomial' fits a set "
        "for each class under the softmax. 'auto' is binomial for two classes and multinomial "
        "for more.",
    )


class LinearClassifierParams(LinearParams, shared_params.MarginParams):
    """These are the Params of `LinearClassifier`."""

    loss: TypedParam[str] = declare(
        default="logistic",
        check=OneOf.keys_of(losses.CLASSIFICATION_LOSSES),
        doc="The loss to minimise. Of the built-in losses, only 'logistic' and 'softmax' give "
        "probabilities. With more than two classes, 'logistic' means 'softmax'.",
    )

    def _gives_probabilities(self) -> bool:
        return losses.classification_loss(self._value(self.loss), 0).probabilistic


class SVCParams(LinearClassifierParams):
    """These are the Params of `LinearSVC`."""

    loss: TypedParam[str] = declare(
        default="hinge",
        check=OneOf("hinge", "squaredHinge"),
        doc="The loss to minimise: max(1 - margin, 0) for 'hinge', or its square for "
        "'squaredHinge'.",
    )


class LinearRegressorParams(LinearParams):
    """These are the Params of every linear regressor."""

    loss: TypedParam[str] = declare(
        default="squaredError",
        check=OneOf.keys_of(losses.REGRESSION_LOSSES),
        doc="The loss to minimise. 'squaredError' predicts the mean and 'absolute' the median. "
        "'huber' and 'epsilonInsensitive' depend on epsilon.",
    )
    epsilon: TypedParam[float] = declare(
        default=1.35,
        check=Number(0),
        doc="The error at which the 'huber' loss turns from quadratic to linear, or up to which "
        "'epsilonInsensitive' is zero. It is in the label's units, except that "
        "LinearRegression's 'huber' measures it in the learnt scale of the errors.",
    )


class RidgeParams(LinearRegressorParams):
    """These are the Params of `RidgeRegression`, which has a penalty by default."""

    regParam: TypedParam[float] = declare(
        default=1e-3,
        check=Number(0),
        doc="The strength of the penalty, which is added to the mean loss. Zero means no penalty.",
    )


class LassoParams(RidgeParams):
    """These are the Params of `LassoRegression`, whose penalty is all L1 by default."""

    elasticNetParam: TypedParam[float] = declare(
        default=1.0,
        check=Number(0, 1),
        doc="The fraction of the elastic-net penalty that is L1, while the rest is L2. It is ridge "
        "at 0 and lasso at 1.",
    )
