"""The Cache panel, enlarged: why prompts were read again, and how much of each was reused."""

from functools import partial

from llmtop import units
from llmtop.snapshot import ServerView
from llmtop.ui.panels.enlarged import samples
from llmtop.ui.panels.enlarged.sections import BarRow, Section, arranged, bars, by_column, chart
from llmtop.ui.parts import fix_for, is_open
from llmtop.ui.state import Room
from llmtop_widgets.chart import Lane, plot_width, round_top
from llmtop_widgets.lines import Line, wrapped


def _role(view: ServerView) -> str:
    return "warn" if is_open(view, "prompt_reprocessing") else "power"


def _causes(view: ServerView, room: Room) -> list[Line]:
    if not view.missed_requests:
        return wrapped(_why_no_misses(view), "dim", room.width)
    causes = sorted(view.miss_causes.items(), key=lambda item: -item[1].seconds)
    rows = [
        BarRow(
            units.plural(sums.requests, "request"),
            sums.seconds,
            units.duration(sums.seconds, True),
            sums.reason(cause).words(),
        )
        for cause, sums in causes
    ]
    return bars("Time lost, by cause", "", rows, _role(view), room)


def _why_no_misses(view: ServerView) -> str:
    if not view.per_request:
        return "This engine does not tell of single requests, so what it read again is unknown."
    if fix := fix_for(view, "log"):
        return f"To see which prompts were read again, {fix}."
    return "No prompt is known to have been read again."


def _each(view: ServerView, room: Room) -> list[Line]:
    requests = samples.pool_of(view).requests[-plot_width(room.width) :]
    if len(requests) < 2 or all(request.cached is None for request in requests):
        return []
    last = requests[-1]
    cached = by_column([request.cached for request in requests], room.width)
    processed = by_column([request.processed for request in requests], room.width)
    missed = by_column([request.missed_tokens for request in requests], room.width)
    alarms = [bool(tokens) for tokens in missed] if is_open(view, "prompt_reprocessing") else []
    top = round_top(max(filter(None, cached + processed), default=0.0))
    lanes = [
        Lane("reused", units.count(last.cached, last.cached_is_estimate), cached, top, units.count(top), "power"),
        Lane("read", units.count(last.processed), processed, top, units.count(top), "draft", alarms=alarms),
    ]
    return chart("Prompt tokens", f"the last {len(requests)} requests, oldest first", lanes, room)


def enlarged_cache(view: ServerView, room: Room, summary: Section) -> list[Line]:
    return arranged([[summary], [partial(_causes, view)], [partial(_each, view)]], room)
