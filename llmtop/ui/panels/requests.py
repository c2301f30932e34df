"""The request table, and the page for one request."""

from collections.abc import Callable

from llmtop import units
from llmtop.model.notes import NOTABLE_MISS_TOKENS
from llmtop.model.request import Request
from llmtop.snapshot import ServerView
from llmtop.ui.launches import place_of
from llmtop.ui.parts import explanation, fix_for, scrolling_page, title, total
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Line, Span, wrapped
from llmtop_widgets.panel import Frame
from llmtop_widgets.table import Cell, Column, draw_table, first_in_view


def _generated(request: Request) -> int | None:
    return request.generated or request.seen_tokens or None


def _rate(request: Request) -> float | None:
    return request.decode_tps if request.status == "completed" else request.live_tps


# Each column, and what it sorts by.
_SORTED: tuple[tuple[Column, Callable[[Request], float | None]], ...] = (
    (Column("task", 6), lambda request: request.number),
    (Column("slot", 5, drop=7), lambda request: request.slot),
    (Column("prompt", 7, drop=2), lambda request: request.prompt_tokens),
    (Column("cached", 7, drop=3), lambda request: request.cached),
    (Column("gen", 5), _generated),
    (Column("tok/s", 6), _rate),
    (Column("steps/s", 8, drop=5), lambda request: request.steps_per_s),
    (Column("tok/step", 9, drop=8), lambda request: request.tokens_per_step),
    (Column("accept", 7), lambda request: request.acceptance),
    (Column("TTFT", 7, drop=6), lambda request: request.prompt_seconds),
    (Column("note", 9, drop=1, text=True, grows=True), lambda request: bool(_note(request)[0])),
)
COLUMNS = tuple(column for column, _ in _SORTED)


def _note(request: Request) -> Span:
    if request.error is not None:
        return "overflow" if request.overflowed else request.error, "bad"
    if request.status != "completed":
        return request.status, "rate" if request.status == "running" else "dim"
    if request.overflowed:
        return "cut", "warn"
    return ("cache miss", "warn") if request.missed_tokens >= NOTABLE_MISS_TOKENS else ("", "dim")


def ordered(view: ServerView, state: ViewState) -> list[Request]:
    """Unknown values come last in either direction."""
    key = _SORTED[state.sort][1]
    sign = -1 if state.descending else 1
    if state.sort == 0:
        return sorted(view.requests, key=lambda request: request.number, reverse=state.descending)
    return sorted(view.requests, key=lambda one: ((value := key(one)) is None, sign * (value or 0), -one.number))


def _row(request: Request, view: ServerView) -> list[Cell]:
    is_of_shown_launch = request.launch == view.launch
    usual = view.usual_acceptance if is_of_shown_launch else None
    note = _note(request)
    if not note[0] and not is_of_shown_launch and (place := place_of(view, request.launch)):
        note = f"launch {place}", "dim"
    # Without timings, the last sighting is all that we have.
    partial = request.status in ("ended", "cancelled")
    acceptance = request.acceptance
    low = usual and acceptance is not None and acceptance < 0.6 * usual and (request.drafted or 0) >= 30
    return [
        (units.UNKNOWN if request.task is None else str(request.task), "dim"),
        (units.count(request.slot), "dim"),
        (units.count(request.prompt_tokens, request.cached_is_estimate), "text"),
        (units.count(request.cached, request.cached_is_estimate), "text" if request.cached else "dim"),
        (("≥" if partial and request.seen_tokens else "") + units.count(_generated(request)), "text"),
        (units.rate(_rate(request), partial), "rate"),
        (units.rate(request.steps_per_s), "text"),
        (units.fixed(request.tokens_per_step, 2), "text"),
        (units.percent(acceptance), "bold warn" if low else "draft"),
        (units.duration(request.prompt_seconds), "text"),
        note,
    ]


def _outcomes(view: ServerView) -> Line:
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


def requests(view: ServerView, room: Room, state: ViewState) -> Frame:
    heading = title("requests", "Requests")
    if not view.requests:
        fix = fix_for(view, "log")
        return Frame(
            explanation("No request yet." + (f" For each one's timings, {fix}." if fix else ""), room), heading
        )
    rows = ordered(view, state)
    height = room.height - 1
    cursor = next((y for y, row in enumerate(rows) if row.number == state.request), None) if state.request else None
    top = first_in_view(state.request_top if cursor is not None else 0, cursor, height, len(rows))
    lines = draw_table(
        COLUMNS,
        [_row(request, view) for request in rows[top : top + height]],
        room.width,
        selected=None if cursor is None else cursor - top,
        sorted_by=(state.sort, state.descending),
    )
    direction = "highest" if state.descending else "lowest"
    footer = [(f"by {COLUMNS[state.sort].title}, {direction} first", "dim")] if state.sort else []
    return Frame(lines, heading, _outcomes(view), footer, top=top)


def _facts(request: Request, view: ServerView) -> list[tuple[str, str]]:
    fixed = units.fixed
    rate = units.rate
    duration = units.duration
    estimate = request.cached_is_estimate
    span = f"{view.clock.text(request.started)} to {view.clock.text(request.ended)}"
    prompt = fixed(request.prompt_tokens, estimated=estimate)
    cached = fixed(request.cached, estimated=estimate)
    factors = f"{rate(request.steps_per_s)} steps/s × {fixed(request.tokens_per_step, 2)} tokens/step"
    facts = [
        ("Status", request.status + (f": {request.error}" if request.error else "")),
        ("Time", f"{span}, with at most {units.plural(request.peak_streams, 'stream')} running"),
        ("Prompt", f"{prompt} tokens: {cached} cached, {fixed(request.processed)} processed"),
        ("Prefill", f"{rate(request.prefill_tps)} tok/s; TTFT {duration(request.prompt_seconds)}, once in its slot"),
        ("Decode", f"{fixed(_generated(request))} tokens in {duration(request.decode_seconds)}"),
        ("Rate", f"{rate(_rate(request))} tok/s = {factors}"),
    ]
    if place := place_of(view, request.launch):
        facts.insert(1, ("Launch", f"{place} of {len(view.launches)}"))
    if request.drafted:
        share = units.percent(request.acceptance)
        facts.append(("Draft", f"{fixed(request.accepted)} of {fixed(request.drafted)} accepted ({share})"))
    if request.by_position:
        facts.append(("Positions", "  ".join(map(units.percent, request.by_position))))
    if request.missed_tokens:
        lost = duration(request.missed_seconds, True)
        facts.append(("Cache miss", f"~{request.missed_tokens:,} tokens processed again, {lost} lost"))
    return facts


def detail(view: ServerView, room: Room, state: ViewState) -> Frame:
    request = next((request for request in view.requests if request.number == state.request), None)
    if request is None:
        return Frame(explanation("This request is too old to be kept.", room), title("", "Request"))
    lines: list[Line] = [[(label.ljust(11), "dim"), (text, "text")] for label, text in _facts(request, view)]
    lines += [[], [("Its log lines" if request.lines else "No log line is known for it.", "bold text")]]
    for text in request.lines:
        lines += wrapped(" ".join(text.split()), "dim", room.width)
    name = f"Task {units.UNKNOWN if request.task is None else request.task} on slot {units.count(request.slot)}"
    return scrolling_page(name, lines, room, state)
