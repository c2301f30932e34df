"""Where the busy time went, as one row: a bar and its shares."""

from typing import NamedTuple

from llmtop import units
from llmtop.figures.time_account import TimeAccount
from llmtop.snapshot import ServerView
from llmtop.ui.parts import is_open
from llmtop.ui.state import Room
from llmtop_widgets.lines import Bar, Line, Part, Span, first_that_fits, width_of
from llmtop_widgets.panel import Frame

_LEAST_BAR = 12
_WIDEST_BAR = 60


class _Share(NamedTuple):
    share: float
    estimated: bool
    role: str
    # Each has its own, so that the parts differ without colour too.
    glyph: str
    # The full wording, and a short one.
    words: tuple[str, str]


def _shares(view: ServerView) -> list[_Share]:
    """None at all unless both decode and prefill are known."""
    time = view.time
    if not time.busy_s or time.decode_s is None or time.prefill_s is None:
        return []
    decode = _Share(time.decode_s / time.busy_s, time.is_estimate, "rate", "━", ("decode", "decode"))
    if not time.prefill_repeated_s or time.prefill_new_s is None:
        return [decode, _Share(time.prefill_s / time.busy_s, time.is_estimate, "draft", "╍", ("prefill", "prefill"))]
    # Which tokens were read again is inferred, and so is the time that they took.
    role = "warn" if is_open(view, "prompt_reprocessing") else "power"
    return [
        decode,
        _Share(time.prefill_new_s / time.busy_s, True, "draft", "╍", ("new prompt", "new")),
        _Share(time.prefill_repeated_s / time.busy_s, True, role, "▒", ("prompt read again", "read again")),
    ]


def _percent(part: _Share) -> str:
    return "<1%" if 0 < part.share < 0.005 else units.percent(part.share, part.estimated)


def _legend(shares: list[_Share], *, short: bool) -> list[Span]:
    spans: list[Span] = []
    for part in shares:
        words = part.words[1] if short else part.words[0]
        ink = "bold warn" if part.role == "warn" else "text"
        spans += [(f"  {part.glyph} ", part.role), (_percent(part), ink), (f" {words}", "dim")]
    return spans


def _wait(view: ServerView) -> list[Span]:
    time = view.time
    if not time.queued_s:
        return []
    seconds = units.duration(time.queued_s, time.queue_source != "histogram")
    return [("  + ", "dim"), (seconds, "bold warn" if is_open(view, "queueing") else "text"), (" queued", "dim")]


def _busy(time: TimeAccount) -> list[Span]:
    bound = "≥" if time.is_lower_bound else ""
    return [("   busy ", "dim"), (bound + units.duration(time.busy_s, time.is_estimate), "text")]


def _line(view: ServerView, width: int) -> Line:
    shares = _shares(view)
    wait = _wait(view)
    if not shares:
        if view.time.busy_s:
            return [*_busy(view.time), *wait]
        return [(" ", "dim"), *wait] if wait else []
    busy = _busy(view.time)
    short = _legend(shares, short=True)
    legend = first_that_fits(
        width - width_of(busy) - _LEAST_BAR - 2, [*_legend(shares, short=False), *wait], [*short, *wait]
    )
    for label in (busy, [("   time", "dim")]):
        spare = width - width_of(label) - width_of(legend) - 2
        if spare >= _LEAST_BAR // 2:
            parts = tuple(Part(part.share, part.role, part.glyph) for part in shares)
            return [*label, (" ", "dim"), Bar(parts, width=min(spare, _WIDEST_BAR)), *legend]
    return first_that_fits(width, [(" ", "dim"), *short, *wait], short)


def time_bar(view: ServerView, room: Room) -> Frame:
    """Blank until some time is accounted for."""
    return Frame([_line(view, room.width)])
