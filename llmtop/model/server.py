"""One server's state: the events of its log and of its routes, merged so that nothing counts twice."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from llmtop.model import notes
from llmtop.model.counters import CounterHistory
from llmtop.model.drafting import Drafting
from llmtop.model.flow import Flow
from llmtop.model.gpu import Gpu
from llmtop.model.ledger import Ledger
from llmtop.model.notes import Note
from llmtop.model.pace import Pace
from llmtop.model.polls import Polls
from llmtop.model.request import Request
from llmtop.model.rig import Rig
from llmtop.model.speed import SpeedHistory
from llmtop.model.totals import LogTotals, Totals, counter_totals
from llmtop.records import Placement, Reply, Status
from llmtop_parsers import events as ev
from llmtop_parsers.engines import LLAMA_CPP

_MAX_NOTES = 2000
_MAX_ERROR_KINDS = 50
_MAX_POWER_LIMITS = 1000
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
    event: ev.Fault | ev.CacheEvent | Request


class Server:
    def __init__(self, name: str, group: str, retention: Retention) -> None:
        self.name, self.group = name, group
        self.engine: str | None = None
        self.is_router = False
        self.now: float | None = None
        self.first_time: float | None = None
        self.phase: ev.Phase | None = None
        self.placement: Placement | None = None
        self.sources: dict[str, Status] = {}
        self.answered = False

        self.rig = Rig()
        self.ledger = Ledger(self._settled, keep_lines=retention.for_screen)
        self.flow = Flow(draw=retention.for_screen)
        self.drafting = Drafting()
        self.speed = SpeedHistory()
        self.counters = CounterHistory()
        self.polls = Polls(self.ledger, self.flow, self.drafting, self.speed)
        self.log_totals = LogTotals()

        self.requests: deque[Request] = deque(maxlen=retention.requests)
        self.notes: deque[Note] = deque(maxlen=_MAX_NOTES)
        self.incidents: deque[Incident] = deque(maxlen=256)
        self.queued_since: float | None = None
        self.errors: Counter[str] = Counter()
        self.cache_actions: Counter[ev.CacheAction] = Counter()
        self.cache_state: ev.CacheState | None = None
        self.unreadable: Counter[str] = Counter()
        self.slot_states: tuple[ev.SlotState, ...] = ()
        self.ready_at: float | None = None
        self.active_at: float | None = None
        # Joules and seconds while it had its GPUs to itself, by power limit.
        self.energy: dict[float | None, tuple[float, float]] = {}
        self.gpus_since: float | None = None
        self.has_slept = False
        # Something happened that a finding may rest on.
        self.changed = False

        self._for_screen = retention.for_screen
        self._time: float | None = None
        self._boot = ""
        self._busy_at_reading = False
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
        return self.counters.latest if fresh else None

    @property
    def running(self) -> int | None:
        if self.now is not None and self.now - self._slots_at <= _STALE_S and not self.has_log:
            return len(self.ledger.running)
        if not self.has_log and (gauges := self.gauges) and gauges.running is not None:
            return round(gauges.running)
        return len(self.ledger.running) if "log" in self.sources else None

    @property
    def queued(self) -> int | None:
        if self.running == 0:
            return 0
        return round(gauges.queued) if (gauges := self.gauges) and gauges.queued is not None else None

    def totals(self) -> Totals:
        if self.counters.total is not None and not self.log_totals.requests:
            return counter_totals(self.counters.total)
        return self.log_totals.totals() if "log" in self.sources else Totals()

    def note(self, topic: notes.Topic, text: str, *, routine: bool = False) -> None:
        self.notes.append(Note(self._time, topic, text, routine))

    def set_time(self, time: float | None) -> None:
        self._time = time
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
        if self.has_log or self._http_state() == "asleep":
            self.flow.watch(time - _LOG_DELAY_S, self.ledger.running.values())

    def set_status(self, status: Status) -> None:
        before = self.sources.get(status.source)
        self.sources[status.source] = status
        if status.source == "log" and status.state in ("saved", "ended"):
            self.ledger.flush()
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
                self._drop_running()
        elif status.source == "slots" and status.state == "resting":
            self.polls.lose_slots()
            if not self.has_log and self._http_state() != "asleep" and self.gauges is None:
                self.flow.lose_sight()

    def _http_state(self) -> str | None:
        return self.sources["http"].state if "http" in self.sources else None

    def _lose_routes(self) -> None:
        self.polls.lose_sight()
        self.slot_states, self.queued_since = (), None
        self._counters_at = self._slots_at = float("-inf")
        if not self.has_log:
            self.flow.lose_sight()

    def _drop_running(self) -> None:
        """If the server lives on and its log says so, these come back with their timings."""
        self.ledger.flush()
        for request in list(self.ledger.running.values()):
            if not request.in_log or self.answered:
                self.ledger.settle(request, self._time, for_good=False)

    def read_log(self, time: float | None, event: ev.Event, text: str) -> None:
        self.set_time(time)
        if self.engine is None and not isinstance(event, ev.Unreadable):
            self.engine = LLAMA_CPP
        if handle := _LOG_HANDLERS.get(type(event)):
            handle(self, event, text)
        elif not self._read_shared(event):
            self._read_request(event, text)  # type: ignore[arg-type]
        if time is not None and self._for_screen:
            self.flow.watch(time, self.ledger.running.values())

    def read_reply(self, reply: Reply, events: list[ev.Event]) -> None:
        self.set_time(reply.time)
        self.engine, self.answered = reply.engine, True
        for event in events:
            if isinstance(event, ev.Counters):
                self._read_counters(reply, event)
            elif isinstance(event, ev.Slots):
                self.slot_states, self._slots_at = event.slots, reply.time
                asked = reply.time - reply.took
                self.polls.read_slots(reply.time, asked, event, self.drafting_facts, has_log=self.has_log)
            else:
                self._read_shared(event)

    def read_child(self, time: float, child: ev.Child) -> None:
        """What a router says of this model. A log says the same, sooner."""
        self.set_time(time)
        self.engine = self.engine or LLAMA_CPP
        phase = _CHILD_PHASES.get(child.state, "stopping")
        if not self.has_log and phase != self.phase:
            self._lifecycle(ev.Lifecycle(phase), "")
        self.rig.learn(ev.Facts(draft_length=child.draft_length))

    def read_gpus(self, gpus: list[Gpu], seconds: float) -> None:
        """`seconds` is how long this reading stands for, or 0 where the energy is not this server's alone."""
        limits = [gpu.sample.limit_w for gpu in gpus if gpu.sample.limit_w]
        limit = self.ledger.power_limit_w = round(sum(limits)) if len(limits) == len(gpus) else None
        draws = [gpu.mean_power_w for gpu in gpus if gpu.mean_power_w is not None]
        self.gpus_since = self.gpus_since or gpus[0].time
        was_busy, self._busy_at_reading = self._busy_at_reading, bool(self.running)
        known = limit in self.energy or len(self.energy) < _MAX_POWER_LIMITS
        if was_busy and self._busy_at_reading and len(draws) == len(gpus) and seconds and known:
            joules, counted = self.energy.get(limit, (0.0, 0.0))
            self.energy[limit] = joules + sum(draws) * seconds, counted + seconds

    def _read_shared(self, event: ev.Event) -> bool:
        if isinstance(event, ev.Facts):
            self.rig.learn(event)
        elif isinstance(event, ev.Offload):
            self.rig.add_offload(event)
            self.changed = True
        elif isinstance(event, ev.Properties):
            self.is_router = event.router
        else:
            return False
        return True

    def _read_counters(self, reply: Reply, counters: ev.Counters) -> None:
        if self.counters.fell(counters) or (self._boot and reply.boot and reply.boot != self._boot):
            self.counters.restart()
            self.polls.lose_sight()
            if not self.has_log:
                self._restart()
        self._boot, self._counters_at = reply.boot, reply.time
        change = self.counters.read(counters)
        self.polls.read_counters(reply.time, change, counters.passes, has_log=self.has_log)
        if counters.running:
            self.active_at = reply.time
        if not counters.queued or self.queued_since is None:
            self.queued_since = reply.time if counters.queued else None

    def _read_request(self, event: ev.RequestEvent, text: str) -> None:
        request, time = self.ledger.apply(self._time, event, text), self._time
        if request is None:
            return
        if isinstance(event, ev.DecodeProgress):
            self.flow.log_progress(request, time, event)
        elif isinstance(event, ev.PrefillProgress) and not request.seen_tokens:
            request.seen_at = time
        elif isinstance(event, ev.PromptSize) and event.slot_context != self.facts.slot_context:
            self.rig.learn(ev.Facts(slot_context=event.slot_context))

    def _settled(self, request: Request) -> None:
        pace = Pace.of(request) if request.status == "completed" else None
        self.requests.append(request)
        self.flow.finish(request, pace)
        self.speed.add_request(request, pace, self.ledger.running.values())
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
            self._incident(request)
        if note := notes.note_on(request):
            self.notes.append(note)

    def _incident(self, event: ev.Fault | ev.CacheEvent | Request) -> None:
        self.incidents.append(Incident(self.now or 0.0, event))
        self.changed = True

    def _restart(self) -> None:
        self.ledger.abandon(self._time)
        self.speed.restart()
        self.drafting.restart()
        self.flow.recent.clear()
        self.rig, self.cache_state, self.phase = Rig(), None, "restarted"
        self.note("server", notes.PHASE_WORDS["restarted"])

    def _lifecycle(self, event: ev.Lifecycle, text: str) -> None:
        phase, before = event.phase, self.phase
        if phase == "restarted":
            if before != "restarted":
                self._restart()
            return
        has_run = before or self.log_totals.requests or any(r.in_log for r in self.ledger.running.values())
        if phase == "loading" and before not in ("loading", "waking", "restarted") and has_run:
            self._restart()
        if phase == "loading" and before != "loading":
            self.rig.reload()
        if event.model and (self.facts.model is None or before != "loading"):
            self.rig.learn(ev.Facts(model=event.model))
        self.has_slept |= phase == "sleeping"
        if phase == "stopping":
            self.ledger.abandon(self._time)
        if phase == "ready":
            self.ready_at, self.changed = self.now or 0.0, True
        if phase != before:
            self.phase = phase
            self.note("server", notes.PHASE_WORDS[phase], routine=phase in ("loading", "ready"))

    def _idle(self, event: ev.Idle, text: str) -> None:
        self.ledger.flush()
        for request in [request for request in self.ledger.running.values() if request.in_log]:
            self.ledger.settle(request, self._time, for_good=False)

    def _fault(self, event: ev.Fault, text: str) -> None:
        self.note("error", f"{event.cause}: {event.detail}" if event.detail else event.cause)
        self._incident(event)
        if event.cause in ("failed assertion", "GPU error"):
            self.ledger.abandon(self._time)

    def _child_stopped(self, event: ev.ChildStopped, text: str) -> None:
        self._lifecycle(ev.Lifecycle("stopping"), text)
        if event.status:
            self.note("error", f"exited with status {event.status}")

    def _cache_event(self, event: ev.CacheEvent, text: str) -> None:
        self.cache_actions[event.action] += 1
        if event.task >= 0:
            self.ledger.apply(self._time, event, text)
        routine = event.action in notes.ROUTINE_CACHE_ACTIONS
        if event.action in notes.CACHE_WORDS and self._for_screen:
            words = notes.label(event.slot, event.task) + notes.CACHE_WORDS[event.action]
            self.note("cache", words, routine=routine)
        if event.action in ("kv_full", "purge", "shift"):
            self._incident(event)

    def _failed(self, event: ev.Failed, text: str) -> None:
        if event.slot_context:
            self.rig.learn(ev.Facts(slot_context=event.slot_context))
        self.ledger.fail(self._time, event, text)

    def _buffer(self, event: ev.Buffer, text: str) -> None:
        if self.phase != "ready":
            self.rig.add_buffer(event)

    def _cache_state(self, event: ev.CacheState, text: str) -> None:
        self.cache_state = event


_LOG_HANDLERS: dict[type, Callable[[Server, Any, str], None]] = {
    ev.SlotChosen: lambda server, event, text: server.ledger.choose(event, text),
    ev.Cancelled: lambda server, event, text: server.ledger.cancel(server.now, event, text),
    ev.DrafterTotals: lambda server, event, _: server.drafting.add_totals(event, server.facts),
    ev.Unreadable: lambda server, event, _: server.unreadable.update([event.why]),
    ev.ChildStarted: lambda server, _, text: server._lifecycle(ev.Lifecycle("loading"), text),
    ev.ChildStopped: Server._child_stopped,
    ev.Lifecycle: Server._lifecycle,
    ev.Idle: Server._idle,
    ev.Fault: Server._fault,
    ev.Failed: Server._failed,
    ev.CacheEvent: Server._cache_event,
    ev.CacheState: Server._cache_state,
    ev.Buffer: Server._buffer,
}
