"""What stands under the lanes: the marks of events, and the labels of the axis."""

import math
from collections.abc import Sequence
from itertools import pairwise

from llmtop import units
from llmtop.snapshot import ServerView
from llmtop.ui.panels.timeline.busy_axis import busy_axis
from llmtop.ui.panels.timeline.window import Window
from llmtop.ui.parts import SIGNS
from llmtop_widgets.chart import round_top
from llmtop_widgets.lines import Span

_TICKS_S = (10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_TICK_SPACING = 14
# In rising order of importance, for the later one wins a column.
MARKS: dict[str, tuple[Span, str]] = {
    "throttled": (("╌", "warn"), "throttled"),
    "server": (("○", "dim"), "server"),
    "cache": (("◆", "draft"), "cache"),
    "mark": (("⚑", "text"), "mark"),
    "finding": (SIGNS["warning"], "finding"),
    "launch": (("▶", "bold text"), "launch"),
    "error": (("✖", "bad"), "error"),
}
_RANKS = {topic: rank for rank, topic in enumerate(MARKS)}


def _request_moments(view: ServerView) -> list[tuple[float | None, str]]:
    starts = busy_axis(view.requests).starts
    moments: list[tuple[float | None, str]]
    moments = [(start, "error") for start, request in zip(starts, view.requests, strict=True) if request.error]
    if len(view.launches) > 1:
        neighbours = zip(starts[1:], pairwise(view.requests), strict=True)
        moments += [(start, "launch") for start, (before, after) in neighbours if after.launch > before.launch]
    return moments


def _moments(view: ServerView) -> list[tuple[float | None, str]]:
    if view.clock.axis == "requests":
        return _request_moments(view)
    moments: list[tuple[float | None, str]]
    moments = [(note.time, note.topic) for note in view.notes if not note.routine and note.topic in MARKS]
    moments += [(span[0], "finding") for f in view.findings if f.worst.severity != "info" for span in f.spans]
    return moments + [(launch.began, "launch") for launch in view.launches[1:]]


def events_in(view: ServerView, window: Window) -> list[tuple[int, str]]:
    """Each thing to mark: its column, and its key in `MARKS`."""
    # The last request of a log with no times may start at the very end, give or take rounding.
    end = window.end + 1e-6
    return [(window.column(at), topic) for at, topic in _moments(view) if at is not None and window.start <= at <= end]


def marks_of(events: Sequence[tuple[int, str]], throttled: Sequence[bool]) -> dict[int, str]:
    marks = {x: "throttled" for x, is_throttled in enumerate(throttled) if is_throttled}
    marks.update(sorted(events, key=lambda event: _RANKS[event[1]]))
    return marks


def _request_ticks(view: ServerView, window: Window) -> list[tuple[int, str]]:
    least = window.step * _TICK_SPACING
    every = round(round_top(least)) if least > 1 else 1
    starts = busy_axis(view.requests).starts
    return [
        (window.column(starts[index]), f"#{view.requests[index].number}")
        for index in (0, *range(max(1, every - 1), len(starts), every))
        if window.start <= starts[index] < window.end
    ]


def ticks_of(view: ServerView, window: Window, at_present: bool) -> list[tuple[int, str]]:
    least = window.step * _TICK_SPACING
    if view.clock.axis == "requests":
        return _request_ticks(view, window)
    every = next((tick for tick in (1, 2, 5, *_TICKS_S) if tick >= least), math.ceil(least / 86400) * 86400)
    if view.clock.axis == "live" and at_present:
        agos = range(int((window.end - window.start) // every) * every, -1, -every)
        return [(max(0, window.column(window.end - ago)), f"-{units.elapsed(ago)}" if ago else "now") for ago in agos]
    first = math.ceil((window.start - view.clock.shift) / every) * every + view.clock.shift
    times = (first + every * index for index in range(int((window.end - first) // every) + 1))
    return [(window.column(time), view.clock.text(time)) for time in times]
