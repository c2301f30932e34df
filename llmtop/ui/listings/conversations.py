"""The turns of each conversation: how much of each prompt was reused, and what the rest cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llmtop.findings.fixes.rereads import cure_for
from llmtop.model.cache.turn import CAUSE_WORDS, Cause, CauseTotals
from llmtop.model.notes import CAUSE_LABELS, NOTABLE_MISS_TOKENS
from llmtop.model.requests.request import Request
from llmtop.snapshot import ServerView
from llmtop.ui.launches import place_of
from llmtop.ui.listings.text import labelled, paragraph, rule
from llmtop.ui.parts import title
from llmtop.ui.state import ViewState
from llmtop.units import UNKNOWN, count, duration, percent, plural
from llmtop_widgets.lines import Bar, Line, Part
from llmtop_widgets.listing import ByIndex, Listing
from llmtop_widgets.table import Cell, Column, draw_table

_COLUMNS = (
    Column("turn", 4),
    Column("time", 8, drop=2),
    Column("prompt", 6),
    Column("reused", 6),
    Column("", 8, drop=1, text=True, grows=True),
    Column("changed at", 10, drop=3),
    Column("TTFT", 7, drop=4),
    Column("lost", 8),
    Column("why", 22, text=True, grows=True),
)
_TIMELESS_COLUMNS = (_COLUMNS[0], *_COLUMNS[2:])
# The marks are those of the dashboard's time bar.
_REUSED = Part(0, "dim", "─")
_AGAIN = Part(0, "warn", "▒")
_NEW = Part(0, "draft", "╍")
_LEGEND: Line = [
    span
    for part, word in ((_REUSED, "reused"), (_AGAIN, "read again"), (_NEW, "new"))
    for span in ((f" {part.glyph * 2} ", part.role), (f"{word} ", "dim"))
]
# A cause gets its fix from this share of the loss.
_WORTH_FIXING = 0.1
# From this width, a row has room for its cause in full.
_WIDE = 180
# Under this width the fixes would wrap until they crowd out the turns, so only the main cause has its fix.
# The others' are on each turn's own page.
_NARROW = 100
_WHAT_IT_IS = (
    "A conversation is a run of requests whose prompts each continue the last, as a chat's or a coding agent's do. "
    "This page lists their turns: how much of each prompt the server reused, what it read again, and why."
)


class _Group(NamedTuple):
    """One conversation's turns. `conversation` is None for requests that read a prompt again and belong to none."""

    launch: int
    conversation: int | None
    # Newest first.
    turns: list[Request]
    lost_s: float


def _groups(requests: Sequence[Request]) -> list[_Group]:
    """Groups the requests by conversation.

    The costliest come first, then the last to begin, so that chats that take turns do not swap places.
    """
    turns: dict[tuple[int, int | None], list[Request]] = defaultdict(list)
    for request in reversed(requests):
        if request.turn:
            turns[request.launch, request.turn.conversation].append(request)
        elif request.miss_cause:
            turns[request.launch, None].append(request)
    groups = [
        _Group(*key, listed, sum(one.missed_seconds for one in listed if one.miss_cause))
        for key, listed in turns.items()
    ]
    return sorted(groups, key=lambda group: (group.lost_s, group.turns[-1].number), reverse=True)


def _columns(view: ServerView) -> tuple[Column, ...]:
    return _TIMELESS_COLUMNS if view.clock.axis == "requests" else _COLUMNS


def _group_line(group: _Group, view: ServerView, width: int) -> Line:
    words = [f"Conversation {group.conversation}", plural(len(group.turns), "turn")]
    if group.conversation is None:
        words = ["In no conversation", plural(len(group.turns), "request")]
    if place := place_of(view, group.launch):
        words.insert(1, f"launch {place}")
    if group.lost_s:
        words.append(f"{duration(group.lost_s, True)} lost")
    return rule(" · ".join(words), width)


def _prompt_bar(request: Request, longest: int) -> Cell:
    if request.cached is None or request.processed is None:
        return "", "dim"
    again = request.missed_tokens
    sizes = (_REUSED, request.cached), (_AGAIN, again), (_NEW, request.processed - again)
    # The last part is blank, so that the bar's length is the prompt's.
    return Bar((*(part._replace(share=tokens / longest) for part, tokens in sizes), Part(1.0, "faint", " ")))


