"""Rules on a server's errors and outages."""

from llmtop.findings.advice import advice_for
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Finding, Verdict
from llmtop.findings.server.capacity import with_larger_cache
from llmtop.findings.server.incidents import of_series, with_unaccounted_work
from llmtop.findings.wording import clipped, finding_with_sentence
from llmtop.model.incidents import IncidentSeries
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.server_lifecycle import Outage
from llmtop.model.requests.request import NO_ROOM
from llmtop.model.server import Server
from llmtop.units import duration, plural
from llmtop_parsers.events import Fault

# A restart by a benchmark script takes a moment, and is no outage.
_DOWN_S = 3.0
_NAMED_ERRORS = 3
_MORE_TIME = "Raise the client's timeout, or ask for shorter replies."
# For failed requests, by the first of these words that their commonest error has.
_STEPS = {
    "the client's timeout": _MORE_TIME,
    "the client gave up": _MORE_TIME,
    "no model has that name": "Have the client ask for a name that /v1/models lists, or add it to --served-model-name.",
    "HTTP 404": "Check the client's URL, and that it asks for a model that /v1/models lists.",
    "HTTP 4": "Read the error that the client was sent. A prompt that is too long is one common cause.",
}
_READ_THE_LOG = "Read the lines around it in the server's log."


def server_error(context: ServerContext) -> Verdict | None:
    server = context.server
    series = server.incidents.series.get("errors")
    if series is None:
        return None
    crash = series.tallies.get("crash")
    fault = crash.example if crash else server.incidents.pending
    if isinstance(fault, Fault):
        return _on_fault(server, series, fault)
    survived = series.tallies.get("survived")
    if survived and isinstance(survived.example, Fault):
        return _on_survived(server, series, survived.example)
    return _on_failed_requests(server, series) or _on_denied(series)


def with_what_followed(finding: Finding, context: ServerContext, launch: Launch) -> Finding:
    """Says of a load that failed that a later try is the launch, and of lost work what the busy time leaves out."""
    finding = with_unaccounted_work(finding, context, launch)
    is_before_work = launch.has_work and finding.spans[-1][0] <= (launch.ran_at or 0.0)
    if not (launch.failed_loads and is_before_work and finding.times == 1 and finding.worst.severity == "critical"):
        return finding
    return finding_with_sentence(finding, "That was an earlier try at this launch, and a later one worked.")


def _named(fault: Fault) -> str:
    return f"{fault.cause} ({fault.detail})" if fault.detail else fault.cause


def _on_fault(server: Server, series: IncidentSeries, fault: Fault) -> Verdict:
    advice = advice_for(server.engine)
    message = f"The server reported: {_named(fault)}."
    headline = clipped(message)
    failed = series.count("failed")
    if failed:
        message += f" {plural(failed, 'request')} failed."
    step = advice.gpu_lost if fault.cause == "GPU lost" else _READ_THE_LOG
    evidence: Evidence = {"cause": fault.cause, "requests": failed}
    verdict = of_series(Verdict("server_error", "critical", message, step, evidence, headline=headline), series)
    if fault.cause != "out of memory":
        return verdict
    if "KV cache" in fault.detail:
        return verdict._replace(next_step=advice.larger_cache)
    return verdict._replace(
        next_step=advice.less_memory, changes=advice.less_memory_changes, other_step=advice.free_memory
    )


def _on_survived(server: Server, series: IncidentSeries, fault: Fault) -> Verdict:
    verdict = _on_fault(server, series, fault)._replace(revises=series.latest_kind == "survived")
    if series.count("failed"):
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


def _on_failed_requests(server: Server, series: IncidentSeries) -> Verdict | None:
    failed = series.tallies.get("failed")
    if failed is None or not failed.errors:
        return None
    commonest = failed.errors.most_common(_NAMED_ERRORS)
    cause = commonest[0][0]
    errors = cause
    if commonest[0][1] < failed.count:
        errors = "; ".join(f"{count:,} with {error.rstrip('.')}" for error, count in commonest)
        if others := failed.count - sum(count for _, count in commonest):
            errors += f"; {others:,} otherwise"
    message = f"{plural(failed.count, 'request')} failed: {errors}"
    if not message.endswith((".", "!", "?", "…")):
        message += "."
    evidence: Evidence = {"requests": failed.count, "cause": cause}
    step = _step_for(server, cause)
    verdict = Verdict("server_error", "warning", message, step, evidence, headline=clipped(message))
    if cause.startswith(NO_ROOM):
        verdict = with_larger_cache(verdict, server, "Run fewer requests at once.")
    return of_series(verdict, series)


def _step_for(server: Server, error: str) -> str:
    if "larger than the KV cache" in error:
        return advice_for(server.engine).larger_cache
    return next((step for words, step in _STEPS.items() if words in error), "Read the error in the server's log.")


def _on_denied(series: IncidentSeries) -> Verdict | None:
    """Makes a note of requests without the key. A server that turns those away is working as it should."""
    if not (denied := series.count("denied")):
        return None
    message = f"{plural(denied, 'request')} had a wrong API key, or none."
    step = "If the client is yours, give it the server's key."
    return of_series(Verdict("server_error", "info", message, step, {"requests": denied, "cause": "API key"}), series)


def server_down(context: ServerContext) -> Verdict | None:
    outage = context.server.lifecycle.outage
    verdict = outage and _on_outage(context.server, outage)
    return verdict._replace(launch=outage.launch, since=outage.began) if outage and verdict else None


def _on_outage(server: Server, outage: Outage) -> Verdict | None:
    now = server.now or 0.0
    if (now if outage.ended is None else outage.ended) - outage.began < _DOWN_S:
        return None
    evidence: Evidence = {"cause": outage.detail}
    if outage.ended is not None:
        # Without a log, a stop looks like a crash. If it cut off no request and is over, it is no fault.
        if outage.was_busy or server.has_log or now - outage.ended > _DOWN_S:
            return None
        message = f"The server was away for {duration(outage.ended - outage.began)}, between requests."
        return Verdict("server_down", "info", message, "None needed.", evidence, revises=True)
    if outage.orderly:
        return Verdict("server_down", "info", "The server was shut down.", "None needed.", evidence)
    # The log tells that the next process is ready a moment before a poll can.
    ready_at = server.lifecycle.ready_at or 0.0
    if server.phase == "loading" or (ready_at > outage.began and now - ready_at < _DOWN_S):
        return None
    step = "Start it again; llmtop reconnects by itself."
    verdict = Verdict("server_down", "critical", "The server has stopped answering.", step, evidence)
    return verdict._replace(past_message="The server had stopped answering.")
