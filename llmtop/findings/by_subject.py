"""Keeps the findings on one GPU, and those on one server under their launches."""

from collections.abc import Iterator

from llmtop.figures.context_room import Fit, fit_of, room_of
from llmtop.figures.time_account import account_of
from llmtop.findings.context import GpuContext, ServerContext
from llmtop.findings.cost import busy_seconds, seconds_of, seconds_waited_on, within
from llmtop.findings.finding import Finding, Kind, Verdict
from llmtop.findings.fixes.fault_memory import FaultMemory
from llmtop.findings.fixes.gauges import GAUGES, fault_of
from llmtop.findings.fixes.outcomes import Fault, Outcome
from llmtop.findings.fixes.plan import Plan
from llmtop.findings.registry import GPU_ROWS, KINDS, ROWS, SERVER_ROWS, SPANNING_KINDS
from llmtop.findings.settings import Settings
from llmtop.findings.tracked import HOLD_S, TrackedFinding, joined
from llmtop.model.gpu.card import Gpu
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server

# Of each kind, this many launches keep a finding of their own. Earlier ones share one, so a crash loop buries nothing.
MAX_LAUNCHES_A_KIND = 5


def _finished(finding: Finding) -> Finding:
    """Gives a finding its kind's place and, once it has cleared, its past tense."""
    worst = finding.worst if finding.is_open else finding.worst.in_the_past()
    return finding._replace(worst=worst, order=KINDS.index(worst.kind))


class GpuFindings:
    """The findings on one GPU. A card outlives the launches that use it, so they belong to none."""

    def __init__(self, gpu: Gpu, settings: Settings) -> None:
        self.context = GpuContext(settings=settings, gpu=gpu)
        self.verdicts: list[Verdict] = []
        self._tracked: dict[Kind, TrackedFinding] = {}
        # The launch that a fix for this card would change: that of its only server, at its latest wish.
        self.user: tuple[Server, Launch] | None = None

    def update(self) -> int:
        """Takes in `verdicts`, and returns how many warnings that raised."""
        now = self.context.now
        raised = 0
        for verdict in self.verdicts:
            if verdict.kind in self.context.settings.mute:
                continue
            if verdict.kind not in self._tracked:
                self._tracked[verdict.kind] = TrackedFinding(verdict, ROWS[verdict.kind].threshold)
            raised += self._tracked[verdict.kind].support(verdict, now, self.context.gpu.busy_seconds)
            if verdict.wishes:
                users = [(server, server.launch) for server in self.context.servers]
                self.user = users[0] if len(users) == 1 else None
        for tracked in self._tracked.values():
            if tracked.is_open and now - tracked.supported_at >= HOLD_S:
                tracked.close()
        return raised

    def close_all(self) -> None:
        self.verdicts = []
        for tracked in self._tracked.values():
            tracked.lose_sight()

    def findings(self) -> Iterator[tuple[Finding, float]]:
        """Yields each with the time of its newest evidence."""
        gpu = self.context.gpu
        for kind, tracked in self._tracked.items():
            finding = tracked.finding(f"GPU {gpu.sample.index}", about_gpu=True, busy_s=gpu.busy_seconds)
            if restate := GPU_ROWS[kind].restate:
                finding = restate(finding, self.context)
            yield _finished(finding), tracked.evidence_at


