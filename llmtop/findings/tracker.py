"""Runs the rules, and keeps what they find."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from llmtop.findings.advice import reconciled
from llmtop.findings.episodes import HOLD_S as HOLD_S
from llmtop.findings.episodes import Episodes
from llmtop.findings.finding import Finding, Kind, Verdict
from llmtop.findings.gpu.judge import judge_gpu
from llmtop.findings.server.capacity import context_overflow, kv_pressure
from llmtop.findings.server.failures import server_down, server_error
from llmtop.findings.server.incidents import LINGER_S
from llmtop.findings.server.offload import partial_offload
from llmtop.findings.server.reprocessing import prompt_reprocessing
from llmtop.findings.server.waiting import queueing
from llmtop.findings.settings import Settings
from llmtop.findings.speed.acceptance import acceptance_drop
from llmtop.findings.speed.ceiling import CeilingWatch
from llmtop.findings.speed.slower import EarlierLaunches
from llmtop.findings.speed.speculation import speculation_ineffective
from llmtop.findings.speed.step_rate import step_rate_drop
from llmtop.findings.speed.usual_day import PastLaunch
from llmtop.model.gpu.card import Gpu
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.model.session import Session

# A finding whose evidence is this much older than another's gives way to it.
_STALE_S = 30.0
_SLOWING: tuple[Kind, ...] = ("hardware_slowdown", "thermal_throttle", "power_capped", "low_clocks", "vram_pressure")
_ON_TRAFFIC = (acceptance_drop, speculation_ineffective, prompt_reprocessing)
_ALWAYS = (server_down, partial_offload, kv_pressure, queueing)

Subject = Server | Gpu


class Tracker:
    def __init__(self, settings: Settings) -> None:
        # How many times a warning or worse has been raised.
        self.raised = 0
        self._settings = settings
        self._episodes: dict[Subject, dict[Kind, Episodes]] = {}
        self._on_gpus: dict[Gpu, list[Verdict]] = {}
        self._earlier: dict[Server, EarlierLaunches] = defaultdict(EarlierLaunches)
        self._ceilings: dict[Server, CeilingWatch] = defaultdict(CeilingWatch)

    def findings(self, subjects: Iterable[Subject] | None = None) -> list[Finding]:
        """The gravest first; of equals, those that are current, and then causes before their symptoms."""
        kept = [
            (subject, episodes)
            for subject in (self._episodes if subjects is None else subjects)
            for episodes in self._episodes.get(subject, {}).values()
        ]
        newest = max((one.evidence_at for _, one in kept if one.is_open and one.verdict.severity != "info"), default=0)
        found = [
            _finding(subject, episodes)._replace(is_stale=episodes.is_open and episodes.evidence_at < newest - _STALE_S)
            for subject, episodes in kept
        ]
        return list(reconciled(sorted(found, key=lambda finding: finding.rank)))

    def remember(self, server: Server, launch: Launch, past: Sequence[PastLaunch]) -> None:
        """Hands over the stored launches that came before `launch`, newest first."""
        if past or server in self._earlier:
            self._earlier[server].remember(launch, past)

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

    def judge_server(self, server: Server, gpus: Collection[Gpu] = ()) -> None:
        settings = self._settings
        now = server.now or 0.0
        has_incidents = bool(server.incidents)
        rules = (*_ALWAYS, server_error) if has_incidents else _ALWAYS
        # What the last requests showed says nothing of a server that has been idle since.
        active = now - (server.active_at or 0.0) <= LINGER_S
        verdicts = [found for rule in (_ON_TRAFFIC + rules if active else rules) if (found := rule(server, settings))]
        if has_incidents and (found := context_overflow(server, settings, gpus)):
            verdicts.append(found)
        if active and (found := step_rate_drop(server, settings, self._causes(gpus), gpus)):
            verdicts.append(found)
        launch = server.launch
        has_earlier = launch.number or server in self._earlier
        if active and has_earlier and (found := self._earlier[server].judge(server, settings, gpus)):
            verdicts.append(found)
        if active and (gpus or launch.loaded.lists_devices):
            verdicts = self._against_ceiling(server, gpus, verdicts)
        if verdicts or server in self._episodes:
            self._update(server, now, verdicts)

    def _against_ceiling(self, server: Server, gpus: Collection[Gpu], verdicts: list[Verdict]) -> list[Verdict]:
        watch = self._ceilings[server]
        watch.update(server, gpus)
        for gpu in gpus:
            self._on_gpus[gpu] = watch.with_evidence(self._on_gpus.get(gpu, []))
        note = watch.note([*verdicts, *self._causes(gpus)])
        return [*verdicts, note] if note else watch.with_evidence(verdicts)

    def _causes(self, gpus: Iterable[Gpu]) -> Iterator[Verdict]:
        for gpu in gpus:
            yield from (v for v in self._on_gpus.get(gpu, ()) if v.kind in _SLOWING and v.severity != "info")

    def _is_slowed(self, server: Server) -> bool:
        episodes = self._episodes.get(server, {}).get("step_rate_drop")
        return episodes is not None and episodes.is_open

    def _update(self, subject: Subject, now: float, verdicts: list[Verdict]) -> None:
        by_kind = self._episodes.setdefault(subject, {})
        for verdict in verdicts:
            if verdict.kind in self._settings.mute:
                continue
            if verdict.kind not in by_kind:
                by_kind[verdict.kind] = Episodes(verdict)
            if by_kind[verdict.kind].support(verdict, now, subject.busy_seconds if verdict.losses else 0.0):
                self.raised += 1
        for kind, episodes in by_kind.items():
            if episodes.is_open and all(verdict.kind != kind for verdict in verdicts):
                last = episodes.supported_at
                if now - last >= HOLD_S or _is_past(subject, kind, last):
                    episodes.close()


def _finding(subject: Subject, episodes: Episodes) -> Finding:
    name = subject.name if isinstance(subject, Server) else f"GPU {subject.sample.index}"
    return episodes.finding(name, about_gpu=isinstance(subject, Gpu), busy_s=subject.busy_seconds)


def _is_past(subject: Subject, kind: Kind, supported_at: float) -> bool:
    """Nothing is held with no clock, nor of a server that answers again or has loaded since."""
    if isinstance(subject, Gpu):
        return False
    return subject.now is None or kind == "server_down" or (subject.lifecycle.ready_at or 0.0) > supported_at


def _as_spill(verdict: Verdict) -> Verdict:
    if verdict.kind != "vram_pressure" or "spill" in verdict.evidence:
        return verdict
    message = f"{verdict.message} Steps/s fell with it, which points to a spill into system memory."
    return verdict._replace(message=message, evidence=verdict.evidence | {"spill": "likely"})
