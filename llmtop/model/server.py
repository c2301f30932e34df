"""One server's state: the events of its log and of its routes, merged so that nothing counts twice."""

from collections import Counter, deque
from dataclasses import dataclass, replace
from typing import NamedTuple

from llmtop.model import notes
from llmtop.model.baselines.speed import SpeedHistory
from llmtop.model.drafting import Drafting
from llmtop.model.energy import Energy, power_limit
from llmtop.model.flow import Flow
from llmtop.model.gpu import Gpu
from llmtop.model.ledger import Ledger
from llmtop.model.loaded_model import LoadedModel
from llmtop.model.notes import Note
from llmtop.model.readers.counters import CounterHistory
from llmtop.model.readers.interval_log import IntervalLog
from llmtop.model.readers.slot_polls import SlotPolls
from llmtop.model.readers.step_counters import StepCounters
from llmtop.model.request import Request
from llmtop.model.stretches import Stretches
from llmtop.model.totals import LogTotals, Totals, counter_totals
from llmtop.records import Placement, Reply, Status
from llmtop.units import plural
from llmtop_parsers import events as ev
from llmtop_parsers.engines import ENGINES

_MAX_NOTES = 2000
_MAX_ERROR_KINDS = 50
# A line takes up to this long to get from the server to us.
_LOG_DELAY_S = 0.5
# A gauge that has not been read for this long is unknown.
_STALE_S = 10.0
_LOST_STATES = ("down", "loading", "unauthorized", "garbled")
_CHILD_PHASES: dict[str, ev.Phase] = {"loading": "loading", "loaded": "ready", "sleeping": "sleeping"}


@dataclass(frozen=True, slots=True)
class Retention:
    """How much is kept. Totals always cover everything."""

    requests: int | None = 5000
    # The timeline, and each request's log lines.
    for_screen: bool = True


class Incident(NamedTuple):
    time: float
    event: ev.Fault | ev.CacheEvent | ev.Preempted | Request


