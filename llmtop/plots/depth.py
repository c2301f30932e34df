"""The decode rate by the prompt's size, for each setup, under its ceiling."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from llmtop.figures import pool as groups
from llmtop.figures.ceiling import StreamDepth, ceiling_of
from llmtop.model.gpu.card import Gpu
from llmtop.model.server import Server
from llmtop.plots import canvas
from llmtop.reports.data import Data
from llmtop.units import plural

_CEILING_POINTS = 40
_LEAST_RANGE = 1.5
_Points = list[tuple[float, float]]


class Curve(NamedTuple):
    """One setup at one concurrency. Each point is a prompt's size and a rate."""

    setup: int
    streams: int
    requests: _Points
    bands: _Points
    ceiling: _Points


def _ceiling(server: Server, setup: Data, gpus: Sequence[Gpu], pool: groups.Pool, sizes: Sequence[float]) -> _Points:
    """The bound is on steps/s. The measured tokens/step turn it into a rate."""
    launch = server.launches[setup["launches"][-1]]
    per_step = pool.per_step.value if pool.per_step else 1.0
    streams = pool.median(lambda request: request.mean_streams) or 1.0
    growth = (max(sizes) / min(sizes)) ** (1 / _CEILING_POINTS)
    points = []
    for index in range(-1, _CEILING_POINTS + 2):
        size = min(sizes) * max(growth, 1.005) ** index
        found = ceiling_of(launch, [gpu.sample for gpu in gpus], [StreamDepth(size, streams)], None)
        if found and found.steps_per_s:
            points.append((size, found.steps_per_s * per_step))
    return points


def curves(server: Server, data: Data, gpus: Sequence[Gpu]) -> list[Curve]:
    """The requests are those of the report's table by depth. Prompts of one size, with no ceiling, show nothing."""
    pools = groups.by_launch(server, data["warmup"])
    found = []
    for index, setup in enumerate(data["setups"]):
        streams, bands = groups.by_depth(groups.joined([pools[server.launches[at].number] for at in setup["launches"]]))
        pool = groups.joined(list(bands.values()))
        requests: _Points = [
            (request.prompt_tokens, request.decode_tps)
            for request in pool.requests
            if request.prompt_tokens and request.pace and request.decode_tps
        ]
        if requests and streams:
            rows = [(row["median_prompt_tokens"], row["decode_tps"]) for row in setup["by_depth"]]
            ceiling = _ceiling(server, setup, gpus, pool, [size for size, _ in requests])
            found.append(Curve(index, streams, requests, [row for row in rows if all(row)], ceiling))
    sizes = [size for curve in found for size, _ in curve.requests]
    has_range = bool(sizes) and max(sizes) >= _LEAST_RANGE * min(sizes)
    return found if has_range or any(curve.ceiling for curve in found) else []


def _tokens(value: float, _: int | None) -> str:
    return f"{value / 1024:g}k" if value >= 1024 else f"{value:g}"


def draw(axes: Axes, shown: Sequence[Curve]) -> None:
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
    axes.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
