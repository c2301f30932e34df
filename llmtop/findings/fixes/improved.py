"""The note that a fault is gone: after a change to the launch, or because its client has stopped."""

from collections.abc import Iterator
from typing import NamedTuple

from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Finding, Kind, Verdict
from llmtop.findings.fixes.configuration import Configuration
from llmtop.findings.fixes.gauges import GAUGES, Gain
from llmtop.findings.fixes.outcomes import Precedent
from llmtop.findings.fixes.remedies import REMEDIES
from llmtop.findings.fixes.rereads import CAUSED_BY_CLIENTS, client_has_stopped
from llmtop.findings.server.reloads import timer_was_raised
from llmtop.findings.wording import clipped, finding_with_sentence
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.model.speed.load_rates import GROWTH
from llmtop.units import listed, percent, plural

# It is news for this long, and then clears.
_OPEN_S = 300.0
# Reloads have stopped after this many requests without one, and this many times the usual number between two.
_LEAST_REQUESTS = 4
_TIMES_USUAL_GAP = 3


class _Mended(NamedTuple):
    kind: Kind
    gain: Gain
    # Completes the figures, as in "since --cache-ram 0 → 1024".
    since: str
    changes: tuple[str, ...] = ()
    earlier: str | None = None

    @property
    def figures(self) -> str:
        return f"{self.gain.what}: {self.gain.before} → {self.gain.after}"


def _since_earlier_launch(context: ServerContext, launch: Launch, precedents: list[Precedent]) -> _Mended | None:
    """Holds the launch against the latest one with the fault that lacked its change. A plain restart mends nothing."""
    now = Configuration(launch.setup, context.server.engine)
    for precedent in precedents:
        fault = precedent.fault
        earlier = Configuration(precedent.profile.setup, context.server.engine)
        applied = (change for name in fault.remedies for change in REMEDIES[name].applied_since(earlier, now))
        changes = tuple(dict.fromkeys(applied))
        if not changes and fault.cause not in CAUSED_BY_CLIENTS:
            continue
        gauge = GAUGES.get(fault.kind)
        gain = gauge.gain(precedent, context.server, launch) if gauge else None
        if gain is None or any(one.is_as_bad_as(fault) for one in context.faults.of(launch)):
            return None
        return _Mended(fault.kind, gain, f"since {listed(changes) or precedent.name}", changes, precedent.name)
    return None


def _rereads_that_stopped(context: ServerContext, launch: Launch) -> _Mended | None:
    if not client_has_stopped(launch) or not any(
        fault.kind == "prompt_reprocessing" and not fault.is_note for fault in context.faults.of(launch)
    ):
        return None
    totals = launch.log_totals
    conversations = launch.conversations
    before = totals.missed_seconds / (totals.busy_seconds - conversations.seconds_since_miss)
    in_all = f"Over the whole launch, that makes {percent(totals.missed_seconds / totals.busy_seconds, True)}."
    gain = Gain("Prompts read again", percent(before, estimated=True), percent(0), in_all)
    return _Mended("prompt_reprocessing", gain, f"in the last {plural(conversations.appends_since_miss, 'turn')}")


def _reloads_that_stopped(server: Server, launch: Launch) -> _Mended | None:
    """For a client that changed its options. A timer's reloads stop by themselves while the server is kept busy."""
    loads = server.lifecycle.loads
    tally = loads.reloads.get("option")
    if tally is None or tally.count < 2 or launch is not server.launch:
        return None
    # The request that caused the last reload is not yet a sign.
    before = loads.requests_before_reload + 1
    since = sum(one.log_totals.requests for one in server.launches) - before
    if since < max(_LEAST_REQUESTS, _TIMES_USUAL_GAP * before / tally.count):
        return None
    gain = Gain("Reloads", f"{tally.count:,} in {plural(before, 'request')}", "0")
    return _Mended("model_reloads", gain, f"in the last {since:,}")


def _reloads_after_pauses(server: Server, launch: Launch) -> _Mended | None:
    """Like work is a pause that Ollama's old timer would not have outlasted."""
    loads = server.lifecycle.loads
    tally = loads.reloads.get("keep_alive")
    if tally is None or tally.count < 2 or launch is not server.launch or not timer_was_raised(server, tally):
        return None
    if loads.kept_through_s <= (tally.latest.timer_s or 0.0):
        return None
    change = "raising OLLAMA_KEEP_ALIVE"
    return _Mended("model_reloads", Gain("Reloads after pauses", f"{tally.count:,}", "0"), f"since {change}", (change,))


def _mended(context: ServerContext, launch: Launch) -> Iterator[_Mended]:
    for precedents in context.faults.before(launch).values():
        if mended := _since_earlier_launch(context, launch, precedents):
            yield mended
    server = context.server
    of_reloads = _reloads_that_stopped(server, launch) or _reloads_after_pauses(server, launch)
    yield from filter(None, (_rereads_that_stopped(context, launch), of_reloads))


def _verdict(context: ServerContext, launch: Launch) -> Verdict | None:
    mended = list(_mended(context, launch))
    if not mended:
        return None
    sentences = (f"{one.figures} {one.since}. {one.gain.caveat}".rstrip() for one in mended)
    changes = list(dict.fromkeys(change for one in mended for change in one.changes))
    evidence: Evidence = {
        "mended": " ".join(one.kind for one in mended),
        "changed": "; ".join(changes) or None,
        "earlier": mended[0].earlier or "",
    }
    step = "Keep the change." if changes else "None needed."
    headline = clipped(f"{mended[0].figures} {mended[0].since}.")
    return Verdict("improved", "info", " ".join(sentences), step, evidence, headline=headline, series=0)


class _News:
    """Judges a server's launch no more often than the answer can change, and knows for how long it has been told."""

    def __init__(self) -> None:
        self._launch: Launch | None = None
        self._requests = 0
        self._verdict: Verdict | None = None
        self._told_at = 0.0

    def judge(self, context: ServerContext) -> Verdict | None:
        server = context.server
        launch = server.launch
        now = server.now or 0.0
        if launch is not self._launch:
            self._launch = launch
            self._requests = 0
            self._verdict = None
        if server.is_live or launch.log_totals.requests >= GROWTH * self._requests:
            self._requests = launch.log_totals.requests
            earlier = self._verdict and self._verdict.evidence["mended"]
            self._verdict = _verdict(context, launch)
            if self._verdict and self._verdict.evidence["mended"] != earlier:
                self._told_at = now
        return self._verdict if now - self._told_at <= _OPEN_S else None


def improved(context: ServerContext) -> Verdict | None:
    server = context.server
    launch = server.launch
    if not (context.faults.before(launch) or launch.conversations.last_miss or server.lifecycle.loads.reloads):
        return None
    return context.state(_News).judge(context)


def while_it_holds(finding: Finding, context: ServerContext, launch: Launch) -> Finding | None:
    """Gives the note its launch's final figures, and withdraws it if the fault has come back."""
    verdict = _verdict(context, launch)
    return verdict and finding._replace(verdict=verdict, worst=verdict)


def with_mended_marked(findings: list[Finding]) -> list[Finding]:
    """Says of each finding that a note tells of as gone that it is, so that its step is not followed twice."""
    notes = [one for one in findings if one.worst.kind == "improved"]

    def is_mended(finding: Finding) -> bool:
        return any(
            note.subject == finding.subject
            and finding.worst.kind in note.worst.evidence["mended"].split()
            and (finding.launch or 0) <= (note.launch or 0)
            for note in notes
        )

    return [finding_with_sentence(one, "It has since been mended.") if is_mended(one) else one for one in findings]
