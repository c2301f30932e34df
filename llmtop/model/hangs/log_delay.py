"""Whether a log's lines come as they are written, so that its silence means something."""

from llmtop.model.requests.request import Request
from llmtop.model.server import Server

_LATE_S = 5.0
# A log that has been late is believed again after this many requests in a row that came on time.
_TIMELY_REQUESTS = 20


def _came_at_once(request: Request) -> bool:
    """Whether a request's first and last lines came together. That is how a delay shows in a log with no times."""
    if request.started is None or request.ended is None:
        return False
    took_s = (request.prompt_seconds or 0.0) + (request.decode_seconds or 0.0)
    return took_s - (request.ended - request.started) > _LATE_S


class LogDelay:
    def __init__(self) -> None:
        self._timely_needed = 0
        self._running: set[Request] | None = None
        self._settled: Request | None = None

    def lose_sight(self) -> None:
        """Makes the next lines no sign of delay, since we were not there to read them."""
        self._running = None

    def is_timely(self, server: Server, now: float) -> bool:
        """Looks at what the log has told since the last tick."""
        if not server.has_log:
            self.lose_sight()
            return False
        running = server.ledger.running.values()
        logged = {request for request in running if request.in_log}
        settled = server.requests[-1] if server.requests else None
        if self._running is not None:
            times = [request.started for request in logged - self._running]
            if settled and settled is not self._settled and settled.status == "completed":
                times.append(settled.ended)
                self._timely_needed = _TIMELY_REQUESTS if _came_at_once(settled) else max(0, self._timely_needed - 1)
            # A request that only /slots shows is one whose lines have not come.
            if len(logged) < len(running) or any(time is not None and now - time > _LATE_S for time in times):
                self._timely_needed = _TIMELY_REQUESTS
        self._running = logged
        self._settled = settled
        tells_of_requests = server.launch.log_saw_it_serve or bool(logged)
        return tells_of_requests and not self._timely_needed and server.launches.of_log is server.launch
