"""The Timeline panel: rate, acceptance, power and temperature on one axis."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from llmtop import units
from llmtop.findings.finding import Kind
from llmtop.model.gpu import GpuHistory
from llmtop.model.series import Series
from llmtop.snapshot import ServerView
from llmtop.ui.parts import SIGNS, explanation, title
from llmtop.ui.state import ZOOMS, Room, ViewState
from llmtop_widgets.chart import Lane, draw_axis, draw_lanes, plot_width, round_top
from llmtop_widgets.lines import Line, Span, first_that_fits
from llmtop_widgets.panel import Frame

Values = list[float | None]

_TICKS_S = (10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_TICK_SPACING = 14
# In a panel with fewer rows than this, the marks share a row with the axis.
_ROOMY_HEIGHT = 10
# Until the user zooms, a live timeline steps through the first ZOOMS, each once the run fills this much of it.
_AUTO_ZOOMS = 3
_AUTO_FILL = 0.75
# In rising order of importance, for the later one wins a column.
_MARKS: dict[str, tuple[Span, str]] = {
    "throttled": (("░", "warn/70"), "throttled"),
    "server": (("○", "dim"), "server"),
    "cache": (("◆", "draft"), "cache"),
    "mark": (("⚑", "text"), "mark"),
    "finding": (SIGNS["warning"], "finding"),
    "launch": (("▶", "bold text"), "launch"),
    "error": (("✖", "bad"), "error"),
}


class Window(NamedTuple):
    """On an axis of requests, a request's place in the table stands for its time."""

    start: float
    end: float
    columns: int

    @property
    def step(self) -> float:
        return (self.end - self.start) / self.columns

    def column(self, time: float) -> int:
        return min(self.columns - 1, math.floor((time - self.start) / self.step))

    def time(self, column: int) -> float:
        return self.start + (column + 0.5) * self.step


def extent(view: ServerView) -> tuple[float, float]:
    if view.clock.axis == "requests":
        return 0, len(view.requests)
    end = view.now or 0.0
    return end if view.first_time is None else view.first_time, end


def zoom_of(view: ServerView, state: ViewState) -> int:
    if state.zoom is not None:
        return state.zoom
    first, last = extent(view)
    if view.clock.axis != "live":
        return len(ZOOMS) - 1
    return max((i for i in range(_AUTO_ZOOMS) if last - first >= _AUTO_FILL * (ZOOMS[i] or 0)), default=0)


def window_of(view: ServerView, state: ViewState, width: int) -> Window:
    first, last = extent(view)
    columns = plot_width(width)
    span = ZOOMS[zoom_of(view, state)] or max(last - first, 60.0 if view.clock.axis == "live" else 1.0)
    if view.clock.axis == "live":
        # Ending on a whole second or column keeps each column's value the same from one refresh to the next.
        step = span / columns
        last = math.floor(last) if step <= 1 or ZOOMS[zoom_of(view, state)] is None else math.ceil(last / step) * step
    if state.cursor is not None and state.cursor < last - span:
        last -= math.ceil((last - span - state.cursor) / (span / 2)) * span / 2
    return Window(last - span, last, columns)


def _combined(
    gpus: Sequence[GpuHistory],
    pick: Callable[[GpuHistory], Series],
    join: Callable[[list[float]], float],
    read: Callable[[Series], Values],
) -> Values:
    if len(gpus) == 1:
        return read(pick(gpus[0]))
    columns = zip(*(read(pick(gpu)) for gpu in gpus), strict=True)
    return [join(known) if (known := [v for v in column if v is not None]) else None for column in columns]


def _reading(values: Values, cursor: int | None) -> int:
    """The cursor's column, or else the latest that is known, if it is recent."""
    if cursor is not None:
        return cursor
    recent = range(len(values) - 1, int(len(values) * 0.9) - 2, -1)
    return next((x for x in recent if x >= 0 and values[x] is not None), len(values) - 1)


def _during(view: ServerView, window: Window, kind: Kind, *, notes: bool = False) -> list[bool]:
    """The columns in which a warning of this kind was open or, with `notes`, a mere note."""
    found = (f for f in view.findings if f.worst.kind == kind and (f.worst.severity == "info") == notes)
    spans = [span for finding in found for span in finding.spans]
    if not spans or view.clock.axis == "requests":
        return []
    return [any(start <= window.time(x) <= (end or math.inf) for start, end in spans) for x in range(window.columns)]


def _speed_lanes(view: ServerView, window: Window, cursor: int | None) -> list[Lane]:
    if view.clock.axis == "requests":
        places = (math.floor(window.time(x)) for x in range(window.columns))
        requests = [view.requests[place] if 0 <= place < len(view.requests) else None for place in places]
        rates = [request.decode_tps if request else None for request in requests]
        exact = shares = [request.acceptance if request else None for request in requests]
    else:
        now = view.now or 0.0
        rates = view.tokens.columns(*window, min(now, view.known_until or now))
        exact = view.acceptance.columns(*window, now + 1)
        estimates = view.estimated_acceptance.columns(*window, now + 1)
        shares = [
            sure if sure is not None or guess is None else min(1.0, max(0.0, guess))
            for sure, guess in zip(exact, estimates, strict=True)
        ]
    top = round_top(max(filter(None, rates), default=0.0))
    slowed = _during(view, window, "step_rate_drop")
    lanes = [
        Lane(
            "tok/s",
            units.rate(rates[_reading(rates, cursor)]),
            rates,
            top,
            units.count(top),
            "rate",
            1.3,
            alarms=slowed,
        )
    ]
    if view.totals.draft_generated or view.estimated_acceptance:
        at = _reading(shares, cursor)
        reading = units.percent(shares[at], exact[at] is None)
        dropped = _during(view, window, "acceptance_drop")
        dipped = _during(view, window, "acceptance_drop", notes=True)
        lanes.append(Lane("accepted", reading, shares, 1.0, "100%", "draft", alarms=dropped, noted=dipped))
    return lanes


