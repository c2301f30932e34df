"""Draws the decode rate by the prompt's size, for each setup, under its ceiling."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from llmtop import headroom
from llmtop.figures.depth_curves import DepthCurve
from llmtop.plots import canvas
from llmtop.units import plural


def _tokens(value: float, _: int | None) -> str:
    return f"{value / 1024:g}k" if value >= 1024 else f"{value:g}"


def draw(axes: Axes, shown: Sequence[DepthCurve]) -> None:
    size = canvas.dot_size(sum(len(curve.requests) for curve in shown))
    for curve in shown:
        colour = canvas.colour(curve.setup)
        axes.scatter(*zip(*curve.requests, strict=True), s=size, color=colour, linewidths=0, alpha=0.35)  # type: ignore[misc]
        axes.plot(*zip(*curve.bands, strict=True), color=colour, marker="D", markersize=7, markeredgecolor="white")
        axes.plot(*zip(*curve.ceiling, strict=True), color=colour, linestyle="--", linewidth=1.1)
    levels = {curve.streams for curve in shown}
    at = plural(min(levels), "stream") if len(levels) == 1 else "one concurrency for each setup"
    axes.set_title(f"By context depth, at {at}")
    axes.set_xscale("log", base=2)
    axes.set_xlim(axes.dataLim.xmin / 1.5, axes.dataLim.xmax * 1.5)
    axes.xaxis.set_major_formatter(FuncFormatter(_tokens))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("prompt tokens")
    canvas.from_zero(axes, "tok/s per stream")
    ink = canvas.colour(shown[0].setup) if len(shown) == 1 else canvas.MUTED
    keys = [Line2D([], [], color=ink, marker="D", markeredgecolor="white", label="pooled rate")]
    if any(curve.ceiling for curve in shown):
        keys.append(Line2D([], [], color=ink, linestyle="--", label="~ceiling, from memory bandwidth"))
    if any(curve.exceeds_ceiling for curve in shown):
        keys.append(Line2D([], [], linestyle="none", label=headroom.EXCEEDED))
    axes.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
