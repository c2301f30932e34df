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
# Any server with several streams stalls a little, and the row has no room to spare.
_LEAST_STALLED = 0.1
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
    # Its share is counted in the text of the one before it too.
    is_within_last: bool = False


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
    return [*_decoding(view, shares[0]), *shares[1:]]


def _decoding(view: ServerView, whole: _Share) -> list[_Share]:
    """Returns the share of decoding, with the part of it that stood still set apart."""
    time = view.time
    stalled = catalogue.STALLED.share(time)
    if stalled is None or stalled < _LEAST_STALLED or not catalogue.STALLED.is_shown_in(time):
        return [whole]
    role = "warn" if is_open(view, "decode_stalls") else "dim"
    return [
        whole._replace(share=max(0.0, whole.share - stalled)),
        _Share(stalled, catalogue.STALLED.share_text(time), role, "─", ["stalled by prompts", "stalled"], True),
    ]


def _legend(shares: list[_Share], *, short: bool) -> list[Span]:
    spans: list[Span] = []
    for part in shares:
        words = part.words[1] if short else part.words[0]
        ink = "bold warn" if part.role == "warn" else "text"
        before, after = (" (", ")") if part.is_within_last else ("  ", "")
        spans += [(before, "dim"), (f"{part.glyph} ", part.role), (part.text, ink), (f" {words}{after}", "dim")]
    return spans


def _waits(view: ServerView) -> list[list[Span]]:
    """Returns the waits that stand beside the busy time, the longest first."""
    time = view.time
    waits = []
    if time.queued_s:
        waits.append((time.queued_s, time.wait_is_estimate, "queued", is_open(view, "queueing")))
    for holdup in catalogue.BESIDE_BUSY:
        if holdup.is_shown_in(time):
            is_fault = holdup is catalogue.CACHE_SAVES and is_open(view, "slow_cache_saves")
            waits.append((holdup.read(time) or 0.0, holdup.is_estimate_in(time), holdup.short_label, is_fault))
    return [
        [
            ("  + ", "dim"),
            (units.duration(seconds, is_estimate), "bold warn" if warns else "text"),
            (f" {words}", "dim"),
        ]
        for seconds, is_estimate, words, warns in sorted(waits, reverse=True)
    ]


def _busy(time: TimeAccount) -> list[Span]:
    bound = "≥" if time.is_lower_bound else ""
    return [("   busy ", "dim"), (bound + units.duration(time.busy_s, time.is_estimate), "text")]


def _fitting(waits: list[list[Span]], width: int) -> list[Span]:
    """Returns the first wait, and as many more as fit."""
    spans = waits[0] if waits else []
    for wait in waits[1:]:
        if width_of([*spans, *wait]) <= width:
            spans = [*spans, *wait]
    return spans


def _line(view: ServerView, width: int) -> Line:
    shares = _shares(view)
    busy = _busy(view.time)
    short = _legend(shares, short=True)
    wait = _fitting(_waits(view), width - width_of(busy) - width_of(short) - (_LEAST_BAR if shares else 0))
    if not shares:
        if view.time.busy_s:
            return [*busy, *wait]
        return [(" ", "dim"), *wait] if wait else []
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
