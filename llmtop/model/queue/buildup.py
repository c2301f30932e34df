"""A server's queue: feeds each launch's meters, and follows the present buildup of waiting."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from llmtop.model.launches.launch import Launch
from llmtop.model.queue.meter import QueueMeter, QueueReading
from llmtop.model.requests.request import Request
from llmtop_parsers.events import Counters

# Clients that send in rounds let the queue empty for a while, and it is still the same trouble.
BUILDUP_GAP_S = 30.0
# Polls are never set further apart than this. A longer gap is a machine that slept.
_MAX_POLL_GAP_S = 120.0
# A log may fall silent during a long prefill, while its queue stands.
_MAX_SILENCE_S = 60.0
# A prompt of some 200,000 tokens can take this long on a small GPU.
_MAX_PREFILL_S = 300.0
# The scheduler admits no request whose prompt would not fit, so it stops well short of full.
_KV_NEARLY_FULL = 0.85
# With less of the cache in use, no prompt is being read.
_KV_EMPTY = 0.01
# A count is taken after the requests that ended in its step have left, and before others take their places.
_NEAR_LIMIT = 0.9
# With fewer prompt tokens than this to each generated one, prefill is too little of the work to hold up a queue.
_PREFILL_LIGHT = 2
_CORRECTION_S = 5.0
# In a burst, llama-server's clients can hold all its HTTP threads, and a poll then waits for one of them.
_LATE_POLL_S = 1.0
_LIMIT_FLAGS = ("--max-num-seqs", "--max-running-requests")

Cause = Literal["slots", "prefill", "cache", "admission"]


@dataclass(slots=True)
class Buildup:
    """Waiting with no long break in it. Its seconds are sums over requests."""

    launch: int
    began: float
    latest_at: float
    waited_s: float = 0.0
    served_s: float = 0.0
    # Those that ended, and those still in the server at the last reading.
    ended: int = 0
    present: int = 0
    peak_queued: int = 0
    # A poll came late, so the queue may have been longer than any reading shows.
    may_have_missed_peak: bool = False
    # Of the readings that showed a queue: the most that ran, and how many point to each cause.
    peak_running: int = 0
    causes: Counter[Cause] = field(default_factory=Counter)

    @property
    def mean_wait_s(self) -> float | None:
        """Returns a request's mean wait. It is known only where a log counts the requests."""
        return self.waited_s / (self.ended + self.present) if self.ended else None


@dataclass(slots=True)
class SentBack:
    """Prompts that filled the KV cache with no token generated, and went back to the queue."""

    launch: int
    began: float
    times: int = 0
    kv_usage: float = 0.0


def stream_limit(launch: Launch) -> int | None:
    """Returns how many requests may run at once."""
    given = (launch.settings.get(flag, "") for flag in _LIMIT_FLAGS)
    return next((int(value) for value in given if value.isdecimal()), launch.facts.slots)


