"""Follows each request from its start to its end, and settles it exactly once."""

import copy
from collections import deque
from collections.abc import Callable

from llmtop.model.requests.log_lines import READERS, REPEATING
from llmtop.model.requests.request import Request, RequestStatus
from llmtop_parsers import events as ev

MAX_SLOTS = 1024
_MAX_LINES = 60
# Lines that repeat without end leave room for the timings.
_MAX_REPEATED_LINES = 52
_REMEMBERED_TASKS = 4096
# Older builds release a slot and then print its timings, within the same millisecond.
_TIMINGS_FOLLOW_S = 2.0
_LONGEST_DRAFT = 16
# HTTP statuses.
_FIRST_ERROR_STATUS = 400
_CLIENT_LEFT = 499


class Ledger:
    """The running requests of one server, by slot. It calls `on_settled` as each one ends.

    A request that vanishes is settled only for now. If a source tells of it again, `on_taken_back` undoes that.
    """

    def __init__(
        self,
        on_settled: Callable[[Request], None],
        *,
        keep_lines: bool,
        on_taken_back: Callable[[Request], None] = lambda _: None,
    ) -> None:
        self.running: dict[int, Request] = {}
        self.last_in_slot: dict[int, Request] = {}
        # Set on each request as it starts.
        self.power_limit_w: float | None = None
        self.mark: str | None = None
        # The number of the launch that the log is in.
        self.launch = 0
        self.skipped_slots = False
        # For the request that starts next: when its slot was chosen, and how long the prompt cache then took.
        self.chosen_at: float | None = None
        self.cache_save_s: float | None = None
        self._on_settled = on_settled
        self._on_taken_back = on_taken_back
        # By launch and task.
        self._settled_for_now: dict[tuple[int, int], Request] = {}
        self._keep_lines = keep_lines
        self._count = 0
        self._time: float | None = None
        self._closing: Request | None = None
        self._chosen: dict[int, tuple[ev.SlotChosen, str]] = {}
        self._cold: set[Request] = set()
        self._settled_tasks: set[int] = set()
        self._settled_order: deque[int] = deque()
        # The integrals over time of the number running, and of its inverse.
        self._stream_seconds = 0.0
        self._share_seconds = 0.0

    @property
    def closing(self) -> Request | None:
        """Returns the request whose last lines are arriving."""
        return self._closing

    @property
    def has_chosen_slot(self) -> bool:
        """Whether a request has its slot and has yet to start, as while the slot's cache is saved."""
        return bool(self._chosen)

    def choose(self, event: ev.SlotChosen, text: str) -> None:
        self.flush()
        if len(self._chosen) < MAX_SLOTS:
            self._chosen[event.slot] = event, text

    def apply(self, time: float | None, event: ev.RequestEvent, text: str) -> Request | None:
        """Adds an event to its request and returns that, or None if the request is settled already."""
        request = self.running.get(event[0])
        task = event[1]
        kind = type(event)
        if request is None or (task != request.task and (task >= 0 or self._begins_again(request, event))):
            request = self._find_or_open(time, event)
            if request is None:
                return None
        elif request.launch != self.launch and (request := self._find_or_open(time, event)) is None:
            return None
        if self._closing is not request and self._closing is not None:
            self.flush()
        request.in_log = True
        if self._keep_lines and len(request.lines) < (_MAX_REPEATED_LINES if kind in REPEATING else _MAX_LINES):
            request.lines.append(text)
        if read := READERS.get(kind):
            read(request, event)
        if kind is ev.DecodeTiming:
            request.ended = time
            self._closing = request
        elif kind is ev.Released:
            request.released_at = time
            self._closing = request
            if request.generated is not None or request.cancel_asked:
                self.flush()
        return request

    def _begins_again(self, request: Request, event: ev.RequestEvent) -> bool:
        # Timing blocks that name no task are told apart only by their order.
        return event[1] < 0 and isinstance(event, ev.PromptTiming) and request.generated is not None

    def _find_or_open(self, time: float | None, event: ev.RequestEvent) -> Request | None:
        slot = event[0]
        task = event[1]
        if slot < 0 and len(self.running) == 1 and self._closing is None:
            # The header is missing, but only one request can be meant.
            return next(iter(self.running.values()))
        if slot < 0 and self._closing is not None and not self._begins_again(self._closing, event):
            return self._closing
        if isinstance(event, ev.Started):
            self.flush()
            earlier = self._settled_for_now.get((self.launch, task))
            if earlier and earlier.in_log:
                # A task starts only once, so this is another with the same number.
                del self._settled_for_now[self.launch, task]
            return self.open(time, slot, task, started=time)
        if task in self._settled_tasks or (task < 0 and not isinstance(event, ev.PromptTiming | ev.DecodeTiming)):
            return None
        self.flush()
        return self.open(time, slot, task, started=None)

    def open(
        self, time: float | None, slot: int, task: int, *, started: float | None, launch: int | None = None
    ) -> Request | None:
        launch = self.launch if launch is None else launch
        if slot in self.running:
            # Its timings may still come: the log may lag, or two servers that share it may share a slot's number.
            self.settle(self.running[slot], time, for_good=False)
        if len(self.running) >= MAX_SLOTS:
            self.skipped_slots = True
            return None
        self._advance(time)
        request = self._take_back(launch, slot, task) or self._start(slot, task, started)
        request.launch = launch
        if chosen := self._chosen.pop(slot, None):
            request.similarity = chosen[0].similarity
            self._keep_line(request, chosen[1])
            if chosen[0].never_used:
                self._cold.add(request)
        if launch == self.launch:
            self._settled_tasks.discard(task)
        self.running[slot] = request
        if (streams := len(self.running)) > 1:
            for other in self.running.values():
                if other.peak_streams < streams:
                    other.peak_streams = streams
        return request

    def _start(self, slot: int, task: int, started: float | None) -> Request:
        request = self._new(slot if slot >= 0 else None, task if task >= 0 else None, started)
        request.load_at_start = self._stream_seconds, self._share_seconds
        if previous := self.last_in_slot.get(slot):
            request.previous_context = previous.context
        return request

    def _take_back(self, launch: int, slot: int, task: int) -> Request | None:
        settled = self._settled_for_now.pop((launch, task), None) if self._settled_for_now else None
        if settled is None or settled.slot != slot:
            return None
        self._on_taken_back(settled)
        # Snapshots share settled requests, so it runs on as a copy.
        request = copy.copy(settled)
        request.lines = list(settled.lines)
        request.status = "running"
        request.ended = None
        return request

    def _new(self, slot: int | None, task: int | None, started: float | None) -> Request:
        self._count += 1
        return Request(
            self._count, slot, task, started, power_limit_w=self.power_limit_w, mark=self.mark, launch=self.launch
        )

    def _keep_line(self, request: Request, text: str) -> None:
        if self._keep_lines:
            request.lines.append(text)

    def is_settled(self, task: int) -> bool:
        return task in self._settled_tasks

    def expect_again(self, timing: ev.PromptTiming) -> None:
        """Lets a timing be a new request's though its task has had one, since several servers use the same numbers."""
        closing = self._closing
        if closing and (closing.slot, closing.task) == (timing.slot, timing.task) and closing.generated is not None:
            self.flush()
        self._settled_tasks.discard(timing.task)

    def fail(self, time: float | None, event: ev.Failed, text: str) -> Request | None:
        if request := self._by_task(time, event.task, text):
            request.error = event.reason
            request.overflowed = event.overflow
            request.prompt_size = event.prompt_tokens or request.prompt_size
            request.oversize = request.prompt_size if event.overflow else None
            self.settle(request, time)
        return request

    def cancel(self, time: float | None, event: ev.Cancelled, text: str) -> None:
        """Notes that the client has left. The slot may yet finish the request, so its release decides."""
        if request := self._by_task(time, event.task, text):
            request.cancel_asked = True
            if request.slot is None:
                self.settle(request, time)

    def answered(self, time: float | None, event: ev.Answered, text: str, figures: ev.RunnerFigures | None) -> Request:
        """Returns a request that only an access log tells of, with no count of its generated tokens."""
        request = self._new(None, None, None if time is None else time - event.seconds)
        request.in_log = True
        request.ended = time
        request.busy_seconds = event.seconds
        if figures:
            request.processed, request.cached, request.accepted, request.drafted = figures
        self._keep_line(request, text)
        if event.status == _CLIENT_LEFT:
            request.status = "cancelled"
        elif event.status >= _FIRST_ERROR_STATUS:
            request.status = "failed"
            request.error = f"HTTP {event.status}"
        else:
            request.status = "completed"
        return request

    def add_answered(self, request: Request) -> None:
        self._on_settled(request)

    def _by_task(self, time: float | None, task: int, text: str) -> Request | None:
        """Returns the request of a task, or None if it is settled.

        A task that we never saw start was refused, or gave up, in the queue, and gets a new request.
        """
        if task in self._settled_tasks:
            return None
        ours = (other for other in self.running.values() if other.launch == self.launch)
        request = next((other for other in ours if other.task == task), None)
        vanished = self._settled_for_now.get((self.launch, task))
        if request is None and vanished and vanished.slot is not None:
            request = self.open(time, vanished.slot, task, started=None)
        request = request or self._new(None, task, None)
        request.in_log = True
        self._keep_line(request, text)
        return request

    def flush(self) -> None:
        """Settles the closing request: a line about something else means that it has no more."""
        if self._closing is not None:
            self.settle(self._closing, self._closing.released_at)

    def running_seconds(self, now: float) -> float:
        """Returns how long the running requests have taken so far, summed over them."""
        return sum(now - request.started for request in self.running.values() if request.started)

    def expire(self, now: float) -> None:
        closing = self._closing
        if closing and closing.released_at is not None and now - closing.released_at > _TIMINGS_FOLLOW_S:
            self.settle(closing, closing.released_at, for_good=False)

    def drop_running(self, time: float | None, *, logged_too: bool) -> None:
        """Settles the running requests for now. If the server lives on, or its log lags, they come back."""
        for request in list(self.running.values()):
            if (logged_too or not request.in_log) and request is not self._closing:
                self.settle(request, time, for_good=False)

    def move_to_launch(self, number: int) -> None:
        """Moves the log on to a launch, with the requests that only /slots has shown.

        Those cannot belong to the log's last launch, since the log would have told of them.
        """
        for request in self.running.values():
            if request.launch == self.launch:
                request.launch = number
        unlogged = [(key, request) for key, request in self._settled_for_now.items() if not request.in_log]
        self._settled_for_now = {(max(launch, number), task): request for (launch, task), request in unlogged}
        self.launch = number

    def abandon(self, time: float | None) -> None:
        """Settles all running requests and forgets the task numbers, since the process is gone."""
        self.flush()
        for request in list(self.running.values()):
            self.settle(request, time, for_good=request.in_log)
        self._settled_tasks.clear()
        self._settled_order.clear()
        self._chosen.clear()
        self.chosen_at = None
        self.cache_save_s = None
        self.last_in_slot.clear()

    def settle(self, request: Request, time: float | None, *, for_good: bool = True) -> None:
        """Ends a request and hands it on. Without `for_good`, one that has no outcome can be taken back."""
        if self._closing is request:
            self._closing = None
        if request.ended is None:
            request.ended = time
        request.status = _outcome(request)
        slot = -1 if request.slot is None else request.slot
        if self.running.get(slot) is request:
            self._advance(request.ended)
            self._measure_load(request)
            del self.running[slot]
            if slot in self.last_in_slot or len(self.last_in_slot) < MAX_SLOTS:
                self.last_in_slot[slot] = request
        if request.cached is None and request.status == "completed":
            self._derive_cached(request)
        self._cold.discard(request)
        if request.power_limit_w != self.power_limit_w:
            request.power_limit_w = None
        if request.task is not None and (for_good or request.status != "ended"):
            self._remember(request.task)
        elif request.task is not None:
            self._settled_for_now[request.launch, request.task] = request
            if len(self._settled_for_now) > _REMEMBERED_TASKS:
                del self._settled_for_now[next(iter(self._settled_for_now))]
        request.conclude()
        self._on_settled(request)

    def _remember(self, task: int) -> None:
        self._settled_tasks.add(task)
        self._settled_order.append(task)
        if len(self._settled_order) > _REMEMBERED_TASKS:
            self._settled_tasks.discard(self._settled_order.popleft())

    def _advance(self, time: float | None) -> None:
        if time is None or (self._time is not None and time <= self._time):
            return
        if self._time is not None and self.running:
            self._stream_seconds += (time - self._time) * len(self.running)
            self._share_seconds += (time - self._time) / len(self.running)
        self._time = time

    def _measure_load(self, request: Request) -> None:
        if request.started is not None and request.ended is not None and request.ended > request.started:
            stream_seconds, share_seconds = request.load_at_start
            mean = (self._stream_seconds - stream_seconds) / (request.ended - request.started)
            request.mean_streams = min(max(1.0, mean), request.peak_streams)
            request.busy_seconds = self._share_seconds - share_seconds
        if request.peak_streams == 1:
            request.mean_streams = 1.0
            if request.decode_seconds is not None and request.prompt_seconds is not None:
                # The server's own timings are finer than some logs' stamps.
                request.busy_seconds = request.prompt_seconds + request.decode_seconds

    def _derive_cached(self, request: Request) -> None:
        if request.processed is None:
            return
        if request.prompt_size is not None:
            request.cached = max(0, request.prompt_size - request.processed)
        elif request.context is not None and request.generated is not None and not request.truncated:
            cached = max(0, request.context - request.processed - request.generated + 1)
            # A draft that ran past the end of the text stays in the slot, and inflates this by a few.
            inflated = bool(request.drafted) and cached > 0
            if inflated and request in self._cold and cached <= _LONGEST_DRAFT:
                cached = 0
                inflated = False
            request.cached = cached
            request.cached_is_estimate = inflated


def _outcome(request: Request) -> RequestStatus:
    if request.error is not None:
        return "failed"
    if request.generated is not None:
        return "completed"
    return "cancelled" if request.cancel_asked else "ended"
