"""The report's section on prompts that were read again: the causes, their fixes, and the costliest turns."""

import heapq
from collections.abc import Iterator, Sequence

from llmtop.figures.requests import RequestFigures
from llmtop.figures.server import RereadCause, ServerFigures
from llmtop.findings.reported import ReportedFinding
from llmtop.model.cache.turn import CAUSE_WORDS, Reason
from llmtop.model.notes import CAUSE_LABELS
from llmtop.reports.document import Block, Sentence, Table
from llmtop.units import UNKNOWN, duration, fixed, plural

_COSTLIEST_TURNS = 3
# A loss gets a section from this many seconds and this share of the busy time.
_LEAST_S = 1.0
_LEAST_SHARE = 0.01
# A cause gets its fix from this share of the loss.
_WORTH_FIXING = 0.1


def conversation_blocks(server: ServerFigures, findings: Sequence[ReportedFinding]) -> Iterator[Block]:
    """Yields what the server's `findings` have not said already."""
    conversations = server.conversations
    if conversations is None:
        return
    causes = conversations.causes
    lost = sum(cause.reread_s for cause in causes)
    if lost < max(_LEAST_S, _LEAST_SHARE * (server.time.busy_s or 0.0)):
        return
    told = [one.evidence.get("cause") for one in findings if one.kind == "prompt_reprocessing"]
    if len(causes) > 1 or told != [causes[0].cause]:
        yield Table("Prompts read again", ("cause", "requests", "lost"), list(map(_cause_row, causes)))
    steps = {one.next_step for one in findings}
    for cause in causes:
        if cause.reread_s >= _WORTH_FIXING * lost and cause.cause not in told and cause.fix not in steps:
            steps.add(cause.fix)
            yield from _advice(cause)
    yield _costliest_turns(server)
    if conversations.seconds_in_doubt >= _WORTH_FIXING * lost:
        requests = plural(conversations.requests_in_doubt, "prompt")
        seconds = duration(conversations.seconds_in_doubt, True)
        yield Sentence(f"Not counted: {seconds} on {requests} that the log cannot tell from unrelated ones.", "note")


def _reason(cause: RereadCause) -> Reason:
    return Reason(cause.cause, cause.is_stated, cause.other_cause)


def _advice(cause: RereadCause) -> Iterator[Sentence]:
    if cause.other_cause:
        yield Sentence(f"Two causes fit: {_reason(cause).in_full()}.")
    yield Sentence(f"{'Since' if cause.is_stated else 'If'} {CAUSE_WORDS[cause.cause]}: {cause.fix}")


def _cause_row(cause: RereadCause) -> list[str]:
    return [_reason(cause).label(CAUSE_LABELS), fixed(cause.requests), duration(cause.reread_s, True)]


def _costliest_turns(server: ServerFigures) -> Table:
    rereads = (request for request in server.requests if request.reread_cause)
    costliest = heapq.nlargest(_COSTLIEST_TURNS, rereads, key=lambda request: request.reread_s or 0.0)
    header = ("cause", "launch", "task", "turn", "tokens", "changed at token", "lost")
    return Table("Costliest prompts to be read again", header, [_turn_row(request, server) for request in costliest])


def _turn_row(request: RequestFigures, server: ServerFigures) -> list[str]:
    launch = request.launch
    cause = request.reread_cause
    prompt = (request.prompt_tokens_processed or 0) + (request.prompt_tokens_cached or 0)
    return [
        Reason(cause, bool(request.reread_cause_is_stated)).label(CAUSE_LABELS) if cause else "",
        server.launch_numbers([launch]) if len(server.launches) > 1 and launch is not None else UNKNOWN,
        UNKNOWN if request.task is None else str(request.task),
        fixed(request.turn),
        fixed(prompt, estimated=request.prompt_tokens_cached_is_estimate),
        fixed(request.diverged_at, estimated=True),
        duration(request.reread_s, True),
    ]
