"""Rules on a server's errors and outages."""

from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.incidents import lately
from llmtop.findings.settings import Settings
from llmtop.model.request import Request
from llmtop.model.server import Server
from llmtop.units import duration, plural
from llmtop_parsers.events import Fault

# A restart by a benchmark script takes a moment, and is no outage.
_DOWN_S = 3.0


def server_error(server: Server, settings: Settings) -> Verdict | None:
    if found := next(lately(server, Fault), None):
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
    if failures := [(time, r) for time, r in lately(server, Request) if not r.overflowed]:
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
