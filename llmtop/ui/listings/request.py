"""One request: its figures, its place in a conversation, and its log lines."""

from collections.abc import Iterator

from llmtop.figures.catalogue import ACCEPTANCE, PREFILL, STEPS, TOKENS_PER_STEP, TTFT
from llmtop.findings.fixes.rereads import cure_for
from llmtop.model.notes import cancellation
from llmtop.model.requests.request import Request
from llmtop.snapshot import ServerView
from llmtop.ui.launches import place_of
from llmtop.ui.listings.text import hanging, paragraph
from llmtop.ui.panels.requests import generated_text, rate_text
from llmtop.ui.parts import title
from llmtop.ui.state import ViewState
from llmtop.units import UNKNOWN, count, duration, fixed, percent, plural
from llmtop_widgets.lines import Line, wrapped
from llmtop_widgets.listing import Listing

_LABEL_WIDTH = 12
_ROLES = {"Read again": "warn", "Next": "rate"}

_Facts = Iterator[tuple[str, str]]


def _course(one: Request, view: ServerView) -> _Facts:
    status = cancellation(one) if one.status == "cancelled" else one.status
    yield "Status", status + (f": {one.error}" if one.error else "")
    if place := place_of(view, one.launch):
        yield "Launch", f"{place} of {len(view.launches)}"
    if view.clock.axis != "requests":
        began = view.clock.text(one.started)
        ended = view.clock.text(one.ended)
        if one.ended is None:
            yield "Time", f"since {began}"
        else:
            yield "Time", began if began == ended else f"{began} to {ended}"
    if one.peak_streams > 1:
        yield "Beside it", f"up to {plural(one.peak_streams - 1, 'other request')}"


def _prompt(one: Request, view: ServerView) -> _Facts:
    estimate = one.cached_is_estimate
    if one.prompt_tokens is not None or one.cached is not None or one.processed is not None:
        parts = f"{fixed(one.cached, estimated=estimate)} reused, {fixed(one.processed)} read"
        yield "Prompt", f"{fixed(one.prompt_tokens, estimated=estimate)} tokens: {parts}"
    if one.prompt_seconds is not None:
        yield "Prefill", f"{TTFT.request_text(one)}, at {PREFILL.request_text(one)} tok/s"
    if turn := one.turn:
        where = ""
        if turn.diverged_at is not None:
            where = f"; its prompt changed at token ~{turn.diverged_at:,}"
        yield "Turn", f"{turn.number} of conversation {turn.conversation}{where}"
    if one.missed_tokens:
        why = f": {one.reread.reason.in_full()}" if one.reread else ""
        yield "Read again", f"~{one.missed_tokens:,} tokens, {duration(one.missed_seconds, True)} lost{why}"
    if one.miss_cause:
        yield "Next", cure_for(one.miss_cause, view.engine).step


def _reply(one: Request) -> _Facts:
    if (tokens := generated_text(one, fixed)) != UNKNOWN:
        took = "" if one.decode_seconds is None else f" in {duration(one.decode_seconds)}"
        yield "Decode", f"{tokens} {'token' if tokens == '1' else 'tokens'}{took}"
    if (speed := rate_text(one)) != UNKNOWN:
        factors = f" = {STEPS.request_text(one)} steps/s × {TOKENS_PER_STEP.request_text(one)} tokens/step"
        yield "Rate", f"{speed} tok/s{factors if one.steps_per_s and one.drafted else ''}"
    if one.drafted:
        yield "Draft", f"{fixed(one.accepted)} of {fixed(one.drafted)} accepted ({ACCEPTANCE.request_text(one)})"
    if one.by_position:
        yield "By position", "  ".join(map(percent, one.by_position))


def request(view: ServerView, width: int, state: ViewState) -> Listing:
    one = next((one for one in reversed(view.requests) if one.number == state.request), None)
    if one is None:
        return Listing(paragraph("This request is too old to be kept.", "dim", width), title("", "Request"))
    lines: list[Line] = []
    for label, text in (*_course(one, view), *_prompt(one, view), *_reply(one)):
        lines += hanging([(label.ljust(_LABEL_WIDTH), "dim")], text, _ROLES.get(label, "text"), width)
    lines += [[], [("Its log lines" if one.lines else "No log line is known for it.", "bold text")]]
    for text in one.lines:
        lines += wrapped(" ".join(text.split()), "dim", width)
    return Listing(lines, title("", f"Task {UNKNOWN if one.task is None else one.task} on slot {count(one.slot)}"))
