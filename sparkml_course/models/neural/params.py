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
    trust.require_trusted(value)
    return value


def _odd(value: Any) -> int:
    if not (size := Number(1, 99, whole=True)(value)) % 2:
        raise ValueError("must be odd")
    return size


class NetworkParams(ValidationParams, SupervisedParams):
    """These are the Params of training, for any neural network."""

    maxIter: TypedParam[int] = declare(
        default=100,
        check=Number(0, whole=True),
        doc="The maximum number of epochs, each of which is a pass over all the rows.",
    )
    tol: TypedParam[float] = declare(
        default=2e-3,
        check=Number(0),
        doc="Once the last `patience` epochs together have lowered the loss by less than this "
        "fraction of the first epoch's loss, the learning rate falls quickly to zero and "
        "training ends.",
    )
    optimizer: TypedParam[str] = declare(
        default="adam",
        check=OneOf(*OPTIMIZERS),
        doc="The rule by which each mini-batch's gradient updates the weights.",
    )
    stepSize: TypedParam[float] = declare(
        default=0.1,
        check=Number(0, above_low=True),
        doc="The initial learning rate, which falls linearly to zero at maxIter. Each layer "
        "divides it by the square root of its number of inputs.",
    )
    batchSize: TypedParam[int | None] = declare(
        default=None,
        check=Number(1, whole=True),
        doc="The number of rows in each task's mini-batch. If unset, it is chosen from the number "
        "of training rows.",
    )
    regParam: TypedParam[float | None] = declare(
        default=None,
        check=Number(0),
        doc="The strength of the penalty on the weights (weight decay). If unset, it is 0.3 / "
        "rows.",
    )
    elasticNetParam: TypedParam[float] = declare(
        default=0.0,
        check=Number(0, 1),
        doc="The fraction of the penalty that is L1, while the rest is L2.",
    )
    dropout: TypedParam[float] = declare(
        default=0.0,
        check=Number(0, 0.99),
        doc="The fraction of the hidden units that are left out at random in each training step.",
    )
    inputNoise: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="The standard deviation of the noise that is added to each scaled feature during "
        "training.",
    )
    adversarialRadius: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="Above zero, the network also trains on each scaled row after moving it this far in "
        "the direction that raises its loss the most.",
    )
    virtualAdversarialRadius: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="Above zero, training also penalises the largest change in the outputs within this "
        "distance of each scaled row.",
    )


class NetworkLossParams(NetworkParams):
    """These are the Params of a neural network for regression."""

    loss: TypedParam[str] = declare(
        default="squaredError",
        check=OneOf(*NETWORK_LOSSES),
        doc="The loss to minimise. Errors are measured in standard deviations of the label.",
    )


class PerceptronParams(NetworkParams):
    """These are the Params of multilayer perceptrons."""

    hiddenLayers: TypedParam[list[int]] = declare(
        default=[128], check=_widths, doc="The number of units in each hidden layer."
    )
    layers: TypedParam[list[int] | None] = declare(
        default=None,
        check=_widths,
        doc="MLlib's way to give the network's shape: the input width, the hidden widths and the "
        "output width. If unset, hiddenLayers is used, and the data decides the other two.",
    )
    activation: TypedParam[str] = declare(
        default="relu",
        check=OneOf(*ACTIVATIONS),
        doc="The activation function of the hidden units.",
    )
    initialization: TypedParam[str] = declare(
        default="auto",
        check=OneOf(*INITIALIZATIONS),
        doc="The rule that scales the random initial weights. 'auto' is 'he' for the relu "
        "activation, and otherwise 'glorot'.",
    )
    initialWeights: TypedParam[Any] = declare(
        default=None,
        check=Bound(1),
        doc="The weights to start from, laid out like a model's `weights`. If unset, they are "
        "drawn at random.",
    )
    solver: TypedParam[str] = declare(
        default="l-bfgs",
        check=OneOf("l-bfgs", "gd"),
        doc="This MLlib Param does not choose the algorithm, which optimizer does. As in MLlib, "
        "'l-bfgs' makes stepSize have no effect, but only if layers is set and optimizer is "
        "not.",
    )
    blockSize: TypedParam[int] = declare(
        default=128,
        check=Number(1, whole=True),
        doc="This MLlib Param has no effect. See batchSize.",
    )


class DeepParams(NetworkParams):
    """These are the Params of deep networks."""

    architecture: TypedParam[str] = declare(
        default="conv",
        check=_architecture,
        doc=f"The type of network: {', '.join(ARCHITECTURES)}. It may also be 'module:name', a "
        "callable of your own that makes a torch.nn.Module from the input's shape and the number "
        "of outputs.",
    )
    inputShape: TypedParam[list[int] | None] = declare(
        default=None,
        check=_widths,
        doc="The shape of one row's features, with channels first, such as [1, 28, 28] for an "
        "image. If unset, the features are one channel of a signal.",
    )
    numChannels: TypedParam[int] = declare(
        default=32,
        check=Number(1, 4096, whole=True),
        doc="The number of channels of the first convolution, which doubles with each block. In a "
        "recurrent or transformer network, it is the width of each layer.",
    )
    numBlocks: TypedParam[int] = declare(
        default=2,
        check=Number(1, 8, whole=True),
        doc="The number of convolutional blocks, each of which halves the input's size. In a "
        "recurrent or transformer network, it is the number of layers.",
    )
    kernelSize: TypedParam[int] = declare(
        default=3, check=_odd, doc="The width of each convolution's kernel, which must be odd."
    )
    numHeads: TypedParam[int] = declare(
        default=4,
        check=Number(1, whole=True),
        doc="The number of attention heads for architecture='transformer'.",
    )
    maxShift: TypedParam[int] = declare(
        default=0,
        check=Number(0, whole=True),
        doc="In each epoch, every training row is shifted at random by up to this many positions "
        "along each axis.",
    )
    flip: TypedParam[bool] = declare(
        default=False,
        check=checks.flag,
        doc="Whether training rows are mirrored at random along their last axis.",
    )
    maxIter: TypedParam[int] = declare(
        default=20,
        check=Number(0, whole=True),
        doc="The maximum number of epochs, each of which is a pass over all the rows.",
    )
    stepSize: TypedParam[float] = declare(
        default=0.05,
        check=Number(0, above_low=True),
        doc="The initial learning rate, which falls linearly to zero at maxIter. Each layer "
        "divides it by the square root of its number of inputs.",
    )
