"""The Decode and Draft panels."""

from llmtop import units
from llmtop.model.pace import Rates
from llmtop.snapshot import ServerView
from llmtop.ui.launches import place_of
from llmtop.ui.panels.headroom import ceiling_lines, ceiling_summary
from llmtop.ui.parts import BIG_ROOM, explanation, fix_for, headline_figure, is_big, is_open, title, total
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Bar, Gap, Line, Part, first_that_fits
from llmtop_widgets.panel import Frame

_NO_RATES = Rates(None, None, None, None, None, False)


def _last(view: ServerView) -> Line:
    return [("last request" if view.per_request else "last seen", "dim")]


def _basis(view: ServerView) -> Line:
    if view.rates is None or view.basis == "now":
        return []
    if view.basis == "last request":
        return _last(view)
    place = place_of(view, view.launch)
    return [(f"launch {place}" if place else "whole log", "dim")]


def _split(view: ServerView, width: int) -> Line:
    rates = view.rates or _NO_RATES
    lead = ""
    if rates.tokens_per_step is None and view.last_finished and view.last_finished.tokens_per_step:
        rates = view.last_finished
        lead = "last "
    steps = (units.rate(rates.steps_per_s, rates.estimated), "warn" if is_open(view, "step_rate_drop") else "text")
    tokens = (
        units.fixed(rates.tokens_per_step, 2, estimated=rates.estimated),
        "warn" if is_open(view, "acceptance_drop") else "text",
    )
    wordings = ((" steps/s × ", " tok/step"), (" steps/s × ", " tok"), (" steps/s × ", ""), ("/s × ", ""))
    return first_that_fits(
        width, *([(lead, "dim"), steps, (by, "dim"), tokens, (unit, "dim")] for by, unit in wordings)
    )


def _queued_prompt_line(view: ServerView, prefill: tuple[str, str], width: int) -> Line:
    """The server's own time to the first token, and the one that clients feel."""
    own = units.duration(view.server_ttft_s, not view.per_request), "text"
    felt = units.duration(view.felt_ttft_s, view.per_request), "warn" if is_open(view, "queueing") else "text"
    both: Line = [("TTFT ", "dim"), own, (", felt ", "dim"), felt]
    return first_that_fits(
        width,
        [("prefill ", "dim"), prefill, (" tok/s   ", "dim"), *both],
        [("pp ", "dim"), prefill, ("  ", "dim"), *both],
        both,
        [("TTFT felt ", "dim"), felt],
    )


def _prompt_line(view: ServerView, width: int) -> Line:
    prefill = (units.rate(view.prefill_tps), "text")
    if view.felt_ttft_s is not None:
        return _queued_prompt_line(view, prefill, width)
    ttft = (units.duration(view.ttft_s), "text")
    return first_that_fits(
        width,
        [("prefill ", "dim"), prefill, (" tok/s   TTFT ", "dim"), ttft],
        [("prefill ", "dim"), prefill, ("/s  TTFT ", "dim"), ttft],
        [("pp ", "dim"), prefill, (" TTFT ", "dim"), ttft],
    )


def _load(view: ServerView, width: int) -> Line:
    if view.running is None or view.basis == "whole log":
        return []
    if not view.running:
        return [("idle", "dim")]
    running = f"{view.running} running", "dim"
    if view.queued is None:
        return [running]
    queued = f"{view.queued} queued", "warn" if is_open(view, "queueing") else "dim"
    short = [(f"{view.running} run · ", "dim"), queued] if view.queued else [running]
    return first_that_fits(width, [running, (" · ", "dim"), queued], short)


def _rate_role(view: ServerView) -> str:
    if is_open(view, "step_rate_drop", "acceptance_drop"):
        return "warn"
    return "dim" if view.basis == "last request" else "rate"


def _big_figure(figure: str, role: str, beside: list[Line], room: Room) -> list[Line]:
    """With a blank row under it, if there is room."""
    lines = headline_figure(figure, role, beside)
    return [*lines, []] if room.height > BIG_ROOM.height else lines


def _work_done(view: ServerView, width: int) -> list[Line]:
    totals = view.totals
    if totals.generated_tokens is not None:
        tokens = [(total(view, units.count(totals.generated_tokens)), "text"), (" tokens", "dim")]
        done = (
            [(total(view, units.count(totals.completed)), "text"), (" requests   ", "dim")] if totals.completed else []
        )
        return [first_that_fits(width, [*done, *tokens], tokens)]
    if totals.generated_tokens_estimate:
        return [
            [(total(view, units.count(totals.generated_tokens_estimate, estimated=True)), "text"), (" tokens", "dim")]
        ]
    return []


