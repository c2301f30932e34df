"""The Slots panel, enlarged: the requests that wait for a slot, now and over time."""

import math
from functools import partial

from llmtop import units
from llmtop.snapshot import ServerView
from llmtop.ui.panels.enlarged.sections import Section, arranged, chart, chart_span, facts, heading
from llmtop.ui.parts import fix_for, is_open
from llmtop.ui.state import Room
from llmtop_widgets.chart import Lane, plot_width
from llmtop_widgets.lines import Line, wrapped


def _why_none(view: ServerView) -> str:
    if view.time.queued_s is not None:
        return "No request was seen to wait."
    fix = None if view.basis == "whole log" else fix_for(view, "metrics")
    return f"Unknown. To see it, {fix}." if fix else "Unknown."


def _figures(view: ServerView, room: Room) -> list[Line]:
    time = view.time
    if not (view.queued or time.queued_s):
        return [heading("Queue", "", room.width), *wrapped(_why_none(view), "dim", room.width)]
    rows = {}
    if view.queued is not None and view.basis != "whole log":
        rows["Waiting now"] = units.plural(view.queued, "request")
    if view.felt_ttft_s is not None:
        whole = units.duration(view.felt_ttft_s, view.per_request)
        rows["TTFT"] = f"{whole} with the wait, {units.duration(view.server_ttft_s, not view.per_request)} without"
    if time.queued_s:
        rows["All waits"] = f"{units.duration(time.queued_s, time.wait_is_estimate)} in this launch"
    return facts("Queue", rows, "", room.width)


def _over_time(view: ServerView, room: Room) -> list[Line]:
    end = int(view.now or 0.0)
    span = chart_span(end - (view.first_time or end))
    queue = view.workload.queue.columns(end - span, end, plot_width(room.width), end + 1)
    if not any(queue):
        return []
    top = math.ceil(max(filter(None, queue)))
    role = "warn" if is_open(view, "queueing") else "heat"
    lane = Lane("queued", units.count(view.queued), queue, top, units.count(top), role)
    return chart("Over time", f"the last {span // 60} min", [lane], room)


def with_queue(view: ServerView, room: Room, slots: Section) -> list[Line]:
    return arranged([[slots], [partial(_figures, view)], [partial(_over_time, view)]], room)
