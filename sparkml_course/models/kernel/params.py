"""These are the Params of kernel machines, some of which the kernel feature maps share."""

from typing import Any

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf, OneOrSeveral
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import DistanceParams, MarginParams, SupervisedParams
from sparkml_course.models.kernel.core.functions import KERNELS
from sparkml_course.models.kernel.core.maps import MAX_COMPONENTS

GAMMA_DOC = (
    "The factor on the distance or dot product inside the kernel, as in exp(-gamma |x - z|^2) for "
    "'rbf'. If unset, it is chosen so that this argument is about 1 for typical rows."
)


class KernelParams(DistanceParams):
    """These are the Params that the kernel machines share with `Nystroem`."""

    kernel: TypedParam[Any] = declare(
        default="rbf",
        check=OneOf(*KERNELS),
        doc="The kernel function, which measures how similar two rows are.",
    )
    gamma: TypedParam[Any] = declare(default=None, check=Number(0, above_low=True), doc=GAMMA_DOC)
    degree: TypedParam[int] = declare(
        default=3,
        check=Number(1, 100, whole=True),
        doc="The exponent of the polynomial kernel, (gamma x.z + coef0)^degree. Other kernels "
        "ignore it.",
    )
    coef0: TypedParam[float] = declare(
        default=1.0,
        check=Number(),
        doc="The constant that is added to gamma x.z inside the polynomial and sigmoid kernels. "
        "Other kernels ignore it.",
    )
    numComponents: TypedParam[int] = declare(
        default=1000,
        check=Number(1, MAX_COMPONENTS, whole=True),
        doc="The number of training rows to draw as landmarks for Nystroem's approximation. If "
        "there are no more rows than this, the kernel is exact.",
    )


class KernelMachineParams(KernelParams, SupervisedParams):
    """These are the Params of every kernel classifier and regressor."""

    kernel: TypedParam[Any] = declare(
        default="rbf",
        check=OneOrSeveral(OneOf(*KERNELS)),
        doc="The kernel function, which measures how similar two rows are. A list of kernels is "
        "mixed with weights that are learnt from the labels.",
    )
    gamma: TypedParam[Any] = declare(
        default=None,
        check=OneOrSeveral(Number(0, above_low=True)),
        doc=f"{GAMMA_DOC} A list gives a value for each kernel.",
    )
    regParam: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="The strength of the penalty, which is added to the mean loss; scikit-learn's C is 1 / "
        "(regParam * rows). If unset, it is 1 / rows, and falls to a quarter of that as the "
        "rows outnumber the landmarks. KernelSVR also divides that default by the label's "
        "standard deviation.",
    )
    fitIntercept: TypedParam[bool] = declare(
        default=True, check=checks.flag, doc="Whether to fit an intercept, which is not penalised."
    )
    maxIter: TypedParam[int] = declare(
        default=300,
        check=Number(0, whole=True),
        doc="The maximum number of the solver's steps on all the rows.",
    )
    tol: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="The fit stops when a step would lower the objective by less than this fraction of it. "
        "If unset, it is 1e-6, or 3e-5 if there are more rows than numComponents.",
    )


class KernelSVCParams(MarginParams, KernelMachineParams):
    """These are the Params of `KernelSVC`."""

    loss: TypedParam[str] = declare(
        default="hinge",
        check=OneOf("hinge", "squaredHinge", "logistic", "westonWatkins"),
        doc="The loss to minimise. 'hinge' and 'squaredHinge' fit each class against the rest, and "
        "'westonWatkins' fits all classes together. Only 'logistic' gives probabilities.",
    )

    def _gives_probabilities(self) -> bool:
        return self._value(self.loss) == "logistic"


class KernelRidgeParams(KernelMachineParams):
    """These are the Params of `KernelRidge`."""

    elasticNetParam: TypedParam[float] = declare(
        default=0.0,
        check=Number(0, 1),
        doc="The fraction of the penalty that is L1, which drops landmarks from the model. Above "
        "zero, the penalty applies to the landmarks' coefficients instead of the function's "
        "kernel norm.",
    )


class KernelSVRParams(KernelMachineParams):
    """These are the Params of `KernelSVR`."""

    epsilon: TypedParam[float | None] = declare(
        default=None,
        check=Number(0),
        doc="The largest error that costs nothing, in the label's units. If unset, it is a tenth "
        "of the label's standard deviation.",
    )
