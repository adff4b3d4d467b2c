import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel
from torch import nn

from sparkml_course import serving
from sparkml_course.classification import LogisticRegression
from sparkml_course.deep import DeepClassifier, DeepClassifierModel, DeepRegressor, trusting
from sparkml_course.errors import InputError, UntrustedCode
from sparkml_course.models.neural.core.deep.network import TorchNetwork
from sparkml_course.regression import LinearRegression
from tests.support import assert_example_runs, column_of, frame, learn, raw_of, scores_of

OWN = "tests.models.neural.test_deep:own_network"


def own_network(shape, outputs):
    frozen = nn.Conv1d(shape[0], 16, 3).requires_grad_(False)
    return nn.Sequential(
        frozen,
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.AdaptiveMaxPool1d(1),
        nn.Flatten(),
        nn.Linear(16, outputs),
    )


def motifs(rows, shape=(1, 12), seed=0):
    """Two neighbouring spikes, anywhere and of either sign: do their signs agree?"""
    rng = np.random.default_rng(seed)
    x, signs = rng.normal(0, 0.1, (rows, *shape)), rng.choice([-1.0, 1.0], (2, rows))
    lines, each = x.reshape(rows, -1, shape[-1]), np.arange(rows)
    line, place = rng.integers(lines.shape[1], size=rows), rng.integers(shape[-1] - 1, size=rows)
    lines[each, line, place], lines[each, line, place + 1] = signs
    return x.reshape(rows, -1), 1.0 * (signs[0] == signs[1])


@pytest.mark.parametrize("kind", [DeepClassifier, DeepRegressor])
def test_the_docstring_example_runs(spark, kind):
    assert_example_runs(spark, kind)


@pytest.mark.parametrize(
    ("architecture", "shape"),
    [(name, (1, 12)) for name in ("conv", "resnet", "rnn", "lstm", "transformer", OWN)]
    + [("conv", (2, 4, 5)), ("resnet", (1, 5, 5))],
)
def test_each_learns_what_a_linear_model_cannot(architecture, shape):
    (x, y), (test, truth) = motifs(1500, shape), motifs(500, shape, seed=1)
    deep = DeepClassifier(architecture=architecture, inputShape=shape, numChannels=16, maxIter=15)
    ours, linear = (
        (raw_of(learn(own, x, y), test).argmax(axis=1) == truth).mean()
        for own in (deep, LogisticRegression())
    )
    assert ours > 0.93 > 0.6 > linear


@pytest.mark.parametrize("shape", [(1, 13), (1, 5, 6)])
def test_a_unet_finds_edges_even_in_moved_rows(shape):
    x = 1.0 * (np.random.default_rng(0).random((800, *shape)) < 0.5)
    padded = np.pad(x, [(0, 0)] * len(shape) + [(1, 1)], mode="edge")
    x, y = x.reshape(800, -1), np.abs(padded[..., 2:] - padded[..., :-2]).reshape(800, -1)
    unet = DeepRegressor(
        architecture="unet", inputShape=shape, numChannels=8, maxIter=12, flip=True
    )
    ours, linear = (
        ((raw_of(learn(own, x[:600], y[:600]), x[600:]) - y[600:]) ** 2).mean()
        for own in (unet, LinearRegression())
    )
    assert ours < 0.03 < 0.2 < linear


def test_augmentation_shifts_and_flips_all_channels_alike():
    config = (
        DeepClassifier(inputShape=[2, 5, 7], maxShift=1, flip=True)._make_learner().architecture
    )
    x = np.zeros((500, 2, 5, 7))
    x[:, :, 2, 1] = 1
    moved, y = TorchNetwork(config, 2, np.empty((0, 2)), 0).augment(
        x.reshape(500, -1), np.arange(500), np.random.default_rng(0)
    )
    moved = moved.reshape(x.shape)
    assert_array_equal(moved[:, 0], moved[:, 1])
    assert_array_equal(y, np.arange(500))
    assert set(map(tuple, np.argwhere(moved[:, 0])[:, 1:])) == {
        (r, c) for r in (1, 2, 3) for c in (0, 1, 2, 4, 5, 6)
    }


