"""A loss history records the losses of a run of boosting rounds, and decides when the run ends."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.settings import UNLIMITED
from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class LossHistory:
    """A history holds the mean losses before a run's first round, and after each of its rounds."""

    start: int  # how many rounds of the fit came before this run
    end: int  # after how many rounds of the fit it ends, unless it stops early
    patience: int = UNLIMITED  # how many rounds without improvement in the held-out loss end it
    tolerance: float = 0.0  # the relative fall that counts as improvement
    min_held_out_loss: float = 0.0  # that of perfect predictions
    training: tuple[float, ...] = ()
    held_out: tuple[float, ...] = ()  # empty if no row is held out
    best_rounds: int = 0  # how many rounds the model keeps

    @property
    def rounds(self) -> int:
        """Return how many rounds of the fit are done."""
        return self.start + max(len(self.training) - 1, 0)

    @property
    def certain_rounds(self) -> int:
        """Return how many more rounds will be run, whatever their losses."""
        return min(self.end, max(self.best_rounds, self.start) + self.patience) - self.rounds

    @property
    def is_done(self) -> bool:
        """Tell whether the run has ended."""
        return bool(self.training) and self.certain_rounds <= 0

    def extended(self, losses: Iterable[Sequence[float]]) -> LossHistory:
        """Return the history with more pairs of a training and a held-out loss, which may be NaN.

        Any that come after the run has ended are left out.
        """
        training, held_out, best = list(self.training), list(self.held_out), self.best_rounds
        for loss, held_out_loss in losses:
            done = self.start + len(training)
            training.append(loss)
            if math.isnan(held_out_loss):
                best = done
            else:
                held_out.append(held_out_loss)
                required = self.tolerance * abs(held_out[best] - self.min_held_out_loss)
                best = done if held_out_loss < held_out[best] - required else best
            if done >= self.end or done - best >= self.patience:
                break
        return replace(self, training=tuple(training), held_out=tuple(held_out), best_rounds=best)


def check_finite(totals: Array) -> None:
    """Raise an error if any total over the rows has overflowed."""
    if not np.isfinite(totals).all():
        raise InputError("The loss is too large for a double. Rescale the label or lower stepSize.")
