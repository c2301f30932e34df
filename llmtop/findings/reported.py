"""A run's findings as its report holds them: dated, and the gravest first."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from llmtop.figures.dates import Start, start_of
from llmtop.figures.json_form import json_keys
from llmtop.findings.finding import Evidence, Finding, Kind, Severity
from llmtop.findings.precedence import gravest_first
from llmtop.findings.registry import ROWS
from llmtop.model.server import Server
from llmtop.model.session import Session
from llmtop.model.wall_clock import Moment
from llmtop_parsers.fix import Fix

State = Severity | Literal["cleared"]


@json_keys(optional=["launches", "command"])
@dataclass(frozen=True, kw_only=True)
class ReportedFinding:
    kind: Kind
    severity: Severity
    message: str
    next_step: str
    fix: Fix | None
    subject: str
    # An index into its server's launches. None for a GPU's, and where its launch is no longer kept.
    launch: int | None
    # How many launches it covers, where that is more than one.
    launches: int | None
    open: bool
    # How it stands now, and that in a line. `severity` and `message` are of its worst moment.
    state: State
    summary: str
    # In seconds since the run began.
    start_s: float | None
    end_s: float | None
    started_at: str | None
    time_of_day: str | None
    ended_at: str | None
    times: int
    cost_s: float | None
    worst_episode_cost_s: float | None
    evidence: Evidence
    cost_is_lower_bound: bool = False
    # The shell command that `next_step` names.
    command: str | None = None


def _date(server: Server | None, time: float | None) -> Start:
    if time is None:
        return start_of(None)
    if server is None:
        # Only a GPU has no server, and GPUs are read by this machine's clock.
        return start_of(Moment(time, zoned=True, dated=True))
    began_by_then = (launch for launch in reversed(server.launches) if launch.began is None or launch.began <= time)
    return start_of(server.moment(next(began_by_then, server.launches[0]).number, time))


def state_of(finding: Finding) -> State:
    """A warning that has eased to a note has cleared, though it is still open."""
    has_eased = finding.worst.gravity and not finding.verdict.gravity
    return finding.verdict.severity if finding.is_open and not has_eased else "cleared"


def _summary(finding: Finding) -> str:
    state = state_of(finding)
    words = f"{ROWS[finding.worst.kind].title}." if state == "cleared" else finding.verdict.message
    return f"{state.capitalize()} on {finding.subject}: {words}"


def _reported(finding: Finding, origin: float | None, server: Server | None) -> ReportedFinding:
    def since_start(time: float | None) -> float | None:
        return None if time is None or origin is None else round(max(0.0, time - origin), 3)

    verdict = finding.worst
    start = _date(server, finding.spans[0][0])
    return ReportedFinding(
        kind=verdict.kind,
        severity=verdict.severity,
        message=verdict.message,
        next_step=verdict.next_step,
        fix=verdict.fix,
        subject=finding.subject,
        launch=None if server is None or finding.launch is None else finding.launch - server.launches[0].number,
        launches=finding.launches if finding.launches > 1 else None,
        open=finding.is_open,
        state=state_of(finding),
        summary=_summary(finding),
        start_s=since_start(finding.spans[0][0]),
        end_s=since_start(finding.spans[-1][1]),
        started_at=start.started_at,
        time_of_day=start.time_of_day,
        ended_at=_date(server, finding.spans[-1][1]).started_at,
        times=finding.times,
        cost_s=finding.cost_s,
        worst_episode_cost_s=verdict.cost_s,
        evidence=verdict.evidence,
        cost_is_lower_bound=verdict.costs_more,
        command=verdict.command,
    )


def reported_findings(session: Session, found: Iterable[Finding]) -> list[ReportedFinding]:
    starts = [server.first_time for server in session.servers] + [gpu.first_time for gpu in session.gpus.values()]
    origin = min((start for start in starts if start is not None), default=None)
    by_name = {server.name: server for server in session.servers}
    return [
        _reported(finding, origin, None if finding.about_gpu else by_name.get(finding.subject))
        for finding in gravest_first(found)
    ]
