"""Follows a server through loading, sleep, stops and restarts, as each of its sources sees them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from llmtop.model.launches.demand_loads import DemandLoads
from llmtop.model.launches.loads import Loads
from llmtop.model.launches.runner_loads import RunnerLoads
from llmtop.model.launches.runners import Runners
from llmtop.model.launches.sequence import Launches
from llmtop.model.readers.ownership import Ownership
from llmtop.model.requests.ledger import Ledger
from llmtop.model.requests.request import Request
from llmtop.model.speed.token_timeline import TokenTimeline
from llmtop.records import Placement, Reply, Status
from llmtop_parsers import events as ev

# A log is looked at four times a second, so a longer request is seen to start. A client that has paused for
# `_AT_REST_S` is not in the middle of a series.
_UNSEEN_S = 0.25
_AT_REST_S = 0.75
_CHILD_PHASES: dict[str, ev.Phase] = {"loading": "loading", "loaded": "ready", "sleeping": "sleeping"}

LoadEvent = ev.RunnerReady | ev.KeepAlive | ev.OneSlotOnly | ev.BackendChange


@dataclass(slots=True)
class Outage:
    """A time in which a server that had answered did not."""

    began: float
    detail: str
    was_busy: bool
    # Its log showed it stopping in good order.
    orderly: bool
    # The number of the launch that stopped answering.
    launch: int
    ended: float | None = None


class ServerLifecycle:
    def __init__(
        self,
        launches: Launches,
        ledger: Ledger,
        timeline: TokenTimeline,
        sources: Mapping[str, Status],
        ownership: Ownership,
        on_phase: Callable[[ev.Phase], None],
    ) -> None:
        self.phase: ev.Phase | None = None
        self.ready_at: float | None = None
        self.has_slept = False
        self.outage: Outage | None = None
        # A router's model, or Ollama's, is unloaded when idle and loaded again when asked for.
        self.loads_on_demand = False
        # Another watch takes over. The history knows the launch to be the same, however that watch dates its process.
        self.keeps_next_process = False
        # The history has found all its records to be of one launch, so any restart in them is a load on demand.
        self.is_one_launch = False
        self.loads = Loads(launches)
        self.runner_loads = RunnerLoads(self.loads)
        self.demand_loads = DemandLoads(self.loads)
        self._launches = launches
        self._ledger = ledger
        self._timeline = timeline
        self._sources = sources
        self._ownership = ownership
        self._runners = Runners()
        # The log was overwritten, and nothing has shown since that it lost no request.
        self._log_may_have_lost_lines = False
        self._on_phase = on_phase
        self._has_answered = False

    @property
    def log_has_slots(self) -> bool:
        """Whether a llama-server has loaded or worked in this log."""
        return self.ready_at is not None or bool(self._ledger.running or self._ledger.last_in_slot)

    @property
    def log_is_past_load(self) -> bool:
        """Whether a model's details would be the next one's. Ollama reads its header before it starts its runner."""
        launch = self._launches.of_log
        return launch.is_mixed or (self._runners.has_loaded(launch) and launch.log_saw_it_serve)

    @property
    def log_told_of_runners(self) -> bool:
        """Whether the part of Ollama's log that was read has a load in it."""
        return self._runners.count > 0 or self.runner_loads.newest is not None

    @property
    def runner_is_alone(self) -> bool:
        """Whether Ollama had no other model loaded once it had loaded its newest."""
        return self._runners.count <= 1

    def _enter(self, time: float | None, phase: ev.Phase) -> None:
        if phase == "sleeping":
            self.has_slept = True
        elif phase == "ready":
            self.ready_at = time or 0.0
        elif phase == "stopping" and self.outage and self.outage.ended is None:
            self.outage.orderly = True
        if phase != self.phase:
            self.phase = phase
            self._on_phase(phase)

    def log_enters(self, time: float | None, phase: ev.Phase, model: str | None) -> None:
        before = self.phase
        self.demand_loads.enter(time, phase, before)
        if phase == "restarted" and before == "loading" and not self._log_saw_it_serve():
            self._launches.of_log.forget_failed_load()
        if phase == "restarted" or (phase == "loading" and before not in ("loading", "waking")):
            self.log_shows_start(time)
        launch = self._launches.of_log
        if phase == "loading" and before != "loading":
            launch.loaded.reload()
        if model and (launch.loaded.facts.model is None or before != "loading"):
            launch.loaded.learn(ev.Facts(model=model))
        if phase == "stopping":
            self._ledger.abandon(time)
            self.log_settles(is_whole=True)
            if self.loads_on_demand and launch.log_saw_it_serve:
                # Or a reload that did nothing would stand between two that are alike.
                self._resume_if_alike()
        elif phase == "ready":
            self._mark_serving(time)
        if phase != "restarted":
            self._enter(time, phase)

    def log_shows_start(self, time: float | None) -> None:
        """Takes a line that shows a start. One start has several, and only the first begins a launch."""
        launches = self._launches
        old = launches.of_log
        # A launch that was up before we came has printed its start already.
        has_gone = old is not launches.current or (self.outage is not None and self.outage.ended is None)
        start_is_past = has_gone and not old.log_saw_start and not old.routes.history.from_zero
        if self._log_saw_it_serve() or start_is_past:
            self._move_log_on(time)
        elif self.phase == "stopping":
            # It never loaded, so this is another try at the same launch.
            old.forget_failed_load()
            old.log_saw_start = False
            self._enter(time, "restarted")
        launch = launches.of_log
        if not launch.log_saw_start:
            launch.log_saw_start = True
            launch.began = time

    def log_was_overwritten(self, time: float, requests: Sequence[Request]) -> None:
        """`requests` are the server's latest. One that is running, or one like them, may have ended unseen."""
        ours = [one for one in requests if one.launch == self._launches.of_log.number and one.status == "completed"]
        is_at_rest = bool(ours) and not self._ledger.running and time - (ours[-1].ended or time) > _AT_REST_S
        would_show = all((one.prompt_seconds or 0.0) + (one.decode_seconds or 0.0) > _UNSEEN_S for one in ours)
        is_serving = self.phase != "stopping" and self._log_saw_it_serve()
        self._log_may_have_lost_lines = is_serving and not (is_at_rest and would_show)

    def log_settles(self, *, is_whole: bool) -> None:
        """Takes a request's or a launch's end. After an overwrite, one that the log did not finish shows a loss."""
        if self._log_may_have_lost_lines and not is_whole:
            self._launches.of_log.readers.log_lost_lines = True
        self._log_may_have_lost_lines = False

    def router_starts_it(self, time: float | None) -> None:
        self.demand_loads.is_spawned_by_router = True
        self.log_enters(time, "loading", None)

    def log_tells_of_load(self, time: float | None, event: LoadEvent) -> None:
        if isinstance(event, ev.RunnerReady):
            self.runner_loads.runner_is_ready(time, event, self._launches.of_log)
        elif isinstance(event, ev.KeepAlive):
            self.runner_loads.server_starts(event.seconds)
        elif isinstance(event, ev.OneSlotOnly):
            self.runner_loads.next_has_one_slot = True
        elif event.change == "ready":
            self.demand_loads.is_swap_log = True
        else:
            self.demand_loads.note_expiry()

    def claim_load(self, time: float | None, request: Request) -> None:
        """Gives a request that has just started in a slot the load that it waited for, if it did."""
        if self.runner_loads.unclaimed_s:
            request.load_s = self.runner_loads.unclaimed_s if self.runner_is_alone else None
            self.runner_loads.unclaimed_s = None
        elif self.demand_loads.loading:
            request.load_s = self.demand_loads.request_starts(time, self._launches.of_log)

    def log_shows_runner(self, time: float | None, event: ev.RunnerStarting) -> None:
        """Takes the start of one of Ollama's runners. The one before is a launch if it loaded, even with no request."""
        self.runner_loads.runner_starts(event)
        if self._runners.has_loaded(self._launches.of_log):
            self._mark_serving(time)

    def log_counts_runners(self, count: int) -> None:
        self._runners.note_load(self._launches.of_log, count)

    def log_shows_request(self, time: float | None) -> None:
        """Moves the log on, if the runner that it loaded last is not known to be the one that serves."""
        if not self._runners.have_changed:
            return
        self._runners.have_changed = False
        serving = self._runners.only_one_generating()
        if serving is self._launches.of_log:
            return
        # The routes name all the loaded models at once.
        if not self._has_answered:
            self._move_log_on(time)
        if serving is None:
            self._launches.of_log.mix()
        elif not self._has_answered:
            self._launches.of_log.loaded.copy_from(serving.loaded)

    def log_starts_task(self, time: float | None, task: int) -> None:
        """Moves the log on if a task's number is used again: a log of requests alone shows a restart no other way."""
        if self._launches.of_log is not self._launches.current and self._ledger.is_settled(task):
            self._move_log_on(time)
        elif self.phase == "stopping" and self._launches.of_log is self._launches.current and not self.loads_on_demand:
            # What stopped was the process before, which a script did not wait for.
            self.phase = "ready"

    def _move_log_on(self, time: float | None) -> None:
        launches = self._launches
        is_first_to_see = launches.of_log is launches.current
        self._ledger.abandon(time)
        self.log_settles(is_whole=False)
        launches.of_log.readers.interval_log.flush()
        if self.is_one_launch:
            launches.current.load_again()
            return
        log = self._sources.get("log")
        launches.move_log_on(time, in_its_past=log is not None and log.state == "loading")
        self._ledger.move_to_launch(launches.of_log.number)
        if is_first_to_see:
            self._timeline.recent.clear()
            self._enter(time, "restarted")
        else:
            self.phase = "restarted"

    def _log_saw_it_serve(self) -> bool:
        return self._launches.of_log.log_saw_it_serve or any(one.in_log for one in self._ledger.running.values())

    def _mark_serving(self, time: float | None) -> None:
        launch = self._launches.of_log
        launch.log_saw_it_serve = True
        launch.note_serving(time)

    def log_shows_work(self, time: float | None) -> None:
        launch = self._launches.of_log
        if not launch.log_saw_it_serve:
            self._mark_serving(time)
        if self.loads_on_demand:
            self._resume_if_alike()
            self._launches.of_log.log_saw_it_serve = True
        if self.phase in (None, "loading", "waking", "restarted"):
            self.phase = "ready"

    def _resume_if_alike(self) -> None:
        runner = self.runner_loads.newest
        if runner and runner.is_other_model and runner.load.launch == self._launches.current.number:
            # Ollama's own engine does not log a model's name, so two models' setups can look alike.
            return
        if self._launches.resume_if_alike():
            self._ledger.move_to_launch(self._launches.current.number)

    def _begin_launch(self, time: float) -> None:
        """Begins a launch for a restart that the routes or the process table saw before any log."""
        self._ledger.drop_running(time, logged_too=True)
        if self.is_one_launch:
            self._launches.current.may_have_unread_work = True
            if not self._ownership.reads_log:
                self._ledger.abandon(time)
            return
        launch = self._launches.begin(time)
        if not self._ownership.reads_log:
            self._ledger.abandon(time)
            self._launches.of_log = launch
            self._ledger.launch = launch.number
        self._timeline.recent.clear()
        self._enter(time, "restarted")

    def see_process(self, placement: Placement) -> None:
        if self._launches.is_new_process(placement) and not self.keeps_next_process:
            self._begin_launch(placement.time)
        self.keeps_next_process = False
        self._launches.current.take_process(placement)

    def see_reply(self, reply: Reply, events: Sequence[ev.Event]) -> None:
        is_back = self.outage is not None and self.outage.ended is None
        if self.outage and is_back:
            self.outage.ended = reply.time
        self._has_answered = True
        if self._launches.is_new_launch(reply, events):
            self._begin_launch(reply.time)
        launch = self._launches.current
        if is_back and reply.boot and reply.boot == launch.boot:
            # It is the same process, so its counters hold all that it did meanwhile.
            launch.may_have_unread_work = False
        launch.boot = reply.boot or launch.boot
        launch.note_serving(reply.time)
        for event in events:
            if isinstance(event, ev.Facts) and event.slots and event.slot_context:
                launch.slots_by_route[reply.path] = event.slots, event.slot_context
            if isinstance(event, ev.Facts) and event.model:
                launch.model_by_route[reply.path] = event.model
            elif isinstance(event, ev.Counters) and self.is_one_launch and launch.routes.history.fell(event):
                launch.routes.expect_from_zero(launch.routes.zero_at)
            elif isinstance(event, ev.Counters) and self.loads_on_demand:
                self._resume_if_alike()

    def routes_lost(self, status: Status, *, was_busy: bool) -> None:
        launch = self._launches.current
        if status.state == "down" and self._has_answered and (self.outage is None or self.outage.ended is not None):
            self.outage = Outage(status.time, status.detail, was_busy, self.phase == "stopping", launch.number)
        if status.state not in ("down", "loading", "absent"):
            return
        if launch.routes.history.latest is None:
            launch.routes.expect_from_zero(status.time)
        else:
            launch.routes.zero_at = status.time
            launch.may_have_unread_work = True

    def forget_answers(self) -> None:
        """Forgets that the server has answered, since nobody asks it now and its silence is no outage."""
        self._has_answered = False
        self.outage = None

    def see_child(self, time: float, child: ev.Child, *, has_log: bool) -> None:
        """Takes a router's word on this model's state. Where there is a log, that sets the phase, and sooner."""
        phase = _CHILD_PHASES.get(child.state, "stopping")
        launch = self._launches.current
        # Between two polls, a model may be unloaded and loaded again. It then has another port.
        has_moved = len({launch.port, child.port} - {None}) > 1
        loads_again = not has_log and (self.phase == "stopping" or has_moved) and launch.ran_at is not None
        if phase != "stopping" and (loads_again or launch.loaded.has_other_command(child.settings)):
            self._begin_launch(time)
        if phase != "stopping":
            self._launches.current.port = child.port
        if phase != "stopping" and child.settings:
            self._launches.current.loaded.set_command(child.settings)
        if not has_log and phase != self.phase:
            if phase == "stopping":
                self._ledger.abandon(time)
            self._enter(time, phase)
