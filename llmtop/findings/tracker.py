"""Runs the registry's rules, and gives out what they have found, ranked and with their next steps."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import product

from llmtop.findings.by_subject import GpuFindings, ServerFindings
from llmtop.findings.context import IDLE_S, GpuContext, ServerContext
from llmtop.findings.finding import Finding, Verdict
from llmtop.findings.fixes.improved import with_mended_marked
from llmtop.findings.fixes.outcomes import Outcome
from llmtop.findings.fixes.plan import Plan
from llmtop.findings.fixes.steps import Situation, with_steps
from llmtop.findings.gpu.window import window_of
from llmtop.findings.registry import GPU_ROWS, ROWS, SERVER_ROWS, SPANNING_KINDS
from llmtop.findings.settings import Settings
from llmtop.findings.speed.usual_day import PastLaunch
from llmtop.findings.tracked import HOLD_S as HOLD_S
from llmtop.model.gpu.card import MAX_GAP_S, Gpu
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.model.session import Session

# A finding whose evidence is this much older than another's gives way to it.
_STALE_S = 30.0
# By whether the server has work to judge, and whether its host has been read.
_ROWS_TO_RUN = {
    (has_work, has_host): [row for row in SERVER_ROWS.values() if row.can_run(has_work=has_work, has_host=has_host)]
    for has_work, has_host in product((False, True), repeat=2)
}
_LENDING_ROWS = {kind: row.speed_evidence for kind, row in SERVER_ROWS.items() if row.speed_evidence}

Subject = Server | Gpu


def gpu_verdicts(context: GpuContext) -> list[Verdict]:
    """Runs the rules on one GPU."""
    gpu = context.gpu
    is_read = context.now - gpu.time <= MAX_GAP_S and not gpu.sample.lost
    context.window = window_of(gpu) if is_read else ()
    rows = (row for row in GPU_ROWS.values() if context.window or not row.needs_work)
    return [verdict for row in rows if (verdict := row.rule(context))]


def _is_speed_warning(verdict: Verdict) -> bool:
    return verdict.severity != "info" and ROWS[verdict.kind].is_on_speed


class Tracker:
    def __init__(self, settings: Settings) -> None:
        # How many times a warning or worse has been raised.
        self.raised = 0
        self._settings = settings
        self._servers: dict[Server, ServerFindings] = {}
        self._gpus: dict[Gpu, GpuFindings] = {}

    def mute(self, kinds: Iterable[str]) -> None:
        """Mutes more kinds, on the servers and GPUs that are yet to be judged."""
        self._settings = replace(self._settings, mute=self._settings.mute.union(kinds))

    def findings(self, subjects: Iterable[Subject] | None = None) -> list[Finding]:
        """Returns the gravest first; of equals, those that are current, and then causes before their symptoms."""
        dated: list[tuple[Finding, float]] = []
        owners: dict[str, Subject] = {}
        every_subject: list[Subject] = [*self._servers, *self._gpus]
        for subject in every_subject if subjects is None else subjects:
            if kept := self._servers.get(subject) if isinstance(subject, Server) else self._gpus.get(subject):
                own = list(kept.findings())
                dated += own
                owners |= {finding.subject: subject for finding, _ in own}
        newest = max((time for one, time in dated if one.is_open and one.verdict.severity != "info"), default=0)
        found = [one._replace(is_stale=one.is_open and time < newest - _STALE_S) for one, time in dated]
        plans: dict[Launch, Plan] = {}
        ranked = sorted(found, key=lambda finding: finding.rank)
        planned = with_steps(ranked, lambda finding: self._situation(finding, owners[finding.subject], plans))
        return with_mended_marked(planned)

    def _situation(self, finding: Finding, owner: Subject, plans: dict[Launch, Plan]) -> Situation | None:
        """Returns what a finding's fix is worked out in. All the findings of a launch share one plan, in `plans`."""
        kind = finding.worst.kind
        launch: Launch | None
        if isinstance(owner, Gpu):
            server, launch = self._gpus[owner].user or (None, None)
        else:
            server = owner
            number = server.launch.number if kind in SPANNING_KINDS else finding.launch
            launch = None if number is None else server.launches.numbered(number)
        if server is None or launch is None or launch.is_mixed:
            return None
        kept = self._of_server(server)
        if launch not in plans:
            plans[launch] = kept.plan_for(launch)
        return Situation(plans[launch], kept.context.faults.before(launch).get(kind, ()))

    def outcome(self, server: Server, launch: Launch) -> Outcome:
        """Returns what the history keeps of a launch's faults."""
        return self._of_server(server).outcome(launch)

    def remember(self, server: Server, launch: Launch, past: Sequence[PastLaunch]) -> None:
        """Hands over the stored launches that came before `launch`, newest first."""
        context = self._of_server(server).context
        context.past = past
        context.past_is_for = launch

    def close_on_gpus(self) -> None:
        for kept in self._gpus.values():
            kept.close_all()

    def close_on_servers(self) -> None:
        for kept in self._servers.values():
            kept.close_all()

    def judge_all(self, session: Session, *, is_final: bool = False) -> None:
        """Runs every rule. The GPUs' go first, since they may explain what the servers' find."""
        gpus_of = {server: session.gpus_of(server) for server in session.servers}
        for gpu in session.gpus.values():
            if gpu not in self._gpus:
                self._gpus[gpu] = GpuFindings(gpu, self._settings)
            kept = self._gpus[gpu]
            context = kept.context
            context.now = session.now or 0.0
            context.is_final = is_final
            context.servers = {server: gpus for server, gpus in gpus_of.items() if gpu in gpus}
            context.open_on_servers = {kind for server in context.servers for kind in self._of_server(server).open}
            kept.verdicts = gpu_verdicts(context) if gpu.is_watched and (context.servers or not gpus_of) else []
        for server, gpus in gpus_of.items():
            self.judge_server(server, gpus)
        for kept in self._gpus.values():
            self.raised += kept.update()

    def judge_server(self, server: Server, gpus: Collection[Gpu] = ()) -> None:
        kept = self._of_server(server)
        context = kept.context
        context.gpus = gpus
        context.gpu_causes = []
        context.faults.recall(server, context.past if context.past_is_for is server.launch else ())
        cards = []
        # A plain loop, since this runs after every request of a long log.
        for gpu in gpus:
            if card := self._gpus.get(gpu):
                cards.append(card)
                context.gpu_causes += filter(_is_speed_warning, card.verdicts)
        context.speed_warnings = [verdict.kind for verdict in context.gpu_causes]
        is_at_work = (server.now or 0.0) - (server.active_at or 0.0) <= IDLE_S
        verdicts = []
        # The rules that need work weigh requests against each other, and those of a mixed launch are of several models.
        for row in _ROWS_TO_RUN[is_at_work and not server.launch.is_mixed, server.host.latest is not None]:
            if verdict := row.rule(context):
                verdicts.append(verdict)
                if _is_speed_warning(verdict):
                    context.speed_warnings.append(verdict.kind)
        if is_at_work and (cards or verdicts):
            for card in cards:
                card.verdicts = _with_lent_evidence(card.verdicts, context)
            verdicts = _with_lent_evidence(verdicts, context)
        self.raised += kept.update(verdicts)

    def _of_server(self, server: Server) -> ServerFindings:
        if server not in self._servers:
            self._servers[server] = ServerFindings(server, self._settings)
        return self._servers[server]


def _with_lent_evidence(verdicts: list[Verdict], context: ServerContext) -> list[Verdict]:
    """Adds to the verdicts on speed what other kinds know of it, unless such a kind has its own verdict among them."""
    for kind, evidence_of in _LENDING_ROWS.items():
        if verdicts and all(one.kind != kind for one in verdicts) and (lent := evidence_of(context)):
            verdicts = [
                one._replace(evidence=one.evidence | lent) if ROWS[one.kind].is_on_speed else one for one in verdicts
            ]
    return verdicts
