"""Rules on a server's errors and outages."""

from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.server.incidents import current_episode, dated
from llmtop.findings.settings import Settings
from llmtop.findings.wording import clipped
from llmtop.model.incidents import Episode
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.units import duration, plural
from llmtop_parsers.events import Fault

# A restart by a benchmark script takes a moment, and is no outage.
_DOWN_S = 3.0
_READ_THE_LOG = "Read the lines around it in the server's log."


def server_error(server: Server, settings: Settings) -> Verdict | None:
    episode = current_episode(server, "errors")
    if episode is None:
        return None
    crash = episode.tallies.get("crash")
    fault = crash.latest if crash else server.incidents.pending
    if isinstance(fault, Fault):
        return _on_fault(server, episode, fault)
    survived = episode.tallies.get("survived")
    if survived and isinstance(survived.latest, Fault):
        return _on_survived(server, episode, survived.latest)
    return _on_failed_requests(episode)


def _named(fault: Fault) -> str:
    return f"{fault.cause} ({fault.detail})" if fault.detail else fault.cause


def _on_fault(server: Server, episode: Episode, fault: Fault) -> Verdict:
    advice = advice_for(server.engine)
    message = f"The server reported: {_named(fault)}."
    headline = clipped(message)
    failed = episode.count("failed")
    if failed:
        message += f" {plural(failed, 'request')} failed."
    step = advice.gpu_lost if fault.cause == "GPU lost" else _READ_THE_LOG
    evidence: Evidence = {"cause": fault.cause, "requests": failed}
    verdict = dated(Verdict("server_error", "critical", message, step, evidence, headline=headline), episode)
    if fault.cause != "out of memory":
        return verdict
    return verdict._replace(
        next_step=advice.less_memory, changes=advice.less_memory_changes, other_step=advice.free_memory
    )


def _on_survived(server: Server, episode: Episode, fault: Fault) -> Verdict:
    verdict = _on_fault(server, episode, fault)._replace(revises=episode.latest_kind == "survived")
    if episode.count("failed"):
        return verdict._replace(severity="warning", message=f"{verdict.message} It has kept running.")
    point = f"The server survived an error: {_named(fault)}."
    return verdict._replace(
        severity="info",
        message=f"{point} No request failed.",
        headline=clipped(point),
        next_step="None needed, unless requests fail.",
        changes=(),
        other_step=None,
    )


def _on_failed_requests(episode: Episode) -> Verdict | None:
    failed = episode.tallies.get("failed")
    if failed is None or not isinstance(failed.latest, Request):
        return None
    message = f"{plural(failed.count, 'request')} failed: {failed.latest.error}"
    evidence: Evidence = {"requests": failed.count, "cause": failed.latest.error}
    step = "Read the error in the server's log."
    return dated(Verdict("server_error", "warning", message, step, evidence, headline=clipped(message)), episode)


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
