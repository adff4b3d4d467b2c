"""Bagging averages members that are each fitted on random rows and random columns.

A bag is a weight for each row, which executors compute from a hash of the row's key. Drawing bags
therefore takes no pass and copies no rows. The driver draws the columns.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.training import TrainingData
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter, MemberSpec, Weighting
from sparkml_course.models.ensemble.core.state import MixtureState
from sparkml_course.models.trees.core.targets import Sampling
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.matrices import Array

_SALT = 0xBA66  # a member's draws, such as a forest's, must not follow the bag's


@dataclass(frozen=True)
class BagSettings:
    """These settings give the number of bags, and how each draws its rows and columns."""

    member_count: int
    row_fraction: float
    bootstrap: bool
    column_fraction: float


@dataclass(frozen=True)
class _Bag(Weighting):
    """A bag weights each row by the number of times that it is drawn."""

    sampling: Sampling
    key: int

    def factors(self, block: RawBlock) -> Array:
        return self.sampling.copies(block.key, self.key)


def fit_bagging(settings: BagSettings, fitter: MemberFitter) -> MixtureState:
    """Fit a member on each bag, and give them all the same weight."""
    width, rng = fitter.count_columns(), np.random.default_rng(fitter.seed % 2**64)
    kept_columns = max(1, round(settings.column_fraction * width))
    specs, draws_columns = [], settings.column_fraction < 1
    for number, bag in enumerate(fitter.on_rows(partial(_draw_bags, settings, fitter.seed))):
        columns = np.sort(rng.choice(width, kept_columns, replace=False)) if draws_columns else None
        specs.append(MemberSpec(0, None if bag.sampling.takes_all else bag, columns, number))
    schema, members = fitter.finish(fitter.fit(specs))
    rule = "soft" if members[0].state.has_probability else "hard"
    weights = np.full(len(members), 1 / len(members))
    return MixtureState(schema, members, weights, rule if fitter.classes else "mean")


def _draw_bags(settings: BagSettings, seed: int, training: TrainingData) -> list[_Bag]:
    """Return a bag for each member. A bag that comes out empty, as on few rows, is skipped."""
    sampling = Sampling.of(settings.row_fraction, settings.bootstrap)
    bags: Iterable[_Bag] = (_Bag(sampling, draw((seed + _SALT) % 2**63, n)) for n in count())
    if training.sample.rate == 1:
        bags = (bag for bag in bags if any(bag(block).w.any() for block in training.sample.blocks))
    return list(islice(bags, settings.member_count))
