"""From a training set to bins, and to views of its rows under them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.holdout import HeldOut
from sparkml_course.data.labels import labels_of
from sparkml_course.data.rows.base import Rows, merge
from sparkml_course.data.rows.blocks import Block
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.binned import Binned, bin_block
from sparkml_course.models.trees.core.binning import Bins, choose_bins
from sparkml_course.models.trees.core.features import TreeFeatures
from sparkml_course.models.trees.core.histograms import sum_rows
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.sketch import Sketch, sketch_blocks, sketch_bytes
from sparkml_course.models.trees.core.targets import Scales, Targets
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class Reader:
    """Leaves out the rows of no weight, so that they move nothing, not even an edge."""

    features: TreeFeatures
    classes: Sequence[Any]
    held_out: HeldOut
    # No round can fit a held-out label that is unlike any in training, and its loss would decide
    # when boosting stops. Rows of these classes are left out, and numbers are clipped to bounds.
    untrained_classes: tuple[int, ...] = ()
    label_bounds: tuple[Array, Array] | None = None

    def block(self, raw: RawBlock, wanted: Array) -> Block:
        block = Block(
            self.features.matrix(raw.features), labels_of(self.classes, raw), raw.w, raw.key
        )
        return block if wanted.all() else block.take(np.flatnonzero(wanted))

    def training_block(self, raw: RawBlock) -> Block:
        return self.block(raw, (raw.w > 0) & ~self.held_out(raw))

    def training_labels(self, raw: RawBlock) -> tuple[Array, Array]:
        wanted = (raw.w > 0) & ~self.held_out(raw)
        return labels_of(self.classes, raw)[wanted], raw.w[wanted]

    def binned(self, bins: Bins, raw: RawBlock) -> Binned:
        wanted = raw.w > 0
        if self.untrained_classes:
            wanted &= ~np.isin(labels_of(self.classes, raw), self.untrained_classes)
        block, is_held_out = self.block(raw, wanted), self.held_out(raw)[wanted]
        if self.label_bounds:
            y = np.where(is_held_out[:, None], block.y.clip(*self.label_bounds), block.y)
            block = Block(block.x, y, block.w, block.key)
        return bin_block(bins, block, is_held_out)


@dataclass(frozen=True)
class Prepared:
    raw: Rows[RawBlock]
    reader: Reader
    sketch: Sketch
    bins: Bins
    targets: Targets

    def binned(self) -> Rows[Binned]:
        return self.raw.derive(partial(self.reader.binned, self.bins))

    def exact_sums(self) -> Array:
        """Those that `Targets.measure` takes. For classes the weight is all, and needs no pass."""
        if self.targets.center is None:
            return self.sketch.weight
        return self.raw.reduce(partial(_measure, self.reader, self.targets))

    def root_sums(self, scales: Scales) -> Array:
        return self.raw.reduce(partial(_sum_payloads, self.reader, self.targets, scales))[None, :]

    def quantile(self, values: Array, level: float, by_weight: bool = True) -> Array:
        """Of each column of `values`, which has a row for each of the sample's."""
        return _quantile(self.sketch, values, level, by_weight)


def prepare(training: TrainingData, classes: Sequence[Any], settings: TreeSettings) -> Prepared:
    if training.data_stats.rows > exact.MAX_VALUES:
        raise InputError(f"Trees take up to {exact.MAX_VALUES:,} rows. Sample them.")
    features = TreeFeatures.of(training.data_stats)
    signs = _signs(features, settings.monotone)
    held_out = HeldOut.of(training, settings.held_out_fraction, settings.seed)
    reader = Reader(features, classes, held_out)
    task = partial(_sketch, reader, settings.max_bins)
    sketch = training.rows.reduce(task, sketch_bytes(features.width))
    held_out.check(sketch.rows)
    levels = {column: len(names) for column, names in features.level_names().items()}
    min_rows = settings.min_rows_of(sketch.rows)
    ranks = np.argsort(np.argsort(features.owners(), kind="stable"))
    bins = choose_bins(sketch, levels, settings.max_bins, min_rows, signs, ranks)
    y = sketch.sample.rows.y
    targets = Targets(len(classes)) if classes else Targets(y.shape[1], _quantile(sketch, y, 0.5))
    return Prepared(training.rows, reader, sketch, bins, targets)


def _quantile(sketch: Sketch, values: Array, level: float, by_weight: bool = True) -> Array:
    return weighted_quantile(values, sketch.sample.rows.w**by_weight * sketch.sample.copies, level)


def weighted_quantile(values: Array, weights: Array, level: float) -> Array:
    """Return, for each column, the least value that has this share of the weight up to it."""
    order = np.argsort(values, axis=0, kind="stable")
    below = np.cumsum(weights[order], axis=0)
    places = (below < level * below[-1]).sum(axis=0)
    return np.take_along_axis(values, order, axis=0)[places, np.arange(len(places))] + 0.0


def _signs(features: TreeFeatures, monotone: Sequence[Any]) -> Array:
    """`monotone` has a sign for each feature name, or (name, sign) pairs."""
    if not monotone:
        return np.zeros(features.width, np.int8)
    names = features.schema.column_names()
    if isinstance(monotone[0], Sequence):
        named = dict(monotone)
        if strays := sorted(named.keys() - set(names)):
            raise InputError(f"monotoneConstraints names '{strays[0]}', which is not a feature.")
        monotone = [named.get(name, 0) for name in names]
    if len(monotone) != len(names):
        raise InputError(
            f"monotoneConstraints has {len(monotone)} signs for {len(names)} features."
        )
    signs = np.array(monotone, np.int8)[features.owners()]
    if coded := [column for column in features.level_names() if signs[column]]:
        name = names[features.owners()[coded[0]]]
        raise InputError(f"monotoneConstraints needs numbers, and '{name}' has unordered levels.")
    return signs


def _sketch(reader: Reader, max_bins: int, blocks: Iterable[RawBlock]) -> Sketch:
    return sketch_blocks(reader.features.width, max_bins, map(reader.training_block, blocks))


def _measure(reader: Reader, targets: Targets, blocks: Iterable[RawBlock]) -> Array:
    return merge(targets.measure(*reader.training_labels(block)) for block in blocks)


def _sum_payloads(
    reader: Reader, targets: Targets, scales: Scales, blocks: Iterable[RawBlock]
) -> Array:
    payloads = (targets.payload(*reader.training_labels(block), scales) for block in blocks)
    return merge(sum_rows(payload, targets.lanes) for payload in payloads)