def decode(view: ServerView, room: Room, state: ViewState) -> Frame:
    rates = view.rates or _NO_RATES
    live = view.basis == "now"
    several = live and view.streams > 1
    figure = units.rate(rates.total if several or rates.per_stream is None else rates.per_stream)
    role = _rate_role(view)
    each: Line = [(units.rate(rates.per_stream), "text"), (" each", "dim")] if several else []
    if is_big(room):
        per_stream: Line = [each[0], (" per stream", "dim")] if several else []
        beside = [
            [],
            first_that_fits(room.width - 3 * len(figure) - 2, per_stream, each),
            [("tok/s in all" if several else "tok/s", "dim")],
        ]
        lines = _big_figure(figure.replace(",", ""), role, beside, room)
    else:
        lines = [[(figure, f"bold {role}"), (" tok/s", "dim"), Gap(), *each]]
    lines.append(_split(view, room.width))
    if view.per_request or view.latencies:
        lines.append(_prompt_line(view, room.width))
    if state.page == "decode":
        lines += _work_done(view, room.width) + ceiling_lines(view, room.width)
    else:
        # The ceiling takes the row of the totals, which the enlarged panel keeps.
        summary = ceiling_summary(view, room.width)
        lines += [summary] if summary else _work_done(view, room.width)
    return Frame(lines, title("decode", "Decode"), _basis(view), _load(view, room.width - 2))


def _acceptance(view: ServerView) -> tuple[Rates | None, Line]:
    """The live figure where there is one, or else the last request's, with a corner that says which."""
    if view.rates and (view.basis != "now" or view.rates.acceptance is not None):
        return view.rates, [("live estimate", "dim")] if view.rates.estimated and view.basis == "now" else _basis(view)
    return view.last_finished, _last(view) if view.last_finished else []


def _why_no_acceptance(view: ServerView, rates: Rates | None) -> str:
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


def _positions(shares: tuple[float, ...], rows: int, role: str) -> list[Line]:
    if len(shares) <= rows:
        return [
            [
                (f"pos {position:<{len(str(len(shares)))}} ", "dim"),
                Bar((Part(share, role),)),
                (f" {share:4.0%}", "text"),
            ]
            for position, share in enumerate(shares, 1)
        ]
    blocks = " ".join("▁▂▃▄▅▆▇█"[min(7, int(share * 8))] for share in shares)
    figures = " ".join(f"{share * 100:.0f}" for share in shares)
    return [[("pos ", "dim"), (blocks, role)], [("  % ", "dim"), (figures, "text")]]


def draft(view: ServerView, room: Room, state: ViewState) -> Frame:
    rates, corner = _acceptance(view)
    heading = title("draft", "Draft")
    if rates is None or rates.acceptance is None:
        return Frame(explanation(_why_no_acceptance(view, rates), room), heading)
    role = "warn" if is_open(view, "acceptance_drop", "speculation_ineffective") else "draft"
    figure = units.percent(rates.acceptance, rates.estimated)
    usual: Line = [("usual ", "dim"), (units.percent(view.usual_acceptance), "text")] if view.usual_acceptance else []
    ink = "dim" if corner == _last(view) and role == "draft" and not view.running else role
    if is_big(room):
        lines = _big_figure(figure, ink, [[], usual, [("accepted", "dim")]], room)
    else:
        main = figure, f"bold {ink}"
        lines = [first_that_fits(room.width, [main, (" accepted  ", "dim"), Gap(), *usual], [main, Gap(), *usual])]
    lines += _positions(view.by_position, room.height - len(lines), role)
    accepted = total(view, units.count(view.totals.draft_accepted))
    drafted = total(view, units.count(view.totals.draft_generated))
    counts = f"{accepted} of {drafted}", "dim"
    footer = first_that_fits(room.width - 2, [counts, (" so far", "dim")], [counts], [])
    if rates.estimated and view.basis == "now" and view.by_position and view.per_request:
        # The server publishes positions only as a request ends, so they lag the figure above them.
        past = "bars: ended requests", "dim"
        footer = first_that_fits(room.width - 2, [counts, (" · ", "dim"), past], [past], [("bars: ended", "dim")])
    return Frame(lines, heading, corner, footer if view.totals.draft_generated else [])
