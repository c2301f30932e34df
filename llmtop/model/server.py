"""One server: its sources, its launches, and what has happened on it."""

from collections import Counter, deque
from dataclasses import dataclass
from functools import partial

from llmtop.model import notes
from llmtop.model.access_lines import settle_failures
from llmtop.model.gpu.card import Gpu
from llmtop.model.gpu.energy import power_limit
from llmtop.model.gpu.found import FoundGpus
from llmtop.model.hangs.standstill import Standstill
from llmtop.model.host.timeline import HostTimeline
from llmtop.model.host.usage import HostUsage
from llmtop.model.incidents import Incident as Incident
from llmtop.model.incidents import IncidentEvent, Incidents, When
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.sequence import Launches
from llmtop.model.launches.server_lifecycle import ServerLifecycle
from llmtop.model.notes import Note
from llmtop.model.queue.buildup import QueueWatch
from llmtop.model.queue.meter import PolledQueue
from llmtop.model.queue.overlap import Overlap
from llmtop.model.readers.ownership import Ownership
from llmtop.model.requests.ledger import Ledger
from llmtop.model.requests.request import Request
from llmtop.model.requests.totals import LogTotals, Totals
from llmtop.model.requests.workload import Workload
from llmtop.model.settled_requests import add_settled, take_back
from llmtop.model.speed.token_timeline import TokenTimeline
from llmtop.model.wall_clock import Moment, WallClock
from llmtop.records import LINES_ARE_GONE, OVERWRITTEN, Placement, Reply, Status
from llmtop.units import plural
from llmtop_compat import keep_old_names
from llmtop_parsers import events as ev
from llmtop_parsers.engines import ENGINES

_MAX_NOTES = 2000
_TYPICAL_REQUESTS = 20
_LOST_STATES = ("down", "loading", "unauthorized", "garbled")
# The counters can show a request's end this much sooner than the log does.
_LOG_DELAY_S = 2.0


@dataclass(frozen=True, slots=True)
class Retention:
    """How much of a server's past is kept. Totals always cover everything."""

    requests: int | None = 5000
    # The timeline, and each request's log lines.
    for_screen: bool = True


