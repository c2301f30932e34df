"""Rules on running out of context."""

from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.incidents import lately
from llmtop.findings.settings import Settings
from llmtop.model.request import Request
from llmtop.model.server import Server
from llmtop.units import plural
from llmtop_parsers.events import CacheEvent, Preempted

_KV_FULL = 0.95


def context_overflow(server: Server, settings: Settings) -> Verdict | None:
    facts = server.facts
    overflows = [(t, r) for t, r in lately(server, Request) if r.overflowed]
    if not overflows:
        if shifts := [time for time, event in lately(server, CacheEvent) if event.action == "shift"]:
            message = f"A reply outgrew its slot, and older context was dropped ({plural(len(shifts), 'shift')})."
            return Verdict("context_overflow", "info", message, "Raise -c.", {"shifts": len(shifts)}, shifts[-1])
        return None
    latest = overflows[0][1]
    context = facts.slot_context
    slots = facts.slots or 1
    size = latest.oversize
    message = f"{plural(len(overflows), 'prompt')} {'failed to fit' if latest.error else 'had to be cut'}"
    if size and context:
        message += f": {size:,} tokens, against {context:,} in a slot"
    step = f"Raise -c to more than {size:,}, or shorten the prompt." if size else "Raise -c, or shorten the prompt."
    if context and slots > 1 and not facts.shared_context and (size or 0) < context * slots:
        message += f". -c {context * slots} is split between --parallel {slots}"
        enough = f" to more than {size * slots}" if size else ""
        step = f"Lower --parallel, raise -c{enough}, or let the slots share it with --kv-unified."
    evidence: Evidence = {
        "requests": len(overflows),
        "prompt_tokens": size,
        "slot_context": context,
        "slots": facts.slots,
    }
    return Verdict("context_overflow", "warning", message + ".", step, evidence, overflows[-1][0])


def kv_pressure(server: Server, settings: Settings) -> Verdict | None:
    gauges = server.gauges
    if not server.incidents and not gauges:
        return None
    step = advice_for(server.engine).more_cache
    if preempted := list(lately(server, Preempted)):
        count = sum(event.requests for _, event in preempted)
        message = f"The KV cache ran full: {plural(count, 'request')} preempted, to be processed again."
        return Verdict("kv_pressure", "warning", message, step, {"preemptions": count}, preempted[-1][0])
    events = [(time, event) for time, event in lately(server, CacheEvent) if event.action != "shift"]
    if events:
        retries = sum(event.action == "kv_full" for _, event in events)
        purges = len(events) - retries
        message = f"The KV cache ran full: {plural(retries, 'batch')} retried, {plural(purges, 'idle slot')} purged."
        evidence: Evidence = {"retries": retries, "purges": purges}
        return Verdict("kv_pressure", "warning", message, step, evidence, events[-1][0])
    if gauges and gauges.queued and (gauges.kv_usage or 0.0) >= _KV_FULL:
        message = f"The KV cache is {gauges.kv_usage:.0%} full, with {plural(round(gauges.queued), 'request')} waiting."
        return Verdict("kv_pressure", "warning", message, step, {"kv_usage": gauges.kv_usage, "queued": gauges.queued})
    return None
