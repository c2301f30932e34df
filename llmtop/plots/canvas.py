"""What all plots share: their look, their text, and how they are saved. None needs a display or touches pyplot."""

import io
import textwrap
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import StrMethodFormatter

from llmtop.errors import UserError

WIDTH_IN = 10.0
INK = "#1f2933"
MUTED = "#66727f"
FAINT = "#a9b4bf"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE = "#0072b2"
GREEN = "#009e73"
ORANGE = "#e69f00"
RED = "#d55e00"
COLOURS = (BLUE, RED, GREEN, "#cc79a7", ORANGE, "#56b4e9", INK)

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "llmtop",
    "savefig.dpi": 150,
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.formatter.useoffset": False,
    "grid.color": "#e9edf1",
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.12,
}
_TITLE_CHARS = 90
_NOTE_CHARS = 135


def plain(text: str, most: int = 60) -> str:
    """Outside text as one line of limited length. A control character would also make an SVG unreadable."""
    line = "".join(char if char.isprintable() else " " for char in text[: most + 1])
    return line if len(line) <= most else line[: most - 1] + "…"


def wrapped(text: str, width: int, lines: int = 2) -> str:
    return textwrap.fill(plain(text, width * lines), width, break_on_hyphens=False)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dot_size(count: int) -> float:
    """Returns the size for each of `count` dots: the more, the smaller."""
    return min(22.0, max(3.0, 200 / max(1, count) ** 0.5))


def new_figure(height_in: float) -> Figure:
    return Figure((WIDTH_IN, height_in), layout="constrained")


def add_title(figure: Figure | SubFigure, title: str, note: str = "") -> None:
    """Adds the title and, at the foot, a note on how to read the plot."""
    figure.suptitle(plain(title, _TITLE_CHARS), x=0.012, ha="left", size=12.5, weight="bold")
    if note:
        figure.supxlabel(wrapped(note, _NOTE_CHARS, 4), x=0.012, ha="left", size=8.5, color=MUTED)


def from_zero(axes: Axes, label: str) -> None:
    """Labels a rate's axis and starts it at zero, so that a small change looks small. Call it after drawing."""
    axes.set_ylabel(label)
    top = axes.dataLim.ymax
    axes.set_ylim(0, 1.12 * top if top > 0 else 1)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))


def say_empty(axes: Axes, text: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, text, ha="center", va="center", color=MUTED, transform=axes.transAxes)


def save(file: str, draw: Callable[[], Figure]) -> None:
    """Draws a plot, and only then writes its file, so that a failure to draw leaves an earlier plot as it was."""
    path = Path(file)
    kind = path.suffix.lower().removeprefix(".")
    picture = io.BytesIO()
    # Starting from the defaults keeps out a user's matplotlibrc, which may send all text through TeX.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        draw().savefig(picture, format=kind, metadata={"Date": None} if kind == "svg" else None)
    try:
        path.write_bytes(picture.getvalue())
    except OSError as error:
        raise UserError(f"--plot {file}: {error.strerror}") from None
