"""Conformance on hard data: at its defaults, no estimator does worse than its counterpart.

Each case is learnt on three shards in this process, and then all together on the executors.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparkml_course.regression import LassoRegression
from tests.conformance.test_conformance import CLASSIFIERS, ESTIMATORS, distributed, every_estimator
from tests.counterparts import counterparts_predictions
from tests.support import column_of, frame, learn, raw_of

ROWS, HELD_OUT_ROWS = 1000, 3000
# Two implementations differ by this much through their random draws and their binning.
ERROR_RATE_MARGIN, ERROR_RATIO_MARGIN = 0.02, 1.1


@dataclass(frozen=True)
class Case:
    x: np.ndarray
    y: np.ndarray
    held_out_x: np.ndarray
    held_out_y: np.ndarray
    is_class: bool
    unit: float = 1.0  # of the label
    by_median: bool = False

    def loss(self, predicted):
        if self.is_class:
            return np.mean(predicted != self.held_out_y)
        errors = np.abs(predicted - self.held_out_y) / self.unit
        return np.median(errors) if self.by_median else np.sqrt(np.mean(errors**2))

    def bar(self, loss):
        return loss + ERROR_RATE_MARGIN if self.is_class else loss * ERROR_RATIO_MARGIN


def clean(is_class, distort=lambda z: z):
    """The last of four features is noise."""
    rng = np.random.default_rng(0)
    x = distort(rng.normal(size=(ROWS + HELD_OUT_ROWS, 4)))
    y = 2 * x[:, 0] - x[:, 1] + np.sin(2 * x[:, 2]) + 0.5 * rng.normal(size=len(x))
    y = 1.0 * (y > np.median(y)) if is_class else y
    return Case(x[:ROWS], y[:ROWS], x[ROWS:], y[ROWS:], is_class)


def wild_feature(case, column=0):
    x = case.x.copy()
    x[case.y.argmax(), column] = 999_999
    return replace(case, x=x)


def wild_noise_feature(case):
    return wild_feature(case, column=3)


def wild_label(case):
    """For classes, the row that is most surely of the second is given to the first."""
    y = case.y.copy()
    if case.is_class:
        y[(2 * case.x[:, 0] - case.x[:, 1]).argmax()] = 0
    else:
        y[0] += 10_000
    # The few rows next to the outlier would decide a mean.
    return replace(case, y=y, by_median=True)


def heavy_tails(case):
    """Features like Student's t with few degrees of freedom, and so is a regressor's label."""
    return clean(case.is_class, lambda z: np.sinh(1.5 * z))


def in_units(case, unit):
    return replace(case, y=case.y * unit, held_out_y=case.held_out_y * unit, unit=unit)


def tiny_labels(case):
    return in_units(case, 1e-6)


def huge_labels(case):
    return in_units(case, 1e9)


def distant_labels(case):
    return replace(case, y=case.y + 1e9, held_out_y=case.held_out_y + 1e9)


def constant_up_to_rounding(case, precision=np.float64):
    """The price goes up by a cent in the held-out rows."""
    units = np.random.default_rng(0).integers(1, 500, ROWS).astype(precision)
    price = units * precision(14.62) / units
    assert len(set(price)) > 1
    later = np.full(HELD_OUT_ROWS, 14.63)
    return replace(
        case,
        x=np.column_stack([case.x, price]),
        held_out_x=np.column_stack([case.held_out_x, later]),
    )


def constant_in_single_precision(case):
    return constant_up_to_rounding(case, np.float32)


def zero_up_to_rounding(case):
    case = constant_up_to_rounding(case)
    price = [0, 0, 0, 0, 14.62]
    return replace(case, x=case.x - price, held_out_x=case.held_out_x - price)


def unchanged(case):
    return case


def our_predictions(stage_type, case):
    raw = raw_of(learn(stage_type(), case.x, case.y), case.held_out_x)
    return np.unique(case.y)[raw.argmax(axis=1)] if case.is_class else raw[:, 0]


@cache
def our_loss(stage_type, harden):
    case = harden(clean(stage_type in CLASSIFIERS))
    return case.loss(our_predictions(stage_type, case))


def counterparts_loss(stage_type, case):
    values, codes = np.unique(case.y, return_inverse=True)
    y = codes if case.is_class else case.y
    predicted = counterparts_predictions(stage_type, case.x, y, case.held_out_x)
    return case.loss(values[predicted] if case.is_class else predicted)


@every_estimator
@pytest.mark.parametrize("harden", [wild_feature, wild_noise_feature, wild_label, heavy_tails])
def test_outliers_cost_no_more_than_they_cost_the_counterpart(stage_type, harden):
    case = harden(clean(stage_type in CLASSIFIERS))
    assert our_loss(stage_type, harden) <= case.bar(counterparts_loss(stage_type, case))


@cache
def counterparts_clean_loss(stage_type):
    return counterparts_loss(stage_type, clean(stage_type in CLASSIFIERS))


@every_estimator
@pytest.mark.parametrize(
    "harden",
    [
        tiny_labels,
        huge_labels,
        distant_labels,
        constant_up_to_rounding,
        constant_in_single_precision,
        zero_up_to_rounding,
    ],
)
def test_units_and_constants_cost_nothing(stage_type, harden):
    """These mislead many counterparts, so theirs is the loss on the clean data."""
    case = harden(clean(stage_type in CLASSIFIERS))
    if (stage_type, harden) == (
        LassoRegression,
        tiny_labels,
    ):  # an L1 penalty is in the label's units
        assert our_loss(stage_type, harden) <= case.bar(counterparts_loss(stage_type, case))
        return
    assert our_loss(stage_type, harden) <= case.bar(counterparts_clean_loss(stage_type))
    assert our_loss(stage_type, harden) <= case.bar(our_loss(stage_type, unchanged))


def test_every_estimator_has_a_counterpart_that_learns():
    for stage_type in ESTIMATORS:
        case = clean(stage_type in CLASSIFIERS)
        guess = np.full(HELD_OUT_ROWS, np.median(case.y).round())
        assert counterparts_clean_loss(stage_type) < case.loss(guess) / 2


@every_estimator
def test_the_executors_meet_hard_data_alike(spark, stage_type):
    case = heavy_tails(clean(stage_type in CLASSIFIERS))
    case = constant_up_to_rounding(huge_labels(wild_label(wild_noise_feature(case))))
    rows = frame(spark, case.x, case.y, partitions=3)
    model = stage_type(idCol="row", execution=distributed(stage_type)).fit(rows)
    assert model.fitReport.execution == distributed(stage_type)
    held_out = frame(spark, case.held_out_x, case.held_out_y)
    local = stage_type(idCol="row", execution="local").fit(rows)
    losses = [case.loss(column_of(each.transform(held_out))) for each in (model, local)]
    assert_allclose(*losses, rtol=0.01)
