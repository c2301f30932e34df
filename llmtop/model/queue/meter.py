"""The time that requests waited, from readings of how many wait. Three that wait for a second are three seconds."""

from typing import NamedTuple


class QueueReading(NamedTuple):
    time: float
    running: float
    queued: float


class QueueMeter:
    """Sums the seconds that requests waited and ran.

    Between two readings the load is taken to change evenly. The sums never fall.
    """

    def __init__(self) -> None:
        self.last: QueueReading | None = None
        self.watched_s = 0.0
        # Both are sums over requests, of the time watched.
        self.waited_s = 0.0
        self.served_s = 0.0
        # The most requests that were in the server at once.
        self.peak_load = 0.0

    def lose_sight(self) -> None:
        self.last = None

    def read(self, load: QueueReading, max_gap_s: float, work_s: float | None = None) -> None:
        """Adds the time since the last reading, unless that is over `max_gap_s` ago.

        `work_s` is the server's own timing of the requests that ended in it.
        """
        last = self.last
        if last and load.time < last.time:
            return
        self.last = load
        self.peak_load = max(self.peak_load, load.running + load.queued)
        if last and load.time - last.time <= max_gap_s:
            self.watched_s += load.time - last.time
            self._add(last, load, work_s)

    def _add(self, last: QueueReading, load: QueueReading, work_s: float | None) -> None:
        waited_s, served_s = _areas(last, load)
        self.waited_s += waited_s
        self.served_s += served_s


def _areas(last: QueueReading, load: QueueReading) -> tuple[float, float]:
    half = (load.time - last.time) / 2
    return (last.queued + load.queued) * half, (last.running + load.running) * half


# Work that follows a pause of this length may be another client's, with another queue.
_PAUSE_S = 10.0


class _Burst:
    """Work with no long pause in it."""

    def __init__(self, waited_before_s: float, served_before_s: float, time: float) -> None:
        self.waited_before_s = waited_before_s
        self.served_before_s = served_before_s
        self.active_at = time
        # What the readings suggest, what the server timed, and how far the readings can be out.
        self.waited_s = 0.0
        self.served_s = 0.0
        self.work_s = 0.0
        self.doubt_s = 0.0

    def scale(self) -> float:
        """Returns the factor that brings the readings into line with the server's timings.

        The server does not time a cancelled request, so its timings correct the readings only within their doubt.
        """
        if not self.served_s:
            return 1.0
        served_s = min(max(self.work_s, self.served_s - self.doubt_s), self.served_s + self.doubt_s)
        return served_s / self.served_s


class PolledQueue(QueueMeter):
    """A queue meter that corrects its polls by the server's own timings.

    A poll cannot tell when in its interval work began or ended, and on a short run that is much of the wait. So the
    polls give the ratio of waiting to running requests, and the timings give the time that they ran.
    """

    def __init__(self) -> None:
        super().__init__()
        self._burst: _Burst | None = None
        # The requests that the log showed to end in the time watched, and the sums of their prefill and `held_s`.
        self.requests = 0
        self.prefill_s = 0.0
        self.held_s = 0.0

    def _add(self, last: QueueReading, load: QueueReading, work_s: float | None) -> None:
        if work_s is None:
            super()._add(last, load, work_s)
            return
        was_busy = last.running or last.queued
        is_busy = load.running or load.queued
        if not (was_busy or is_busy or work_s):
            return
        burst = self._burst
        if burst is None or last.time - burst.active_at > _PAUSE_S:
            burst = _Burst(self.waited_s, self.served_s, load.time)
            self._burst = burst
        waited_s, served_s = _areas(last, load)
        burst.active_at = load.time
        burst.waited_s += waited_s
        burst.served_s += served_s
        burst.work_s += work_s
        if was_busy and is_busy:
            super()._add(last, load, work_s)
            return
        burst.doubt_s += served_s or work_s
        if not is_busy:
            scale = burst.scale()
            self.waited_s = max(self.waited_s, burst.waited_before_s + scale * burst.waited_s)
            self.served_s = max(self.served_s, burst.served_before_s + scale * burst.served_s)
