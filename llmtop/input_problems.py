"""What the user should know about the input: lines that were passed over, and sources that fail."""

from collections.abc import Iterable, Mapping

from llmtop.model.launches.launch import Launch
from llmtop.model.requests.ledger import MAX_SLOTS
from llmtop.model.requests.totals import Totals
from llmtop.model.server import Server
from llmtop.model.session import MAX_SERVERS, Session
from llmtop.records import State, Status
from llmtop.units import plural
from llmtop_parsers.text import MAX_LINE_CHARS

TROUBLED: tuple[State, ...] = ("down", "unauthorized", "garbled", "loading", "slow")
_SUBJECTS = {"http": "The server", "log": "The log", "gpu": "The GPU reader"}
_PREDICATES: dict[State, str] = {
    "ok": "is being read",
    "down": "is down",
    "unauthorized": "answers 401",
    "garbled": "gives a bad reply",
    "loading": "is loading",
    "slow": "is slow",
    "disabled": "is off",
    "asleep": "is asleep",
    "resting": "is resting",
    "ended": "has ended",
    "absent": "is gone",
}


def main_sources(sources: Mapping[str, Status]) -> list[Status]:
    """Returns the statuses worth telling. The other routes only add detail, so nobody needs to hear of them."""
    return [sources[name] for name in ("http", "log", "metrics", "slots") if name in sources]


def describe(status: Status) -> str:
    subject = _SUBJECTS.get(status.source, f"/{status.source}")
    detail = f": {status.detail.rstrip('.')}" if status.detail else ""
    is_refused = (status.source, status.state) == ("log", "disabled")
    return f"{subject} {'is not read' if is_refused else _PREDICATES.get(status.state, status.state)}{detail}."


def skipped_lines(server: Server) -> list[str]:
    found = []
    if timing := server.unreadable["timing"]:
        found.append(
            f"{plural(timing, 'timing-like line')} went unrecognised, so figures may be missing. "
            "The format may be newer than this llmtop; with journalctl, add --all."
        )
    if too_long := server.unreadable["too long"]:
        found.append(f"Skipped {plural(too_long, 'line')} of over {MAX_LINE_CHARS:,} characters.")
    if server.unreadable["backwards"]:
        found.append("The log runs backwards in time, so its figures are unsound; save it oldest first (no -r).")
    if server.unreadable["shared"] and server.ownership.reads_log:
        found.append(
            "The log is shared by several servers, and no line says whose it is. So its figures are of all of them "
            "together; give each server its own log."
        )
    elif server.ownership.reads_log and any(launch.is_mixed for launch in server.launches):
        found.append("Several models were loaded at once, and the log does not say which of them served a request.")
    if server.ledger.skipped_slots:
        found.append(f"Over {MAX_SLOTS:,} slots were busy at once, and requests in the others are not counted.")
    if server.launch.process and (problem := server.launch.process.header_problem):
        found.append(f"The model's file {problem}, so its sizes come from the log, if at all.")
    return found


def refused_log(server: Server) -> list[str]:
    log = server.sources.get("log")
    return [describe(log)] if log and log.state == "disabled" else []


def repeated_lines(server: Server) -> list[str]:
    if not server.unreadable["repeated"]:
        return []
    return ["Part of the log repeats earlier lines, as after a trim or a copy. Each request counts once."]


def synthetic_acceptance(launches: Iterable[Launch]) -> list[str]:
    are_synthetic = {launch.loaded.has_synthetic_acceptance for launch in launches}
    if True not in are_synthetic:
        return []
    if False in are_synthetic:
        return ["Where the drafter has synthetic acceptance, acceptance and speed are made up."]
    return ["Acceptance and speed are made up: the server has synthetic acceptance on."]


def unknown_rates(server: Server) -> list[str]:
    reason = server.ownership.gaps.tokens
    return [f"Rates are unknown: {reason}."] if reason and server.log_totals.completed else []


def failing_gpus(session: Session) -> list[str]:
    return [describe(status) for status in session.gpu_status.values() if status.state in TROUBLED]


def skipped_servers(session: Session) -> list[str]:
    return [f"Only the first {MAX_SERVERS} servers are counted."] if session.skipped_servers else []


def lower_bound(totals: Totals, server: Server) -> list[str]:
    if not totals.is_lower_bound:
        return []
    if totals.source == "log" and server.launch.unwatched.log_has_hole:
        return ["Totals are a lower bound: a part of this launch's log was gone before llmtop could read it."]
    if totals.source == "slots":
        # Nothing went wrong, and the notice on its missing flags says how to get them exact.
        return []
    if totals.source == "metrics":
        return ["Totals are a lower bound: a server's counters lose what it did between its last poll and its end."]
    return ["Totals are a lower bound: the server may have done work that its log has not counted."]
