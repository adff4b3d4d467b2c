"""This module makes figures that need no pyplot, and labels that show any value safely."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# The style of a reference line, such as the diagonal of a ROC curve.
GUIDE: dict[str, Any] = {"color": "0.6", "linestyle": "--", "linewidth": 1}

_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # so that the viewer's fonts serve every script
}
_MAX_LABEL_LENGTH = 40


class SvgFigure(Figure):
    """An SVG figure shows itself in a notebook, without a pyplot back end."""

    def svg(self) -> str:
        """Return the figure as SVG text."""
        text = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(text, format="svg", metadata={"Date": None})
        return text.getvalue()

    def _repr_svg_(self) -> str:
        return self.svg()


@contextmanager
def drawing(ax: Any, size: tuple[float, float] = (4.6, 3.5), **labels: Any) -> Iterator[Any]:
    """Yield `ax`, or the axes of a new figure of `size` inches, and then set their `labels`."""
    with matplotlib.rc_context(_STYLE):
        ax = ax or SvgFigure(figsize=size, layout="constrained").add_subplot()
        yield ax
        ax.set(**labels)


def text(value: Any) -> str:
    """Return a short, printable label that Matplotlib will not take for mathematics."""
    label = f"{value:.15g}" if isinstance(value, float) else str(value)
    label = "".join(c if c.isprintable() else " " for c in label)
    label = label if len(label) <= _MAX_LABEL_LENGTH else label[: _MAX_LABEL_LENGTH - 1] + "…"
    return label.replace("$", r"\$")


def legend(ax: Any, handles: Any, labels: Any, **options: Any) -> None:
    """Add a legend. Matplotlib's own would leave out a label that starts with an underscore."""
    ax.legend(list(handles), [f" {text(label)}" for label in labels], **options)
