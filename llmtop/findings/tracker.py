"""Runs the rules, and turns their verdicts into findings that open, close and merge."""

from collections.abc import Iterable, Iterator

from llmtop.findings import server as server_rules
from llmtop.findings import speed as speed_rules
from llmtop.findings.finding import SEVERITIES, Finding, Kind, Verdict
from llmtop.findings.gpu import judge_gpu
from llmtop.findings.settings import Settings
from llmtop.model.gpu import Gpu
from llmtop.model.server import Server
from llmtop.model.session import Session

# A finding outlasts its evidence by this much, so that a pause between requests does not close it.
HOLD_S = 10.0
_MAX_SPANS = 200
_SLOWING: tuple[Kind, ...] = ("hardware_slowdown", "thermal_throttle", "power_capped", "low_clocks", "vram_pressure")
_ON_TRAFFIC = (speed_rules.acceptance_drop, speed_rules.speculation_ineffective, server_rules.prompt_reprocessing)
_ON_INCIDENTS = (server_rules.server_error, server_rules.context_overflow)
_ALWAYS = (server_rules.server_down, server_rules.partial_offload, server_rules.kv_pressure, server_rules.queueing)

Subject = Server | Gpu


class Tracker:
    def __init__(self, settings: Settings) -> None:
        # How many times a warning or worse has been raised.
        self.raised = 0
        self._settings = settings
        self._findings: dict[Subject, dict[Kind, Finding]] = {}
        # When each open finding last had a verdict, and one of its present severity.
        self._supported: dict[tuple[Subject, Kind], tuple[float, float]] = {}
        self._on_gpus: dict[Gpu, list[Verdict]] = {}

    def findings(self, subjects: Iterable[Subject] | None = None) -> list[Finding]:
        """Worst first."""
        found = (
            finding._replace(subject=subject.name) if isinstance(subject, Server) else finding
            for subject in (self._findings if subjects is None else subjects)
            for finding in self._findings.get(subject, {}).values()
        )
        return sorted(found, key=lambda finding: finding.rank)

    def judge_all(self, session: Session) -> None:
        servers = session.servers
        now = session.now or 0.0
        used = {gpu for server in servers for gpu in session.gpus_of(server)}
        self._on_gpus = {
            gpu: list(judge_gpu(gpu, now, self._settings)) if gpu in used or not servers else []
            for gpu in session.gpus.values()
        }
        for server in servers:
            self.judge_server(server, session.gpus_of(server))
        for gpu, verdicts in self._on_gpus.items():
            slowed = any(gpu in session.gpus_of(server) and self._is_slowed(server) for server in servers)
            self._update(gpu, now, [_as_spill(verdict) if slowed else verdict for verdict in verdicts])

    def judge_server(self, server: Server, gpus: Iterable[Gpu] = ()) -> None:
        settings = self._settings
        now = server.now or 0.0
        rules = _ALWAYS + _ON_INCIDENTS if server.incidents else _ALWAYS
        # What the last requests showed says nothing of a server that has been idle since.
        active = now - (server.active_at or 0.0) <= server_rules.LINGER_S
        verdicts = [found for rule in (_ON_TRAFFIC + rules if active else rules) if (found := rule(server, settings))]
        if active and (found := speed_rules.step_rate_drop(server, settings, self._causes(gpus))):
            verdicts.append(found)
        if verdicts or self._supported:
            self._update(server, now, verdicts)

    def _causes(self, gpus: Iterable[Gpu]) -> Iterator[Verdict]:
        for gpu in gpus:
            yield from (v for v in self._on_gpus.get(gpu, ()) if v.kind in _SLOWING and v.severity != "info")

    def _is_slowed(self, server: Server) -> bool:
        finding = self._findings.get(server, {}).get("step_rate_drop")
        return finding is not None and finding.is_open

    def _update(self, subject: Subject, now: float, verdicts: list[Verdict]) -> None:
        findings = self._findings.setdefault(subject, {})
        for verdict in verdicts:
            if verdict.kind not in self._settings.mute:
                findings[verdict.kind] = self._support(subject, findings.get(verdict.kind), verdict, now)
        standing = {verdict.kind for verdict in verdicts}
        for kind, finding in findings.items():
            if finding.is_open and kind not in standing:
                last = self._supported[subject, kind][0]
                if now - last >= HOLD_S or _is_past(subject, kind, last):
                    findings[kind] = finding._replace(spans=(*finding.spans[:-1], (finding.spans[-1][0], last)))
                    del self._supported[subject, kind]

    def _support(self, subject: Subject, finding: Finding | None, verdict: Verdict, now: float) -> Finding:
        key = (subject, verdict.kind)
        start = now if verdict.since is None else min(now, verdict.since)
        if finding is None or not finding.is_open:
            self._supported[key] = now, now
        was = _gravity(finding.verdict) if finding and finding.is_open else 0
        if _gravity(verdict) > was:
            self.raised += 1
        if finding is None:
            name = subject.name if isinstance(subject, Server) else f"GPU {subject.sample.index}"
            return Finding(name, isinstance(subject, Gpu), verdict, verdict, ((start, None),))
        if verdict.revises and verdict.since == finding.worst.since:
            if finding.is_open:
                self._supported[key] = now, now
            else:
                del self._supported[key]
            return finding._replace(verdict=verdict, worst=verdict)
        worst = verdict if _gravity(verdict) >= _gravity(finding.worst) else finding.worst
        if not finding.is_open:
            spans = (*finding.spans[:1], *finding.spans[1:][2 - _MAX_SPANS :])
            start = max(start, finding.spans[-1][1] or start)
            return Finding(
                finding.subject, finding.about_gpu, verdict, worst, (*spans, (start, None)), finding.times + 1
            )
        as_grave_at = self._supported[key][1]
        if _gravity(verdict) < _gravity(finding.verdict) and now - as_grave_at < HOLD_S:
            self._supported[key] = now, as_grave_at
            return finding
        self._supported[key] = now, now
        return finding._replace(verdict=verdict, worst=worst)


def _is_past(subject: Subject, kind: Kind, supported_at: float) -> bool:
    """Nothing is held with no clock, nor of a server that answers again or has loaded since."""
    if isinstance(subject, Gpu):
        return False
    return subject.now is None or kind == "server_down" or (subject.lifecycle.ready_at or 0.0) > supported_at


def _gravity(verdict: Verdict) -> int:
    return SEVERITIES.index(verdict.severity)


def _as_spill(verdict: Verdict) -> Verdict:
    if verdict.kind != "vram_pressure" or "spill" in verdict.evidence:
        return verdict
    message = f"{verdict.message} Steps/s fell with it, which points to a spill into system memory."
    return verdict._replace(message=message, evidence=verdict.evidence | {"spill": "likely"})