def _gpu_lanes(view: ServerView, window: Window, cursor: int | None) -> tuple[list[Lane], list[bool]]:
    gpus = [gpu.history for gpu in view.gpus]
    if not gpus:
        return [], [False] * window.columns

    def read(series: Series) -> Values:
        return series.columns(*window, (view.now or 0.0) + 1)

    power = _combined(gpus, lambda g: g.power, sum, read)
    limits = _combined(gpus, lambda g: g.limit, sum, read)
    heat = _combined(gpus, lambda g: g.temperature, max, read)
    held = [(share or 0.0) >= 0.5 for share in _combined(gpus, lambda g: g.restrained, max, read)]
    default = sum(gpu.sample.default_limit_w or 0.0 for gpu in view.gpus)
    top = round_top(max([default, *filter(None, power), *filter(None, limits)]))
    watts = units.fixed(power[_reading(power, cursor)], unit=" W")
    degrees = units.fixed(heat[_reading(heat, cursor)], unit=" °C")
    hottest = max([100.0, *filter(None, heat)])
    return [
        Lane("power", watts, power, top, units.count(top), "power", limits=limits, alarms=held),
        Lane("temp", degrees, heat, hottest, f"{hottest:.0f}", "heat", 0.6),
    ], held


def _moments(view: ServerView) -> list[tuple[float | None, str]]:
    """Each thing to mark: its place on the axis, and its key in `_MARKS`."""
    moments: list[tuple[float | None, str]]
    if view.clock.axis == "requests":
        moments = [(place + 0.5, "error") for place, request in enumerate(view.requests) if request.error]
        neighbours = enumerate(pairwise(view.requests), 1)
        return moments + [(place, "launch") for place, (before, after) in neighbours if after.launch > before.launch]
    moments = [(note.time, note.topic) for note in view.notes if not note.routine and note.topic in _MARKS]
    moments += [(span[0], "finding") for f in view.findings if f.worst.severity != "info" for span in f.spans]
    return moments + [(launch.began, "launch") for launch in view.launches[1:]]


def _marks(view: ServerView, window: Window, held: Sequence[bool]) -> dict[int, str]:
    marks = {x: "throttled" for x, is_held in enumerate(held) if is_held}
    for time, topic in sorted(_moments(view), key=lambda moment: list(_MARKS).index(moment[1])):
        if time is not None and window.start <= time <= window.end:
            marks[window.column(time)] = topic
    return marks


def _span_text(seconds: float) -> str:
    return f"{seconds // 3600:.0f} h" if seconds >= 3600 else f"{seconds // 60:.0f} min"


def _ticks(view: ServerView, window: Window, at_present: bool) -> list[tuple[int, str]]:
    least = window.step * _TICK_SPACING
    if view.clock.axis == "requests":
        every = max(1, round(round_top(least)) if least > 1 else 1)
        places = range(max(0, math.ceil(window.start / every) * every), int(window.end), every)
        return [(window.column(place + 0.5), f"#{view.requests[place].number}") for place in places]
    every = next((tick for tick in (1, 2, 5, *_TICKS_S) if tick >= least), math.ceil(least / 86400) * 86400)
    if view.clock.axis == "live" and at_present:
        agos = range(int((window.end - window.start) // every) * every, -1, -every)
        return [(max(0, window.column(window.end - ago)), f"-{units.elapsed(ago)}" if ago else "now") for ago in agos]
    first = math.ceil((window.start - view.clock.shift) / every) * every + view.clock.shift
    times = (first + every * index for index in range(int((window.end - first) // every) + 1))
    return [(window.column(time), view.clock.text(time)) for time in times]


def timeline(view: ServerView, room: Room, state: ViewState) -> Frame:
    heading = title("timeline", "Timeline")
    first, last = extent(view)
    if last <= first and view.clock.axis != "live":
        return Frame(explanation("Nothing has happened yet.", room), heading)
    window = window_of(view, state, room.width)
    cursor = None if state.cursor is None else max(0, window.column(state.cursor))
    gpu_lanes, held = _gpu_lanes(view, window, cursor)
    marks = _marks(view, window, held)
    ticks = _ticks(view, window, window.end > last - 1)
    signs = {x: _MARKS[topic][0] for x, topic in marks.items()}
    below = [draw_axis((), signs, window.columns), draw_axis(ticks, {}, window.columns)]
    if room.height < _ROOMY_HEIGHT:
        below = [draw_axis(ticks, signs, window.columns)]
    lines = draw_lanes(_speed_lanes(view, window, cursor) + gpu_lanes, room.height - len(below), held, cursor) + below
    span = ZOOMS[zoom_of(view, state)]
    if view.clock.axis == "requests":
        scope = "by request: this log has no times"
    else:
        scope = _span_text(span) if span else f"whole run, {units.duration(last - first)}"
    corner: Line = [(scope, "dim")]
    if state.cursor is not None:
        at = (
            f"#{view.requests[min(int(state.cursor), len(view.requests) - 1)].number}"
            if view.clock.axis == "requests"
            else view.clock.text(state.cursor)
        )
        corner = [(f"at {at}", "bold text"), (f" · {scope}", "dim")]
    legend = [
        span
        for topic, (sign, word) in _MARKS.items()
        if topic in marks.values()
        for span in (("  ", "dim"), sign, (f" {word}", "dim"))
    ][1:]
    return Frame(lines, heading, corner, first_that_fits(room.width - 2, legend, []))
