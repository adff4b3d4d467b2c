"""These tests check what the figures show."""

import numpy as np
import pytest

from sparkml_course import plot
from sparkml_course.classification import DecisionTreeClassifier
from sparkml_course.regression import LinearRegression
from sparkml_course.tuning import CrossValidator
from tests.support import frame, problem


@pytest.fixture
def tuning_axes(spark):
    def draw(*settings):
        estimator = LinearRegression()
        grid = [{estimator.getParam(name): s[name] for name in s} for s in settings]
        validator = CrossValidator(estimator=estimator, estimatorParamMaps=grid, numFolds=2)
        return plot.tuning_curve(validator.fit(frame(spark, *problem(classes=0)))).axes[0]

    return draw


def test_a_tuning_curve_names_the_line_of_an_unset_param(tuning_axes):
    strengths = [{"regParam": value} for value in (0.001, 0.1, 1.0)]
    ax = tuning_axes(*strengths, *(setting | {"fitIntercept": False} for setting in strengths))
    names = [label.get_text().strip() for label in ax.get_legend().get_texts()]
    assert names == ["fitIntercept=unset", "fitIntercept=False"]
    assert (ax.get_xlabel(), ax.get_xscale()) == ("regParam", "log")


def test_a_tuning_curve_gives_an_unset_param_a_point_on_its_axis(tuning_axes):
    ax = tuning_axes({}, {"regParam": 0.5}, {"regParam": 2.0})
    assert [label.get_text() for label in ax.get_xticklabels()] == ["unset", "0.5", "2"]
    assert np.isfinite(ax.lines[0].get_xydata()).all()


def test_decision_regions_change_color_along_the_deciding_feature(spark):
    x = np.random.default_rng(0).normal(size=(200, 2))
    rows = frame(spark, x, 1.0 * (x[:, 0] > 0))
    figure = plot.decision_regions(DecisionTreeClassifier(maxDepth=1).fit(rows), rows)
    image = figure.axes[0].images[0].get_array()
    assert (image == image[0]).all()
    assert (image[0, 0] != image[0, -1]).any()