class Server:
    """Takes one server's events, replies and statuses, and hands each to the launch that it belongs to."""

    def __init__(self, name: str, group: str, retention: Retention) -> None:
        self.name = name
        self.group = group
        self.engine: ev.EngineName | None = None
        self.is_router = False
        self.placement: Placement | None = None
        self.sources: dict[str, Status] = {}
        self.answered = False
        # The time of the event in hand, and the latest time known.
        self.time: float | None = None
        self.now: float | None = None
        self.first_time: float | None = None
        self.clock = WallClock()

        self.ownership = Ownership(self.sources)
        self.ledger = Ledger(
            partial(add_settled, self), keep_lines=retention.for_screen, on_taken_back=partial(take_back, self)
        )
        self.timeline = TokenTimeline(draw=retention.for_screen)
        # It stays empty unless the timeline draws.
        self.workload = Workload()
        self.host = HostTimeline(draw=retention.for_screen)
        self.launches = Launches(self._new_launch)
        self.lifecycle = ServerLifecycle(
            self.launches, self.ledger, self.timeline, self.sources, self.ownership, self._note_phase
        )

        # These cover all launches.
        self.log_totals = LogTotals()
        self.requests: deque[Request] = deque(maxlen=retention.requests)
        self.notes: deque[Note] = deque(maxlen=_MAX_NOTES)
        self.incidents = Incidents()
        self.errors: Counter[str] = Counter()
        self.cache_actions: Counter[ev.CacheAction] = Counter()
        self.unreadable: Counter[str] = Counter()

        self.queue = QueueWatch()
        self.queued_since: float | None = None
        self.active_at: float | None = None
        # When the log last told of a reply's progress. Older builds never do.
        self.decode_logged_at: float | None = None
        self.standstill: Standstill | None = None
        self.residents: tuple[ev.Resident, ...] | None = None
        self.found_gpus = FoundGpus()
        self.runner_figures: ev.RunnerFigures | None = None
        self.failure_reason: str | None = None
        self.overlap = Overlap()
        self.latest_first_token_s: float | None = None
        self.latest_queue_wait_s: float | None = None
        # Something happened that a finding may rest on.
        self.changed = False
        self._log_short_since: float | None = None

    def _new_launch(self, number: int) -> Launch:
        return Launch(number, self.ledger, self.timeline, self.ownership, self.clock)

    @property
    def launch(self) -> Launch:
        return self.launches.current

    @property
    def facts(self) -> ev.Facts:
        return self.launches.current.loaded.facts

    @property
    def phase(self) -> ev.Phase | None:
        return self.lifecycle.phase

    @property
    def lists_requests(self) -> bool:
        """Whether its engine tells of single requests."""
        return self.ownership.lists_requests

    @property
    def has_log(self) -> bool:
        return self.ownership.log_is_followed

    @property
    def is_live(self) -> bool:
        """Whether it runs on our clock. A saved log, or one whose past is still being read, keeps its own time."""
        state = self._state("log")
        return state != "loading" and (state != "saved" or "http" in self.sources)

    @property
    def gauges(self) -> ev.Counters | None:
        for reader in self.ownership.of_present(self.launches.current.readers):
            if gauges := reader.gauges(self.now or 0.0):
                return gauges
        return None

    @property
    def running(self) -> int | None:
        if self.ownership.gaps.running and self.residents != ():
            return None
        for reader in self.ownership.of_present(self.launches.current.readers):
            if (running := reader.running(self.now or 0.0)) is not None:
                return running
        return None

    @property
    def queued(self) -> int | None:
        if self.running == 0 and self.lists_requests:
            return 0
        gauges = self.gauges
        return None if gauges is None or gauges.queued is None else round(gauges.queued)

    @property
    def cache_hit_rate(self) -> float | None:
        counted = self.totals().cache_hit_rate
        return self.launch.cache_hit_rate if counted is None else counted

    @property
    def busy_seconds(self) -> float:
        """Returns the time spent on requests so far, summed over them."""
        ended = self.log_totals.busy_seconds or sum(launch.intervals.stream_seconds for launch in self.launches)
        return ended + self.ledger.running_seconds(self.now or 0.0)

    def totals(self, *, watched: bool = False) -> Totals:
        return self.launches.totals(watched=watched)

    def moment(self, launch: int, time: float | None) -> Moment | None:
        """Returns the date and time of day at `time`, in the launch of this number."""
        found = self.launches.numbered(launch)
        return found.moment(time) if found else None

    def _state(self, source: str) -> str | None:
        return self.sources[source].state if source in self.sources else None

    def note(self, topic: notes.Topic, text: str, *, routine: bool = False) -> None:
        self.notes.append(Note(self.time, topic, text, routine))

    def _note_phase(self, phase: ev.Phase) -> None:
        self.note("server", notes.PHASE_WORDS[phase], routine=phase in ("loading", "ready"))
        self.changed = True

    def add_incident(self, event: IncidentEvent) -> None:
        # The counters tell of preemptions too, and they do not lag as a log may.
        launch = self.launch if isinstance(event, ev.Preempted) else self.launches.of_log
        self.incidents.add(event, self.when(launch))
        self.changed = True

    def when(self, launch: Launch) -> When:
        return When(self.now or 0.0, self.busy_seconds, launch.number)

    def end_quiet_incidents(self) -> None:
        if self.incidents.series:
            self.incidents.end_quiet_series(self.when(self.launch), has_clock=self.now is not None)

    def add_preemptions(self, requests: int) -> None:
        self.note("cache", f"preempted {plural(requests, 'request')} for lack of room in the KV cache")
        self.add_incident(ev.Preempted(requests))

    def set_time(self, time: float | None) -> None:
        self.time = time
        if time is not None and (self.now is None or time > self.now):
            self.now = time
            if self.first_time is None:
                self.first_time = time

    def count_from_here(self) -> None:
        is_up = self._state("http") not in ("down", "loading")
        self.launches.forget_past()
        self.ledger.move_to_launch(self.launch.number)
        self.launch.routes.history.count_from_here(is_up=is_up)
        self.launch.may_have_unread_work = False
        self.launch.polled_queue = PolledQueue()
        self.launch.host = HostUsage()
        self.launch.drafting.forget_positions()
        self.launch.drafting.skip_earlier_work = is_up

    def tick(self, time: float) -> None:
        if not self.is_live:
            return
        self.set_time(time)
        if self.clock.live_since is None:
            self.clock.live_since = time
        self.ledger.expire(time)
        if self.ledger.running:
            self.active_at = time
        if self.timeline.draws:
            self.workload.follow(time, self.ledger.running.values())
        readers = self.launches.of_log.readers
        readers.interval_log.flush()
        settle_failures(self, time)
        self._check_log(time)
        log_draws = not (self.ownership.counters_own_timeline or self.ownership.gaps.tokens)
        if (self.has_log or self._state("http") == "asleep") and log_draws:
            self.timeline.watch(time - self.ownership.log_reader(readers).lag, self.ledger.running.values())

    def _check_log(self, time: float) -> None:
        launch = self.launch
        if not launch.tokens_missing_from_log():
            self._log_short_since = None
        elif self._log_short_since is None:
            self._log_short_since = time
        launch.log_falls_short = self._log_short_since is not None and time - self._log_short_since >= _LOG_DELAY_S

    def flush(self) -> None:
        """Settles what waits for a further line, since none will come for now."""
        self.ownership.log_reader(self.launches.of_log.readers).flush()
        settle_failures(self)
        self._check_log(self.now or 0.0)

    def set_status(self, status: Status) -> None:
        before = self.sources.get(status.source)
        self.sources[status.source] = status
        if status.source == "log" and status.state in ("saved", "ended"):
            self.flush()
        elif status.source == "log" and status.state == "disabled":
            self._drop_log(status.time)
        elif status.source == "log" and status.detail == OVERWRITTEN:
            self.lifecycle.log_was_overwritten(status.time, list(self.requests)[-_TYPICAL_REQUESTS:])
        elif status.source == "log" and status.detail == LINES_ARE_GONE:
            self.launches.of_log.unwatched.log_has_hole = True
        if status.source == "log" and (
            status.state == "saved" or not before or "loading" in (status.state, before.state)
        ):
            return
        self.set_time(status.time)
        if before and before.state != status.state and {before.state, status.state} & {*_LOST_STATES, "slow"}:
            text = f"{status.source}: {status.state}" + (f" ({status.detail})" if status.detail else "")
            self.note("source", text, routine=True)
        if status.source == "http" and status.state in (*_LOST_STATES, "absent"):
            self.lose_routes(status)
        elif status.source == "slots" and status.state == "resting":
            self.launch.readers.slot_polls.lose_slots()
            if not self.has_log and self._state("http") != "asleep" and self.gauges is None:
                self.timeline.lose_sight()

    def _drop_log(self, time: float) -> None:
        self.flush()
        self.launches.drop_log()
        self.launch.cache_state = None
        for request in list(self.ledger.running.values()):
            # /slots takes it up again, if it is this server's.
            request.in_log = False
            self.ledger.settle(request, time, for_good=False)

    def lose_routes(self, status: Status) -> None:
        self.lifecycle.routes_lost(status, was_busy=bool(self.running))
        self.launch.routes.lose_sight()
        self.launch.polled_queue.lose_sight()
        self.workload.lose_sight()
        self.ownership.counters_answer = False
        self.queued_since = None
        if not self.has_log:
            self.timeline.lose_sight()
        if status.state == "down" or not self.has_log:
            self.ledger.drop_running(self.time, logged_too=self.answered)

    def place(self, placement: Placement, *, is_own: bool = True) -> None:
        """Takes where the server runs. Without `is_own`, the process is that of the router in front of it."""
        if self.placement and self.placement.pids and not placement.pids:
            # Its process is gone, which a log cannot say.
            self.set_time(placement.time)
            self.ledger.drop_running(self.time, logged_too=True)
        if placement.pids and is_own:
            self.lifecycle.see_process(placement)
        self.placement = placement

    def read_reply(self, reply: Reply, events: list[ev.Event]) -> None:
        self.set_time(reply.time)
        self._set_engine(reply.engine)
        self.answered = True
        self.lifecycle.see_reply(reply, events)
        for event in events:
            if isinstance(event, ev.Counters):
                if not self.launch.routes.history.is_last_launchs(event):
                    self._read_counters(reply.time, reply.took, event)
            elif isinstance(event, ev.Slots):
                launch = self.launch
                asked = reply.time - reply.took
                launch.readers.slot_polls.read_slots(reply.time, asked, event, launch.facts, has_log=self.has_log)
            else:
                self.learn(event)

    def _read_counters(self, time: float, took: float, counters: ev.Counters) -> None:
        launch = self.launch
        history = launch.routes.history
        is_earlier_work = history.latest is None and not history.from_zero
        self.ownership.counters_answer = True
        change = launch.routes.take(time, counters, drawn_by_log=self.ownership.drawn_by_log(launch.readers))
        launch.drafting.add_positions("metrics", change.drafts or 0.0, change.accepted_by_position)
        if change.drafts and change.drafted and not self.ownership.log_owns_requests:
            launch.drafting.measure(change.drafts, change.drafted)
        if change.preemptions and not is_earlier_work:
            self.add_preemptions(round(change.preemptions))
        if change.first_token and change.first_token.counts[-1] > 0:
            self.latest_first_token_s = change.first_token.total / change.first_token.counts[-1]
        if change.queue_wait and change.queue_wait.counts[-1] > 0:
            self.latest_queue_wait_s = change.queue_wait.total / change.queue_wait.counts[-1]
        self.queue.read_poll(launch, time, took, change, per_request=self.lists_requests)
        self._see_load()

    def read_child(self, time: float, child: ev.Child) -> None:
        """Takes what a router says of this model."""
        self.set_time(time)
        self.lifecycle.see_child(time, child, has_log=self.has_log)
        self.learn(ev.Facts(child.engine, draft_length=child.draft_length))

    def read_gpus(self, gpus: list[Gpu], seconds: float) -> None:
        self.ledger.power_limit_w = power_limit(gpus)
        self.launch.energy.read(gpus, seconds, busy=bool(self.running))

    def read_load(self) -> None:
        """Meters the load that an interval log has just told of."""
        if self.time is not None:
            launch = self.launches.of_log
            speaks = self.ownership.log_draws_intervals(is_current=launch is self.launch)
            self.queue.read_log(launch, self.time, speaks=speaks)
        self._see_load()

    def _see_load(self) -> None:
        gauges = self.gauges or ev.Counters()
        if gauges.running or (self.timeline.recent.latest and self.timeline.recent.latest.end == self.time):
            self.active_at = self.now or 0.0
        if self.timeline.draws and self.time is not None:
            self.workload.read_queue(self.time, gauges.queued)
        if not gauges.queued:
            self.queued_since = None
        elif self.queued_since is None:
            self.queued_since = self.time
        if not self.lists_requests:
            self.changed = True

    def learn(self, event: ev.Event, launch: Launch | None = None) -> None:
        """Takes an event that a log and a route may both give. By default it is of the current launch."""
        launch = launch or self.launch
        if isinstance(event, ev.Facts):
            # A route knows better: Ollama's log, for one, may show only the llama-server inside it.
            if event.engine and not self.answered:
                self._set_engine(event.engine)
            launch.loaded.learn(event)
            launch.speed.step_rates.weights_bytes = launch.loaded.facts.weights_bytes
        elif isinstance(event, ev.Offload):
            launch.loaded.add_offload(event)
            self.changed = True
        elif isinstance(event, ev.Properties):
            self.is_router = event.router
        elif isinstance(event, ev.Residents):
            for text in notes.on_residents(self.residents, event.models):
                self.note("server", text)
            self.residents = event.models
            launch.loaded.learn_residents(event.models)
            self.changed = True

    def enter(self, phase: ev.Phase, model: str | None = None) -> None:
        """Enters the phase that the log has told of."""
        self.lifecycle.log_enters(self.time, phase, model)

    def _set_engine(self, engine: ev.EngineName) -> None:
        if engine != self.engine:
            assumed = self.launch.routes
            self.engine = engine
            self.ownership.lists_requests = ENGINES[engine].per_request
            if not (ENGINES[engine].runs_llama_server and self.lifecycle.log_has_slots):
                self.ownership.gaps = ENGINES[engine].gaps
            if assumed.history.from_zero and assumed is not self.launch.routes:
                self.launch.routes.expect_from_zero(assumed.zero_at)
            if ENGINES[engine].loads_on_demand:
                self.lifecycle.loads_on_demand = True


keep_old_names(__name__)
