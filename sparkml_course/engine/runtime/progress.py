"""This module shows a fit's progress: as a bar on a terminal or in a notebook, else in the log."""

import logging
import sys
import time
import warnings

from sparkml_course.data.rows.base import Monitor
from sparkml_course.engine.runtime.deadline import DEADLINE, OutOfTime

_log = logging.getLogger(__name__)

# A fit that is shorter than this shows no progress.
QUIET_SECONDS = 3.0
SECONDS_BETWEEN_LINES = 10.0


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class Progress(Monitor):
    """This monitor shows each pass and step, and ends the fit once its deadline has passed."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name, self._status, self._bar = name, "", None
        self._deadline = DEADLINE.get()
        self._next_line = time.monotonic() + QUIET_SECONDS
        if sys.stderr.isatty() or _is_notebook():
            with warnings.catch_warnings(action="ignore"):  # about notebooks without widgets
                from tqdm.auto import tqdm

            self._bar = tqdm(desc=name, unit="step", delay=QUIET_SECONDS, leave=False, miniters=0)

    def on_pass(self) -> None:
        super().on_pass()
        self._show(0)

    def on_step(self, step: int, max_steps: int, objective: float) -> None:
        self._status = f", objective {objective:.6g}"
        if self._bar is None:
            self._status += f" at step {step} of at most {max_steps}"
            self._show(0)
        else:
            self._bar.total = max_steps
            self._show(step - self._bar.n)

    def _show(self, steps: int) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        status = f"pass {self.passes}{self._status}"
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(steps)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
            _log.info("%s: %s", self._name, status)

    def close(self) -> None:
        """Remove the progress bar, if there is one."""
        if self._bar is not None:
            self._bar.close()
