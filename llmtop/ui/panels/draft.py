"""The Draft panel: how much of the drafts is accepted."""

from llmtop import units
from llmtop.figures.catalogue import ACCEPTANCE
from llmtop.figures.rates import Rates
from llmtop.snapshot import ServerView
from llmtop.ui.panels.figure import basis_corner, big_figure, last_corner
from llmtop.ui.parts import BIG_ROOM, explanation, fix_for, is_big, is_open, title, total
from llmtop.ui.state import Room, ViewState
from llmtop_parsers.engines import ENGINES
from llmtop_widgets.lines import Bar, Line, Part, first_that_fits
from llmtop_widgets.panel import Frame

_WHOLE_RUN: Line = [("whole run", "dim")]


def _latest(view: ServerView) -> tuple[Rates | None, Line]:
    """The live figure where there is one, or else the last request's, with a corner that says which."""
    if view.rates and (view.basis != "now" or view.rates.acceptance is not None):
        return view.rates, [("live estimate", "dim")] if view.rates.estimated and view.basis == "now" else basis_corner(
            view
        )
    return view.last_finished, last_corner(view) if view.last_finished else []


def _acceptance(view: ServerView) -> tuple[float | None, bool, Line]:
    """The share, whether it is an estimate, and a corner. The run's totals stand in where nothing later is known."""
    rates, corner = _latest(view)
    if rates is None or rates.acceptance is None:
        return view.totals.acceptance, False, _WHOLE_RUN
    return rates.acceptance, rates.estimated, corner


def _why_no_acceptance(view: ServerView, rates: Rates | None) -> str:
    if view.engine and view.totals.draft_generated is None and (reason := ENGINES[view.engine].gaps.drafts):
        return f"Unknown: {reason}."
    if not view.per_request:
        return (
            "The engine has not said how long its drafts are." if rates and rates.tokens_per_step else "No drafts yet."
        )
    if view.facts.speculative is False or (rates and view.totals.draft_generated == 0 and not view.facts.speculative):
        return "Speculation is off. For a model with an MTP head, add --spec-type draft-mtp."
    if rates and rates.tokens_per_step == 1:
        return "The last request drafted nothing."
    if fix := fix_for(view, "log"):
        return f"No draft counts yet. To get them, {fix}."
    fix = fix_for(view, "metrics") or fix_for(view, "slots")
    return "Shown when a request ends." + (f" To see it live, {fix}." if fix else "")


def _positions(shares: tuple[float, ...], room: Room, role: str) -> list[Line]:
    """Draws how often each position of a draft was accepted: as bars, or in one row where those do not fit."""
    if len(shares) > room.height:
        figures = " ".join(f"{share * 100:.0f}" for share in shares)
        return [
            first_that_fits(
                room.width, [("% by position ", "dim"), (figures, "text")], [("% ", "dim"), (figures, "text")]
            )
        ]
    return [
        [(f"token {position} ", "dim"), Bar((Part(share, role),)), (f" {share:4.0%}", "text")]
        for position, share in enumerate(shares, 1)
    ]


def _counts_only_first(view: ServerView) -> bool:
    return view.per_request and len(view.by_position) == 1 and view.facts.draft_length != 1


def _role(view: ServerView) -> str:
    return "warn" if is_open(view, "acceptance_drop", "speculation_ineffective") else "draft"


def _figure(view: ServerView, room: Room) -> list[Line]:
    share, estimated, corner = _acceptance(view)
    figure = ACCEPTANCE.short_text(share, estimated)
    usual: Line = (
        [("usually ", "dim"), (ACCEPTANCE.short_text(view.usual_acceptance), "text")] if view.usual_acceptance else []
    )
    role = _role(view)
    ink = "dim" if corner == last_corner(view) and role == "draft" and not view.running else role
    if is_big(room):
        label: Line = [("accepted", "text")]
        return big_figure(figure, ink, [[], label, usual] if usual else [[], [], label], room)
    return [[(figure, f"bold {ink}"), (" accepted", "dim")], usual]


def _shows_positions(view: ServerView, room: Room) -> bool:
    return is_big(room) and len(view.by_position) > 1


def _compact(view: ServerView, room: Room) -> list[Line]:
    lines = _figure(view, room)
    if _shows_positions(view, room):
        lines += _positions(view.by_position, Room(room.width, room.height - len(lines)), _role(view))
    return lines


def _footer(view: ServerView, room: Room, *, is_estimate: bool) -> Line:
    if is_estimate and view.basis == "now" and view.per_request and _shows_positions(view, room):
        # The server publishes positions only as a request ends, so they lag the figure above them.
        return first_that_fits(
            room.width - 2, [("the bars show past requests", "dim")], [("bars of past requests", "dim")]
        )
    if not view.totals.draft_generated:
        return []
    accepted = total(view, units.count(view.totals.draft_accepted))
    drafted = total(view, units.count(view.totals.draft_generated))
    counts = f"{accepted} of {drafted}", "dim"
    return first_that_fits(room.width - 2, [counts, (" drafted tokens", "dim")], [counts, (" tokens", "dim")], [])


def draft(view: ServerView, room: Room, state: ViewState) -> Frame:
    share, estimated, corner = _acceptance(view)
    heading = title("draft", "Draft")
    if share is None:
        return Frame(explanation(_why_no_acceptance(view, _latest(view)[0]), room), heading)
    if state.page == "draft":
        from llmtop.ui.panels.enlarged.draft import enlarged_draft

        lines = enlarged_draft(
            view,
            room,
            lambda part: _figure(view, Room(part.width, min(part.height, BIG_ROOM.height))),
            only_first=_counts_only_first(view),
        )
        return Frame(lines, heading, corner, _footer(view, room, is_estimate=False))
    return Frame(_compact(view, room), heading, corner, _footer(view, room, is_estimate=estimated))
