"""What each slot is doing."""

import copy
from collections.abc import Mapping

from llmtop.model.launches.launch import Launch
from llmtop.model.requests.ledger import MAX_SLOTS
from llmtop.model.requests.request import Request, may_have_ended
from llmtop.model.server import Server
from llmtop.snapshot.prefill import batch_seconds, is_at_standstill, prefill_of
from llmtop.snapshot.speeds import FRESH_S
from llmtop.snapshot.views import Prefill, SlotView


def as_of(now: float | None, request: Request) -> Request:
    """Returns a copy of the request, without a rate that nothing has confirmed for a while."""
    request = copy.copy(request)
    request.lines = list(request.lines)
    if now is not None and request.seen_at is not None and now - request.seen_at > 2 * FRESH_S:
        request.live_tps = None
    return request


def _busy_slot(server: Server, slot: int, request: Request, usual_rate: float | None) -> SlotView:
    if is_at_standstill(server):
        return SlotView(slot, "busy", request)
    if request.seen_tokens:
        return SlotView(slot, "decode", request)
    if batch_seconds(server) is None and not request.in_slots:
        if request.prefill_progress == 1 and request.prefill_rate is None:
            return SlotView(slot, "decode", request)
        if not request.prefill_progress or may_have_ended(request, server.now):
            # A log alone says nothing for the first seconds of a request, nor for its first hundred tokens.
            return SlotView(slot, "busy", request)
    return SlotView(slot, "prefill", request, prefill_of(request, server.now, usual_rate))


def slot_views(
    server: Server, launch: Launch, running: Mapping[int, Request], usual_rate: float | None
) -> list[SlotView]:
    batch_s = batch_seconds(server)
    if (server.running is None and batch_s is None) or not server.lists_requests:
        return []
    last_in_slot = {slot: last for slot, last in server.ledger.last_in_slot.items() if last.launch == launch.number}
    known = {*range(min(MAX_SLOTS, launch.facts.slots or 0)), *running, *last_in_slot} - {-1}
    if batch_s is not None and not running and len(known) == 1:
        # The work that keeps /slots from answering can be in no other slot.
        return [SlotView(known.pop(), "prefill", None, Prefill(batch_s, is_inferred=True))]
    views = [
        _busy_slot(server, slot, running[slot], usual_rate)
        if slot in running
        else SlotView(slot, "idle", last_in_slot.get(slot))
        for slot in sorted(known)
    ]
    return views if running or not server.running else []


def kv_usage(server: Server, launch: Launch, slots: list[SlotView]) -> float | None:
    if (gauges := server.gauges) and gauges.kv_usage is not None:
        return gauges.kv_usage
    facts = launch.facts
    fills = [slot.request.fill for slot in slots if slot.request]
    if not facts.slot_context or not facts.slots or not fills or None in fills or facts.shared_context:
        return None
    return min(1.0, sum(filter(None, fills)) / (facts.slot_context * facts.slots))
