"""The rule on requests that wait."""

from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Verdict
from llmtop.findings.settings import Settings
from llmtop.model.server import Server
from llmtop.units import plural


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