def _turn_line(request: Request, view: ServerView, longest: int, width: int) -> Line:
    turn = request.turn
    prompt = request.prompt_tokens
    estimate = request.cached_is_estimate
    reused = request.cached / prompt if prompt and request.cached is not None else None
    reread = request.reread
    role = "warn" if request.missed_tokens >= NOTABLE_MISS_TOKENS else "dim"
    words = CAUSE_WORDS if width >= _WIDE else CAUSE_LABELS
    cells: list[Cell] = [
        (str(turn.number) if turn else UNKNOWN, "dim"),
        (view.clock.text(request.started), "dim"),
        (count(prompt, estimate), "text"),
        (percent(reused, estimate), "text"),
        _prompt_bar(request, longest),
        (count(turn.diverged_at, True) if turn and turn.diverged_at is not None else "", "text"),
        (duration(request.prompt_seconds), "text"),
        (duration(reread.seconds, True) if reread else "", role),
        (reread.reason.label(words) if reread else "", role),
    ]
    columns = _columns(view)
    if columns is _TIMELESS_COLUMNS:
        del cells[1]
    return draw_table(columns, [cells], width)[1]


def _losses(groups: Sequence[_Group]) -> dict[Cause, CauseTotals]:
    losses: dict[Cause, CauseTotals] = defaultdict(CauseTotals)
    for group in groups:
        for turn in group.turns:
            if reread := turn.reread:
                losses[reread.cause].add(reread)
    return losses


def _causes(losses: dict[Cause, CauseTotals], view: ServerView, width: int) -> Iterator[Line]:
    total = sum(sums.seconds for sums in losses.values())
    ranked = sorted(losses.items(), key=lambda item: -item[1].seconds)
    in_full = len(ranked) if width >= _NARROW else 1
    for cause, sums in ranked[:in_full]:
        lost = f"{duration(sums.seconds, True):>9} ", "bold text"
        why = sums.reason(cause).in_full()
        yield from labelled(lost, f"lost in {plural(sums.requests, 'turn')}: {why}", "text", width)
        if sums.seconds >= _WORTH_FIXING * total:
            yield from labelled(("→ ".rjust(10), "rate"), cure_for(cause, view.engine).step, "rate", width)
    others = [
        f"{sums.reason(cause).label(CAUSE_LABELS)} {duration(sums.seconds, True)}" for cause, sums in ranked[in_full:]
    ]
    if others:
        yield from labelled(("also ".rjust(10), "dim"), ", ".join(others), "dim", width)


def _why_empty(view: ServerView) -> str:
    if not view.per_request:
        return "This server does not tell of single requests, so its conversations cannot be followed."
    if "log" not in view.sources:
        return "Conversations are read from the server's log. Give it to llmtop: llmtop URL server.log"
    done = [request for request in view.requests if request.status == "completed"]
    if done and all(request.cached is None for request in done):
        return "This log does not say how much of each prompt was reused, so its conversations cannot be followed."
    return "No conversation yet: no prompt has continued an earlier one."


def conversations(view: ServerView, width: int, state: ViewState) -> Listing:
    heading = title("", "Conversations")
    groups = _groups(view.requests)
    if not groups:
        lines = [*paragraph(_why_empty(view), "text", width), [], *paragraph(_WHAT_IT_IS, "dim", width)]
        return Listing(lines, heading)
    rows: list[_Group | Request] = []
    for group in groups:
        rows += [group, *group.turns]
    longest = max(turn.prompt_tokens or 1 for group in groups for turn in group.turns)

    def line(y: int) -> Line:
        row = rows[y]
        return _group_line(row, view, width) if isinstance(row, _Group) else _turn_line(row, view, longest, width)

    summary = list(_causes(_losses(groups), view, width)) or [[("✓ ", "good"), ("No prompt was read again.", "text")]]
    chats = sum(group.conversation is not None for group in groups)
    return Listing(
        ByIndex(len(rows), line),
        heading,
        [(f"{plural(chats, 'conversation')} · {plural(len(rows) - len(groups), 'turn')}", "dim")],
        _LEGEND,
        [*summary, [], *draw_table(_columns(view), [], width)],
        [None if isinstance(row, _Group) else row.number for row in rows],
    )
