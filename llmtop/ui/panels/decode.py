"""The Decode panel: the rate, or the prefill that it waits for."""

from llmtop import units
from llmtop.figures.catalogue import DECODE, PREFILL, STEPS, TOKENS_PER_STEP, TTFT
from llmtop.figures.rates import Rates
from llmtop.snapshot import Prefill, ServerView
from llmtop.ui.panels import prefill as prefill_words
from llmtop.ui.panels.figure import basis_corner, big_figure
from llmtop.ui.parts import BIG_ROOM, is_big, is_open, may_draft, queued_words, title, total
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Bar, Gap, Line, Part, Span, first_that_fits
from llmtop_widgets.panel import Frame

_NO_RATES = Rates(None, None, None, None, None, False)


def _split(view: ServerView, width: int, each: Line) -> Line:
    """Returns the line of steps/s × tokens/step. `each` is the rate that they make, if that is not the main figure."""
    rates = view.rates or _NO_RATES
    lead = ""
    if rates.tokens_per_step is None and view.last_finished and view.last_finished.tokens_per_step:
        rates = view.last_finished
        lead = "last "
    if rates.tokens_per_step is None or (rates.tokens_per_step <= 1 and not may_draft(view)):
        # Without drafts a step is a token.
        return each
    steps = (
        STEPS.short_text(rates.steps_per_s, rates.estimated),
        "warn" if is_open(view, "step_rate_drop") else "text",
    )
    tokens = (
        TOKENS_PER_STEP.short_text(rates.tokens_per_step, rates.estimated),
        "warn" if is_open(view, "acceptance_drop") else "text",
    )
    wordings = ((" steps/s × ", " tok/step"), (" steps/s × ", " tok"), (" steps/s × ", ""))
    factors: list[Line] = [[(lead, "dim"), steps, (by, "dim"), tokens, (unit, "dim")] for by, unit in wordings]
    if rates.steps_per_s is None:
        factors = [[(lead, "dim"), tokens, (" tok/step", "dim")]]
    if not each:
        return first_that_fits(width, *factors, [])
    joint = " · " if lead or rates.steps_per_s is None else " = ", "dim"
    return first_that_fits(width, *([*each, joint, *line] for line in factors), each)


def _ttft_with_wait(view: ServerView, width: int) -> Line:
    """Returns the time to the first token as clients see it, and the server's own beside it."""
    own = units.duration(view.server_ttft_s, not view.per_request), "text"
    whole = units.duration(view.felt_ttft_s, view.per_request), "warn" if is_open(view, "queueing") else "text"
    lead: Line = [("TTFT ", "dim"), whole]
    return first_that_fits(
        width,
        [*lead, (" with the wait, ", "dim"), own, (" without", "dim")],
        [*lead, (" with the wait", "dim")],
        [*lead, (" with wait", "dim")],
        lead,
    )


def _prompt_line(view: ServerView, width: int) -> Line:
    if view.felt_ttft_s is not None:
        return _ttft_with_wait(view, width)
    prefill: Line = [("prefill ", "dim"), (PREFILL.short_text(view.prefill_tps), "text"), (" tok/s", "dim")]
    ttft: Line = [
        ("mean TTFT " if view.basis == "whole log" else "TTFT ", "dim"),
        (TTFT.short_text(view.ttft_s), "text"),
    ]
    if view.prefill_tps is None:
        return [] if view.ttft_s is None else ttft
    return prefill if view.ttft_s is None else first_that_fits(width, [*prefill, ("   ", "dim"), *ttft], prefill)


def _load(view: ServerView, width: int) -> Line:
    if view.running is None or view.basis == "whole log" or (view.prefill and not view.running):
        return []
    running = f"{view.running} running", "dim"
    if not view.queued:
        return [running if view.running else ("idle", "dim")]
    queued = queued_words(view)
    return first_that_fits(width, [running, (" · ", "dim"), queued], [queued])


def _rate_role(view: ServerView) -> str:
    if is_open(view, "step_rate_drop", "acceptance_drop"):
        return "warn"
    return "dim" if view.basis == "last request" else "rate"


def _work_done(view: ServerView, width: int) -> list[Line]:
    totals = view.totals
    if totals.generated_tokens is not None:
        noun = " token" if totals.generated_tokens == 1 else " tokens"
        tokens = [(total(view, units.count(totals.generated_tokens)), "text"), (noun, "dim")]
        done = (
            [
                (total(view, units.count(totals.completed)), "text"),
                (" request   " if totals.completed == 1 else " requests   ", "dim"),
            ]
            if totals.completed
            else []
        )
        return [first_that_fits(width, [*done, *tokens], tokens)]
    if totals.generated_tokens_estimate:
        return [
            [(total(view, units.count(totals.generated_tokens_estimate, estimated=True)), "text"), (" tokens", "dim")]
        ]
    return []