class Server:
    def __init__(self, name: str, group: str, retention: Retention) -> None:
        self.name, self.group = name, group
        self.engine: ev.EngineName | None = None
        self.per_request = True
        self.is_router = False
        # The time of the event in hand, and the latest time known.
        self.time: float | None = None
        self.now: float | None = None
        self.first_time: float | None = None
        self.phase: ev.Phase | None = None
        self.placement: Placement | None = None
        self.sources: dict[str, Status] = {}
        self.answered = False

        self.rig = LoadedModel()
        self.ledger = Ledger(self._settled, keep_lines=retention.for_screen)
        self.flow = Flow(draw=retention.for_screen)
        self.drafting = Drafting()
        self.speed = SpeedHistory()
        self.counters = CounterHistory()
        self.stretches = Stretches(self.ledger)
        parts = self.flow, self.drafting, self.speed, self.stretches
        self.polls, self.streaming, self.summaries = (
            SlotPolls(self.ledger, *parts),
            StepCounters(*parts),
            IntervalLog(*parts),
        )
        self.log_totals = LogTotals()

        self.requests: deque[Request] = deque(maxlen=retention.requests)
        self.notes: deque[Note] = deque(maxlen=_MAX_NOTES)
        self.incidents: deque[Incident] = deque(maxlen=256)
        self.queued_since: float | None = None
        self.errors: Counter[str] = Counter()
        self.cache_actions: Counter[ev.CacheAction] = Counter()
        self.cache_state: ev.CacheState | None = None
        self.unreadable: Counter[str] = Counter()
        self.ready_at: float | None = None
        self.active_at: float | None = None
        self.energy = Energy()
        self.residents: tuple[ev.Resident, ...] | None = None
        self.latest_first_token_s: float | None = None
        self.has_slept = False
        # Something happened that a finding may rest on.
        self.changed = False

        self._boot = ""
        self._counters_at = self._slots_at = float("-inf")

    @property
    def facts(self) -> ev.Facts:
        return self.rig.facts

    @property
    def drafting_facts(self) -> ev.Facts:
        """The facts, filled in from the command line and the drafters' own lines."""
        facts, from_command = self.facts, self.placement and self.placement.draft_length
        return facts._replace(
            draft_length=facts.draft_length or from_command or None, drafter=self.drafting.names or facts.drafter
        )

    @property
    def draft_length(self) -> int | None:
        return self.drafting_facts.draft_length or self.drafting.full_length(self.drafting_facts)

    @property
    def has_log(self) -> bool:
        return "log" in self.sources and self.sources["log"].state == "ok"

    @property
    def gauges(self) -> ev.Counters | None:
        fresh = self.now is not None and self.now - self._counters_at <= _STALE_S
        return self.counters.latest if fresh else None if self.per_request else self.summaries.gauges(self.now or 0.0)

    @property
    def is_streaming(self) -> bool:
        """Its counters tell of every step, so its log's summaries would count again."""
        return self.streaming.read_at is not None and (self.now or 0.0) - self.streaming.read_at <= _STALE_S

    @property
    def cache_hit_rate(self) -> float | None:
        counted = self.totals().cache_hit_rate
        return self.summaries.cache_hit_rate if counted is None else counted

    @property
    def running(self) -> int | None:
        if self.now is not None and self.now - self._slots_at <= _STALE_S and not self.has_log:
            return len(self.ledger.running)
        if not (self.has_log and self.per_request) and (gauges := self.gauges) and gauges.running is not None:
            return round(gauges.running)
        return len(self.ledger.running) if "log" in self.sources and self.per_request else None

    @property
    def queued(self) -> int | None:
        if self.running == 0 and self.per_request:
            return 0
        return round(gauges.queued) if (gauges := self.gauges) and gauges.queued is not None else None

    def totals(self) -> Totals:
        if self.counters.total is not None and not self.log_totals.requests:
            return counter_totals(self.counters.total)
        if "log" not in self.sources:
            return Totals()
        return self.log_totals.totals() if self.per_request else replace(self.summaries.totals)

    def note(self, topic: notes.Topic, text: str, *, routine: bool = False) -> None:
        self.notes.append(Note(self.time, topic, text, routine))

    def set_time(self, time: float | None) -> None:
        self.time = time
        if time is not None and (self.now is None or time > self.now):
            self.now = time
            if self.first_time is None:
                self.first_time = time

    def count_from_here(self) -> None:
        """A server that is not up yet has no earlier work."""
        self.counters.total = None
        self.drafting.forget_positions()
        self.counters.skip_earlier_work = self.drafting.skip_earlier_work = self._http_state() not in (
            "down",
            "loading",
        )

    @property
    def is_live(self) -> bool:
        """A saved log, or one whose past is still being read, keeps its own time."""
        state = self.sources["log"].state if "log" in self.sources else None
        return state != "loading" and (state != "saved" or "http" in self.sources)

    def tick(self, time: float) -> None:
        if not self.is_live:
            return
        self.set_time(time)
        self.ledger.expire(time)
        if self.ledger.running:
            self.active_at = time
        self.summaries.flush()
        if (self.has_log or self._http_state() == "asleep") and not self.is_streaming:
            lag = _LOG_DELAY_S if self.per_request else self.summaries.lag
            self.flow.watch(time - lag, self.ledger.running.values())

    def flush(self) -> None:
        """No more lines will come for now."""
        self.ledger.flush()
        self.summaries.flush()

    def set_status(self, status: Status) -> None:
        before = self.sources.get(status.source)
        self.sources[status.source] = status
        if status.source == "log" and status.state in ("saved", "ended"):
            self.flush()
        if status.source == "log" and (
            status.state == "saved" or not before or "loading" in (status.state, before.state)
        ):
            return
        self.set_time(status.time)
        if before and before.state != status.state and {before.state, status.state} & {*_LOST_STATES, "slow"}:
            text = f"{status.source}: {status.state}" + (f" ({status.detail})" if status.detail else "")
            self.note("source", text, routine=True)
        if status.source == "http" and status.state in _LOST_STATES:
            self._lose_routes()
            if status.state == "down" or not self.has_log:
                self._drop_running(surely_gone=self.answered)
        elif status.source == "slots" and status.state == "resting":
            self.polls.lose_slots()
            if not self.has_log and self._http_state() != "asleep" and self.gauges is None:
                self.flow.lose_sight()

    def place(self, placement: Placement) -> None:
        if self.placement and self.placement.pids and not placement.pids:
            # Its process is gone, which a log cannot say.
            self.set_time(placement.time)
            self._drop_running(surely_gone=True)
        self.placement = placement

    def _http_state(self) -> str | None:
        return self.sources["http"].state if "http" in self.sources else None

    def _lose_routes(self) -> None:
        self.polls.lose_sight()
        self.streaming.lose_sight()
        self.queued_since = None
        self._counters_at = self._slots_at = float("-inf")
        if not self.has_log:
            self.flow.lose_sight()

    def _drop_running(self, *, surely_gone: bool) -> None:
        """If the server lives on and its log says so, these come back with their timings."""
        self.ledger.flush()
        for request in list(self.ledger.running.values()):
            if surely_gone or not request.in_log:
                self.ledger.settle(request, self.time, for_good=False)

    def read_reply(self, reply: Reply, events: list[ev.Event]) -> None:
        self.set_time(reply.time)
        self._set_engine(reply.engine)
        self.answered = True
        for event in events:
            if isinstance(event, ev.Counters):
                self._read_counters(reply, event)
            elif isinstance(event, ev.Slots):
                self._slots_at = reply.time
                asked = reply.time - reply.took
                self.polls.read_slots(reply.time, asked, event, self.drafting_facts, has_log=self.has_log)
            else:
                self.learn(event)

    def read_child(self, time: float, child: ev.Child) -> None:
        """What a router says of this model. A log says the same, sooner."""
        self.set_time(time)
        self.learn(ev.Facts(child.engine, draft_length=child.draft_length))
        phase = _CHILD_PHASES.get(child.state, "stopping")
        if not self.has_log and phase != self.phase:
            self.enter(phase)

    def read_gpus(self, gpus: list[Gpu], seconds: float) -> None:
        self.ledger.power_limit_w = power_limit(gpus)
        self.energy.read(gpus, seconds, busy=bool(self.running))

    def learn(self, event: ev.Event) -> None:
        """What a log and a route may both say."""
        if isinstance(event, ev.Facts):
            # A route knows better: Ollama's log, for one, may show only the llama-server inside it.
            if event.engine and not self.answered:
                self._set_engine(event.engine)
            self.rig.learn(event)
            self.speed.step_rates.weights_bytes = self.facts.weights_bytes
        elif isinstance(event, ev.Offload):
            self.rig.add_offload(event)
            self.changed = True
        elif isinstance(event, ev.Properties):
            self.is_router = event.router
        elif isinstance(event, ev.Residents):
            for text in notes.on_residents(self.residents, event.models):
                self.note("server", text)
            self.residents, self.changed = event.models, True
        if self.residents is not None:
            self.rig.learn_residents(self.residents)

    def _set_engine(self, engine: ev.EngineName) -> None:
        self.engine, self.per_request = engine, ENGINES[engine].per_request

    def _read_counters(self, reply: Reply, counters: ev.Counters) -> None:
        if self.counters.fell(counters) or (self._boot and reply.boot and reply.boot != self._boot):
            self.counters.restart()
            self.polls.lose_sight()
            self.streaming.lose_sight()
            if not (self.has_log and self.per_request):
                self._restart()
        is_first, self._boot, self._counters_at = self.counters.latest is None, reply.boot, reply.time
        change = self.counters.read(counters)
        self.drafting.add_positions("metrics", change.drafts or 0.0, change.accepted_by_position)
        if change.drafts and change.drafted and not (self.has_log and self.per_request):
            self.drafting.measure(change.drafts, change.drafted)
        if self.per_request:
            self.polls.read_counters(reply.time, change, counters.passes, has_log=self.has_log)
        else:
            self.streaming.read(reply.time, change)
        if change.preemptions and not is_first:
            self.add_preemptions(round(change.preemptions))
        if change.first_token and change.first_token.counts[-1] > 0:
            self.latest_first_token_s = change.first_token.total / change.first_token.counts[-1]
        self.read_load()

    def read_load(self) -> None:
        """The gauges have changed."""
        gauges = self.gauges or ev.Counters()
        if gauges.running or (self.flow.recent.latest and self.flow.recent.latest.end == self.time):
            self.active_at = self.now or 0.0
        if not gauges.queued or self.queued_since is None:
            self.queued_since = self.time if gauges.queued else None
        self.changed |= not self.per_request

    def add_preemptions(self, requests: int) -> None:
        self.note("cache", f"preempted {plural(requests, 'request')} for lack of room in the KV cache")
        self.add_incident(ev.Preempted(requests))

    def _settled(self, request: Request) -> None:
        self.requests.append(request)
        self.flow.finish(request)
        self.speed.add_request(request, self.ledger.running.values())
        self.drafting.add_request(request)
        self.active_at, self.changed = self.now, True
        if not request.in_log:
            return
        self.log_totals.add(request)
        if self.phase in (None, "loading", "waking"):
            self.phase = "ready"
        if request.error is not None:
            known = request.error in self.errors or len(self.errors) < _MAX_ERROR_KINDS
            self.errors[request.error if known else "other"] += 1
        if request.error is not None or request.overflowed:
            self.add_incident(request)
        if note := notes.note_on(request):
            self.notes.append(note)

    def add_incident(self, event: ev.Fault | ev.CacheEvent | ev.Preempted | Request) -> None:
        self.incidents.append(Incident(self.now or 0.0, event))
        self.changed = True

    def _restart(self) -> None:
        self.ledger.abandon(self.time)
        self.speed.restart()
        self.drafting.restart()
        self.summaries.restart()
        self.flow.recent.clear()
        self.rig, self.cache_state, self.phase = LoadedModel(), None, "restarted"
        self.note("server", notes.PHASE_WORDS["restarted"])

    def enter(self, phase: ev.Phase, model: str | None = None) -> None:
        before = self.phase
        if phase == "restarted":
            if before != "restarted":
                self._restart()
            return
        has_run = before or self.log_totals.requests or any(r.in_log for r in self.ledger.running.values())
        if phase == "loading" and before not in ("loading", "waking", "restarted") and has_run:
            self._restart()
        if phase == "loading" and before != "loading":
            self.rig.reload()
        if model and (self.facts.model is None or before != "loading"):
            self.learn(ev.Facts(model=model))
        self.has_slept |= phase == "sleeping"
        if phase == "stopping":
            self.ledger.abandon(self.time)
        if phase == "ready":
            self.ready_at, self.changed = self.now or 0.0, True
        if phase != before:
            self.phase = phase
            self.note("server", notes.PHASE_WORDS[phase], routine=phase in ("loading", "ready"))
