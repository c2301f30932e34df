"""Follows each request from its start to its end, and settles it exactly once."""

from collections import deque
from collections.abc import Callable
from typing import Any

from llmtop.model.request import Request, RequestStatus
from llmtop_parsers import events as ev

MAX_SLOTS = 1024
_MAX_LINES = 60
_REMEMBERED_TASKS = 4096
# Older builds release a slot and then print its timings, within the same millisecond.
_TIMINGS_FOLLOW_S = 2.0
_LONGEST_DRAFT = 16


class Ledger:
    def __init__(self, on_settled: Callable[[Request], None], *, keep_lines: bool) -> None:
        self.running: dict[int, Request] = {}
        self.last_in_slot: dict[int, Request] = {}
        # Set on each request as it starts.
        self.power_limit_w: float | None = None
        self.mark: str | None = None
        self.skipped_slots = False
        self._on_settled = on_settled
        self._keep_lines = keep_lines
        self._count = 0
        self._time: float | None = None
        self._closing: Request | None = None
        self._chosen: dict[int, tuple[ev.SlotChosen, str]] = {}
        self._cold: set[Request] = set()
        self._settled_tasks: set[int] = set()
        self._settled_order: deque[int] = deque()
        # The integrals over time of the number running, and of its inverse.
        self._stream_seconds = self._share_seconds = 0.0

    @property
    def closing(self) -> Request | None:
        """The request whose last lines are arriving."""
        return self._closing

    def choose(self, event: ev.SlotChosen, text: str) -> None:
        self.flush()
        if len(self._chosen) < MAX_SLOTS:
            self._chosen[event.slot] = event, text

    def apply(self, time: float | None, event: ev.RequestEvent, text: str) -> Request | None:
        """Returns the request that the event belongs to, unless that is settled already."""
        request, task, kind = self.running.get(event[0]), event[1], type(event)
        if request is None or (task != request.task and (task >= 0 or self._begins_again(request, event))):
            request = self._find_or_open(time, event)
            if request is None:
                return None
        if self._closing is not request and self._closing is not None:
            self.flush()
        request.in_log = True
        if self._keep_lines and len(request.lines) < _MAX_LINES - 8 * (kind in _REPEATING):
            request.lines.append(text)
        if read := _READERS.get(kind):
            read(request, event)
        if kind is ev.DecodeTiming:
            request.ended, self._closing = time, request
        elif kind is ev.Released:
            request.released_at, self._closing = time, request
            if request.generated is not None or request.cancel_asked:
                self.flush()
        return request

    def _begins_again(self, request: Request, event: ev.RequestEvent) -> bool:
        # Timing blocks that name no task are told apart only by their order.
        return event[1] < 0 and isinstance(event, ev.PromptTiming) and request.generated is not None

    def _find_or_open(self, time: float | None, event: ev.RequestEvent) -> Request | None:
        slot, task = event[0], event[1]
        if slot < 0 and len(self.running) == 1 and self._closing is None:
            # The header is missing, but only one request can be meant.
            return next(iter(self.running.values()))
        if slot < 0 and self._closing is not None and not self._begins_again(self._closing, event):
            return self._closing
        if isinstance(event, ev.Started):
            self.flush()
            return self.open(time, slot, task, started=time)
        if task in self._settled_tasks or (task < 0 and not isinstance(event, ev.PromptTiming | ev.DecodeTiming)):
            return None
        self.flush()
        return self.open(time, slot, task, started=None)

    def open(self, time: float | None, slot: int, task: int, *, started: float | None) -> Request | None:
        if slot in self.running:
            # Two servers that write to one log share their slots' numbers, so its timings may still come.
            self.settle(self.running[slot], time, for_good=False)
        if len(self.running) >= MAX_SLOTS:
            self.skipped_slots = True
            return None
        self._advance(time)
        request = self._new(slot if slot >= 0 else None, task if task >= 0 else None, started)
        request.load_at_start = self._stream_seconds, self._share_seconds
        if previous := self.last_in_slot.get(slot):
            request.previous_context = previous.context
        if chosen := self._chosen.pop(slot, None):
            request.similarity = chosen[0].similarity
            request.lines += [chosen[1]] * self._keep_lines
            if chosen[0].never_used:
                self._cold.add(request)
        self._settled_tasks.discard(task)
        self.running[slot] = request
        if (streams := len(self.running)) > 1:
            for other in self.running.values():
                if other.peak_streams < streams:
                    other.peak_streams = streams
        return request

    def _new(self, slot: int | None, task: int | None, started: float | None) -> Request:
        self._count += 1
        return Request(self._count, slot, task, started, power_limit_w=self.power_limit_w, mark=self.mark)

    def is_settled(self, task: int) -> bool:
        return task in self._settled_tasks

    def fail(self, time: float | None, event: ev.Failed, text: str) -> Request | None:
        if request := self._by_task(event.task, text):
            request.error, request.overflowed = event.reason, event.overflow
            request.prompt_size = event.prompt_tokens or request.prompt_size
            request.oversize = request.prompt_size if event.overflow else None
            self.settle(request, time)
        return request

    def cancel(self, time: float | None, event: ev.Cancelled, text: str) -> None:
        """The slot may yet finish the request, so its release decides."""
        if request := self._by_task(event.task, text):
            request.cancel_asked = True
            if request.slot is None:
                self.settle(request, time)

    def _by_task(self, task: int, text: str) -> Request | None:
        """A task that we never saw start was refused, or gave up, in the queue."""
        if task in self._settled_tasks:
            return None
        request = next((other for other in self.running.values() if other.task == task), None)
        request = request or self._new(None, task, None)
        request.in_log = True
        request.lines += [text] * self._keep_lines
        return request

    def flush(self) -> None:
        """Settles the closing request: a line about something else means that it has no more."""
        if self._closing is not None:
            self.settle(self._closing, self._closing.released_at)

    def expire(self, now: float) -> None:
        released_at = self._closing.released_at if self._closing else None
        if released_at is not None and now - released_at > _TIMINGS_FOLLOW_S:
            self.flush()

    def abandon(self, time: float | None) -> None:
        """The process is gone, and its task numbers start again."""
        self.flush()
        for request in list(self.running.values()):
            self.settle(request, time)
        self._settled_tasks.clear()
        self._settled_order.clear()
        self._chosen.clear()
        self.last_in_slot.clear()

    def settle(self, request: Request, time: float | None, *, for_good: bool = True) -> None:
        """Without `for_good`, a log that lags may still bring this task's timings."""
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
        if request.task is not None and for_good:
            self._remember(request.task)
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
                cached, inflated = 0, False
            request.cached, request.cached_is_estimate = cached, inflated


