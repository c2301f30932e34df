"""What a power cap cost, where the run also holds work at the default limit."""

from collections.abc import Iterator
from typing import NamedTuple

from llmtop.figures import pool as groups
from llmtop.figures.power_limits import rate_kept
from llmtop.figures.stats import Gain
from llmtop.findings.finding import Finding
from llmtop.model.server import Server
from llmtop.model.session import Session


class _Cap(NamedTuple):
    limit_w: int
    default_w: int
    # The rate under the cap over that at the default.
    kept: Gain
    cost_s: float


def _caps(server: Server, default: int, warmup: int) -> Iterator[_Cap]:
    pools = groups.by_launch(server, warmup)
    for setup in groups.setups(list(server.launches)):
        by_limit = groups.by_power_limit(groups.joined([pools[launch.number] for launch in setup]))
        for limit in by_limit if default in by_limit else ():
            if limit < default and (kept := rate_kept(by_limit[limit], by_limit[default])):
                seconds = sum(pace.stream_seconds for pace in by_limit[limit].paces)
                yield _Cap(limit, default, kept, seconds * max(0.0, 1 - kept.value))


def _sentence(cap: _Cap) -> str:
    lead = f"At {cap.limit_w} W, steps were"
    if cap.kept.low is None or cap.kept.high is None:
        return f"{lead} {cap.kept.value:.0%} as fast as at {cap.default_w} W, on too few requests to be sure."
    interval = f"95% interval {cap.kept.low:.0%} to {cap.kept.high:.0%}"
    return f"{lead} {cap.kept.value:.0%} as fast as at {cap.default_w} W ({interval})."


def with_measured_cap(finding: Finding, session: Session, warmup: int) -> Finding:
    """A `power_capped` finding, with what the lowest limit cost in place of the advice to measure that."""
    if finding.worst.kind != "power_capped" or finding.worst.severity == "info":
        return finding
    caps: list[_Cap] = []
    for server in session.servers:
        gpus = session.gpus_of(server)
        if any(finding.subject == f"GPU {gpu.sample.index}" for gpu in gpus):
            caps += _caps(server, round(sum(gpu.sample.default_limit_w or 0 for gpu in gpus)), warmup)
    if not caps:
        return finding
    lowest = min(caps, key=lambda cap: cap.limit_w)
    verdict = finding.worst
    evidence = {"rate_kept": lowest.kept.value, "rate_kept_low": lowest.kept.low, "rate_kept_high": lowest.kept.high}
    step = "Choose a limit from the table by power limit, which sets each one's rate against its energy."
    if lowest.kept.within_noise:
        step = "None needed: the cap cost no speed that this run can show."
    verdict = verdict._replace(
        message=f"{verdict.message} {_sentence(lowest)}", next_step=step, evidence=verdict.evidence | evidence
    )
    return finding._replace(worst=verdict, cost_s=sum(cap.cost_s for cap in caps))
