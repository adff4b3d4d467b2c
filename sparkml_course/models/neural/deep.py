"""Networks for signals, images and sequences. They need PyTorch: the extra `[deep]`."""

import re
from collections.abc import Sequence
from typing import Any

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.core.state import FitResult
from sparkml_course.data.training import TrainingData
from sparkml_course.format import trust
from sparkml_course.models.neural.base import (
    NetworkEstimator,
    NetworkLossParams,
    NetworkModel,
    NetworkParams,
    widths,
)
from sparkml_course.models.neural.core.deep.fit import fit_deep
from sparkml_course.models.neural.core.deep.network import ARCHITECTURES, Design, require_torch
from sparkml_course.optim import losses


def _architecture(value: Any) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", checks.text(value)):
        return OneOf(*ARCHITECTURES, "module:name")(value)
    trust.require(value)
    return value


def _odd(value: Any) -> int:
    if not (size := Number(1, 99, whole=True)(value)) % 2:
        raise ValueError("must be odd")
    return size


class _DeepParams(NetworkParams):
    architecture: TypedParam[str] = declare(
        default="conv",
        check=_architecture,
        doc=f"One of {', '.join(ARCHITECTURES)}; or 'module:name', a callable of your own that "
        "makes a torch.nn.Module from the input's shape and the number of outputs.",
    )
    inputShape: TypedParam[list[int] | None] = declare(
        default=None, check=widths, doc="Channels first, as [1, 28, 28]. If unset, [1, features]."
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

    def _shape(self) -> Design:
        require_torch()
        names = "numChannels", "numBlocks", "kernelSize", "numHeads", "dropout", "maxShift", "flip"
        given = self._value(self.inputShape)
        shape = tuple(given or ())
        return Design(self._value(self.architecture), shape, *(self.getOrDefault(n) for n in names))


class _DeepEstimator[M: SupervisedModel](_DeepParams, NetworkEstimator[M]):
    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return fit_deep(training, classes, self._loss(), self._shape(), self._settings())


class _DeepModel(_DeepParams, NetworkModel):
    @property
    def numParameters(self) -> int:
        return self._fitted.state.network.size  # type: ignore[attr-defined]


class DeepClassifierModel(_DeepModel, ClassificationModel):
    """Fitted by `DeepClassifier`."""


class DeepClassifier(_DeepEstimator[DeepClassifierModel], ClassifierParams):
    """A convolutional, residual, recurrent or attention network under a softmax.

    >>> spikes = [(first, first + 1 + gap, gap) for first in range(6) for gap in (0, 1)] * 20
    >>> rows = [([1.0 * (j in (a, b)) for j in range(8)], gap) for a, b, gap in spikes]
    >>> model = DeepClassifier().fit(spark.createDataFrame(rows, ["features", "label"]))
    >>> model.predict([0, 0, 1, 1, 0, 0, 0, 0]), model.predict([0, 0, 1, 0, 1, 0, 0, 0])
    (0.0, 1.0)
    """

    _model_type = DeepClassifierModel

    def _loss(self) -> losses.Loss:
        return losses.Softmax()


class DeepRegressorModel(NetworkLossParams, _DeepModel):
    """Fitted by `DeepRegressor`."""


class DeepRegressor(NetworkLossParams, _DeepEstimator[DeepRegressorModel]):
    """The same networks for a number or an array; and the U-Net, for an array like the input.

    >>> rows = [([i % 5 * 1.0, i % 7 * 1.0], max(i % 5, i % 7)) for i in range(350)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> round(DeepRegressor(architecture="lstm").fit(frame).predict([4, 1]))
    4
    """

    _model_type = DeepRegressorModel
