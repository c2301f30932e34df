"""Rates side by side, as bars with their intervals."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from llmtop.plots import canvas

ROW_IN = 0.42
_LABEL_CHARS = 42
_GROUPED_STEP = 0.66


class Bar(NamedTuple):
    label: str
    value: float | None
    low: float | None
    high: float | None
    # Stands at the bar's end.
    text: str
    colour: str
    # It stands close under the bar before it.
    is_grouped: bool = False


def draw(axes: Axes, bars: Sequence[Bar], unit: str) -> None:
    """Draws the bars with their intervals. The first is at the top, and the axis starts at zero."""
    rows = list(accumulate(_GROUPED_STEP if bar.is_grouped else 1.0 for bar in bars))
    for row, bar in zip(rows, bars, strict=True):
        end = bar.value or 0.0
        axes.barh(row, end, height=0.62, color=bar.colour)
        if bar.value is not None and bar.low is not None and bar.high is not None:
            errors = [[max(0.0, end - bar.low)], [max(0.0, bar.high - end)]]
            axes.errorbar(end, row, xerr=errors, color=canvas.INK, capsize=3, linewidth=1.1)
            end = max(end, bar.high)
        axes.annotate(bar.text, (end, row), (7, 0), textcoords="offset points", va="center", size=9)
    axes.set_yticks(rows, [canvas.wrapped(bar.label, _LABEL_CHARS) for bar in bars])
    axes.set_ylim(rows[-1] + 0.55, rows[0] - 0.55)
    axes.set_xlim(0, 1.45 * (max(max(bar.value or 0.0, bar.high or 0.0) for bar in bars) or 1.0))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.set_xlabel(unit)
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0)
