"""These are the Params of perceptrons and deep networks."""

import re
from typing import Any

from pyspark.ml.param import TypeConverters

from sparkml_course.base import checks
from sparkml_course.base.checks import Bound, Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import SupervisedParams, ValidationParams
from sparkml_course.format import trust
from sparkml_course.models.neural.core.deep.network import ARCHITECTURES
from sparkml_course.models.neural.core.learners import NETWORK_LOSSES
from sparkml_course.models.neural.core.perceptron import ACTIVATIONS, INITIALIZATIONS
from sparkml_course.models.neural.core.training import OPTIMIZERS


def _widths(value: Any) -> list[int]:
    return list(map(Number(1, whole=True), TypeConverters.toList(value)))


def _architecture(value: Any) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", checks.text(value)):
        return OneOf(*ARCHITECTURES, "module:name")(value)
    trust.require(value)
    return value


def _odd(value: Any) -> int:
    if not (size := Number(1, 99, whole=True)(value)) % 2:
        raise ValueError("must be odd")
    return size


class NetworkParams(ValidationParams, SupervisedParams):
    """Of training, whatever the network."""

    maxIter: TypedParam[int] = declare(
        default=100, check=Number(0, whole=True), doc="The most epochs: passes over all the rows."
    )
    tol: TypedParam[float] = declare(
        default=2e-3,
        check=Number(0),
        doc="Training winds down once `patience` epochs have together lowered the loss by less "
        "than this share of the first epoch's.",
    )
    optimizer: TypedParam[str] = declare(
        default="adam", check=OneOf(*OPTIMIZERS), doc=f"One of {', '.join(OPTIMIZERS)}."
    )
    stepSize: TypedParam[float] = declare(
        default=0.1,
        check=Number(0, above_low=True),
        doc="The first learning rate, which each layer divides by the root of its inputs' number.",
    )
    batchSize: TypedParam[int | None] = declare(
        default=None,
        check=Number(1, whole=True),
        doc="The rows behind one step of one task. If unset, it follows the number of rows.",
    )
    regParam: TypedParam[float | None] = declare(
        default=None, check=Number(0), doc="The strength of weight decay. If unset, 0.3 / rows."
    )
    elasticNetParam: TypedParam[float] = declare(
        default=0.0, check=Number(0, 1), doc="The share of that penalty that is L1; the rest is L2."
    )
    dropout: TypedParam[float] = declare(
        default=0.0, check=Number(0, 0.99), doc="The share of hidden units left out of each step."
    )
    inputNoise: TypedParam[float] = declare(
        default=0.0, check=Number(0), doc="The deviation of noise added to each scaled input."
    )
    adversarialRadius: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="Also train on each scaled row moved this far in the direction that hurts most.",
    )
    virtualAdversarialRadius: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="Penalise the most that the outputs change within this distance of each scaled row.",
    )


class NetworkLossParams(NetworkParams):
    loss: TypedParam[str] = declare(
        default="squaredError",
        check=OneOf(*NETWORK_LOSSES),
        doc=f"One of {', '.join(NETWORK_LOSSES)}, on the label in its standard deviations.",
    )


class PerceptronParams(NetworkParams):
    hiddenLayers: TypedParam[list[int]] = declare(
        default=[128], check=_widths, doc="The number of units in each hidden layer."
    )
    layers: TypedParam[list[int] | None] = declare(
        default=None,
        check=_widths,
        doc="Instead, as in MLlib: the input width, the hidden widths and the output width.",
    )
    activation: TypedParam[str] = declare(
        default="relu", check=OneOf(*ACTIVATIONS), doc="Of hidden units: relu, tanh or sigmoid."
    )
    initialization: TypedParam[str] = declare(
        default="auto",
        check=OneOf(*INITIALIZATIONS),
        doc="glorot or he; 'auto' is he for relu and glorot otherwise.",
    )
    initialWeights: TypedParam[Any] = declare(
        default=None, check=Bound(1), doc="Where to start, laid out as a model's `weights`."
    )
    solver: TypedParam[str] = declare(
        default="l-bfgs",
        check=OneOf("l-bfgs", "gd"),
        doc="As in MLlib, stepSize has no effect under 'l-bfgs' if layers is set and optimizer is "
        "not. The optimizer trains the network either way.",
    )
    blockSize: TypedParam[int] = declare(
        default=128, check=Number(1, whole=True), doc="No effect: see batchSize."
    )


class DeepParams(NetworkParams):
    architecture: TypedParam[str] = declare(
        default="conv",
        check=_architecture,
        doc=f"One of {', '.join(ARCHITECTURES)}; or 'module:name', a callable of your own that "
        "makes a torch.nn.Module from the input's shape and the number of outputs.",
    )
    inputShape: TypedParam[list[int] | None] = declare(
        default=None, check=_widths, doc="Channels first, as [1, 28, 28]. If unset, [1, features]."
    )
    numChannels: TypedParam[int] = declare(
        default=32,
        check=Number(1, 4096, whole=True),
        doc="Of the first convolution, which doubles with each block; or of a sequence's state.",
    )
    numBlocks: TypedParam[int] = declare(
        default=2,
        check=Number(1, 8, whole=True),
        doc="Halvings of the input, or layers over a sequence.",
    )
    kernelSize: TypedParam[int] = declare(default=3, check=_odd, doc="A convolution's width.")
    numHeads: TypedParam[int] = declare(default=4, check=Number(1, whole=True), doc="Of attention.")
    maxShift: TypedParam[int] = declare(
        default=0,
        check=Number(0, whole=True),
        doc="Train on rows moved by up to so many places along each axis.",
    )
    flip: TypedParam[bool] = declare(
        default=False, check=checks.flag, doc="Train also on rows mirrored along the last axis."
    )
    maxIter: TypedParam[int] = declare(
        default=20, check=Number(0, whole=True), doc="The most epochs: passes over all the rows."
    )
    stepSize: TypedParam[float] = declare(
        default=0.05,
        check=Number(0, above_low=True),
        doc="The first learning rate, which each layer divides by the root of its inputs' number.",
    )
