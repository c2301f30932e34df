"""A server's rate, acceptance and GPU power over time, under its findings."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from llmtop.findings.finding import Finding
from llmtop.model.gpu.card import Gpu
from llmtop.model.speed.decode_pace import Pace, covered_seconds
from llmtop.plots import canvas
from llmtop.plots.samples import Samples, aggregate_rate, columns

_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))
_SEVERITY_COLOURS = {"info": canvas.FAINT, "warning": canvas.ORANGE, "critical": "#c1121f"}
# How many characters fit across the plot.
_LABEL_CHARS = 110
_SHORTEST_LABEL = 4
# Streams count as concurrent once their decoding overlaps by this much.
_OVERLAP = 1.1


class Event(NamedTuple):
    """The start of a launch, or a mark."""

    time: float
    label: str
    short_label: str
    style: Literal["dashed", "dotted"]


class Timeline(NamedTuple):
    samples: Samples
    start: float
    end: float
    # The clock's reading at `start`, or empty where that is unknown.
    started: str
    # In order.
    events: Sequence[Event]
    findings: Sequence[Finding]
    gpus: Sequence[Gpu]

    @property
    def unit(self) -> tuple[str, int]:
        return next((unit for unit in _UNITS if self.end - self.start >= 4 * unit[1]), ("seconds", 1))

    def x(self, time: float) -> float:
        return (time - self.start) / self.unit[1] if self.samples.has_times else time


class Panel(NamedTuple):
    height_in: float
    draw: Callable[[Axes], None]


def _dots(axes: Axes, timeline: Timeline, value: Callable[[Pace], float | None]) -> None:
    """A dot for each sample, on a line as long as it took. Nothing joins them, so a gap stays a gap."""
    known = [(sample, found) for sample in timeline.samples.all if (found := value(sample.pace)) is not None]
    starts = [timeline.x(sample.start) for sample, _ in known]
    ends = [timeline.x(sample.end) for sample, _ in known]
    values = [found for _, found in known]
    colours = [canvas.colour(sample.setup) for sample, _ in known]
    middles = [(start + end) / 2 for start, end in zip(starts, ends, strict=True)]
    axes.hlines(values, starts, ends, colors=colours, linewidth=1.2, alpha=0.4)
    axes.scatter(middles, values, s=canvas.dot_size(len(known)), c=colours, linewidths=0, alpha=0.85, zorder=3)


def _line(
    axes: Axes, timeline: Timeline, values: Sequence[float | None], colour: str, label: str, style: str = "-"
) -> None:
    """Each value is drawn across its step, so that one between two gaps still shows."""
    width = (timeline.end - timeline.start) / len(values)
    edges = [timeline.x(timeline.start + (step + side) * width) for step in range(len(values)) for side in (0, 1)]
    levels = [math.nan if value is None else value for value in values for _ in range(2)]
    axes.plot(edges, levels, color=colour, linewidth=1.1, linestyle=style, label=label)


def _rate_of(pace: Pace) -> float | None:
    return pace.tokens / pace.stream_seconds if pace.stream_seconds else None


def _acceptance_of(pace: Pace) -> float | None:
    return (pace.accepted or 0) / pace.drafted if pace.drafted else None


def _mark_of_estimate(paces: Sequence[Pace]) -> str:
    return "~" if any(pace.estimated for pace in paces) else ""


def _draw_rate(timeline: Timeline, axes: Axes) -> None:
    paces = [sample.pace for sample in timeline.samples.all]
    _dots(axes, timeline, _rate_of)
    canvas.from_zero(axes, f"{_mark_of_estimate(paces)}tok/s per stream")


def _draw_aggregate(timeline: Timeline, axes: Axes) -> None:
    paces = [sample.pace for sample in timeline.samples.all]
    _line(axes, timeline, aggregate_rate(timeline.samples, timeline.start, timeline.end), canvas.MUTED, "")
    # A request's tokens are spread evenly over its decoding.
    mark = "~" if timeline.samples.are_requests else _mark_of_estimate(paces)
    canvas.from_zero(axes, f"{mark}tok/s in all")


def _draw_acceptance(timeline: Timeline, axes: Axes) -> None:
    _dots(axes, timeline, _acceptance_of)
    drafted = [sample.pace for sample in timeline.samples.all if sample.pace.drafted]
    axes.set_ylabel(f"{_mark_of_estimate(drafted)}acceptance")
    axes.set_ylim(-0.05, 1.05)
    axes.set_yticks([0, 0.5, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_power(timeline: Timeline, axes: Axes) -> None:
    steps = partial(columns, start=timeline.start, end=timeline.end)
    for index, gpu in enumerate(timeline.gpus):
        name = f"GPU {gpu.sample.index}" if len(timeline.gpus) > 1 else "draw"
        _line(axes, timeline, steps(gpu.history.power), canvas.colour(index + 2), name)
    limited = [gpu for gpu in timeline.gpus if gpu.history.limit]
    for gpu in limited:
        _line(axes, timeline, steps(gpu.history.limit), canvas.MUTED, "limit" if gpu is limited[-1] else "", "--")
    canvas.from_zero(axes, "GPU power, W")
    axes.legend(loc="lower right", ncols=9, borderaxespad=0.1, columnspacing=1, handlelength=1.5)


def _draw_findings(timeline: Timeline, axes: Axes) -> None:
    kinds = list(dict.fromkeys(finding.worst.kind for finding in timeline.findings))
    for finding in timeline.findings:
        row = kinds.index(finding.worst.kind)
        colour = _SEVERITY_COLOURS[finding.worst.severity]
        starts = [timeline.x(start) for start, _ in finding.spans]
        ends = [timeline.x(timeline.end if end is None else end) for _, end in finding.spans]
        axes.hlines([row] * len(starts), starts, ends, colors=colour, linewidth=7)
        # An episode of one moment has no length.
        axes.scatter(starts, [row] * len(starts), marker="|", s=49, color=colour, linewidths=1.5)
    axes.set_yticks(range(len(kinds)), kinds, size=8.5)
    axes.set_ylim(len(kinds) - 0.4, -0.6)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.grid(False, axis="x")


def _draw_labels(timeline: Timeline, axes: Axes) -> None:
    """Each launch and mark is named in the room before the next, if there is any."""
    axes.set_axis_off()
    events = timeline.events
    chars_per_time = _LABEL_CHARS / max(timeline.end - timeline.start, 1e-3)
    for event, until in zip(events, [*(event.time for event in events[1:]), timeline.end], strict=True):
        room = int((until - event.time) * chars_per_time) - 1
        label = event.label if room >= len(event.label) else event.short_label
        if room >= min(len(label), _SHORTEST_LABEL):
            place = timeline.x(event.time), 0.5
            text = canvas.plain(label, room)
            axes.annotate(text, place, (3, 0), textcoords="offset points", va="center", size=8.5, color=canvas.MUTED)
    axes.set_ylim(0, 1)


def _draw_rules(timeline: Timeline, axes: Axes) -> None:
    for style in sorted({event.style for event in timeline.events}):
        places = [timeline.x(event.time) for event in timeline.events if event.style == style]
        axes.vlines(places, 0, 1, canvas.MUTED, style, linewidth=0.7, transform=axes.get_xaxis_transform())


def _is_concurrent(samples: Samples) -> bool:
    paces = [sample.pace for sample in samples.all]
    if not samples.are_requests:
        return any(not pace.stream_seconds or (pace.peak_streams or 0) > 1 for pace in paces)
    return samples.has_times and sum(pace.stream_seconds for pace in paces) > _OVERLAP * covered_seconds(paces)


def panels(timeline: Timeline) -> list[Panel]:
    """Only those that have something to show."""
    paces = [sample.pace for sample in timeline.samples.all]
    kinds = {finding.worst.kind for finding in timeline.findings}
    wanted = (
        (bool(timeline.events), 0.16, _draw_labels),
        (bool(kinds), 0.1 + 0.2 * len(kinds), _draw_findings),
        (any(pace.stream_seconds for pace in paces), 2.1, _draw_rate),
        (_is_concurrent(timeline.samples), 1.3, _draw_aggregate),
        (any(pace.drafted for pace in paces), 1.2, _draw_acceptance),
        (bool(timeline.gpus), 1.3, _draw_power),
    )
    return [Panel(height, partial(draw, timeline)) for is_wanted, height, draw in wanted if is_wanted]


def draw(figure: SubFigure, timeline: Timeline, shown: Sequence[Panel]) -> Axes:
    """Returns the top panel."""
    heights = [panel.height_in for panel in shown]
    rows: list[Axes] = list(figure.subplots(len(shown), sharex=True, squeeze=False, height_ratios=heights)[:, 0])
    for axes, panel in zip(rows, shown, strict=True):
        panel.draw(axes)
        _draw_rules(timeline, axes)
    left = timeline.x(timeline.start)
    right = timeline.x(timeline.end)
    margin = 0.01 * (right - left) if timeline.samples.has_times else 0.5 + 0.01 * (right - left)
    rows[-1].set_xlim(left - margin, right + margin)
    if timeline.samples.has_times:
        rows[-1].set_xlabel(f"{timeline.unit[0]} since {timeline.started}" if timeline.started else timeline.unit[0])
    else:
        rows[-1].set_xlabel("completed request (the log has no times)")
        rows[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.align_ylabels([axes for axes in rows if axes.get_ylabel()])
    return rows[0]
