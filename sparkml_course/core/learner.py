"""A learner is an algorithm with all its settings, ready to fit rows. It knows nothing of Spark.

An estimator turns its Params into one `Learner`. A plain fit, `fitMultiple`, the validators and the
ensembles all work with learners, which lets many fits share one reading of a DataFrame.
"""

import pickle
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from sparkml_course.core.scoring import Decision
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.schema import AuxiliaryColumn, TrainingSchema
from sparkml_course.data.labels import apply_class_weights, find_classes
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import AccumulatorFactory, TrainingData

_MAX_CONCURRENT_FITS = 64
_CONCURRENT_FITS_BYTES = 512 << 20


class Submodel(NamedTuple):
    """A submodel says how a learner's model can be read from that of a larger learner.

    For example, a boosted model of 50 rounds is the start of one of 100. Of learners with equal
    `shared_settings`, only the one of the greatest `size` is fitted. `State.submodel_scores` then
    scores each of them by its `option`.
    """

    shared_settings: object
    size: int = 0
    option: object = None


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """A learner is a frozen dataclass of settings, with a `fit` method.

    A subclass adds its own fields, and refuses a bad combination of them in `__post_init__`, which
    runs before any row is read. The estimator fills in `seed`, `validation_column`,
    `class_weight`, `decision` and `gives_probabilities` from the Params that all estimators share.
    Of those, `fit` usually needs only `seed`, since the others are applied for it.
    """

    # Whether it takes NaN in a featuresCol, and the categories that the column's metadata declares.
    reads_missing_and_nominal_slots: ClassVar[bool] = False
    # Whether its model keeps the values of idCol.
    keeps_ids: ClassVar[bool] = False
    # Whether it trains through `Rows.iterate`, which execution="barrier" applies to.
    uses_barrier: ClassVar[bool] = False

    seed: int = 0
    validation_column: AuxiliaryColumn | None = None  # chooses the rows for early stopping
    class_weight: str | Sequence[Any] | None = None
    decision: Decision = Decision()
    gives_probabilities: bool = True

    def __new__(cls, *_: Any, **__: Any) -> Self:
        if "__dataclass_fields__" not in vars(cls):
            raise TypeError(f"{cls.__name__} must be decorated with @dataclass(frozen=True).")
        return super().__new__(cls)

    @abstractmethod
    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        """Fit the rows, whose weights include any class weights. A regressor gets no classes."""

    def accumulator(self, schema: TrainingSchema) -> AccumulatorFactory | None:
        """Return what gathers a sufficient statistic in the first pass, if there is one.

        The statistic arrives as `training.accumulated`, and the rows need not be staged.
        """
        return None

    def max_concurrent_fits(self, data_stats: DataStatistics) -> int:
        """Return how many fits like this one the driver's memory allows to share their passes."""
        return 1

    def submodel(self) -> Submodel:
        """Describe which larger learners' models contain this one's. By default, none do."""
        return Submodel(self)

    def reseeded(self, offset: int) -> Self:
        """Return the learner with `offset` added to its seed."""
        return replace(self, seed=(self.seed + offset) % 2**63) if offset else self

    def prepare(
        self, training: TrainingData, known_classes: Sequence[Any] = ()
    ) -> tuple[TrainingData, tuple[Any, ...]]:
        """Return the arguments of `fit`: the rows under the class weights, and the classes.

        The rows may serve other learners too, so their schema is pointed at this one's holdout.
        """
        data_stats = training.data_stats
        if data_stats.schema.validation_column != self.validation_column:
            schema = replace(data_stats.schema, validation_column=self.validation_column)
            training = replace(training, data_stats=replace(data_stats, schema=schema))
        if not data_stats.schema.target.is_class:
            return training, ()
        classes = tuple(sorted({*known_classes, *find_classes(data_stats)}))
        self.decision.check(classes, self.gives_probabilities)
        return apply_class_weights(training, classes, self.class_weight), classes


def concurrent_fits_of_small_models(data_stats: DataStatistics) -> int:
    """Return `max_concurrent_fits` for learners that hold a few matrices or dozens of vectors."""
    # Up to 8,192 coefficients a solver may hold Hessians; beyond that it holds only vectors.
    width = len(data_stats.missing) + sum(map(len, data_stats.levels))
    size = width * (len(data_stats.label) if isinstance(data_stats.label, Counter) else 1)
    bytes_per_fit = 8 * size * (4 * size if size <= 8192 else 64)
    return max(1, min(_MAX_CONCURRENT_FITS, _CONCURRENT_FITS_BYTES // (bytes_per_fit + 1)))


def common_accumulator(
    learners: Sequence[Learner], schema: TrainingSchema
) -> AccumulatorFactory | None:
    """Return the first pass's accumulator if it serves all these learners."""
    if any(learner.class_weight for learner in learners):
        return None  # the weights are not known until the classes are
    first, *others = (learner.accumulator(schema) for learner in learners)
    return first if all(pickle.dumps(other) == pickle.dumps(first) for other in others) else None


def group_indices[K: Hashable](keys: Iterable[K]) -> dict[K, list[int]]:
    """Return the indices at which each key occurs, to group the fits that can share some work."""
    groups: dict[K, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return groups
