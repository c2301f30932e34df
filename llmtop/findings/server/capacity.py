"""Rules on running out of context."""

from llmtop.findings.advice import advice_for
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Severity, Verdict, Wish
from llmtop.findings.server.incidents import launch_of, of_series, refused_sizes, with_shorter_reply
from llmtop.findings.server.runaway import on_runaway, reply_that_filled_context, with_doubt_of_runaway
from llmtop.findings.server.waiting import sent_back
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.incidents import IncidentKind, IncidentSeries, prompt_size
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.units import plural
from llmtop_parsers.events import PromptCut

_KV_FULL = 0.95
# As a reading, work that was lost is worse than any number of requests that wait.
_LOST_WORK = (1,)
# A context this many times larger is unlikely to be within what the model was trained for.
_OUT_OF_REACH = 8
_SHORTER_PROMPTS = "Have the client send shorter prompts, or compact its history sooner."


def context_overflow(context: ServerContext) -> Verdict | None:
    server = context.server
    series = server.incidents.series.get("context")
    if series is None:
        return None
    launch = launch_of(server, series)
    facts = launch.loaded.facts
    size = max(_oversize(series, "refused"), _oversize(series, "prompt_cut")) or None
    requests = series.count("refused") + series.count("prompt_cut") + series.count("reply_cut")
    evidence: Evidence = {
        "requests": requests,
        "prompt_tokens": size,
        "slot_context": facts.slot_context,
        "slots": facts.slots,
        "refused": series.count("refused"),
        "prompts_cut": series.count("prompt_cut"),
        "replies_cut": series.count("reply_cut"),
        "shifts": series.count("shift"),
    }
    severity: Severity = "warning"
    losses = _losses(series, facts.slot_context)
    message = "; ".join(losses)
    if not message:
        # A context shift alone refuses nothing and cuts no reply.
        severity = "info"
        shifts = plural(series.count("shift"), "shift")
        message = f"A reply outgrew its slot, and older context was dropped ({shifts})"
    verdict = Verdict("context_overflow", severity, message + ".", "", evidence, other_step=_SHORTER_PROMPTS)
    if len(losses) > 1:
        limit = f", at {facts.slot_context:,} tokens a slot" if facts.slot_context else ""
        verdict = verdict._replace(headline=f"{plural(requests, 'request')} ran out of context{limit}.")
    prompts_fit = not (series.count("refused") or series.count("prompt_cut"))
    reply = reply_that_filled_context(server, launch) if prompts_fit else None
    if reply and reply.ran_away:
        return of_series(on_runaway(verdict, reply, server), series)
    verdict = _with_more_context(verdict, server, launch, size)
    verdict = with_doubt_of_runaway(verdict, reply, server) if reply else with_shorter_reply(verdict, series)
    return of_series(verdict, series)


def _oversize(series: IncidentSeries, kind: IncidentKind) -> int:
    return prompt_size(series.tallies[kind].example) if kind in series.tallies else 0


def _losses(series: IncidentSeries, context: int | None) -> list[str]:
    parts = []
    if replies := series.count("reply_cut"):
        subject = "1 reply was" if replies == 1 else f"{replies:,} replies were"
        limit = f" of {context:,} tokens" if context else ""
        parts.append(f"{subject} cut off at the context limit{limit}")
    prompts: dict[IncidentKind, str] = {"refused": "failed to fit", "prompt_cut": "had to be cut"}
    for kind, words in prompts.items():
        if tally := series.tallies.get(kind):
            size = _oversize(series, kind)
            sizes = ""
            if isinstance(tally.example, PromptCut) and size:
                sizes = f": of {size:,} tokens the model saw {tally.example.kept:,}"
            elif stated := refused_sizes(tally.example):
                sizes = f": {stated}"
            elif size and context:
                sizes = f": {'up to ' if tally.count > 1 else ''}{size:,} tokens, against {context:,} in a slot"
            parts.append(f"{plural(tally.count, 'prompt')} {words}{sizes}")
    return parts


