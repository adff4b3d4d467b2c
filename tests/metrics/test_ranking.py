"""The curves of a ranking agree with scikit-learn, and long ones are thinned evenly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from sparkml_course.metrics.ranking import CURVE_POINTS, Ranking


def ranked_labels(rows):
    """Return labels in order of falling score, the scores, and their ranking."""
    scores = np.linspace(1, 0, rows)
    y = 1.0 * (np.random.default_rng(0).random(rows) < scores)
    return y, scores, Ranking.of_runs(scores, y, 1 - y, 1)


def test_f1_at_each_threshold_agrees_with_scikit_learn():
    y, scores, ranking = ranked_labels(30)
    assert_allclose(ranking.f1, [metrics.f1_score(y, scores >= score) for score in scores])


def test_a_short_curve_keeps_every_threshold():
    y, scores, ranking = ranked_labels(CURVE_POINTS)
    fpr, tpr, _ = metrics.roc_curve(y, scores, drop_intermediate=False)
    assert_allclose(ranking.thinned_curve()[:2], [fpr[1:], tpr[1:]])


def test_a_long_curve_is_thinned_and_keeps_its_end_and_its_area():
    y, scores, ranking = ranked_labels(20 * CURVE_POINTS)
    fpr, tpr, precision = ranking.thinned_curve()
    assert CURVE_POINTS <= len(fpr) <= CURVE_POINTS + 1
    assert (fpr[-1], tpr[-1], precision[-1]) == (1, 1, y.mean())
    assert metrics.auc(fpr, tpr) == pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-4)
