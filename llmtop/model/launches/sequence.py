"""A server's launches in order, and where one ends and the next begins.

Up to three sources see the same restart, at different times: the log, the routes and the process table. The first
to see it begins the launch, and the others join it. The routes and the process table speak of the present, so of the
newest launch. A log may lag, so it keeps its own place in the list.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import overload

from llmtop.model.launches.launch import Launch
from llmtop.model.launches.setup import are_alike
from llmtop.model.requests.totals import Totals, sum_of
from llmtop.records import Placement, Reply
from llmtop_parsers import events as ev

MAX_LAUNCHES = 1000
# A process's start and a log's times are each good to about this.
_START_SLACK_S = 0.25


class Launches(Sequence[Launch]):
    def __init__(self, new_launch: Callable[[int], Launch]) -> None:
        self.current = new_launch(0)
        # The launch that the log's next line is about.
        self.of_log = self.current
        self._all = deque([self.current])
        self._new_launch = new_launch
        # The totals of the launches that were too many to keep.
        self._forgotten: list[Totals] = []
        self.left_out = 0

    @overload
    def __getitem__(self, index: int) -> Launch: ...
    @overload
    def __getitem__(self, index: slice) -> list[Launch]: ...
    def __getitem__(self, index: int | slice) -> Launch | list[Launch]:
        return list(self._all)[index] if isinstance(index, slice) else self._all[index]

    def __iter__(self) -> Iterator[Launch]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def numbered(self, number: int) -> Launch | None:
        index = number - self._all[0].number
        return self._all[index] if 0 <= index < len(self._all) else None

    def name_of(self, number: int) -> str:
        """Returns a launch's name as the user counts them: from 1, with those that were left out."""
        return f"launch {number - self._all[0].number + self.left_out + 1}"

    def totals(self, *, watched: bool = False) -> Totals:
        return sum_of([*self._forgotten, *(launch.totals(watched=watched) for launch in self._all)])

    def begin(self, time: float | None) -> Launch:
        old = self.current
        old.ended = time or 0.0
        old.may_have_unread_work = True
        new = self._new_launch(old.number + 1)
        new.began = time
        if old.routes.history.from_zero or old.routes.history.latest is not None:
            new.routes.expect_from_zero(old.routes.read_at or old.routes.zero_at)
        new.routes.interval = old.routes.interval
        old.routes.lose_sight()
        self.current = new
        self._all.append(new)
        if len(self._all) > MAX_LAUNCHES:
            self._forget_oldest()
        return new

    def _forget_oldest(self) -> None:
        oldest = self._all.popleft()
        self.left_out += 1
        self._forgotten = [sum_of([*self._forgotten, oldest.totals(watched=True)])]
        if self.of_log is oldest:
            self.of_log = self._all[0]

    def forget_past(self) -> None:
        self._all = deque([self.current])
        self._forgotten = []
        self.left_out = 0
        self.of_log = self.current

    def log_has_left(self, launch: Launch) -> bool:
        return launch.number < self.of_log.number

    def move_log_on(self, time: float | None, *, in_its_past: bool) -> None:
        """Points the log at the next launch, and begins that if no other source has."""
        old = self.of_log
        old.readers.log_is_whole = old.log_saw_start
        old.speed.retire()
        if old is self.current:
            self.begin(time).routes.history.of_last_launch = old.routes.history.latest
        self.of_log = self.numbered(old.number + 1) or self.current
        self.of_log.readers.log_is_behind = False
        # The process is found before its log is read, and it belongs to the log's last launch.
        if old.process and not self.of_log.process and (in_its_past or _started_since(old, old.process)):
            self.of_log.take_process(old.process)
            old.take_process(None)

    def drop_log(self) -> None:
        """Hands the totals to the counters, back to the launch that the other server's load seemed to end."""
        for launch in reversed(self._all):
            launch.readers.log_was_dropped = True
            if not self.current.is_mixed or launch.routes.history.of_last_launch is None:
                break
            launch.routes.history.leave_out_last_launch()

    def suspect_log(self) -> None:
        """Marks later launches as ones that the log is behind on, when it tells of a request in an earlier one."""
        for launch in reversed(self._all):
            if launch is self.of_log:
                break
            launch.readers.log_is_behind = True

    def is_new_process(self, placement: Placement) -> bool:
        known = self.current.process
        if known is None:
            return _started_since(self.current, placement)
        return (known.pids[0], known.started_at) != (placement.pids[0], placement.started_at)

    def is_new_launch(self, reply: Reply, events: Sequence[ev.Event]) -> bool:
        """Whether a reply contradicts what the routes have said of the current launch."""
        launch = self.current
        if launch.boot and reply.boot and launch.boot != reply.boot:
            return True
        for event in events:
            if isinstance(event, ev.Counters) and launch.routes.history.fell(event):
                return True
            if isinstance(event, ev.Facts) and event.slots and event.slot_context:
                # A quick restart with other slots may answer before its log or its counters show it.
                slots = event.slots, event.slot_context
                if launch.slots_by_route.get(reply.path, slots) != slots:
                    return True
            if isinstance(event, ev.Facts) and event.model:
                if launch.model_by_route.get(reply.path, event.model) != event.model:
                    return True
            elif isinstance(event, ev.Residents) and launch.loaded.gains_a_model(event.models):
                return True
        return False

    def resume_if_alike(self) -> bool:
        """Joins a reload on demand to the launch before it, if nothing differs. Returns whether it did."""
        new = self.current
        if len(self._all) < 2 or self.of_log is not new or new.log_totals.requests or new.intervals.paces:
            return False
        old = self._all[-2]
        # Counters that were read before the log had caught up do not stand in its way.
        if not new.log_saw_it_serve and (new.has_work or new.routes.history.latest is not None):
            return False
        if old.is_mixed != new.is_mixed or not are_alike(old.loaded.setup, new.loaded.setup):
            return False
        # Ollama may load the same model on the CPU, as after it has lost its GPU.
        if old.loaded.lies_elsewhere_than(new.loaded):
            return False
        self._all.pop()
        self.current = old
        self.of_log = old
        old.resume(new)
        if new.load_s:
            old.load_s = (old.load_s or 0.0) + new.load_s
        # The load before may have been given up before it told of its slots.
        facts = new.loaded.facts
        old.loaded.learn(ev.Facts(slots=facts.slots, slot_context=facts.slot_context))
        return True


def _started_since(launch: Launch, process: Placement) -> bool:
    """Whether the process is too young to be the launch's."""
    if launch.load_ran_at is None or process.started_at is None:
        return False
    return launch.load_ran_at + _START_SLACK_S < process.started_at <= process.time
