"""Pieces that several panels share."""

from collections.abc import Sequence

from llmtop import units
from llmtop.findings.finding import Finding, Kind, Severity
from llmtop.snapshot import ServerView
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Line, Span, big_text, wrapped
from llmtop_widgets.panel import Frame

# The digit that enlarges each panel.
PANEL_KEYS = {
    name: str(digit)
    for digit, name in enumerate(("decode", "draft", "gpu", "timeline", "slots", "cache", "requests", "host"), 1)
}
HOST_KINDS: tuple[Kind, ...] = ("cpu_contention", "paging")
SIGNS: dict[Severity, Span] = {"info": ("•", "dim"), "warning": ("▲", "warn"), "critical": ("✖", "bad")}
# In less room than this, a panel's main figure is one row, and not three.
BIG_ROOM = Room(25, 6)


def title(panel: str, text: str) -> Line:
    key = [(PANEL_KEYS[panel] + " ", "dim")] if panel in PANEL_KEYS else []
    return [*key, (text, "bold text")]


def is_big(room: Room) -> bool:
    return room.width >= BIG_ROOM.width and room.height >= BIG_ROOM.height


def is_open(view: ServerView, *kinds: Kind) -> bool:
    return any(finding.verdict.kind in kinds for finding in urgent(view.findings))


def may_draft(view: ServerView) -> bool:
    """Whether the server may speculate. It is False once it is clear that it does not."""
    if view.facts.speculative:
        return True
    if view.per_request:
        decoded_without_drafts = bool(view.totals.generated_tokens) and view.totals.draft_generated == 0
        return view.facts.speculative is None and not decoded_without_drafts
    several_a_step = any(rates and (rates.tokens_per_step or 1) > 1 for rates in (view.rates, view.last_finished))
    return several_a_step or bool(view.totals.draft_generated)


def host_matters(view: ServerView) -> bool:
    """Whether the host is at fault, or does some of the work, and so has earned more than a line."""
    figures = view.host and view.host.figures
    return bool(figures and (figures.bound_by or is_open(view, *HOST_KINDS)))


def urgent(findings: Sequence[Finding]) -> list[Finding]:
    """The open warnings and worse. The first is the headline."""
    return [finding for finding in findings if finding.is_open and finding.verdict.severity != "info"]


def queued_words(view: ServerView) -> Span:
    return f"{view.queued} queued", "warn" if is_open(view, "queueing") else "dim"


def total(view: ServerView, figure: str) -> str:
    """One of the launch's totals, marked if some work was missed."""
    return f"≥{figure}" if view.totals.is_lower_bound and figure != units.UNKNOWN else figure


def headline_figure(figure: str, role: str, beside: Sequence[Line]) -> list[Line]:
    """Three rows of large digits, with a line beside each."""
    return [[(row + "  ", f"bold {role}"), *line] for row, line in zip(big_text(figure), beside, strict=True)]


def explanation(text: str, room: Room) -> list[Line]:
    return wrapped(text, "dim", room.width, rows=room.height)


def fix_for(view: ServerView, source: str) -> str | None:
    """How to get what `source` would give, if it is missing."""
    status = view.sources.get(source)
    if source == "log" and status and status.state == "disabled":
        return "give the server a log of its own"
    missing = view.missing_flags
    is_lacking = status is None if source == "log" else status is not None and status.state == "disabled"
    if missing and missing.figures and is_lacking:
        # The headline has the flags, unless other news has taken it.
        return missing.step if urgent(view.findings) or view.notices else "restart it as above"
    if source == "log":
        return None if status else "give llmtop the server's log"
    if "http" not in view.sources:
        return "give llmtop the server's URL"
    return status.detail if status and status.state in ("disabled", "garbled") else None


def scroll_top(count: int, room: Room, state: ViewState) -> int:
    """The first of `count` rows in view."""
    return max(0, min(state.scroll, count - room.height))


def scrolled(lines: Sequence[Line], room: Room, state: ViewState) -> tuple[Sequence[Line], Line]:
    """The lines in view, and a footer that says how many more there are."""
    top = scroll_top(len(lines), room, state)
    below = len(lines) - top - room.height
    return lines[top : top + room.height], [(f"↓ {below} more", "dim")] if below > 0 else []


def scrolling_page(name: str, lines: Sequence[Line], room: Room, state: ViewState, corner: Line = ()) -> Frame:
    shown, footer = scrolled(lines, room, state)
    return Frame(shown, title("", name), corner, footer, top=scroll_top(len(lines), room, state))
