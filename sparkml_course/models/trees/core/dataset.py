"""This module turns a training set into a `TreeDataset`, from which every tree learner starts.

One pass over the rows makes a sketch, and the driver chooses the bins from it. The rows themselves
are binned later, where they are, by the tasks that read them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.labels import encode_labels
from sparkml_course.data.rows.base import Rows, merge
from sparkml_course.data.rows.blocks import Block
from sparkml_course.data.training import TrainingData
from sparkml_course.data.validation_split import ValidationSplit
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.binned import BinnedBlock, bin_block
from sparkml_course.models.trees.core.binning import Bins, choose_bins
from sparkml_course.models.trees.core.features import TreeFeatures
from sparkml_course.models.trees.core.histograms import sum_rows
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.sketch import (
    HASH_MARGIN,
    MAX_HASH,
    Sketch,
    content_hashes,
    likely_max_hash,
    sketch_blocks,
    sketch_bytes,
)
from sparkml_course.models.trees.core.targets import Scales, Targets
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array, csr_arrays


@dataclass(frozen=True)
class BlockEncoder:
    """A block encoder turns raw blocks into the matrices and labels that trees read.

    It leaves out rows of zero weight, so that they affect nothing, not even a bin's edge.
    """

    features: TreeFeatures
    classes: Sequence[Any]
    held_out: ValidationSplit
    # No round can fit a held-out label that is unlike any in training, and its loss would decide
    # when boosting stops. Rows of these classes are left out, and numbers are clipped to bounds.
    untrained_classes: tuple[int, ...] = ()
    label_bounds: tuple[Array, Array] | None = None
    keys_by_content: bool = False  # so that a row's random draws do not depend on its position

    def block(self, raw: RawBlock, is_kept: Array) -> Block:
        """Encode the rows for which `is_kept` holds."""
        x = self.features.matrix(raw.features)
        block = Block(x, encode_labels(self.classes, raw), raw.w, raw.key)
        return block if is_kept.all() else block.take(np.flatnonzero(is_kept))

    def training_block(self, raw: RawBlock) -> Block:
        """Encode the rows that are not held out."""
        return self.block(raw, (raw.w > 0) & ~self.held_out(raw))

    def training_labels(self, raw: RawBlock) -> tuple[Array, Array]:
        """Return the labels and weights of the rows that are not held out."""
        is_kept = (raw.w > 0) & ~self.held_out(raw)
        return encode_labels(self.classes, raw)[is_kept], raw.w[is_kept]

    def binned(self, bins: Bins, raw: RawBlock) -> BinnedBlock:
        """Encode and bin the rows, including those that are held out."""
        is_kept = raw.w > 0
        if self.untrained_classes:
            is_kept &= ~np.isin(encode_labels(self.classes, raw), self.untrained_classes)
        block, is_held_out = self.block(raw, is_kept), self.held_out(raw)[is_kept]
        if self.keys_by_content:
            block = Block(block.x, block.y, block.w, content_hashes(block))
        if self.label_bounds:
            y = np.where(is_held_out[:, None], block.y.clip(*self.label_bounds), block.y)
            block = Block(block.x, y, block.w, block.key)
        return bin_block(bins, block, is_held_out)


@dataclass(frozen=True)
class TreeDataset:
    """A tree data set holds the raw rows with their sketch, their bins and their targets."""

    raw: Rows[RawBlock]
    encoder: BlockEncoder
    sketch: Sketch
    bins: Bins
    targets: Targets

    def binned(self) -> Rows[BinnedBlock]:
        """Return a view of the rows as binned blocks."""
        return self.raw.map_blocks(partial(self.encoder.binned, self.bins))

    def exact_sums(self) -> Array:
        """Return `Targets.exact_sums` of all the training rows.

        Regression takes one pass. Classification needs only the weight, which the sketch has.
        """
        if self.targets.center is None:
            return self.sketch.weight
        return self.raw.reduce(partial(_exact_sums, self.encoder, self.targets))

    def root_sums(self, scales: Scales) -> Array:
        """Return the quantised sums of all the training rows, 1 x channels, in one pass."""
        task = partial(_quantized_sums, self.encoder, self.targets, scales)
        return self.raw.reduce(task)[None, :]


def build_dataset(
    training: TrainingData, classes: Sequence[Any], settings: TreeSettings
) -> TreeDataset:
    """Sketch the training rows in one pass, and choose their bins."""
    if training.data_stats.rows > exact.MAX_VALUES:
        raise InputError(f"Trees take up to {exact.MAX_VALUES:,} rows. Sample them.")
    features = TreeFeatures.of(training.data_stats)
    signs = _monotone_signs(features, settings.monotone)
    held_out = ValidationSplit.of(training, settings.held_out_fraction, settings.seed)
    encoder = BlockEncoder(features, classes, held_out)
    sketch = _take_sketch(training, encoder, settings.max_bins)
    held_out.check(sketch.rows)
    levels = {column: len(names) for column, names in features.level_names().items()}
    ranks = np.argsort(np.argsort(features.schema_columns(), kind="stable"))
    bins = choose_bins(sketch, levels, settings, signs, ranks)
    y = sketch.sample.rows.y
    center = None if classes else sketch.sample.quantile(y, 0.5)
    targets = Targets(len(classes) or y.shape[1], center)
    return TreeDataset(training.rows, encoder, sketch, bins, targets)


def _monotone_signs(features: TreeFeatures, monotone: Sequence[Any]) -> Array:
    """Return each column's monotone constraint.

    `monotone` has a sign for each feature name, or (name, sign) pairs.
    """
    if not monotone:
        return np.zeros(features.width, np.int8)
    names = features.schema.column_names()
    if isinstance(monotone[0], Sequence):
        named = dict(monotone)
        if unknown := sorted(named.keys() - set(names)):
            raise InputError(f"monotoneConstraints names '{unknown[0]}', which is not a feature.")
        monotone = [named.get(name, 0) for name in names]
    if len(monotone) != len(names):
        raise InputError(
            f"monotoneConstraints has {len(monotone)} signs for {len(names)} features."
        )
    signs = np.array(monotone, np.int8)[features.schema_columns()]
    if categorical := [column for column in features.level_names() if signs[column]]:
        name = names[features.schema_columns()[categorical[0]]]
        raise InputError(f"monotoneConstraints needs numbers, and '{name}' has unordered levels.")
    return signs


def _take_sketch(training: TrainingData, encoder: BlockEncoder, max_bins: int) -> Sketch:
    """Return the sketch of all the training rows. It takes one pass, or now and then two."""
    rows, width, seen = training.rows, encoder.features.width, training.sample.blocks
    task = partial(_sketch, encoder, max_bins)
    if rows.shard_count > HASH_MARGIN and (count := sum(map(len, seen))):
        # Many shards would each send a full sample, of which merging keeps only the lowest hashes.
        values = sum(np.count_nonzero(csr_arrays(block.features.x)[0]) for block in seen)
        guess = likely_max_hash(training.data_stats.rows, values / count)
        size = sketch_bytes(width, HASH_MARGIN / rows.shard_count)
        sketch = rows.reduce(partial(task, guess), size)
        if sketch.sample.max_hash < guess or guess == MAX_HASH:
            return sketch
    return rows.reduce(partial(task, MAX_HASH), sketch_bytes(width))


def _sketch(
    encoder: BlockEncoder, max_bins: int, max_hash: np.uint64, blocks: Iterable[RawBlock]
) -> Sketch:
    training_blocks = map(encoder.training_block, blocks)
    return sketch_blocks(encoder.features.width, max_bins, training_blocks, max_hash)


def _exact_sums(encoder: BlockEncoder, targets: Targets, blocks: Iterable[RawBlock]) -> Array:
    return merge(targets.exact_sums(*encoder.training_labels(block)) for block in blocks)


def _quantized_sums(
    encoder: BlockEncoder, targets: Targets, scales: Scales, blocks: Iterable[RawBlock]
) -> Array:
    labels = map(encoder.training_labels, blocks)
    return merge(sum_rows(targets.quantize(y, w, scales), targets.channels) for y, w in labels)
