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
from sparkml_course.models.trees.core.boosting.sample_size import Losses, SampleRules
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


def boost_on_samples(
    rows: SampledRows, rules: SampleRules, history: LossHistory, min_loss: float
) -> Boosted:
    """Run rounds until `history` is done. `min_loss` is the loss of perfect predictions."""
    kept = rows.check()
    rows.keep()
    history, size, sizes = history.extended(_mean_losses(kept).tolist()), rules.first_size, []
    sampler = None  # that of the sample in `kept`, if it has one that is yet to be used
    while not history.is_done and rules.is_worth_drawing(size):
        if sampler is None:
            sampler = rows.sampler(size, kept.sums.toarray(), rules.rows)
            kept = rows.check(sampler=sampler)
            rows.keep()
        if not kept.sample_rows:  # which takes very many rows with one key
            break
        done, last, drawn = history.rounds, rules.last_round(history.rounds), kept.sample_rows
        run = rows.grow(sampler, kept, LossHistory(done, last))
        next_sampler = rows.sampler(size, run.sums, drawn) if last < history.end else None
        result = rows.check(run.trees, history.end - done, next_sampler)
        losses, on_sample = _mean_losses(result), np.array(run.history.training)
        losses[0, 0], fall = history.training[-1], on_sample[0] - on_sample[-1]
        initial, before, after = np.append(history.training[0], losses[[0, -1], 0]) - min_loss
        compared = Losses(initial, before, after, fall)
        is_kept, needed = rules.check(sampler.size, done, run.trees, compared)
        _log.info(
            "Rounds %d to %d lowered the loss by %.3g on a sample of %s rows, and by %.3g on all%s",
            *(done + 1, last, fall, f"{drawn:,}", before - after),
            "" if is_kept else ". They need more rows, and are discarded",
        )
        size, sampler = max(size, needed), next_sampler if is_kept else None
        if is_kept:
            rows.keep()
            losses[:, 0] = _interpolated(losses[:, 0], on_sample)
            kept, history = result, history.extended(losses[1:].tolist())
            sizes += [drawn] * (history.rounds - done)
            rows.monitor.on_step(history.rounds, history.end, history.training[-1])
        else:
            result.sample.clear()
    kept.sample.clear()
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


def _interpolated(losses: Array, on_sample: Array) -> Array:
    """Fill the gaps in the training losses with the sample's curve, scaled to meet their ends."""
    filled = losses.copy()
    for first, last in pairwise(np.flatnonzero(~np.isnan(losses))):
        falls = on_sample[first] - on_sample[first + 1 : last]
        whole = on_sample[first] - on_sample[last]
        shares = (falls / whole).clip(0, 1) if whole else 0.0
        filled[first + 1 : last] = losses[first] + shares * (losses[last] - losses[first])
    return filled
