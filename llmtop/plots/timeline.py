"""A server's rate, acceptance and GPU power over time, under its findings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llmtop.figures.catalogue import ACCEPTANCE, DECODE, SampleFigure
from llmtop.figures.timeline import Event, Timeline, aggregate_rate, columns
from llmtop.findings.finding import Finding
from llmtop.model.speed.decode_pace import Pace
from llmtop.plots import canvas

_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))
_SEVERITY_COLOURS = {"info": canvas.FAINT, "warning": canvas.ORANGE, "critical": "#c1121f"}
# How many characters fit across the plot.
_LABEL_CHARS = 110
_SHORTEST_LABEL = 4


@dataclass(frozen=True)
class TimeAxis:
    """A timeline as it is drawn, with the findings above it."""

    timeline: Timeline
    findings: Sequence[Finding]

    @property
    def unit(self) -> tuple[str, int]:
        seconds = self.timeline.end - self.timeline.start
        return next((unit for unit in _UNITS if seconds >= 4 * unit[1]), ("seconds", 1))

    def x(self, time: float) -> float:
        return (time - self.timeline.start) / self.unit[1] if self.timeline.samples.has_times else time


class Panel(NamedTuple):
    height_in: float
    draw: Callable[[Axes], None]


def _dots(axes: Axes, axis: TimeAxis, figure: SampleFigure) -> None:
    """A dot for each sample, on a line as long as it took. Nothing joins them, so a gap stays a gap."""
    known = [
        (sample, found) for sample in axis.timeline.samples.all if (found := figure.in_pace(sample.pace)) is not None
    ]
    starts = [axis.x(sample.start) for sample, _ in known]
    ends = [axis.x(sample.end) for sample, _ in known]
    values = [found for _, found in known]
    colours = [canvas.colour(sample.setup) for sample, _ in known]
    middles = [(start + end) / 2 for start, end in zip(starts, ends, strict=True)]
    axes.hlines(values, starts, ends, colors=colours, linewidth=1.2, alpha=0.4)
    axes.scatter(middles, values, s=canvas.dot_size(len(known)), c=colours, linewidths=0, alpha=0.85, zorder=3)


def _line(
    axes: Axes, axis: TimeAxis, values: Sequence[float | None], colour: str, label: str, style: str = "-"
) -> None:
    """Draws a series. Each value is drawn across its step, so that one between two gaps still shows."""
    width = (axis.timeline.end - axis.timeline.start) / len(values)
    edges = [axis.x(axis.timeline.start + (step + side) * width) for step in range(len(values)) for side in (0, 1)]
    levels = [math.nan if value is None else value for value in values for _ in range(2)]
    axes.plot(edges, levels, color=colour, linewidth=1.1, linestyle=style, label=label)


def _mark_of_estimate(paces: Sequence[Pace]) -> str:
    return "~" if any(pace.estimated for pace in paces) else ""


def _draw_rate(axis: TimeAxis, axes: Axes) -> None:
    paces = [sample.pace for sample in axis.timeline.samples.all]
    _dots(axes, axis, DECODE)
    canvas.from_zero(axes, f"{_mark_of_estimate(paces)}tok/s per stream")


def _draw_aggregate(axis: TimeAxis, axes: Axes) -> None:
    paces = [sample.pace for sample in axis.timeline.samples.all]
    _line(axes, axis, aggregate_rate(axis.timeline.samples, axis.timeline.start, axis.timeline.end), canvas.MUTED, "")
    # A request's tokens are spread evenly over its decoding.
    mark = "~" if axis.timeline.samples.are_requests else _mark_of_estimate(paces)
    canvas.from_zero(axes, f"{mark}tok/s in all")


def _draw_acceptance(axis: TimeAxis, axes: Axes) -> None:
    _dots(axes, axis, ACCEPTANCE)
    drafted = [sample.pace for sample in axis.timeline.samples.all if sample.pace.drafted]
    axes.set_ylabel(f"{_mark_of_estimate(drafted)}acceptance")
    axes.set_ylim(-0.05, 1.05)
    axes.set_yticks([0, 0.5, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_power(axis: TimeAxis, axes: Axes) -> None:
    steps = partial(columns, start=axis.timeline.start, end=axis.timeline.end)
    for index, gpu in enumerate(axis.timeline.gpus):
        name = f"GPU {gpu.figures.index}" if len(axis.timeline.gpus) > 1 else "draw"
        _line(axes, axis, steps(gpu.history.power), canvas.colour(index + 2), name)
    limited = [gpu for gpu in axis.timeline.gpus if gpu.history.limit]
    for gpu in limited:
        _line(axes, axis, steps(gpu.history.limit), canvas.MUTED, "limit" if gpu is limited[-1] else "", "--")
    canvas.from_zero(axes, "GPU power, W")
    axes.legend(loc="lower right", ncols=9, borderaxespad=0.1, columnspacing=1, handlelength=1.5)


def _draw_findings(axis: TimeAxis, axes: Axes) -> None:
    kinds = list(dict.fromkeys(finding.worst.kind for finding in axis.findings))
    for finding in axis.findings:
        row = kinds.index(finding.worst.kind)
        colour = _SEVERITY_COLOURS[finding.worst.severity]
        starts = [axis.x(start) for start, _ in finding.spans]
        ends = [axis.x(axis.timeline.end if end is None else end) for _, end in finding.spans]
        axes.hlines([row] * len(starts), starts, ends, colors=colour, linewidth=7)
        # An episode of one moment has no length.
        axes.scatter(starts, [row] * len(starts), marker="|", s=49, color=colour, linewidths=1.5)
    axes.set_yticks(range(len(kinds)), kinds, size=8.5)
    axes.set_ylim(len(kinds) - 0.4, -0.6)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.grid(False, axis="x")


def _draw_labels(axis: TimeAxis, axes: Axes) -> None:
    """Names each launch and mark in the room before the next, if there is any."""
    axes.set_axis_off()
    events = axis.timeline.events
    chars_per_time = _LABEL_CHARS / max(axis.timeline.end - axis.timeline.start, 1e-3)
    for event, until in zip(events, [*(event.time for event in events[1:]), axis.timeline.end], strict=True):
        room = int((until - event.time) * chars_per_time) - 1
        label = event.label if room >= len(event.label) or event.launch is None else str(event.launch)
        if room >= min(len(label), _SHORTEST_LABEL):
            place = axis.x(event.time), 0.5
            text = canvas.plain(label, room)
            axes.annotate(text, place, (3, 0), textcoords="offset points", va="center", size=8.5, color=canvas.MUTED)
    axes.set_ylim(0, 1)


def _style(event: Event) -> Literal["dotted", "dashed"]:
    return "dotted" if event.launch is None else "dashed"


def _draw_rules(axis: TimeAxis, axes: Axes) -> None:
    events = axis.timeline.events
    for style in sorted(set(map(_style, events))):
        places = [axis.x(event.time) for event in events if _style(event) == style]
        axes.vlines(places, 0, 1, canvas.MUTED, style, linewidth=0.7, transform=axes.get_xaxis_transform())


def panels(axis: TimeAxis) -> list[Panel]:
    """Returns the panels that have something to show."""
    paces = [sample.pace for sample in axis.timeline.samples.all]
    kinds = {finding.worst.kind for finding in axis.findings}
    wanted = (
        (bool(axis.timeline.events), 0.16, _draw_labels),
        (bool(kinds), 0.1 + 0.2 * len(kinds), _draw_findings),
        (any(pace.stream_seconds for pace in paces), 2.1, _draw_rate),
        (axis.timeline.samples.are_concurrent, 1.3, _draw_aggregate),
        (any(pace.drafted for pace in paces), 1.2, _draw_acceptance),
        (bool(axis.timeline.gpus), 1.3, _draw_power),
    )
    return [Panel(height, partial(draw, axis)) for is_wanted, height, draw in wanted if is_wanted]


def draw(figure: SubFigure, axis: TimeAxis, shown: Sequence[Panel]) -> Axes:
    """Draws the timeline's panels, and returns the top one."""
    heights = [panel.height_in for panel in shown]
    rows: list[Axes] = list(figure.subplots(len(shown), sharex=True, squeeze=False, height_ratios=heights)[:, 0])
    for axes, panel in zip(rows, shown, strict=True):
        panel.draw(axes)
        _draw_rules(axis, axes)
    left = axis.x(axis.timeline.start)
    right = axis.x(axis.timeline.end)
    margin = 0.01 * (right - left) if axis.timeline.samples.has_times else 0.5 + 0.01 * (right - left)
    rows[-1].set_xlim(left - margin, right + margin)
    if axis.timeline.samples.has_times:
        rows[-1].set_xlabel(f"{axis.unit[0]} since {axis.timeline.started}" if axis.timeline.started else axis.unit[0])
    else:
        rows[-1].set_xlabel("completed request (the log has no times)")
        rows[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.align_ylabels([axes for axes in rows if axes.get_ylabel()])
    return rows[0]
