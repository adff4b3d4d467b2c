"""Which solver takes which loss and penalty."""

from collections.abc import Container
from typing import NamedTuple

from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.optim.losses import Loss, Squared
from sparkml_course.optim.nonsmooth import PENALTIES


class Takes(NamedTuple):
    penalties: Container[str]
    bounds: bool
    losses: str = "any"  # or "convex" or "squared"


_SMOOTH = frozenset({"ridge", "mahalanobis"})
_ELASTIC = frozenset({"ridge", "lasso", "elasticNet"})
SOLVERS = {
    "normal": Takes(PENALTIES, True, "squared"),
    "newton": Takes(_SMOOTH | _ELASTIC, True, "convex"),
    "cd": Takes(PENALTIES, True, "convex"),
    "l-bfgs": Takes(_SMOOTH | _ELASTIC, True),
    "proximal": Takes(PENALTIES, True),
    "gd": Takes(_SMOOTH, False),
    "sgd": Takes(_ELASTIC, False),
}


def supported_solvers(loss: Loss, settings: LinearSettings) -> list[str]:
    """In the order of the table. Raises unless the one asked for is among them."""
    penalty, bounds = settings.penalty, settings.bounds
    if penalty == "elasticNet" and not settings.l1:
        penalty = "ridge"
    if bounds and penalty not in _SMOOTH | _ELASTIC:
        raise InputError(f"Bounds cannot be combined with penalty='{penalty}'.")
    if not loss.convex and (corner := PENALTIES[penalty]) and not corner.convex:
        raise InputError(
            f"The {type(loss).__name__} loss has no finite optimum under penalty='{penalty}', "
            "which stops growing. Use a convex penalty."
        )
    losses = {"any", "convex"} if loss.convex else {"any"}
    if isinstance(loss, Squared) and not bounds.on_intercepts:
        losses.add("squared")
    able = [
        name
        for name, takes in SOLVERS.items()
        if penalty in takes.penalties and takes.losses in losses and (takes.bounds or not bounds)
    ]
    if settings.solver not in ("auto", *able):
        raise InputError(
            f"solver='{settings.solver}' cannot fit the {type(loss).__name__} loss with the "
            f"{penalty} penalty{' and these bounds' * bool(bounds)}. Use 'auto' or one of {able}."
        )
    return able
