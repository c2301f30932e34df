"""Where the busy time went, as one row: a bar and its shares."""

from typing import NamedTuple

from llmtop import units
from llmtop.figures import catalogue
from llmtop.figures.time_account import TimeAccount
from llmtop.snapshot import ServerView
from llmtop.ui.parts import is_open
from llmtop.ui.state import Room
from llmtop_widgets.lines import Bar, Line, Part, Span, first_that_fits, width_of
from llmtop_widgets.panel import Frame

_LEAST_BAR = 12
_WIDEST_BAR = 60
# Each part's role, glyph and wordings, as in `_Share`.
_LOOKS = {
    catalogue.DECODING: ("rate", "━", "decode", "decode"),
    catalogue.ALL_PREFILL: ("draft", "╍", "prefill", "prefill"),
    catalogue.NEW_PREFILL: ("draft", "╍", "new prompt", "new"),
    catalogue.REPEATED_PREFILL: ("power", "▒", "prompt read again", "read again"),
}


class _Share(NamedTuple):
    share: float
    text: str
    role: str
    # Each has its own, so that the parts differ without colour too.
    glyph: str
    # The full wording, and a short one.
    words: list[str]


def _shares(view: ServerView) -> list[_Share]:
    """Returns the parts of the bar: none at all unless both decode and prefill are known."""
    time = view.time
    shares = []
    for part in catalogue.parts_of_busy(is_split=bool(time.prefill_repeated_s)):
        share = part.share(time)
        if share is None:
            return []
        role, glyph, *words = _LOOKS[part]
        if part is catalogue.REPEATED_PREFILL and is_open(view, "prompt_reprocessing"):
            role = "warn"
        shares.append(_Share(share, part.share_text(time), role, glyph, words))
    return shares


def _legend(shares: list[_Share], *, short: bool) -> list[Span]:
    spans: list[Span] = []
    for part in shares:
        words = part.words[1] if short else part.words[0]
        ink = "bold warn" if part.role == "warn" else "text"
        spans += [(f"  {part.glyph} ", part.role), (part.text, ink), (f" {words}", "dim")]
    return spans


def _wait(view: ServerView) -> list[Span]:
    time = view.time
    if not time.queued_s:
        return []
    seconds = units.duration(time.queued_s, time.wait_is_estimate)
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
    """Draws the row of the time account, which is blank until some time is accounted for."""
    return Frame([_line(view, room.width)])