def _outcome(request: Request) -> RequestStatus:
    if request.error is not None:
        return "failed"
    if request.generated is not None:
        return "completed"
    return "cancelled" if request.cancel_asked else "ended"


def _prompt_size(request: Request, event: ev.PromptSize) -> None:
    if event.truncated:
        request.overflowed, request.oversize = True, request.prompt_size
    request.prompt_size = event.tokens


def _prompt_shared(request: Request, event: ev.PromptShared) -> None:
    request.shared = event.tokens


def _prompt_position(request: Request, event: ev.PromptPosition) -> None:
    # In a log that starts in mid-prefill, the first position seen is not the request's first.
    if request.cached is None and request.prefill_progress is None and request.prompt_size is not None:
        request.cached = event.tokens


def _prefill_progress(request: Request, event: ev.PrefillProgress) -> None:
    request.prefill_progress = event.progress
    request.prefill_rate = event.rate or request.prefill_rate
    if event.tokens is not None:
        request.processed = event.tokens


def _prompt_timing(request: Request, event: ev.PromptTiming) -> None:
    request.processed, request.prompt_seconds = event.tokens, event.seconds


def _decode_timing(request: Request, event: ev.DecodeTiming) -> None:
    request.generated, request.decode_seconds, request.decode_tps = event.tokens, event.seconds, event.rate


def _acceptance(request: Request, event: ev.Acceptance) -> None:
    if event.accepted <= event.drafted:
        request.accepted, request.drafted = event.accepted, event.drafted
        request.by_position = event.by_position


def _position_rates(request: Request, event: ev.PositionRates) -> None:
    request.by_position = event.by_position


def _released(request: Request, event: ev.Released) -> None:
    request.context, request.truncated = event.tokens, event.truncated


def _cache_event(request: Request, event: ev.CacheEvent) -> None:
    if event.action == "reprocess":
        request.reprocessed, request.cached = True, 0


# Lines that a long request prints without end. They leave room for its timings.
_REPEATING = (ev.DecodeProgress, ev.PrefillProgress, ev.PromptPosition, ev.CacheEvent)
_READERS: dict[type, Callable[[Request, Any], None]] = {
    ev.PromptSize: _prompt_size,
    ev.PromptShared: _prompt_shared,
    ev.PromptPosition: _prompt_position,
    ev.PrefillProgress: _prefill_progress,
    ev.PromptTiming: _prompt_timing,
    ev.DecodeTiming: _decode_timing,
    ev.Acceptance: _acceptance,
    ev.PositionRates: _position_rates,
    ev.Released: _released,
    ev.CacheEvent: _cache_event,
}