def _notable_prefill(view: ServerView) -> Prefill | None:
    prefill = view.prefill
    return (
        prefill
        if prefill and view.basis != "whole log" and (prefill.elapsed_s or 0.0) >= prefill_words.NOTABLE_S
        else None
    )


def _progress_line(prefill: Prefill) -> Line:
    share = prefill_words.progress(prefill)
    left = prefill_words.time_left(prefill)
    if prefill.share is None:
        return [("no progress reported", "dim")] if prefill.tokens is None else []
    bar = Bar((Part(prefill.share, "draft", "╍"),))
    return [bar, (f" {share}", "text"), (f"  {left}" if left else "", "text")]


def _prefill_beside_decode(prefill: Prefill, width: int) -> Line:
    words = [prefill_words.elapsed(prefill), prefill_words.progress(prefill), prefill_words.time_left(prefill)]
    known = list(filter(None, words))
    wordings = (" · ".join(known[:count]) for count in range(len(known), 0, -1))
    return first_that_fits(width, *([("prefill ", "draft"), (text, "text")] for text in wordings))


def _prefill_lines(view: ServerView, prefill: Prefill, room: Room) -> list[Line]:
    """Returns the panel's lines while nothing decodes. The main figure is then how long the prompt has taken."""
    figure = units.fixed(prefill.elapsed_s, estimated=prefill.is_inferred).replace(",", "")
    if is_big(room):
        width = room.width - 3 * len(figure) - 2
        what = first_that_fits(width, [("reading the prompt", "dim")], [])
        lines = big_figure(figure, "draft", [[], [("s of prefill", "bold draft")], what], room)
    else:
        lines = [[("prefill ", "bold draft"), (prefill_words.elapsed(prefill), "bold text")]]
    if progress := _progress_line(prefill):
        lines.append(progress)
    done: list[Span] = [(units.count(prefill.tokens), "text"), (" tokens read", "dim")] if prefill.tokens else []
    if prefill.rate and done:
        rate = units.rate(prefill.rate), "text"
        lines.append(
            first_that_fits(
                room.width, [*done, (" at ", "dim"), rate, (" tok/s", "dim")], [rate, (" tok/s prefill", "dim")]
            )
        )
    elif done:
        lines.append(done)
    if view.last_finished and view.last_finished.per_stream:
        last = DECODE.short_text(view.last_finished.per_stream), "text"
        lines.append(
            first_that_fits(
                room.width,
                [("last decode ", "dim"), last, (" tok/s", "dim")],
                [("last ", "dim"), last, (" tok/s", "dim")],
            )
        )
    return lines


def _rate_lines(view: ServerView, room: Room) -> list[Line]:
    rates = view.rates or _NO_RATES
    rate = rates.total if rates.per_stream is None else rates.per_stream
    # Polls see only the middle of a request.
    is_estimate = view.totals.source == "slots" and view.rate_now is None
    figure = DECODE.short_text(rate if view.rate_now is None else view.rate_now, is_estimate)
    role = _rate_role(view)
    several = view.basis == "now" and view.streams > 1
    each: Line = (
        [(DECODE.short_text(rates.per_stream), "text"), (" each", "dim")] if several and rates.per_stream else []
    )
    if not is_big(room):
        main = figure, f"bold {role}"
        whole: Line = [main, (" tok/s in all " if several else " tok/s", "dim"), Gap(), *each]
        first = first_that_fits(room.width, whole, [main, (" tok/s ", "dim"), Gap(), *each])
        return [first, *filter(None, [_split(view, room.width, [])])]
    # Nothing but its own label stands beside the main figure.
    unit: Line = [("tok/s", "text")]
    beside = [[], [], unit]
    if several:
        streams = [(f"all {view.streams} streams", "dim")]
        beside = [[], unit, first_that_fits(room.width - 3 * len(figure) - 2, streams, [("in all", "dim")])]
    return [*big_figure(figure.replace(",", ""), role, beside, room), *filter(None, [_split(view, room.width, each)])]


def _summary(view: ServerView, room: Room) -> list[Line]:
    prefill = _notable_prefill(view)
    if prefill and view.rate_now is None:
        return _prefill_lines(view, prefill, room)
    prompt = _prefill_beside_decode(prefill, room.width) if prefill else _prompt_line(view, room.width)
    return [*_rate_lines(view, room), *filter(None, [prompt]), *_work_done(view, room.width)]


def _corner(view: ServerView) -> Line:
    if not _notable_prefill(view):
        return basis_corner(view)
    return [] if view.rate_now is None else [("sharing with a prefill", "dim")]


def decode(view: ServerView, room: Room, state: ViewState) -> Frame:
    if state.page == "decode":
        from llmtop.ui.panels.enlarged.decode import enlarged_decode

        lines = enlarged_decode(
            view, room, lambda part: _summary(view, Room(part.width, min(part.height, BIG_ROOM.height)))
        )
    else:
        lines = _summary(view, room)
    return Frame(lines, title("decode", "Decode"), _corner(view), _load(view, room.width - 2))
