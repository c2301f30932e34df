"""The request table: its columns and rows, and the dashboard's panel."""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from llmtop import units
from llmtop.figures.catalogue import ACCEPTANCE, DECODE, STEPS, TOKENS_PER_STEP, TTFT, SampleFigure
from llmtop.model.notes import NOTABLE_MISS_TOKENS, lifetime
from llmtop.model.requests.request import Request
from llmtop.snapshot import ServerView
from llmtop.ui.launches import place_of, restart_words
from llmtop.ui.listings.text import chosen, rule
from llmtop.ui.parts import explanation, fix_for, is_open, title, total
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Line, Span
from llmtop_widgets.panel import Frame
from llmtop_widgets.table import Cell, Column, draw_row, draw_table, first_in_view, lay_out

# Of these, the last sighting is all that we have.
_WITHOUT_TIMINGS = ("ended", "cancelled")
_NO_CELL = "", "dim"
_READ_AGAIN = "read again", "power"


class Restart(NamedTuple):
    """The row between two launches' requests. `launch` is the number of the later."""

    launch: int


def _generated(request: Request) -> int | None:
    return request.generated or request.seen_tokens or None


def _rate(request: Request) -> float | None:
    return request.decode_tps if request.status == "completed" else request.live_tps


def generated_text(request: Request, show: Callable[[int | None], str] = units.count) -> str:
    is_last_sighting = request.status in _WITHOUT_TIMINGS and request.seen_tokens
    return ("≥" if is_last_sighting else "") + show(_generated(request))


def rate_text(request: Request) -> str:
    return DECODE.short_text(_rate(request), request.status in _WITHOUT_TIMINGS)


def _when(request: Request, view: ServerView) -> str:
    if view.clock.axis == "requests":
        return str(request.number)
    return view.clock.text(request.ended if request.started is None else request.started)


def _note(request: Request) -> Span:
    if request.error is not None:
        return "overflow" if request.overflowed else request.error, "bad"
    if request.status == "cancelled" and (seconds := lifetime(request)):
        return f"cancelled after {units.duration(seconds, True)}", "dim"
    if request.status != "completed":
        return request.status, "rate" if request.status == "running" else "dim"
    if request.overflowed:
        return "cut", "warn"
    return _READ_AGAIN if request.missed_tokens >= NOTABLE_MISS_TOKENS else ("", "dim")


def _note_cell(request: Request, view: ServerView) -> Cell:
    note = _note(request)
    if note == _READ_AGAIN and is_open(view, "prompt_reprocessing"):
        return note[0], "warn"
    if not note[0] and request.launch != view.launch and (place := place_of(view, request.launch)):
        return f"launch {place}", "dim"
    return note


def _acceptance_cell(request: Request, view: ServerView) -> Cell:
    usual = view.usual_acceptance if request.launch == view.launch else None
    acceptance = request.acceptance
    role = "dim" if acceptance is None else "draft"
    if usual and acceptance is not None and acceptance < 0.6 * usual and (request.drafted or 0) >= 30:
        role = "bold warn"
    return ACCEPTANCE.request_text(request), role


class _Field(NamedTuple):
    column: Column
    sort_key: Callable[[Request], float | None]
    cell: Callable[[Request, ServerView], Cell]


def _figure(figure: SampleFigure, width: int, drop: int = 0) -> _Field:
    return _Field(
        Column(figure.heading, width, drop), figure.in_request, lambda one, _: (figure.request_text(one), "text")
    )


_FIELDS = (
    _Field(Column("time", 8, drop=6), lambda one: one.number, lambda one, view: (_when(one, view), "dim")),
    _Field(Column("slot", 5, drop=8), lambda one: one.slot, lambda one, _: (units.count(one.slot), "dim")),
    _Field(
        Column("prompt", 7),
        lambda one: one.prompt_tokens,
        lambda one, _: (units.count(one.prompt_tokens, one.cached_is_estimate), "text"),
    ),
    _Field(
        Column("reused", 7, drop=4),
        lambda one: one.cached,
        lambda one, _: (units.count(one.cached, one.cached_is_estimate), "text" if one.cached else "dim"),
    ),
    _Field(Column("reply", 6, drop=5), _generated, lambda one, _: (generated_text(one), "text")),
    _Field(Column(DECODE.heading, 6), _rate, lambda one, _: (rate_text(one), "rate")),
    _figure(STEPS, 8, drop=7),
    _figure(TOKENS_PER_STEP, 9, drop=10),
    _Field(Column("accept", 7, drop=2), ACCEPTANCE.in_request, _acceptance_cell),
    _figure(TTFT, 7, drop=3),
    _Field(
        Column("task", 6, drop=9),
        lambda one: one.task,
        lambda one, _: (units.UNKNOWN if one.task is None else str(one.task), "dim"),
    ),
    _Field(Column("note", 10, drop=1, text=True, grows=True), lambda one: bool(_note(one)[0]), _note_cell),
)
COLUMNS = tuple(field.column for field in _FIELDS)
# Without drafts a step is a token, and these say nothing.
_OF_DRAFTS = {STEPS.heading, TOKENS_PER_STEP.heading, "accept"}
_FROM_A_LOG = {"prompt", "reused", "reply", TTFT.heading}
# The dashboard chooses its columns by this many requests, since it does so at each refresh.
_LATEST = 100
_ONLY_ON_ITS_PAGE = {"slot", "task", STEPS.heading, TOKENS_PER_STEP.heading}


