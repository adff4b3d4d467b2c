"""These tests check perceptrons and their training, without Spark."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from sparkml_course.classification import MultilayerPerceptronClassifier as Classifier
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.errors import InputError
from sparkml_course.models.neural.core import training as network_training
from sparkml_course.models.neural.core.batches import Batch, Perturbations, batch_gradient
from sparkml_course.models.neural.core.perceptron import ACTIVATIONS, Perceptron
from sparkml_course.optim.losses import Softmax, Squared
from sparkml_course.regression import MultilayerPerceptronRegressor as Regressor
from tests.models.kernel.test_core import rings
from tests.support import fit_result, learn, problem, raw_of, sparse_problem, training


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_gradients_match_finite_differences(activation, dropout):
    network, rng = Perceptron((3, 5, 4, 3), activation, dropout, 3.0), np.random.default_rng(0)
    (x, y), parameters = rings(6, 3), rng.normal(size=network.size)

    def run(parameters, x):
        raw, saved = network.forward(parameters, x.reshape(6, 3), np.random.default_rng(1))
        return Softmax().terms(y.astype(int), raw), saved

    terms, saved = run(parameters, x)
    expected = approx_fprime(parameters, lambda p: run(p, x)[0].value.sum())
    assert_allclose(network.gradient(saved, terms.gradient), expected, atol=1e-5)
    expected = approx_fprime(x.ravel(), lambda x: run(parameters, x)[0].value.sum())
    assert_allclose(network.input_gradient(saved, terms.gradient).ravel(), expected, atol=1e-5)


def test_on_a_linear_network_the_perturbations_are_known_penalties():
    network = Perceptron((2, 1), "relu", 0.0, 2.0)
    weights = np.array([3.0, 4.0])
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_000, 2))
    batch = Batch(x, x @ weights[:, None] - 1, *np.ones((3, len(x))))

    def extra(**sizes):
        gradients = (
            batch_gradient(network, Squared(), p, np.append(weights, 0), batch, rng)[1][:2]
            for p in (Perturbations(), Perturbations(**sizes))
        )
        return -next(gradients) + next(gradients)

    assert_allclose(extra(noise=0.5), 0.25 * weights, atol=0.03)
    # This is half the gradient of (1 + radius * |weights|)**2 / 2.
    assert_allclose(extra(adversarial=0.5), (1 + 0.5 * 5) * 0.5 * weights / 5 / 2, atol=0.03)
    assert_allclose(extra(virtual=0.5), 0.25 * weights, atol=0.03)


@pytest.mark.parametrize(
    "params",
    [
        *({"optimizer": name} for name in network_training.OPTIMIZERS),
        {"activation": "tanh", "initialization": "he"},
        {"activation": "sigmoid", "stepSize": 0.2},
        {"hiddenLayers": [32, 32], "dropout": 0.1},
        {"inputNoise": 0.05, "adversarialRadius": 0.05, "virtualAdversarialRadius": 0.05},
    ],
    ids=str,
)
def test_rings_in_any_units_are_learnt(params):
    (x, y), (test, truth), units = rings(2000, 3), rings(1000, 3, seed=1), [1e-6, 1e6, 1]
    state = learn(Classifier(**params), x * units, y)
    assert (raw_of(state, test * units).argmax(axis=1) == truth).mean() > 0.87


@pytest.mark.parametrize("loss", ["squaredError", "absolute", "huber", "logCosh"])
def test_several_outputs_on_different_scales(loss):
    x, y = rings(2000, 0)
    y = np.column_stack([1e9 + 1e3 * y, x[:, 0] * x[:, 1] / 1e3])
    assert (
        (raw_of(learn(Regressor(loss=loss), x, y), x) - y).var(axis=0) < 0.1 * y.var(axis=0)
    ).all()


def test_weight_decay_shrinks_and_l1_zeroes():
    def weights(**params):
        return learn(Regressor(maxIter=30, **params), *problem(500, 4, 0)).parameters[: 4 * 128]

    unpenalized = weights(regParam=0.0)
    assert np.linalg.norm(weights(regParam=0.1)) < np.linalg.norm(unpenalized) / 2
    assert (
        (weights(regParam=0.02, elasticNetParam=1.0) == 0).mean() > 0.3 > (unpenalized == 0).mean()
    )


def test_early_stopping_keeps_the_best_epoch():
    x, y = problem(300, 30, 0)
    is_held_out = np.arange(300) % 2 == 0
    estimator = Regressor(maxIter=1000, regParam=0.0, patience=5)
    state = learn(estimator, x, y, auxiliary=(AuxiliaryColumn("v", "indicator"), is_held_out * 1.0))
    history, errors = state.validation_history, raw_of(state, x[is_held_out])[:, 0] - y[is_held_out]
    assert len(history) < 200
    assert (errors**2).mean() / y.var() / 2 == pytest.approx(min(history), rel=1e-4)


def test_wide_sparse_rows_are_learnt():
    x, y = sparse_problem(5000, 20_000, 10)
    state = learn(Classifier(hiddenLayers=[8], maxIter=20), x[:4000], y[:4000])
    assert (state.raw(RawFeatures(x[4000:])).argmax(axis=1) == y[4000:]).mean() > 0.65


def test_unscaled_weights_give_the_same_outputs_and_serve_as_initial_weights():
    x, y = problem(200, 4, 0)
    state = learn(Regressor(hiddenLayers=[5], maxIter=3), x, y)
    weights = state.unscaled_parameters()
    assert_allclose(state.network.forward(weights, x)[0], raw_of(state, x))
    again = learn(Regressor(layers=[4, 5, 1], maxIter=0, initialWeights=weights), x, y)
    assert_allclose(raw_of(again, x), raw_of(state, x), atol=1e-5)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"layers": [3, 5, 2]}, "4 features and 2 classes"),
        ({"layers": [4, 2], "hiddenLayers": [3]}, "Set hiddenLayers, or else"),
        ({"hiddenLayers": [10_000, 10_000]}, "weights, more than"),
        ({"initialWeights": [1.0]}, "initialWeights has 1 values"),
        ({"stepSize": 1e30}, "diverged"),
    ],
)
def test_impossible_settings_raise_a_clear_error(params, message):
    with pytest.raises(InputError, match=message), np.errstate(all="ignore"):
        fit_result(Classifier(**params), training(*problem(), True), (0.0, 1.0))
