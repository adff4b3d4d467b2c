"""Settings share a fit only where one model contains the others."""

import pytest

from sparkml_course import classification as C
from sparkml_course.base.estimator import learners_of
from sparkml_course.tuning.grids import learner_groups


def groups_of(estimator, *settings):
    return learner_groups(learners_of([estimator.copy().setParams(**s) for s in settings]))


def test_the_largest_k_serves_every_smaller_one():
    (group,) = groups_of(C.KNNClassifier(), {"k": 3}, {"k": 25}, {"k": 9})
    assert group.indices == [0, 1, 2]
    assert group.largest.vote.k == 25
    assert [vote.k for vote in group.options] == [3, 25, 9]


@pytest.mark.parametrize(
    "estimator",
    [
        C.LogisticRegression(),
        C.RandomForestClassifier(),
        C.CalibratedClassifier(),
        C.VotingClassifier(),
        C.BaggingClassifier(estimator=C.NaiveBayes()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_thresholds_share_a_fit_and_keep_their_decisions(estimator):
    (group,) = groups_of(estimator, {"thresholds": [0.2, 0.8]}, {"thresholds": [0.6, 0.4]})
    assert group.indices == [0, 1]
    assert group.decisions[0] != group.decisions[1]


@pytest.mark.parametrize(
    ("estimator", "change"),
    [
        (C.KNNClassifier(), {"standardization": True}),
        (C.LogisticRegression(), {"regParam": 0.5}),
        (C.LogisticRegression(), {"classWeight": "balanced"}),
        (C.RandomForestClassifier(), {"seed": 1}),
        (C.GBTClassifier(validationFraction=0.2, stepSize=0.1), {"maxIter": 99}),
        (C.VotingClassifier(), {"weights": [1, 2]}),
        (C.CalibratedClassifier(), {"classWeight": "balanced"}),
        (C.BaggingClassifier(), {"numEstimators": 3}),
        (
            C.VotingClassifier(estimators=[C.LogisticRegression()], voting="hard"),
            {"estimators": [C.LogisticRegression(threshold=0.9)]},
        ),
    ],
)
def test_settings_that_change_the_model_do_not_share_a_fit(estimator, change):
    assert [group.indices for group in groups_of(estimator, {}, change, {})] == [[0, 2], [1]]
