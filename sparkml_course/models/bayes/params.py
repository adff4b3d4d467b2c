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
    priors: TypedParam[list[float] | None] = declare(
        default=None,
        check=checks.amounts,
        doc="One for each class, in order, instead of its share of the rows.",
    )


class NaiveBayesParams(BayesParams):
    modelType: TypedParam[str] = declare(
        default="auto",
        check=OneOf(*MODEL_TYPES),
        doc="The model of the numeric columns. 'auto': multinomial for a vector without negative "
        "values, Bernoulli for a column of 0 and 1, else Gaussian. Strings are categorical.",
    )
    smoothing: TypedParam[float] = declare(
        default=1.0, check=Number(0), doc="Added to every count."
    )
    bandwidth: TypedParam[float] = declare(
        default=1.0,
        check=Number(0, above_low=True),
        doc="For 'kde', a factor on the kernels' width by Silverman's rule.",
    )


class DiscriminantParams(BayesParams):
    shrinkage: TypedParam[float] = declare(
        default=0.0,
        check=_shrinkage,
        doc="How far, from 0 to 1, a covariance is pulled towards its diagonal; -1 lets Ledoit "
        "and Wolf's rule choose.",
    )


class LinearDiscriminantParams(DiscriminantParams):
    projectionCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="An output column of the discriminant coordinates, at most one fewer than the classes.",
    )