class ServerFindings:
    """The findings on one server, by kind and launch."""

    def __init__(self, server: Server, settings: Settings) -> None:
        self.context = ServerContext(settings=settings, server=server, faults=FaultMemory(self._faults, self.outcome))
        # A kind is open on one launch at most.
        self.open: dict[Kind, TrackedFinding] = {}
        self._tracked: dict[Kind, dict[Launch, TrackedFinding]] = {}
        self._of_earlier_launches: dict[Kind, Finding] = {}
        self._spanning: dict[Kind, TrackedFinding] = {}
        self._launch = server.launch
        # What the cards had free at a launch's latest wish. Once it has ended, their readings say nothing of it.
        self._fits: dict[Launch, Fit] = {}

    def update(self, verdicts: list[Verdict]) -> int:
        """Takes in the rules' verdicts, and returns how many warnings that raised."""
        server = self.context.server
        if server.launch is not self._launch:
            self._change_launch()
        raised = 0
        for verdict in verdicts:
            if verdict.kind not in self.context.settings.mute:
                support = self._support_spanning if verdict.kind in SPANNING_KINDS else self._support
                raised += support(verdict)
        if self.context.gpus and any(verdict.wishes for verdict in verdicts):
            self._note_free_memory()
        if self.open:
            supported = {verdict.kind for verdict in verdicts}
            for kind in [kind for kind in self.open if kind not in supported and not self._is_held(kind)]:
                self._close(kind)
        return raised

    def _note_free_memory(self) -> None:
        server = self.context.server
        fit = fit_of(server, server.launch, self.context.gpus)
        if fit and not fit.is_from_log:
            self._fits = {one: kept for one, kept in self._fits.items() if server.launches.numbered(one.number)}
            self._fits[server.launch] = fit

    def plan_for(self, launch: Launch) -> Plan:
        fit = self._fits.get(launch) or fit_of(self.context.server, launch, ())
        return Plan(launch, self.context.server.engine, room_of(launch, fit))

    def _of_kind(self, kind: Kind, launch: Launch) -> Finding | None:
        tracked = self._tracked.get(kind, {}).get(launch)
        return self._finding(launch, tracked) if tracked else None

    def _faults(self, launch: Launch) -> tuple[Fault, ...]:
        found = filter(None, (self._of_kind(kind, launch) for kind in self._tracked if kind in GAUGES))
        return tuple(filter(None, (fault_of(finding, self.context.server, launch) for finding in found)))

    def outcome(self, launch: Launch) -> Outcome:
        note = self._of_kind("improved", launch)
        mended = note.worst.evidence["mended"].split() if note else ()
        return Outcome(self._faults(launch), tuple(kind for kind in KINDS if kind in mended))

    def _change_launch(self) -> None:
        """Closes what ends with a launch. A critical finding lasts until the server works again."""
        launch = self.context.server.launch
        if launch.number < self._launch.number:
            self._resume(launch, self._launch)
        else:
            for kind in [kind for kind, tracked in self.open.items() if tracked.verdict.severity != "critical"]:
                if kind not in SPANNING_KINDS:
                    self._close(kind)
        self._launch = launch

    def _resume(self, launch: Launch, reload: Launch) -> None:
        """Hands `launch` the findings of `reload`, which turned out to be the same model, loaded again on demand."""
        for kind, by_launch in self._tracked.items():
            if later := by_launch.pop(reload, None):
                tracked = by_launch.setdefault(launch, later)
                if tracked is not later:
                    tracked.carry_on_with(later)
                    self.open.pop(kind, None)
                    if tracked.is_open:
                        self.open[kind] = tracked

    def _support(self, verdict: Verdict) -> bool:
        server = self.context.server
        kind = verdict.kind
        launch = server.launch if verdict.launch is None else server.launches.numbered(verdict.launch) or server.launch
        is_over = server.launches.log_has_left(launch) and verdict.severity != "critical"
        by_launch = self._tracked.setdefault(kind, {})
        tracked = by_launch.get(launch)
        if tracked is None:
            tracked = TrackedFinding(verdict, ROWS[kind].threshold)
            by_launch[launch] = tracked
        elif is_over and not tracked.is_open and not verdict.revises and verdict.series == tracked.verdict.series:
            return False
        if self.open.get(kind, tracked) is not tracked:
            self._close(kind)
        is_raised = tracked.support(verdict, server.now or 0.0, busy_seconds(server, launch) if verdict.losses else 0.0)
        if tracked.is_open:
            self.open[kind] = tracked
            if is_over:
                self._close(kind)
        if len(by_launch) > MAX_LAUNCHES_A_KIND:
            self._join_oldest(kind)
        return is_raised

    def _support_spanning(self, verdict: Verdict) -> bool:
        server = self.context.server
        kind = verdict.kind
        if kind not in self._spanning:
            self._spanning[kind] = TrackedFinding(verdict, ROWS[kind].threshold)
        tracked = self._spanning[kind]
        is_raised = tracked.support(verdict, server.now or 0.0, seconds_waited_on(server))
        if tracked.is_open:
            self.open[kind] = tracked
        return is_raised

    def _close(self, kind: Kind) -> None:
        self.open.pop(kind).close()

    def close_all(self) -> None:
        self.open.clear()
        for by_launch in self._tracked.values():
            for tracked in by_launch.values():
                tracked.lose_sight()
        for tracked in self._spanning.values():
            tracked.lose_sight()

    def _is_held(self, kind: Kind) -> bool:
        """Whether a finding stays open with no verdict. None does with no clock, or once the server has loaded anew."""
        server = self.context.server
        supported_at = self.open[kind].supported_at
        if server.now is None or not SERVER_ROWS[kind].is_held:
            return False
        return server.now - supported_at < HOLD_S and (server.lifecycle.ready_at or 0.0) <= supported_at

    def _join_oldest(self, kind: Kind) -> None:
        by_launch = self._tracked[kind]
        oldest = next(launch for launch, tracked in by_launch.items() if not tracked.is_open)
        if finding := self._finding(oldest, by_launch.pop(oldest)):
            earlier = self._of_earlier_launches.get(kind)
            self._of_earlier_launches[kind] = joined(earlier, finding) if earlier else finding

    def _finding(self, launch: Launch, tracked: TrackedFinding) -> Finding | None:
        """Returns the finding as its launch's figures now stand, or None where they no longer bear it out."""
        server = self.context.server
        row = SERVER_ROWS[tracked.verdict.kind]
        told = tracked.finding(server.name, about_gpu=False, busy_s=busy_seconds(server, launch))
        finding = row.restate(told, self.context, launch) if row.restate else told
        if finding is None:
            return None
        if finding.cost_s is not None:
            cost_s = within(finding.cost_s, seconds_of(account_of(server, launch, watched=True), row.cost_part))
            finding = finding.costing(cost_s)
        return _finished(finding._replace(launch=launch.number))

    def findings(self) -> Iterator[tuple[Finding, float]]:
        """Yields each with the time of its newest evidence, the latest launch first."""
        server = self.context.server
        for kind, by_launch in self._tracked.items():
            for launch, tracked in reversed(by_launch.items()):
                if finding := self._finding(launch, tracked):
                    yield self._placed(finding), tracked.evidence_at
            if earlier := self._of_earlier_launches.get(kind):
                yield self._placed(earlier._replace(subject=server.name)), 0.0
        for kind, tracked in self._spanning.items():
            told = tracked.finding(server.name, about_gpu=False, busy_s=seconds_waited_on(server))
            restate = SERVER_ROWS[kind].restate
            if finding := restate(told, self.context, server.launch) if restate else told:
                only_launch = server.launch.number if len(server.launches) == 1 else None
                yield _finished(finding._replace(launch=only_launch)), tracked.evidence_at

    def _placed(self, finding: Finding) -> Finding:
        """Leaves a finding with no launch where it covers several, or its own is no longer kept."""
        is_kept = finding.launch is not None and self.context.server.launches.numbered(finding.launch)
        return finding if is_kept and finding.launches == 1 else finding._replace(launch=None)
