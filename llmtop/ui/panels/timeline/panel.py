"""Puts the lanes, the marks and the axis in their frame."""

from collections.abc import Mapping

from llmtop import units
from llmtop.snapshot import ServerView
from llmtop.ui.panels.timeline.axis import MARKS, events_in, marks_of, ticks_of
from llmtop.ui.panels.timeline.busy_axis import busy_axis
from llmtop.ui.panels.timeline.columns import gpu_columns, server_columns
from llmtop.ui.panels.timeline.lanes import eventful, gpu_lanes, host_lanes, most_telling, repeated_role, server_lanes
from llmtop.ui.panels.timeline.window import extent, window_of, zoom_of
from llmtop.ui.parts import explanation, title
from llmtop.ui.state import ZOOMS, Room, ViewState
from llmtop_widgets.chart import HATCH, draw_axis, draw_lanes
from llmtop_widgets.lines import Line, Span, width_of
from llmtop_widgets.panel import Frame

# In a panel with fewer rows than this, the marks share a row with the axis.
_ROOMY_HEIGHT = 10


def _scope(view: ServerView, state: ViewState) -> str:
    if view.clock.axis == "requests":
        return "by request: this log has no times"
    span = ZOOMS[zoom_of(view, state)]
    if span is None:
        first, last = extent(view)
        return f"whole run, {units.duration(last - first)}"
    return f"{span // 3600} h" if span >= 3600 else f"{span // 60} min"


def _corner(view: ServerView, state: ViewState) -> Line:
    scope = _scope(view, state)
    if state.cursor is None:
        return [(scope, "dim")]
    if view.clock.axis == "requests":
        at = f"#{busy_axis(view.requests).request_at(state.cursor).number}"
    else:
        at = view.clock.text(state.cursor)
    return [(f"at {at}", "bold text"), (f" · {scope}", "dim")]


def _legend(view: ServerView, marks: Mapping[int, str], width: int, *, has_repeats: bool) -> Line:
    """As many of the signs in view as fit."""
    entries = [entry for topic, entry in MARKS.items() if topic in marks.values()]
    if has_repeats:
        entries.insert(0, ((HATCH, repeated_role(view)), "prompt read again"))
    legend: list[Span] = []
    for sign, words in entries:
        longer = [*legend, ("  ", "dim"), sign, (f" {words}", "dim")]
        if width_of(longer[1:]) <= width:
            legend = longer
    return legend[1:]


def timeline(view: ServerView, room: Room, state: ViewState) -> Frame:
    heading = title("timeline", "Timeline")
    first, last = extent(view)
    if last <= first and view.clock.axis != "live":
        return Frame(explanation("Nothing has happened yet.", room), heading)
    window = window_of(view, state, room.width)
    cursor = None if state.cursor is None else max(0, window.column(state.cursor))
    columns = server_columns(view, window)
    lanes = server_lanes(view, window, columns, cursor)
    lanes += host_lanes(view, window, cursor)
    throttled: list[bool] = []
    if gpus := gpu_columns(view, window):
        lanes += gpu_lanes(view, window, gpus, cursor)
        throttled = gpus.throttled

    events = events_in(view, window)
    marks = marks_of(events, throttled)
    signs = {x: MARKS[topic][0] for x, topic in marks.items()}
    ticks = ticks_of(view, window, window.end > last - 1)
    if room.height < _ROOMY_HEIGHT:
        below = [draw_axis(ticks, signs, window.columns)]
    elif marks:
        below = [draw_axis((), signs, window.columns), draw_axis(ticks, {}, window.columns)]
    else:
        below = [draw_axis(ticks, {}, window.columns)]

    rows = room.height - len(below)
    if state.page != "timeline":
        lanes = eventful(lanes, rows)
    restarts = {x for x, topic in events if topic == "launch"}
    lines = draw_lanes(most_telling(lanes, rows), rows, throttled, cursor, restarts)
    legend = _legend(view, marks, room.width - 2, has_repeats=any(columns.repeated))
    return Frame(lines + below, heading, _corner(view, state), legend)
