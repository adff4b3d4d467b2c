"""These are the Params of kernel machines, some of which the kernel feature maps share."""

from typing import Any

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf, OneOrSeveral
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import DistanceParams, MarginParams, SupervisedParams
from sparkml_course.models.kernel.core.functions import KERNELS
from sparkml_course.models.kernel.core.maps import MAX_COMPONENTS

GAMMA_DOC = "Scales the kernel's argument. If unset, it makes that about one for typical rows."


class KernelParams(DistanceParams):
    kernel: TypedParam[Any] = declare(
        default="rbf", check=OneOf(*KERNELS), doc=f"One of {', '.join(KERNELS)}."
    )
    gamma: TypedParam[Any] = declare(default=None, check=Number(0, above_low=True), doc=GAMMA_DOC)
    degree: TypedParam[int] = declare(
        default=3, check=Number(1, 100, whole=True), doc="Of the polynomial kernel."
    )
    coef0: TypedParam[float] = declare(
        default=1.0, check=Number(), doc="Added inside the polynomial and sigmoid kernels."
    )
    numComponents: TypedParam[int] = declare(
        default=1000,
        check=Number(1, MAX_COMPONENTS, whole=True),
        doc="How many rows are drawn as landmarks. With no more rows than this, all is exact.",
    )


class KernelMachineParams(KernelParams, SupervisedParams):
    kernel: TypedParam[Any] = declare(
        default="rbf",
        check=OneOrSeveral(OneOf(*KERNELS)),
        doc=f"One of {', '.join(KERNELS)}; or a list, whose weights are then learnt.",
    )
    gamma: TypedParam[Any] = declare(
        default=None,
        check=OneOrSeveral(Number(0, above_low=True)),
        doc=f"{GAMMA_DOC} A list gives one for each kernel.",
    )
    regParam: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="The penalty's strength beside the mean loss. If unset, from 1 / rows down to a "
        "quarter of that, as the rows outnumber the landmarks.",
    )
    fitIntercept: TypedParam[bool] = declare(
        default=True, check=checks.flag, doc="Whether to fit an intercept, which is not penalised."
    )
    maxIter: TypedParam[int] = declare(
        default=300, check=Number(0, whole=True), doc="Most steps of the solver on all the rows."
    )
    tol: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="Stop when a step would lower the objective by less than this share of it. If unset, "
        "1e-6 for an exact machine and 3e-5 for one that landmarks only approximate.",
    )


class KernelSVCParams(MarginParams, KernelMachineParams):
    loss: TypedParam[str] = declare(
        default="hinge",
        check=OneOf("hinge", "squaredHinge", "logistic", "westonWatkins"),
        doc="hinge or squaredHinge, each class against the rest; westonWatkins, all together; or "
        "logistic, which gives probabilities.",
    )

    def _gives_probabilities(self) -> bool:
        return self._value(self.loss) == "logistic"


class KernelRidgeParams(KernelMachineParams):
    elasticNetParam: TypedParam[float] = declare(
        default=0.0,
        check=Number(0, 1),
        doc="Above zero, the penalty falls on the landmarks' coefficients instead of the kernel's "
        "norm, and this share of it is L1, which drops landmarks.",
    )


class KernelSVRParams(KernelMachineParams):
    epsilon: TypedParam[float | None] = declare(
        default=None,
        check=Number(0),
        doc="Errors up to this cost nothing. If unset, a tenth of the label's standard deviation.",
    )
