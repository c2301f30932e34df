"""Rules on a server's cache, its capacity and its failures."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import TypeVar

from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.settings import Settings
from llmtop.model.notes import NOTABLE_MISS_TOKENS
from llmtop.model.request import Request
from llmtop.model.server import Server
from llmtop.units import duration, plural
from llmtop_parsers.events import CacheEvent, Fault, Preempted

_Event = TypeVar("_Event", Fault, CacheEvent, Preempted, Request)

# Something that happened at one moment stays open this long, so that it is seen.
LINGER_S = 120.0
_RECENT_REQUESTS = 8
# A miss is a warning once it costs this share of its requests' time, again and again, or this long once.
_COSTLY_SHARE = 0.1
_COSTLY_ONCE = 5.0
# Unrelated prompts seldom grow, each past the last one's reply, this many times in a row.
_TURNS = 5
_MIN_CONVERSATION = 1024
_MAX_TURN_GROWTH = 1.25
# A restart by a benchmark script takes a moment, and is no outage.
_DOWN_S = 3.0
_KV_FULL = 0.95


def _lately(server: Server, kind: type[_Event]) -> Iterator[tuple[float, _Event]]:
    """Newest first."""
    for time, event in reversed(server.incidents):
        if time < (server.now or 0.0) - LINGER_S:
            return
        if isinstance(event, kind):
            yield time, event


def prompt_reprocessing(server: Server, settings: Settings) -> Verdict | None:
    latest = islice(reversed(server.requests), _RECENT_REQUESTS)
    recent = [request for request in latest if (request.processed or 0) >= NOTABLE_MISS_TOKENS]
    return (_missed_cache(recent, settings) or _changing_start(recent, settings)) if recent else None


def _missed_cache(recent: list[Request], settings: Settings) -> Verdict | None:
    misses = [request for request in recent if request.missed_tokens >= NOTABLE_MISS_TOKENS]
    lost = sum(request.missed_seconds for request in misses)
    if not misses or lost < settings.reprocessing_seconds:
        return None
    share = lost / sum((r.prompt_seconds or 0.0) + (r.decode_seconds or 0.0) for r in misses)
    costly = share >= _COSTLY_SHARE and (len(misses) > 1 or lost >= _COSTLY_ONCE)
    tokens = sum(request.missed_tokens for request in misses)
    message = (
        f"{plural(len(misses), 'recent request')} processed ~{tokens:,} cached tokens again, "
        f"losing ~{lost:.1f} s ({share:.0%} of their time)."
    )
    step = "Have the client only append to its prompt. On SWA or hybrid models, try --swa-full or --ctx-checkpoints."
    evidence: Evidence = {"requests": len(misses), "tokens": tokens, "seconds_lost": lost}
    return Verdict("prompt_reprocessing", "warning" if costly else "info", message, step, evidence, misses[-1].started)


def _changing_start(recent: list[Request], settings: Settings) -> Verdict | None:
    """A client that edits the start of its prompt shares nothing with the slot. Only the sizes give it away."""

    def is_next_turn(request: Request) -> bool:
        before = request.previous_context or 0
        prompt = request.prompt_tokens or 0
        grew = _MIN_CONVERSATION <= before < prompt <= _MAX_TURN_GROWTH * before
        return grew and request.cached is not None and request.cached < before / 4

    turns = list(takewhile(is_next_turn, recent))
    lost = sum(((r.previous_context or 0) - (r.cached or 0)) / r.prefill_tps for r in turns if r.prefill_tps)
    if len(turns) < _TURNS or lost < settings.reprocessing_seconds:
        return None
    message = (
        f"{len(turns)} requests in a row grew like one conversation, yet each was processed whole, "
        f"losing up to ~{lost:.1f} s."
    )
    step = "Look for a time stamp or an id near the start of the client's prompt."
    evidence: Evidence = {"requests": len(turns), "seconds_lost": lost}
    return Verdict("prompt_reprocessing", "warning", message, step, evidence, turns[-1].started)


def context_overflow(server: Server, settings: Settings) -> Verdict | None:
    facts = server.facts
    overflows = [(t, r) for t, r in _lately(server, Request) if r.overflowed]
    if not overflows:
        if shifts := [time for time, event in _lately(server, CacheEvent) if event.action == "shift"]:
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
    if preempted := list(_lately(server, Preempted)):
        count = sum(event.requests for _, event in preempted)
        message = f"The KV cache ran full: {plural(count, 'request')} preempted, to be processed again."
        return Verdict("kv_pressure", "warning", message, step, {"preemptions": count}, preempted[-1][0])
    events = [(time, event) for time, event in _lately(server, CacheEvent) if event.action != "shift"]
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


def queueing(server: Server, settings: Settings) -> Verdict | None:
    if server.queued_since is None or not server.queued:
        return None
    waited = (server.now or 0.0) - server.queued_since
    slots = server.facts.slots
    if waited < settings.queueing_seconds:
        return None
    busy = f" for {plural(slots, 'slot')}" if slots else ""
    message = f"Requests have queued for {waited:.0f} s, with {server.queued} waiting{busy}."
    message += " TTFT leaves that out." * server.lists_requests
    step = advice_for(server.engine).more_streams
    return Verdict(
        "queueing", "warning", message, step, {"queued": server.queued, "seconds": waited}, server.queued_since
    )


def server_error(server: Server, settings: Settings) -> Verdict | None:
    if found := next(_lately(server, Fault), None):
        time, fault = found
        # Running out of memory is the cause, and a failed load or assertion after it only follows.
        for earlier, event in server.incidents:
            if (
                isinstance(event, Fault)
                and event.cause == "out of memory"
                and earlier >= (server.lifecycle.ready_at or 0)
            ):
                fault = event
        recovered = (
            server.phase == "ready" and server.lifecycle.ready_at is not None and server.lifecycle.ready_at > time
        )
        detail = f" ({fault.detail})" if fault.detail else ""
        message = f"The server reported: {fault.cause}{detail}." + " It has loaded since." * recovered
        step = "Read the lines around it in the server's log."
        if fault.cause == "out of memory":
            step = advice_for(server.engine).less_memory
        return Verdict("server_error", "info" if recovered else "critical", message, step, {"cause": fault.cause}, time)
    if failures := [(time, r) for time, r in _lately(server, Request) if not r.overflowed]:
        message = f"{plural(len(failures), 'request')} failed: {failures[0][1].error}"
        evidence: Evidence = {"requests": len(failures), "cause": failures[0][1].error}
        return Verdict(
            "server_error", "warning", message, "Read the error in the server's log.", evidence, failures[-1][0]
        )
    return None


def server_down(server: Server, settings: Settings) -> Verdict | None:
    outage = server.lifecycle.outage
    now = server.now or 0.0
    if outage is None or (now if outage.ended is None else outage.ended) - outage.began < _DOWN_S:
        return None
    evidence: Evidence = {"cause": outage.detail}
    if outage.ended is not None:
        # Without a log, a stop looks like a crash. If it cut off no request and is over, it is no fault.
        if outage.was_busy or server.has_log or now - outage.ended > _DOWN_S:
            return None
        message = f"The server was away for {duration(outage.ended - outage.began)}, between requests."
        return Verdict("server_down", "info", message, "None needed.", evidence, outage.began, revises=True)
    if outage.orderly:
        return Verdict("server_down", "info", "The server was shut down.", "None needed.", evidence, outage.began)
    if server.phase == "loading":
        return None
    step = "Start it again; llmtop reconnects by itself."
    return Verdict("server_down", "critical", "The server has stopped answering.", step, evidence, outage.began)


def partial_offload(server: Server, settings: Settings) -> Verdict | None:
    offload = server.launch.loaded.offload
    if offload is None or offload.on_gpu >= offload.total:
        return None
    evidence: Evidence = {"on_gpu": offload.on_gpu, "total": offload.total, "unit": offload.unit}
    step = advice_for(server.engine).offload
    if offload.on_gpu == 0:
        no_gpu = all(device.startswith(("CPU", "Host", "BLAS", "AMX")) for device in server.launch.loaded.memory())
        if no_gpu and offload.unit == "layers":
            return None
        return Verdict("partial_offload", "info", "The whole model is on the CPU.", step, evidence)
    part = f"{offload.on_gpu} of {offload.total} layers are"
    if offload.unit == "bytes":
        part = f"{offload.on_gpu / offload.total:.0%} of the model is"
    return Verdict("partial_offload", "warning", f"Only {part} on the GPU. The CPU runs the rest.", step, evidence)
