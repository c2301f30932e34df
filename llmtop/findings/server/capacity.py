"""Rules on running out of context."""

from collections.abc import Iterable

from llmtop.figures.context_room import Fit, fit_of, q8_0_cache
from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Severity, Verdict
from llmtop.findings.server.incidents import current_episode, dated
from llmtop.findings.settings import Settings
from llmtop.model.gpu.card import Gpu
from llmtop.model.incidents import Episode, IncidentKind
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.units import count, plural
from llmtop_parsers.events import PromptCut

_KV_FULL = 0.95
# A context this many times larger is unlikely to fit in memory.
_OUT_OF_REACH = 8
_SHORTER_PROMPTS = "Have the client send shorter prompts, or compact its history sooner."


def context_overflow(server: Server, settings: Settings, gpus: Iterable[Gpu] = ()) -> Verdict | None:
    episode = current_episode(server, "context")
    if episode is None:
        return None
    facts = server.facts
    size = max(_oversize(episode, "refused"), _oversize(episode, "prompt_cut")) or None
    requests = episode.count("refused") + episode.count("prompt_cut") + episode.count("reply_cut")
    evidence: Evidence = {
        "requests": requests,
        "prompt_tokens": size,
        "slot_context": facts.slot_context,
        "slots": facts.slots,
        "refused": episode.count("refused"),
        "prompts_cut": episode.count("prompt_cut"),
        "replies_cut": episode.count("reply_cut"),
        "shifts": episode.count("shift"),
    }
    severity: Severity = "warning"
    losses = _losses(episode, facts.slot_context)
    message = "; ".join(losses)
    if not message:
        severity = "info"
        shifts = plural(episode.count("shift"), "shift")
        message = f"A reply outgrew its slot, and older context was dropped ({shifts})"
    verdict = Verdict("context_overflow", severity, message + ".", "", evidence, other_step=_SHORTER_PROMPTS)
    if len(losses) > 1:
        limit = f", at {facts.slot_context:,} tokens a slot" if facts.slot_context else ""
        verdict = verdict._replace(headline=f"{plural(requests, 'request')} ran out of context{limit}.")
    return dated(_with_more_context(verdict, server, size, fit_of(server, server.launch, gpus)), episode)


def _oversize(episode: Episode, kind: IncidentKind) -> int:
    latest = episode.tallies[kind].latest if kind in episode.tallies else None
    if isinstance(latest, PromptCut):
        return latest.tokens or 0
    return (latest.oversize or 0) if isinstance(latest, Request) else 0


def _losses(episode: Episode, context: int | None) -> list[str]:
    parts = []
    if replies := episode.count("reply_cut"):
        subject = "1 reply was" if replies == 1 else f"{replies:,} replies were"
        limit = f" of {context:,} tokens" if context else ""
        parts.append(f"{subject} cut off at the context limit{limit}")
    prompts: dict[IncidentKind, str] = {"refused": "failed to fit", "prompt_cut": "had to be cut"}
    for kind, words in prompts.items():
        if tally := episode.tallies.get(kind):
            size = _oversize(episode, kind)
            sizes = ""
            if isinstance(tally.latest, PromptCut) and size:
                sizes = f": of {size:,} tokens the model saw {tally.latest.kept:,}"
            elif size and context:
                sizes = f": {size:,} tokens, against {context:,} in a slot"
            parts.append(f"{plural(tally.count, 'prompt')} {words}{sizes}")
    return parts


def _with_more_context(verdict: Verdict, server: Server, size: int | None, fit: Fit | None) -> Verdict:
    """One step. Fewer slots would do too, but would make a queue longer."""
    facts = server.facts
    advice = advice_for(server.engine)
    context = facts.slot_context
    slots = facts.slots or 1
    shares = 1
    if advice.slots_split_context and context and slots > 1 and not facts.shared_context:
        shares = slots
        split = f"{verdict.message} -c {context * slots} is split between --parallel {slots}."
        verdict = verdict._replace(message=split)
        if (size or 0) < context * slots:
            return verdict._replace(next_step="Let the slots share the whole context, with --kv-unified.")
    if size and context and size > context * shares * _OUT_OF_REACH:
        return verdict._replace(next_step=_SHORTER_PROMPTS)
    needed = size or context
    enough = f" to more than {needed * shares:,}" if needed else ""
    step = f"Raise {advice.context}{enough}."
    if not needed or not context or not fit or not fit.context or fit.more_context is None:
        return verdict._replace(next_step=step, changes=("more context",))
    # The cache holds every slot's context, whether the flag counts one slot's or all of them.
    per_flag_token = fit.context / (context * shares)
    largest = (fit.context + fit.more_context) / per_flag_token
    largest_at_q8_0 = (fit.context + (fit.more_context_at_q8_0 or 0)) / per_flag_token
    if largest > needed * shares:
        step += f" That should fit: the free VRAM has room for {count(largest, estimated=True)}."
    elif largest_at_q8_0 > needed * shares:
        cache = q8_0_cache(server.engine)
        step += f" That should fit only with {cache}, which makes room for {count(largest_at_q8_0, estimated=True)}."
    else:
        room = f"the free VRAM has room for {count(largest, estimated=True)}"
        return verdict._replace(next_step=f"{_SHORTER_PROMPTS} A context of {needed * shares:,} would not fit: {room}.")
    return verdict._replace(next_step=step, changes=("more context",))


def kv_pressure(server: Server, settings: Settings) -> Verdict | None:
    episode = current_episode(server, "cache")
    verdict = _on_full_cache(episode) if episode else None
    if verdict is None or verdict.severity == "info":
        verdict = _on_waiting(server) or verdict
    if verdict is None:
        return None
    if episode:
        verdict = dated(verdict, episode)
    if verdict.severity == "info":
        return verdict
    advice = advice_for(server.engine)
    return verdict._replace(next_step=advice.more_cache, changes=advice.more_cache_changes, other_step=_SHORTER_PROMPTS)


def _on_full_cache(episode: Episode) -> Verdict:
    """Purging an idle slot and trying the batch again is how a shared cache makes room, and is no fault."""
    failed = episode.count("failed")
    preempted = episode.count("preempted")
    retries = episode.count("kv_full")
    purges = episode.count("purge")
    evidence: Evidence = {"failed": failed, "preemptions": preempted, "retries": retries, "purges": purges}
    if preempted:
        message = f"The KV cache ran full: {plural(preempted, 'request')} preempted, to be processed again."
        return Verdict("kv_pressure", "warning", message, "", evidence)
    made_room = f"{plural(retries, 'batch')} retried, {plural(purges, 'idle slot')} purged"
    if failed:
        point = f"The KV cache ran full: {plural(failed, 'request')} failed"
        return Verdict("kv_pressure", "warning", f"{point}, {made_room}.", "", evidence, headline=f"{point}.")
    point = "The KV cache ran full, and no request failed"
    step = "None needed, unless prompts are read again."
    return Verdict("kv_pressure", "info", f"{point}: {made_room}.", step, evidence, headline=f"{point}.")


def _on_waiting(server: Server) -> Verdict | None:
    gauges = server.gauges
    if not gauges or not gauges.queued or (gauges.kv_usage or 0.0) < _KV_FULL:
        return None
    message = f"The KV cache is {gauges.kv_usage:.0%} full, with {plural(round(gauges.queued), 'request')} waiting."
    return Verdict("kv_pressure", "warning", message, "", {"kv_usage": gauges.kv_usage, "queued": gauges.queued})
