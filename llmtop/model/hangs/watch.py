"""Looks at a live server once a tick, and keeps its `standstill`: whether it owes work, and has shown no progress."""

from collections import deque
from collections.abc import Sequence

from llmtop.model.gpu.card import Gpu
from llmtop.model.hangs.log_delay import LogDelay
from llmtop.model.hangs.standstill import Routes, Standstill, Task
from llmtop.model.hangs.use import may_use_gpu, running_share, use_of
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.records import BUSY_WITH_BATCH, NO_QUICK_REPLY, SLOW_S, HostReading, Status
from llmtop_parsers.events import Counters

# Ticks come every second. After a longer gap it is we who stood still, as under Ctrl-Z or a closed lid.
_MAX_TICK_S = 5.0
# A reply is overdue only after the time of this many tokens. One step may verify a long draft.
_OVERDUE_TOKENS = 20
# vLLM and SGLang may add a chunk of a new prompt to a step, and tell of it only afterwards.
_CHUNK_TOKENS = 2048
_LONGEST_CHUNK_S = 120.0
# SGLang's count of running requests may still hold those that ended this long before its last step.
_ENDED_WITHIN_S = 5.0
_NOT_SERVING = ("loading", "waking", "sleeping", "stopping")


def _marks_of(counters: Counters) -> tuple[float | None, ...]:
    """Returns the counts that only a step moves. The queue and the aborts also move while a server hangs."""
    gauges = counters.running, counters.kv_usage, counters.tokens_per_s
    return counters.generated, counters.streamed, counters.passes, counters.prompt_processed, *gauges


def _progress_marks(server: Server) -> object:
    """Returns a value that changes whenever any source shows progress."""
    launch = server.launch
    counters = launch.routes.history.latest
    marks = counters and _marks_of(counters)
    if not server.lists_requests:
        # A summary in the log comes seconds after the counters have shown its tokens.
        return marks or launch.readers.interval_log.totals.generated_tokens_estimate
    running = server.ledger.running.values()
    requests = [(one.task, one.seen_tokens, one.processed, one.prefill_progress) for one in running]
    return marks, requests, server.decode_logged_at, server.log_totals.completed, server.cache_actions.total()


def _polled_at(server: Server) -> float:
    shown = (request.seen_at or 0.0 for request in server.ledger.running.values() if request.in_slots)
    return max([server.launch.routes.read_at or 0.0, *shown])


def _token_seconds(request: Request) -> float:
    if request.live_tps:
        return 1 / request.live_tps
    began = request.started
    return 0.0 if began is None or request.seen_at is None else (request.seen_at - began) / request.seen_tokens


class _Streams:
    """What an engine's counters showed as they last moved, where it lists no single requests."""

    def __init__(self) -> None:
        self.were_decoding = False
        self._before: Counters | None = None
        self._ended: deque[tuple[float, float]] = deque()

    def moved(self, time: float, counters: Counters | None) -> None:
        before = self._before or counters
        self._before = counters
        if counters is None or before is None:
            return
        self.were_decoding = (counters.streamed or 0.0) > (before.streamed or 0.0)
        self._ended.append((time, self._ended_in(counters) - self._ended_in(before)))
        while time - self._ended[0][0] > _ENDED_WITHIN_S:
            self._ended.popleft()

    @staticmethod
    def _ended_in(counters: Counters) -> float:
        return (counters.completed or 0.0) + (counters.cancelled or 0.0) + (counters.failed or 0.0)

    def may_have_ended(self, counters: Counters) -> bool:
        """Whether all requests that the gauge still counts may be over. Those aborted since its last step count too."""
        since = self._ended_in(counters) - self._ended_in(self._before or counters)
        if self.were_decoding and not since and not self._ended[-1][1]:
            return False
        return since + sum(count for _, count in self._ended) >= (counters.running or 0.0) > 0