def _unknown_in(requests: Sequence[Request]) -> set[str]:
    """Returns the titles of the columns for which none of the requests has a figure."""
    unknown = set() if any(map(attrgetter("drafted"), reversed(requests))) else set(_OF_DRAFTS)
    if requests and requests[0].status != "running":
        fields = (field for field in _FIELDS if field.column.title in _FROM_A_LOG)
        unknown |= {field.column.title for field in fields if all(field.sort_key(one) is None for one in requests)}
    return unknown


def columns_for(view: ServerView, state: ViewState) -> tuple[Column, ...]:
    """Returns all the columns, with no width for those that would tell nothing here."""
    if state.page == "requests":
        left_out = _unknown_in(view.requests)
    else:
        left_out = _unknown_in(view.requests[-_LATEST:]) | _ONLY_ON_ITS_PAGE
    if view.facts.slots == 1 and len(view.launches) < 2:
        left_out.add("slot")
    columns = [column._replace(width=0) if column.title in left_out else column for column in COLUMNS]
    if view.clock.axis == "requests":
        # A log with no times has its requests numbered.
        columns[0] = columns[0]._replace(title="#")
    return tuple(columns)


def ordered(view: ServerView, state: ViewState) -> list[Request]:
    """Unknown values come last in either direction."""
    key = _FIELDS[state.sort].sort_key
    sign = -1 if state.descending else 1
    if state.sort == 0:
        return sorted(view.requests, key=attrgetter("number"), reverse=state.descending)
    return sorted(view.requests, key=lambda one: ((value := key(one)) is None, sign * (value or 0), -one.number))


def rows_of(view: ServerView, state: ViewState) -> list[Request | Restart]:
    """In order of time, a restart has a row of its own."""
    listed = ordered(view, state)
    if state.sort or len(view.launches) < 2:
        return [*listed]
    rows: list[Request | Restart] = []
    previous = None
    for launch, own in groupby(listed, attrgetter("launch")):
        if previous is not None:
            rows.append(Restart(max(launch, previous)))
        rows += own
        previous = launch
    return rows


def request_at(view: ServerView, state: ViewState, index: int) -> Request | None:
    """The request in that row of the table."""
    rows = rows_of(view, state)
    row = rows[index] if 0 <= index < len(rows) else None
    return row if isinstance(row, Request) else None


def outcomes(view: ServerView) -> Line:
    totals = view.totals
    spans: list[Span] = []
    for number, word, role in (
        (totals.completed, "done", "dim"),
        (totals.failed, "failed", "bad"),
        (totals.cancelled, "cancelled", "dim"),
    ):
        if number:
            spans += [(" · ", "dim"), (total(view, f"{number:,} {word}"), role)]
    if spans and len(view.launches) > 1:
        spans.append((" in this launch", "dim"))
    return spans[1:]


def header(columns: tuple[Column, ...], width: int, state: ViewState) -> Line:
    return draw_table(columns, [], width, sorted_by=(state.sort, state.descending))[0]


def line_of(row: Request | Restart, view: ServerView, columns: tuple[Column, ...], width: int) -> Line:
    if isinstance(row, Restart):
        return rule(restart_words(view, row.launch), width)
    shown = lay_out(columns, width)
    cells = tuple(field.cell(row, view) if index in shown else _NO_CELL for index, field in enumerate(_FIELDS))
    return draw_row(columns, cells, width)


def order_words(state: ViewState) -> Line:
    direction = "highest" if state.descending else "lowest"
    return [(f"by {COLUMNS[state.sort].title}, {direction} first", "dim")] if state.sort else []


def why_empty(view: ServerView) -> str:
    fix = fix_for(view, "log")
    return "No request yet." + (f" For each one's timings, {fix}." if fix else "")


def _cursor(rows: list[Request | Restart], number: int | None) -> int | None:
    if number is None:
        return None
    return next((y for y, row in enumerate(rows) if isinstance(row, Request) and row.number == number), None)


def requests(view: ServerView, room: Room, state: ViewState) -> Frame:
    heading = title("requests", "Requests")
    if not view.requests:
        return Frame(explanation(why_empty(view), room), heading)
    rows = rows_of(view, state)
    height = room.height - 1
    cursor = _cursor(rows, state.request)
    top = first_in_view(state.request_top if cursor is not None else 0, cursor, height, len(rows))
    columns = columns_for(view, state)
    lines = [line_of(row, view, columns, room.width) for row in rows[top : top + height]]
    if cursor is not None and lines:
        lines[cursor - top] = chosen(lines[cursor - top], room.width)
    return Frame([header(columns, room.width, state), *lines], heading, outcomes(view), order_words(state), top=top)
