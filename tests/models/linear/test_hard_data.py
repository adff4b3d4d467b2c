"""Outliers, separation, bounds and rounding, with the rows on the executors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.sql import functions as F

from sparkml_course.classification import (
    LinearDiscriminantAnalysis,
    LinearSVC,
    LogisticRegression,
    NaiveBayes,
)
from sparkml_course.errors import ConvergenceWarning
from sparkml_course.regression import LinearRegression
from tests.data.test_rounding_and_outliers import with_price
from tests.models.linear.test_outliers import rows, with_row
from tests.support import frame, learn


def test_outliers_on_both_sides_are_fitted_on_the_executors(spark):
    x, y = rows(2)
    data = frame(spark, *with_row(x, y, np.diag([999_999_999, -999_999, 0])[:2], [1, 0]))
    model = LogisticRegression(execution="jobs").fit(data)
    # The second outlier opposes its feature's slope, and so holds it at zero.
    expected = learn(LogisticRegression(), x[:, [0, 2]], y).weights[:, 0]
    assert (model.fitReport.execution, model.fitReport.converged) == ("jobs", True)
    assert_allclose(model.coefficients, np.insert(expected, 1, 0), atol=1e-3)


def test_the_separation_warning_names_the_level(spark):
    kinds = [("a", 0), ("a", 1), ("b", 1), ("b", 1), ("c", 0), ("c", 1), ("c", 0)]
    data = spark.createDataFrame(kinds, "kind string, label int")
    with pytest.warns(ConvergenceWarning, match="separable, wholly or in part, by 'kind=b',"):
        model = LogisticRegression(featureCols=["kind"], execution="jobs").fit(data)
    assert not model.fitReport.converged


def test_bounds_hold_where_a_declared_class_has_no_rows(spark):
    declared = F.col("label").alias(
        "label", metadata={"ml_attr": {"type": "nominal", "num_vals": 3}}
    )
    data = frame(spark, *rows(2, 100)).select("features", declared)
    svc = LinearSVC(regParam=0.1, lowerBoundsOnCoefficients=np.zeros((3, 3)), execution="jobs")
    coefficients = svc.fit(data).coefficientMatrix.toArray()
    assert coefficients.min() == 0
    assert (coefficients[[0, 1], [1, 0]] > 0).all()


@pytest.mark.parametrize("kind", [LinearRegression, NaiveBayes, LinearDiscriminantAnalysis])
@pytest.mark.parametrize(("precision", "origin"), [(np.float32, 0), (np.float64, 14.62)])
def test_a_fit_in_one_pass_ignores_rounding(spark, kind, precision, origin):
    x, y = rows(2)
    priced = with_price(x, precision) - [0, 0, 0, origin]
    model = kind(execution="jobs").fit(frame(spark, priced, y))
    assert (model.fitReport.execution, model.fitReport.passes) == ("jobs", 1)
    score = model.predict if kind is LinearRegression else model.predictProbability
    assert_allclose(score([*x[0], 14.63 - origin]), score([*x[0], 14.62 - origin]))