class QueueWatch:
    def __init__(self) -> None:
        # Over all launches. It never falls, and is None until a queue has been watched.
        self.waited_s: float | None = None
        self.buildup: Buildup | None = None
        # It stands until a token is generated, or the server is empty.
        self.sent_back: SentBack | None = None
        self._last_gauges = Counters()
        self._peak_running = 0.0
        self._peak_launch = 0

    def current_buildup(self, launch: Launch, now: float | None) -> Buildup | None:
        buildup = self.buildup
        if buildup and buildup.launch == launch.number and (now or 0.0) - buildup.latest_at <= BUILDUP_GAP_S:
            return buildup
        return None

    def read_poll(self, launch: Launch, time: float, took: float, change: Counters, *, per_request: bool) -> None:
        """Meters a poll's gauges. It may come late from a server in a long prefill, whose queue stood meanwhile."""
        work_s = None
        if per_request and change.decode_seconds is not None:
            work_s = change.decode_seconds + (change.prompt_seconds or 0.0)
        self._read(launch, launch.polled_queue, time, change, _MAX_POLL_GAP_S + took, work_s, per_request=per_request)
        if took > _LATE_POLL_S and (buildup := self.current_buildup(launch, time)):
            buildup.may_have_missed_peak = True
        if not per_request:
            self._check_progress(launch, time, change, is_generating=bool(change.streamed or change.generated))

    def read_log(self, launch: Launch, time: float, *, speaks: bool) -> None:
        """Meters the load that an interval log gives. Unless the log `speaks`, the counters tell of this time."""
        reader = launch.readers.interval_log
        meter = launch.logged_queue
        gauges = reader.gauges(time)
        if gauges is None or not speaks:
            meter.lose_sight()
            return
        last = meter.last
        max_gap_s = _MAX_SILENCE_S if last and last.queued and gauges.queued else reader.lag
        if (timer := reader.timer_of(time)) and (last is None or time - last.time > max_gap_s):
            # vLLM leaves out the lines that have no tokens to tell of: those of idle time, and of a long prefill.
            period_s, summary = timer
            is_first = last is None and launch.log_saw_start and launch.counters() is None
            if last and last.running and summary.prompt_tokens_per_s:
                max_gap_s = _MAX_PREFILL_S
            elif is_first or (last and not last.running and not last.queued):
                meter.read(QueueReading(time - period_s, 0.0, 0.0), 0.0)
        self._read(launch, meter, time, gauges, max_gap_s, None, per_request=False)
        self._check_progress(launch, time, gauges, is_generating=reader.is_generating)

    def _check_progress(self, launch: Launch, time: float, gauges: Counters, *, is_generating: bool) -> None:
        """Notes a prompt that is sent back. vLLM tells of that only with the request's next token, and none comes."""
        before = self._last_gauges
        self._last_gauges = gauges
        if is_generating or not (gauges.running or gauges.queued):
            self.sent_back = None
            return
        was_full = before.running and (before.kv_usage or 0.0) >= _KV_NEARLY_FULL
        if was_full and not gauges.running and (gauges.queued or 0.0) > (before.queued or 0.0):
            if self.sent_back is None or self.sent_back.launch != launch.number:
                self.sent_back = SentBack(launch.number, time)
            self.sent_back.times += 1
            self.sent_back.kv_usage = before.kv_usage or 0.0

    def add_request(self, launch: Launch, request: Request) -> None:
        """Counts a request that the log has just shown to end, for the mean wait and the felt TTFT."""
        if launch.polled_queue.last is None or request.prompt_seconds is None:
            return
        launch.polled_queue.requests += 1
        launch.polled_queue.prefill_s += request.prompt_seconds
        launch.polled_queue.held_s += request.held_s
        if buildup := self.current_buildup(launch, request.ended):
            buildup.ended += 1

    def _read(
        self,
        launch: Launch,
        meter: QueueMeter,
        time: float,
        gauges: Counters,
        max_gap_s: float,
        work_s: float | None,
        *,
        per_request: bool,
    ) -> None:
        if gauges.queued is None:
            meter.lose_sight()
            return
        load = QueueReading(time, gauges.running or 0.0, gauges.queued)
        last = meter.last
        waited_before_s = meter.waited_s
        served_before_s = meter.served_s
        meter.read(load, max_gap_s, work_s)
        waited_s = meter.waited_s - waited_before_s
        if meter.watched_s:
            self.waited_s = (self.waited_s or 0.0) + waited_s
        if launch.number != self._peak_launch:
            self._peak_launch = launch.number
            self._peak_running = 0.0
        # A queue that stood at the last reading is the same buildup, however late this one comes.
        buildup = self.current_buildup(launch, last.time if last and last.queued and waited_s else time)
        if buildup is None and load.queued:
            buildup = Buildup(launch.number, time, time)
            self.buildup = buildup
        if buildup:
            # The meter may correct its sum once the server is idle, which can be long after the last wait.
            just_waited = bool(last and last.queued) or time - buildup.latest_at <= _CORRECTION_S
            _extend(buildup, load, waited_s, meter.served_s - served_before_s, just_waited=just_waited)
            if _NEAR_LIMIT * load.running > self._peak_running and not per_request and not stream_limit(launch):
                # The level that looked like a limit was none.
                buildup.causes["prefill"] += buildup.causes.pop("slots", 0)
            if load.queued:
                buildup.causes["slots" if per_request else self._cause(launch, gauges, last)] += 1
        self._peak_running = max(self._peak_running, load.running)

    def _cause(self, launch: Launch, gauges: Counters, last: QueueReading | None) -> Cause:
        """Returns what the queue waits for. With room in the cache and streams to spare, it is others' prefill."""
        running = gauges.running or 0.0
        if (gauges.kv_usage or 0.0) >= _KV_NEARLY_FULL:
            return "cache"
        limit = stream_limit(launch)
        is_empty = not running and gauges.kv_usage is not None and gauges.kv_usage < _KV_EMPTY
        has_worked = gauges.prompt_processed or gauges.streamed
        if is_empty and limit == 1 and (has_worked or (last and last.running and last.queued)):
            # The count fell between two requests.
            return "slots"
        if is_empty and not has_worked:
            return "admission"
        if limit:
            is_one_short = running == limit - 1 and self._peak_running >= limit
            is_at_limit = running >= _NEAR_LIMIT * limit or (is_one_short and _has_light_prompts(launch))
        else:
            # A limit shows as a level that the running requests keep to, and have never passed.
            level = _NEAR_LIMIT * max(running, self._peak_running)
            is_steady = last is None or last.running >= level
            is_at_limit = running > 0 and running >= level and (is_steady or _has_light_prompts(launch))
        if is_at_limit and limit:
            return "slots"
        usage = gauges.kv_usage or 0.0
        if running > 1 and usage / running > 1 - usage:
            # Another request as large as those that run would not fit.
            return "cache"
        return "slots" if is_at_limit else "prefill"


def _has_light_prompts(launch: Launch) -> bool:
    totals = launch.totals()
    processed = totals.prompt_tokens_processed or totals.prompt_tokens_estimate or 0
    return processed < _PREFILL_LIGHT * (totals.generated_tokens or totals.generated_tokens_estimate or 0)


def _extend(buildup: Buildup, load: QueueReading, waited_s: float, served_s: float, *, just_waited: bool) -> None:
    buildup.waited_s += waited_s
    buildup.served_s += served_s
    buildup.present = round(load.running + load.queued)
    if load.queued or (waited_s and just_waited):
        buildup.latest_at = load.time
    if load.queued:
        buildup.peak_queued = max(buildup.peak_queued, round(load.queued))
        buildup.peak_running = max(buildup.peak_running, round(load.running))