def _with_more_context(verdict: Verdict, server: Server, launch: Launch, size: int | None) -> Verdict:
    """Adds the wish for enough context. Fewer slots would do too, but would make a queue longer."""
    facts = launch.facts
    advice = advice_for(server.engine)
    context = facts.slot_context
    slots = facts.slots or 1
    shares = 1
    if advice.slots_split_context and context and slots > 1 and facts.shared_context is False:
        shares = slots
        verdict = verdict._replace(
            message=f"{verdict.message} -c {context * slots} is split between --parallel {slots}.",
            past_message=f"{verdict.message} -c {context * slots} was split between --parallel {slots}.",
        )
    if size and context and size > context * shares * _OUT_OF_REACH and not facts.trained_context:
        return verdict._replace(next_step=_SHORTER_PROMPTS)
    wish = Wish("more context", size, launch.conversations.growth)
    return verdict._replace(next_step=f"Raise {advice.context}.", changes=("more context",), wishes=(wish,))


def with_larger_cache(verdict: Verdict, server: Server, other_step: str) -> Verdict:
    """Adds the step for requests that each fit, and together do not."""
    advice = advice_for(server.engine)
    return verdict._replace(
        next_step=advice.more_cache,
        changes=advice.more_cache_changes,
        other_step=other_step,
        wishes=(Wish("larger cache"),),
    )


def kv_pressure(context: ServerContext) -> Verdict | None:
    server = context.server
    if stuck := sent_back(server):
        return stuck
    series = server.incidents.series.get("cache")
    verdict = _on_full_cache(series) if series else None
    if verdict is None or verdict.severity == "info":
        verdict = _on_waiting(server) or verdict
    if verdict is None:
        return None
    if series and (series.launch == server.launch.number or "kv_usage" not in verdict.evidence):
        verdict = of_series(verdict, series)
    if verdict.severity == "info":
        return verdict
    return with_larger_cache(verdict, server, _SHORTER_PROMPTS)


def _on_full_cache(series: IncidentSeries) -> Verdict:
    """Warns of requests that a full cache failed or preempted. A purged slot or a retried batch alone is no fault."""
    failed = series.count("failed")
    preempted = series.count("preempted")
    retries = series.count("kv_full")
    purges = series.count("purge")
    evidence: Evidence = {"failed": failed, "preemptions": preempted, "retries": retries, "purges": purges}
    if preempted:
        message = f"The KV cache ran full: {plural(preempted, 'request')} preempted, to be processed again."
        return Verdict("kv_pressure", "warning", message, "", evidence, reading=_LOST_WORK)
    done = ((retries, "batch", "retried"), (purges, "idle slot", "purged"))
    made_room = ", ".join(f"{plural(count, what)} {verb}" for count, what, verb in done if count)
    if failed:
        point = f"The KV cache ran full: {plural(failed, 'request')} failed"
        message = f"{point}, {made_room}." if made_room else f"{point}."
        return Verdict("kv_pressure", "warning", message, "", evidence, headline=f"{point}.", reading=_LOST_WORK)
    point = "The KV cache ran full, and no request failed"
    step = "None needed, unless prompts are read again."
    return Verdict("kv_pressure", "info", f"{point}: {made_room}.", step, evidence, headline=f"{point}.")


def _on_waiting(server: Server) -> Verdict | None:
    # A log of requests has no gauges, and asking after each of its requests would slow a long report.
    gauges = server.gauges if server.answered or not server.lists_requests else None
    if not gauges or not gauges.queued or (gauges.kv_usage or 0.0) < _KV_FULL:
        return None
    state = f"{gauges.kv_usage:.0%} full, with {plural(round(gauges.queued), 'request')} waiting"

    def words(tense: Tense) -> Words:
        return Words(f"The KV cache {tense('is', 'was')} {state}.")

    verdict = tensed("kv_pressure", "warning", words, "", {"kv_usage": gauges.kv_usage, "queued": gauges.queued})
    return verdict._replace(reading=(0, gauges.queued, gauges.kv_usage or 0.0))
