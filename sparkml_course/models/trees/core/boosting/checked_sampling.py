"""This module boosts a large data set in few passes, by growing its trees on samples.

About ten rounds are grown on each sample. The pass that draws the next sample also checks them: it
measures the fall in the loss on all the rows, and compares that with the fall on the sample. Trees
that have fitted the sample's noise do worse on all the rows. If they do a little worse, later
samples are larger. If they do much worse, they are also discarded. Once a sample would hold over
half of the rows, the remaining rounds take every row. `sample_size` has the exact rules.
"""

import logging
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.boosting import rounds
from sparkml_course.models.trees.core.boosting.binned_trees import BinnedTrees
from sparkml_course.models.trees.core.boosting.sample_size import CheckedLosses, SampleRules
from sparkml_course.models.trees.core.boosting.sampled_rows import SampledRows
from sparkml_course.models.trees.core.boosting.sampling import CheckResult
from sparkml_course.models.trees.core.loss_history import LossHistory, check_finite
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array

_log = logging.getLogger(__name__)


class Boosted(NamedTuple):
    """This is the outcome of all of a fit's rounds."""

    trees: list[BinnedTrees]
    history: LossHistory
    sample_sizes: list[int]  # for each round


def boost_on_samples(rows: SampledRows, rules: SampleRules, history: LossHistory) -> Boosted:
    """Run rounds until `history` is done."""
    latest = rows.check()  # the last pass whose trees were kept
    rows.keep()
    history = history.extended(_mean_losses(latest).tolist())
    initial_loss = rules.typical_loss(latest.sums.toarray())
    size = rules.first_size
    sizes: list[int] = []
    sampler = None  # that of the sample in `latest`, if it has one that is yet to be used
    while not history.is_done and rules.is_worth_drawing(size):
        if sampler is None:
            sampler = rows.sampler(size, latest.sums.toarray(), rules.rows)
            latest = rows.check(sampler=sampler)
            rows.keep()
        if not (drawn := latest.sample_rows):  # possible if nearly all the rows share a few keys
            break
        done, last = history.rounds, rules.last_round(history.rounds)
        run = rows.grow(sampler, latest, LossHistory(done, last))
        next_sampler = rows.sampler(size, run.sums, drawn) if last < history.end else None
        result = rows.check(run.trees, history.end - done, next_sampler)

        losses = _losses_of_rounds(result, history.training[-1], run.history)
        fall_on_sample = run.history.training[0] - run.history.training[-1]
        before, after = (rules.typical_loss(each.sums.toarray()) for each in (latest, result))
        checked = CheckedLosses(
            fall_on_sample, losses[0, 0] - losses[-1, 0], initial_loss, before, after
        )
        is_good, needed = rules.judge(sampler.size, done, run.trees, checked)
        _log.info(
            "Rounds %d to %d lowered the loss by %.3g on a sample of %s rows, and by %.3g on all%s",
            *(done + 1, last, fall_on_sample, f"{drawn:,}", checked.fall),
            "" if is_good else ". They need more rows, and are discarded",
        )
        size = max(size, needed)
        if is_good:
            rows.keep()
            latest, sampler = result, next_sampler
            history = history.extended(losses[1:].tolist())
            sizes += [drawn] * (history.rounds - done)
            rows.monitor.on_step(history.rounds, history.end, history.training[-1])
        else:
            result.sample.clear()
            sampler = None
    latest.sample.clear()
    if history.is_done:
        return Boosted(rows.trees, history, sizes)
    _log.info("Rounds from %d on take every row", history.rounds + 1)
    run = rows.grow_on_all(history)
    sizes += [rules.rows] * (run.history.rounds - history.rounds)
    return Boosted(rows.trees + run.trees, run.history, sizes)


def _mean_losses(result: CheckResult) -> Array:
    """Return the training and held-out losses after each round, NaN where they were not summed."""
    totals = exact.values_of(result.round_sums.toarray()).reshape(-1, rounds.FIRST_GROUP)
    check_finite(totals)
    return np.array([rounds.mean_losses(each) for each in totals])


def _losses_of_rounds(result: CheckResult, before: float, sample: LossHistory) -> Array:
    """Return the training and held-out losses before a sample's rounds and after each of them.

    Gaps in the training losses are filled with the sample's curve, scaled to meet their ends.
    """
    losses, on_sample = _mean_losses(result), np.array(sample.training)
    training = losses[:, 0]
    training[0] = before
    for first, last in pairwise(np.flatnonzero(~np.isnan(training))):
        falls = on_sample[first] - on_sample[first + 1 : last]
        whole = on_sample[first] - on_sample[last]
        shares = (falls / whole).clip(0, 1) if whole else 0.0
        training[first + 1 : last] = training[first] + shares * (training[last] - training[first])
    return losses
