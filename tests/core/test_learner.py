"""A learner holds all that a fit needs, and nothing of Spark."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sparkml_course import classification, deep, regression
from sparkml_course.base.estimator import SupervisedEstimator, learners_of
from sparkml_course.classification import (
    LogisticRegression,
    MultilayerPerceptronClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sparkml_course.core.learner import Learner
from sparkml_course.errors import InputError
from sparkml_course.format.folders import ModelFolder
from sparkml_course.workflow.catalog import public_stages
from tests.support import ROOT, problem, raw_of, training

UNPICKLE = """
import pickle, sys
learners = pickle.load(sys.stdin.buffer)
assert "pyspark" not in sys.modules, "a learner imports pyspark"
print(*(learner.seed for learner in learners))
"""


def test_every_learner_unpickles_without_pyspark():
    stages = public_stages(SupervisedEstimator, (classification, regression, deep)).values()
    learners = learners_of([stage_type(seed=7) for stage_type in stages])
    assert len(learners) == len(stages) > 30
    result = subprocess.run(
        [sys.executable, "-c", UNPICKLE],
        input=pickle.dumps(learners),
        capture_output=True,
        cwd=ROOT,
        timeout=120,
        check=False,
    )
    assert result.stdout.split() == [b"7"] * len(stages), result.stderr.decode()


def test_a_reseeded_learner_fits_as_if_the_estimator_had_that_seed():
    x, y = problem(rows=100)
    estimators = [RandomForestClassifier(numTrees=3, seed=seed) for seed in (2, 5)]
    first, second = learners_of(estimators)

    def scores(learner):
        return raw_of(learner.fit(*learner.prepare(training(x, y, True))).state, x)

    assert_array_equal(scores(first.reseeded(3)), scores(second))
    assert not np.array_equal(scores(first), scores(second))


def test_reseeding_reaches_an_ensembles_members_and_wraps_around():
    members = [LogisticRegression(seed=1), RandomForestClassifier(seed=2**63 - 1)]
    (ensemble,) = learners_of([VotingClassifier(estimators=members)])
    reseeded = ensemble.reseeded(10)
    assert (reseeded.seed, [member.seed for member in reseeded.members]) == (10, [11, 9])


def test_a_network_refuses_the_optimizers_that_only_linear_models_have():
    with pytest.raises(InputError, match="optimizer='svrg'"):
        MultilayerPerceptronClassifier(optimizer="svrg")


@pytest.mark.parametrize(("name", "expected"), [("mixed-voting", True), ("stacking", False)])
def test_an_old_ensemble_that_was_refitted_has_fixed_columns(name, expected):
    fitted = ModelFolder.at(str(ROOT / "tests/saved_models/format-1" / name / "model")).fitted()
    assert (fitted.report.solver == "refitting") is expected
    assert fitted.has_fixed_columns is expected


def test_a_learner_that_is_not_a_dataclass_is_told_so():
    class Plain(Learner):
        shrinkage: float

        def fit(self, training, classes):
            raise NotImplementedError

    with pytest.raises(TypeError, match="Plain must be decorated with @dataclass"):
        Plain(shrinkage=0.5)
