"""Gradient boosting minimises the weighted sum of a loss over the rows, one round at a time.

This module sets up a fit on the driver, after the few passes that `dataset` and `label_statistics`
take. It has the rounds run on samples or on all the rows, and makes a state of their trees.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparkml_course.core.state import ABSENT_CLASS_SCORE, FitResult
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.boosting import label_statistics, losses
from sparkml_course.models.trees.core.boosting.binned_trees import first_trees
from sparkml_course.models.trees.core.boosting.checked_sampling import Boosted, boost_on_samples
from sparkml_course.models.trees.core.boosting.distributed import GradientBooster
from sparkml_course.models.trees.core.boosting.losses import Loss
from sparkml_course.models.trees.core.boosting.rounds import OUTPUT, RoundConfig
from sparkml_course.models.trees.core.boosting.sample_size import SampleRules
from sparkml_course.models.trees.core.boosting.sampled_rows import SampledRows, boost_rows
from sparkml_course.models.trees.core.boosting.schedule import Schedule
from sparkml_course.models.trees.core.dataset import TreeDataset, build_dataset
from sparkml_course.models.trees.core.loss_history import LossHistory
from sparkml_course.models.trees.core.settings import UNLIMITED, TreeSettings
from sparkml_course.models.trees.core.state import SOLVER, BoostedState
from sparkml_course.models.trees.core.targets import Sampling
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.jit import read_only
from sparkml_course.numerics.matrices import Array

# A leaf needs this many of a sample's rows, or else splits would seek out the gaps between them.
# With rare values the limit is lifted, since it would hide their effects without failing a check.
_MIN_DRAWN_ROWS = 10


def fit_boosting(
    training: TrainingData,
    classes: Sequence[Any],
    settings: TreeSettings,
    name: str,
    parameter: float | None = None,
) -> FitResult:
    """Fit gradient-boosted trees under the loss that is called `name`.

    `parameter` is the quantile, or Huber's threshold; if None, it is taken from the labels.
    `classes` is empty for regression.
    """
    settings = replace(settings, impurity="newton")
    data = build_dataset(training, classes, settings)
    settings = replace(settings, min_rows=settings.min_rows_of(data.sketch.rows))
    if len(classes) == 1:
        settings = replace(settings, trees=0)
    outputs = np.zeros(1 if len(classes) == 2 else data.targets.outputs, OUTPUT)
    loss = Loss.named(name, parameter or 1.0, len(outputs))
    if losses.needs_line_search(loss.kind):
        outputs["std"] = label_statistics.robust_stds(data)
        loss = Loss(loss.kind, float(parameter or 1.345 * outputs["std"].max()))
    base = outputs["base"] = label_statistics.best_constant(data, loss)
    data = label_statistics.without_held_out_outliers(data, base)
    booster = GradientBooster(
        data.bins, settings, len(base), _round_config(data, settings, name, loss, outputs)
    )
    trees, history, sample_sizes = _boost(training, data, booster)
    encoder = data.encoder
    if encoder.untrained_classes and not history.held_out:
        raise InputError("No row that is held out for validation has a class found in training.")
    encoder.held_out.check(data.sketch.rows, len(history.held_out))
    trees = first_trees(trees, history.best_rounds * len(base))
    no_trees = Trees.single_leaves(np.empty((0, 1)), 0.0)
    fitted = Trees.joined([no_trees, *(part.fitted(data.bins) for part in trees)])
    weights = np.concatenate([[], *(part.step_sizes for part in trees)])
    model = encoder.features, fitted, weights, base, len(classes)
    state = BoostedState(*model, name, loss.parameter, history.held_out)
    return FitResult(state, SOLVER, history.training, sample_sizes=tuple(sample_sizes))


def _boost(training: TrainingData, data: TreeDataset, booster: GradientBooster) -> Boosted:
    """Run the rounds, on samples if the settings allow it and the data is large."""
    settings, count, min_losses = booster.settings, training.data_stats.rows, (0.0, 0.0)
    if booster.config.loss.kind == losses.POISSON:
        min_losses = label_statistics.check_counts(data)
    patience = settings.patience if data.encoder.held_out.is_enabled else UNLIMITED
    history = LossHistory(0, settings.trees, patience, settings.tolerance, min_losses[1])
    # Without ids a key is a position, on which the model must not depend unless subsampling does.
    by_content = not training.data_stats.schema.id_name and settings.rate == 1
    copies_per_key = float(data.sketch.sample.copies.mean()) if by_content else 1.0
    if (rules := SampleRules.of(booster, copies_per_key, min_losses[0])) is None:
        run = boost_rows(data.binned(), count, booster, history)
        return Boosted(run.trees, run.history, [data.sketch.rows] * run.history.rounds)
    binned = replace(data, encoder=replace(data.encoder, keys_by_content=by_content)).binned()
    return boost_on_samples(SampledRows(binned, count, booster), rules, history)


def _round_config(
    data: TreeDataset, settings: TreeSettings, name: str, loss: Loss, outputs: Array
) -> RoundConfig:
    """Return the rounds' config, with the L2 penalty in the units of the weights and the labels."""
    sample, is_class = data.sketch.sample, losses.is_classification(loss.kind)
    (weight,) = sample.quantile(sample.rows.w[:, None], 0.5, by_weight=False)
    outputs["l2"] = settings.l2 * weight
    if loss.kind == losses.POISSON:  # whose hessian is in the label's units
        outputs["l2"] *= label_statistics.count_units(data)
    subset, min_rows = settings.subset_size(data.bins.width), settings.min_rows or 1
    return RoundConfig(
        loss=loss,
        outputs=read_only(outputs),
        groups=1 if is_class else len(outputs),
        trained_classes=int(np.count_nonzero(outputs["base"] > ABSENT_CLASS_SCORE))
        if is_class
        else 1,
        rows=data.sketch.rows,
        weight_scale=2.0 ** min(-math.frexp(weight)[1], 1000),
        key=settings.key,
        rate=float(settings.rate),
        min_draw=int(Sampling.of(settings.rate, False).bounds[0]),
        schedule=Schedule.of(settings.trees, float(settings.step_size), name),
        max_depth=settings.max_depth,
        min_rows=min_rows,
        max_count=UNLIMITED
        if data.bins.has_rare_values.any()
        else max(1, min_rows // _MIN_DRAWN_ROWS),
        min_weight_share=float(settings.min_weight_share),
        min_gain=float(settings.min_gain),
        subset=subset if subset < data.bins.width else 0,
    )
