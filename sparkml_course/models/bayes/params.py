"""These are the Params of naive Bayes and of discriminant analysis."""

from typing import Any

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.models.bayes.core.discriminant import LEDOIT_WOLF
from sparkml_course.models.bayes.core.naive import MODEL_TYPES


def _shrinkage(value: Any) -> float:
    return LEDOIT_WOLF if value == LEDOIT_WOLF else Number(0, 1)(value)


class BayesParams(ClassifierParams):
    """These are the Params of every Bayes classifier."""

    priors: TypedParam[list[float] | None] = declare(
        default=None,
        check=checks.amounts,
        doc="The prior probability of each class, in the order of the classes. If unset, the "
        "priors follow the classes' shares of the training weight.",
    )


class NaiveBayesParams(BayesParams):
    """These are the Params of `NaiveBayes`."""

    modelType: TypedParam[str] = declare(
        default="auto",
        check=OneOf(*MODEL_TYPES),
        doc="The distribution of the numeric columns within a class; strings are always "
        "categorical. 'auto' is multinomial for a vector without negative values, Bernoulli "
        "for a column of 0 and 1, and otherwise Gaussian. 'kde' is a kernel density estimate.",
    )
    smoothing: TypedParam[float] = declare(
        default=1.0,
        check=Number(0),
        doc="The amount that is added to every count (Laplace smoothing).",
    )
    bandwidth: TypedParam[float] = declare(
        default=1.0,
        check=Number(0, above_low=True),
        doc="For modelType='kde', a factor on the kernel width that Silverman's rule gives.",
    )


class DiscriminantParams(BayesParams):
    """These are the Params of linear and quadratic discriminant analysis."""

    shrinkage: TypedParam[float] = declare(
        default=0.0,
        check=_shrinkage,
        doc="How far a covariance matrix is pulled towards its diagonal, from 0 (not at all) to 1 "
        "(entirely). At -1, Ledoit and Wolf's rule chooses the amount.",
    )


class LinearDiscriminantParams(DiscriminantParams):
    """These are the Params of `LinearDiscriminantAnalysis`."""

    projectionCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="The output column of discriminant coordinates, of which there is at most one fewer "
        "than the classes. An empty name leaves it out.",
    )
