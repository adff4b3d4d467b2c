"""Figures that need no pyplot, show themselves in a notebook, and keep users' text as text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

GUIDE: dict[str, Any] = {"color": "0.6", "linestyle": "--", "linewidth": 1}

_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # so that the viewer's fonts serve every script
}
_LONGEST_TEXT = 40


class Picture(Figure):
    def svg(self) -> str:
        text = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(text, format="svg", metadata={"Date": None})
        return text.getvalue()

    def _repr_svg_(self) -> str:
        return self.svg()


@contextmanager
def drawing(ax: Any, size: tuple[float, float] = (4.6, 3.5), **labels: Any) -> Iterator[Any]:
    """The given axes, or those of a new figure."""
    with matplotlib.rc_context(_STYLE):
        ax = ax or Picture(figsize=size, layout="constrained").add_subplot()
        yield ax
        ax.set(**labels)


def text(value: Any) -> str:
    """Printable, short, and not to be taken for mathematics."""
    shown = f"{value:.15g}" if isinstance(value, float) else str(value)
    shown = "".join(c if c.isprintable() else " " for c in shown)
    shown = shown if len(shown) <= _LONGEST_TEXT else shown[: _LONGEST_TEXT - 1] + "…"
    return shown.replace("$", r"\$")


def legend(ax: Any, handles: Any, labels: Any, **how: Any) -> None:
    """Matplotlib would leave out a label that starts with an underscore."""
    ax.legend(list(handles), [f" {text(label)}" for label in labels], **how)