class HangWatch:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._log_delay = LogDelay()
        self._streams = _Streams()
        self._launch = server.launch
        self._marks: object = None
        self._moved_at = 0.0
        self._ticked_at: float | None = None
        self._late_since: float | None = None
        # The routes that need no turn of the main loop have answered, while the others are late.
        self._quick_routes_answer = False

    def tick(self, now: float, router: Server | None, gpus: Sequence[Gpu], *, sees_no_gpu: bool) -> None:
        """`router` stands in front of the server. While it does not answer, nobody asks the server."""
        server = self._server
        if not server.is_live:
            return
        seconds = self._see_progress(now)
        is_timely = self._log_delay.is_timely(server, now)
        reading = self._reading(router)
        http = server.sources.get("http")
        if router and (front := router.sources.get("http")) and front.state == "slow":
            http = front
        routes = self._routes(http)
        if not ((reading and reading.stopped_pids) or self._owes_work(http, routes)):
            server.standstill = None
            return
        if server.standstill is None:
            since = now if self._late_since is None else max(self._moved_at, self._late_since)
            server.standstill = Standstill(since, since, longest_step_s=self._longest_step_s())
        standstill = server.standstill
        has_gpu = may_use_gpu(server, gpus, sees_no_gpu=sees_no_gpu)
        use = use_of(server, reading, gpus, has_gpu=has_gpu)
        standstill.use_s = standstill.use_s + seconds if use == standstill.use else 0.0
        standstill.use = use
        standstill.routes = routes
        standstill.late_since = self._late_since
        standstill.log_is_timely = is_timely
        standstill.task = self._task(standstill, has_gpu=has_gpu)
        # Counts that stand still are known to do so only up to their last reading.
        until = max(standstill.until, _polled_at(server)) if routes == "frozen" and use != "stopped" else now
        if use not in ("held", "computing"):
            standstill.free_s += (until - standstill.until) * running_share(reading)
        standstill.until = until
        standstill.judge(reading.stopped_pids if reading else ())

    def _see_progress(self, now: float) -> float:
        """Ends the standstill at any progress. Returns the time since the last tick, if we watched all of it."""
        server = self._server
        seconds = _MAX_TICK_S + 1 if self._ticked_at is None else now - self._ticked_at
        self._ticked_at = now
        was_away = seconds > _MAX_TICK_S
        if was_away:
            self._log_delay.lose_sight()
        if was_away or server.launch is not self._launch:
            self._streams = _Streams()
        marks = _progress_marks(server)
        if was_away or marks != self._marks or server.launch is not self._launch:
            self._launch = server.launch
            self._marks = marks
            self._moved_at = now
            self._streams.moved(now, server.launch.routes.history.latest)
            server.standstill = None
        return 0.0 if was_away else seconds

    def _reading(self, router: Server | None) -> HostReading | None:
        server = self._server
        if not (server.placement and server.placement.pids):
            return None
        of_router = router and router.host.reading_at(server.now)
        return of_router if of_router and of_router.stopped_pids else server.host.reading_at(server.now)

    def _routes(self, http: Status | None) -> Routes:
        server = self._server
        if http is None or http.state != "slow" or http.detail == NO_QUICK_REPLY:
            self._quick_routes_answer = http is not None and http.detail == BUSY_WITH_BATCH
        if http is None or not (self._quick_routes_answer or http.state == "slow"):
            self._late_since = None
        elif self._late_since is None or http.detail == BUSY_WITH_BATCH:
            self._late_since = http.time - SLOW_S
        if self._quick_routes_answer:
            return "late"
        if http and http.state == "slow":
            return "silent"
        states = {status.state for name in ("metrics", "slots") if (status := server.sources.get(name))}
        return "frozen" if http and http.state == "ok" and "ok" in states else "unread"

    def _owes_work(self, http: Status | None, routes: Routes) -> bool:
        server = self._server
        if server.phase in _NOT_SERVING or (http and http.state in ("loading", "asleep", "down", "absent")):
            return False
        if routes in ("late", "silent"):
            return True
        if routes == "unread":
            # An interval log falls silent when its engine is idle, whatever its last line says.
            has_request = any(one.in_log and one is not server.ledger.closing for one in server.ledger.running.values())
            return server.has_log and has_request and server.residents != ()
        counters = server.launch.routes.gauges(server.now or 0.0)
        if not server.lists_requests:
            if counters is None or not (counters.running or counters.queued):
                return False
            return bool(server.standstill and server.standstill.hang) or not self._streams.may_have_ended(counters)
        if counters and counters.prompt_cached is not None:
            # The builds that have this counter answer in mid-batch.
            return bool(counters.running)
        # An older one answers only between batches, and may show nothing of a prefill's progress.
        return self._all_decode() and all(request.in_slots for request in server.ledger.running.values())

    def _all_decode(self) -> bool:
        running = self._server.ledger.running.values()
        return bool(running) and all(request.seen_tokens for request in running)

    def _task(self, standstill: Standstill, *, has_gpu: bool) -> Task:
        server = self._server
        if not server.lists_requests:
            # On a CPU, a step with a new prompt in it can take minutes.
            is_quick = has_gpu and standstill.routes == "frozen"
            return "reply" if self._streams.were_decoding and (is_quick or standstill.use != "busy") else "prompt"
        if standstill.routes == "frozen":
            return "reply" if self._all_decode() and not server.ledger.has_chosen_slot else "prompt"
        # Only the log can tell that no prompt has come since the last poll. It names a slot before it saves its cache.
        if not standstill.log_is_timely or server.ledger.has_chosen_slot:
            return "prompt"
        running = server.ledger.running.values()
        if not running:
            return "prompt" if server.ownership.gaps.running else "nothing"
        # While clients hold all its HTTP threads, a reply goes on unseen, unless the log tells of its progress.
        is_followed = standstill.routes == "late" or server.decode_logged_at is not None
        return "reply" if self._all_decode() and is_followed else "prompt"

    def _longest_step_s(self) -> float:
        server = self._server
        if server.lists_requests:
            decoding = (request for request in server.ledger.running.values() if request.seen_tokens)
            return _OVERDUE_TOKENS * max(map(_token_seconds, decoding), default=0.0)
        counters = server.launch.routes.history.latest
        if counters and counters.prompt_seconds and (counters.prompt_processed or 0.0) >= _CHUNK_TOKENS:
            return min(_LONGEST_CHUNK_S, _CHUNK_TOKENS * counters.prompt_seconds / (counters.prompt_processed or 1.0))
        return 0.0
