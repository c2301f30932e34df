"""The note on a long first prompt, whose silence people take for a hang."""

from llmtop.findings.context import IDLE_S, ServerContext
from llmtop.findings.finding import Evidence, Finding, Verdict
from llmtop.findings.restating import with_totals
from llmtop.findings.wording import Tense, Words, clipped, tensed
from llmtop.model.cache.long_prompts import LongPrompts, is_long_and_new, unfinished_prefill_s
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.request import Request, may_have_ended
from llmtop.model.server import Server
from llmtop.units import duration, fixed, percent, rate

# Older logs give no rate to judge a silence by. This is a default batch at 17 tokens/s.
_LONGEST_BATCH_S = 120.0
# With a warning of one of these, it is the server that makes a prompt take long.
_SLOW_PREFILL = ("partial_offload", "attention_on_cpu", "slower_than_before")
_SHORTEN = "Have the client send less at the start, such as fewer tools, and keep it the same so that it is read once."


def long_prompt(context: ServerContext) -> Verdict | None:
    server = context.server
    if server.ledger.running and (verdict := _on_running(server)):
        return verdict
    prompts = server.launch.conversations.long_prompts
    if prompts.latest is None or _server_is_at_fault(context):
        return None
    if not server.requests or server.requests[-1].number != prompts.latest:
        return None
    return _on_ended(prompts) if (server.now or 0.0) - (server.active_at or 0.0) <= IDLE_S else None


def with_all_long_prompts(finding: Finding, context: ServerContext, launch: Launch) -> Finding | None:
    """Withdraws the note if the prompt that it told of was read again, failed, or was slow by a fault of the server."""
    prompts = launch.conversations.long_prompts
    is_read_now = finding.is_open and launch is context.server.launch
    verdict = _on_running(context.server) if is_read_now else None
    if verdict is None and not (launch is context.server.launch and _server_is_at_fault(context)):
        verdict = _on_ended(prompts)
    return verdict and with_totals(finding, verdict, prompts.seconds or None)


def _server_is_at_fault(context: ServerContext) -> bool:
    return any(kind in _SLOW_PREFILL for kind in context.speed_warnings)


def _size(request: Request) -> str:
    return fixed(request.prompt_tokens or request.expected_prompt, estimated=not request.prompt_tokens)


def _on_running(server: Server) -> Verdict | None:
    for request in server.ledger.running.values():
        if request.prefill_progress is None:
            continue
        seconds = unfinished_prefill_s(request, server.now)
        if is_long_and_new(request, seconds) and not _is_overdue(request, server.now):
            return _being_read(request, seconds)
    return None


def _is_overdue(request: Request, now: float | None) -> bool:
    """Whether the log should have shown more progress by now. The server may then really hang."""
    if request.prefill_rate or now is None or request.seen_at is None:
        return may_have_ended(request, now)
    return now - request.seen_at > _LONGEST_BATCH_S


def _being_read(request: Request, seconds: float) -> Verdict:
    def words(tense: Tense) -> Words:
        point = f"A prompt of {_size(request)} tokens {tense('is', 'was')} being read, {duration(seconds)} in."
        # Older logs give no rate, and count a batch as it begins.
        done = f" {percent(request.prefill_progress)} {tense('is', 'was')} done." if request.prefill_rate else ""
        return Words(f"{point}{done} The first token comes only after all of it.")

    evidence: Evidence = {"prompt_tokens": request.prompt_tokens}
    return tensed("long_prompt", "info", words, f"Wait for it. {_SHORTEN}", evidence)._replace(since=request.started)


def _on_ended(prompts: LongPrompts) -> Verdict | None:
    request = prompts.longest or prompts.abandoned
    if request is None:
        return None
    if request is prompts.longest:
        took = f"{duration(request.prompt_seconds)} to read, at {rate(request.prefill_tps)} tok/s"
        message = f"A new prompt of {_size(request)} tokens took {took}."
        if request.decode_tps:
            message += f" Its reply took {duration(request.decode_seconds)}."
        if prompts.count > 1:
            message += f" {prompts.count:,} such prompts took {duration(prompts.seconds)} in all."
    else:
        waited = duration(unfinished_prefill_s(request, request.ended))
        message = f"A client left after {waited}, while its prompt of {_size(request)} tokens was read."
    step = f"{_SHORTEN} Or give the client a longer timeout." if prompts.abandoned else _SHORTEN
    evidence: Evidence = {"prompt_tokens": request.prompt_tokens, "requests": prompts.count}
    verdict = Verdict("long_prompt", "info", message, step, evidence, since=request.started)
    return verdict._replace(headline=clipped(verdict.short))