def test_regularizers_run_and_leave_the_users_random_state():
    x, y = motifs(400)
    how = {
        "dropout": 0.1,
        "inputNoise": 0.1,
        "adversarialRadius": 0.1,
        "virtualAdversarialRadius": 0.1,
    }
    estimator = DeepClassifier(numChannels=8, maxIter=6, validationFraction=0.2, **how)
    before = torch.get_rng_state()
    state = learn(estimator, x, y)
    assert torch.equal(torch.get_rng_state(), before)
    assert min(state.validation_history) < 0.3
    assert_array_equal(learn(estimator, x, y, shards=1).parameters, state.parameters)


@pytest.mark.parametrize("execution", ["barrier", "jobs"])
def test_two_replicas_learn_and_the_model_saves_and_serves(
    spark, tmp_path, leaves_nothing_behind, execution
):
    x, y = motifs(10_000)
    order = np.argsort(y)
    data = frame(spark, x[order], np.array(["differ", "agree"])[y[order].astype(int)])
    model = DeepClassifier(numChannels=8, maxIter=2, execution=execution).fit(data)
    assert (model.fitReport.execution, model.summary.accuracy > 0.98) == (execution, True)
    model.save(str(tmp_path))
    expected = column_of(DeepClassifierModel.load(str(tmp_path)).transform(data), "probability")
    assert_allclose(serving.load(tmp_path).predict_proba(x[order]), expected, atol=1e-5)
    assert_allclose(model.predictProbability(x[order[0]]), expected[0], atol=1e-5)


def test_a_network_of_ones_own_loads_only_with_consent(spark, tmp_path):
    data, estimator = frame(spark, *motifs(300)), DeepClassifier(architecture=OWN, maxIter=2)
    model, path = (
        Pipeline(stages=[estimator.setExecution("jobs")]).fit(data),
        str(tmp_path / "model"),
    )
    assert model.stages[0].fitReport.execution == "jobs"
    assert model.stages[0].numParameters == 2 * 16 + 17 * 2  # the convolution is frozen
    model.save(path)
    estimator.save(str(tmp_path / "estimator"))
    loads = (
        (PipelineModel.load, path),
        (serving.load, path),
        (DeepClassifier.load, tmp_path / "estimator"),
    )
    for load, where in loads:
        with trusting("other:network"), pytest.raises(UntrustedCode, match="trusting"):
            load(where)
    with trusting(OWN):
        loaded = PipelineModel.load(path)
    assert_array_equal(scores_of(loaded.stages[0], data), scores_of(model.stages[0], data))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"inputShape": [1, 5]}, "does not hold the 12"),
        ({"architecture": "lstm", "inputShape": [1, 3, 4]}, "channels, steps"),
        ({"architecture": "unet"}, "needs DeepRegressor"),
        ({"architecture": "transformer", "numHeads": 5}, "multiple of numHeads"),
        ({"architecture": "absent:Net"}, "must be importable"),
        ({"architecture": "builtins:slice"}, "must give a torch"),
    ],
)
def test_what_cannot_be_built_is_named(params, message):
    with pytest.raises(InputError, match=message):
        learn(DeepClassifier(**params), *motifs(20))


def test_without_pytorch_the_rest_imports_and_these_say_what_to_install():
    program = (
        "import sys, sparkml_course.workflow.command, sparkml_course.serving\n"
        "assert 'torch' not in sys.modules\n"
        "sys.modules['torch'] = None\n"
        "from pyspark.sql import DataFrame\n"
        "sparkml_course.deep.DeepClassifier().fit(object.__new__(DataFrame))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=120
    )
    assert done.stderr.strip().endswith("pip install 'sparkml-course[deep]'.")


def _with_sentinels(x, y):
    x[0] = 999_999
    return x, y


def _with_a_wild_label(x, y):
    y[0] = 10_000
    return x, y


@pytest.mark.parametrize(
    ("spoil", "unit", "loss"),
    [
        (_with_sentinels, 1.0, "squaredError"),
        (_with_a_wild_label, 1.0, "huber"),
        (lambda x, y: (x, y), 1e-6, "squaredError"),
        (lambda x, y: (x, y), 1e9, "squaredError"),
    ],
    ids=["sentinels", "wild label", "tiny labels", "huge labels"],
)
def test_outliers_and_units_do_not_stop_it_learning(spoil, unit, loss):
    (x, y), (test, truth) = spoil(*motifs(1500)), motifs(500, seed=1)
    deep = DeepRegressor(inputShape=(1, 12), numChannels=16, maxIter=15, loss=loss)
    predicted = raw_of(learn(deep, x, y * unit), test)[:, 0] / unit
    assert (predicted.round() == truth).mean() > 0.95
