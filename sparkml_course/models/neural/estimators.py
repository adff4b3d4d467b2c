"""The estimators of perceptrons and deep networks turn their Params into learners."""

from dataclasses import replace

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.nesting import value_of
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.core.learner import Learner
from sparkml_course.errors import InputError
from sparkml_course.models.neural import models, params
from sparkml_course.models.neural.core.batches import Perturbations
from sparkml_course.models.neural.core.deep.network import ModuleConfig, require_torch
from sparkml_course.models.neural.core.fit import PerceptronConfig
from sparkml_course.models.neural.core.learners import NetworkLearner
from sparkml_course.models.neural.core.training import NetworkSettings


class MultilayerPerceptronClassifier(
    params.PerceptronParams,
    ClassifierParams,
    SupervisedEstimator[models.MultilayerPerceptronClassificationModel],
):
    """This classifier trains a fully connected neural network with a softmax output.

    It scales the features itself, and trains by mini-batch gradient descent.

    >>> rows = [([0.0, 0.0], 0), ([1.0, 1.0], 0), ([0.0, 1.0], 1), ([1.0, 0.0], 1)] * 20
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> MultilayerPerceptronClassifier(hiddenLayers=[16]).fit(frame).predict([0.9, 0.1])
    1.0
    """

    def _make_learner(self) -> Learner:
        return _perceptron_learner(self)


class MultilayerPerceptronRegressor(
    params.PerceptronParams,
    params.NetworkLossParams,
    SupervisedEstimator[models.MultilayerPerceptronRegressorModel],
):
    """This regressor trains a fully connected neural network for one or several outputs.

    It scales the features and the label itself, and trains by mini-batch gradient descent.

    >>> frame = spark.range(-500, 500).selectExpr("id * 1e6 AS x", "abs(id) AS label")
    >>> round(MultilayerPerceptronRegressor(featureCols=["x"]).fit(frame).predict([-3e8]), -2)
    300.0
    """

    def _make_learner(self) -> Learner:
        return _perceptron_learner(self)


class DeepClassifier(
    params.DeepParams, ClassifierParams, SupervisedEstimator[models.DeepClassifierModel]
):
    """This classifier trains a convolutional, residual, recurrent or transformer network.

    It needs PyTorch. Each row's features are a signal, image or sequence, flattened from
    `inputShape`.

    >>> spikes = [(first, first + 1 + gap, gap) for first in range(6) for gap in (0, 1)] * 20
    >>> rows = [([1.0 * (j in (a, b)) for j in range(8)], gap) for a, b, gap in spikes]
    >>> model = DeepClassifier().fit(spark.createDataFrame(rows, ["features", "label"]))
    >>> model.predict([0, 0, 1, 1, 0, 0, 0, 0]), model.predict([0, 0, 1, 0, 1, 0, 0, 0])
    (0.0, 1.0)
    """

    def _make_learner(self) -> Learner:
        return _deep_learner(self)


class DeepRegressor(
    params.DeepParams, params.NetworkLossParams, SupervisedEstimator[models.DeepRegressorModel]
):
    """This regressor trains a convolutional, residual, recurrent or transformer network.

    It needs PyTorch. The label is a number or an array. With `architecture="unet"`, it is an array
    of one or more channels of the input's size.

    >>> rows = [([i % 5 * 1.0, i % 7 * 1.0], max(i % 5, i % 7)) for i in range(350)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> round(DeepRegressor(architecture="lstm").fit(frame).predict([4, 1]))
    4
    """

    def _make_learner(self) -> Learner:
        return _deep_learner(self)


def _network_settings(stage: params.NetworkParams) -> NetworkSettings:
    sizes = stage.inputNoise, stage.adversarialRadius, stage.virtualAdversarialRadius
    return NetworkSettings(
        optimizer=stage._value(stage.optimizer),
        step_size=stage._value(stage.stepSize),
        batch_size=stage._value(stage.batchSize),
        epochs=stage._value(stage.maxIter),
        reg_param=stage._value(stage.regParam),
        l1_ratio=stage._value(stage.elasticNetParam),
        perturbations=Perturbations(*map(stage._value, sizes)),
        validation_fraction=stage._value(stage.validationFraction),
        patience=stage._value(stage.patience),
        tolerance=stage._value(stage.tol),
    )


def _perceptron_learner(stage: params.PerceptronParams) -> Learner:
    layers, hidden = stage._value(stage.layers), stage._value(stage.hiddenLayers)
    if layers is not None and (stage.isSet(stage.hiddenLayers) or len(layers) < 2):
        raise InputError("Set hiddenLayers, or else layers with the input and output widths.")
    config = PerceptronConfig(
        layers[1:-1] if layers else hidden,
        stage._value(stage.activation),
        stage._value(stage.dropout),
        stage._value(stage.initialization),
        (layers[0], layers[-1]) if layers else (),
        stage._value(stage.initialWeights),
    )
    settings = _network_settings(stage)
    # MLlib's L-BFGS ignores stepSize, so programs written for it may hold any value there.
    if layers and not stage.isSet(stage.optimizer) and stage._value(stage.solver) == "l-bfgs":
        settings = replace(settings, step_size=NetworkSettings.step_size)
    return NetworkLearner(config, value_of(stage, "loss"), settings)


def _deep_learner(stage: params.DeepParams) -> Learner:
    require_torch()
    names = "numChannels", "numBlocks", "kernelSize", "numHeads", "dropout", "maxShift", "flip"
    shape = tuple(value_of(stage, "inputShape") or ())
    config = ModuleConfig(stage._value(stage.architecture), shape, *map(stage.getOrDefault, names))
    return NetworkLearner(config, value_of(stage, "loss"), _network_settings(stage))
