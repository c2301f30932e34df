"""What the two readers of /metrics have in common."""

from abc import ABC, abstractmethod

from llmtop.model.readers.counters import CounterHistory
from llmtop.model.requests.totals import Totals, counter_totals
from llmtop_parsers.events import Counters

# A gauge is unknown once it is this old, and a poll has been missed.
_STALE_S = 10.0
_MISSED_POLL = 1.5
# A server that is found up was down one poll ago, and polls are seldom further apart than this.
_LONGEST_INTERVAL_S = 60.0


class CounterReader(ABC):
    def __init__(self) -> None:
        self.history = CounterHistory()
        # None until the first reading, and while the routes do not answer.
        self.read_at: float | None = None
        # The seconds between the last two readings.
        self.interval = 1.0
        # When we last knew that this launch had done nothing yet.
        self.zero_at: float | None = None

    def expect_from_zero(self, since: float | None) -> None:
        self.history.restart()
        self.zero_at = since

    def is_fresh(self, read_at: float | None, now: float) -> bool:
        return read_at is not None and now - read_at <= max(_STALE_S, _MISSED_POLL * self.interval)

    def gauges(self, now: float) -> Counters | None:
        return self.history.latest if self.is_fresh(self.read_at, now) else None

    def running(self, now: float) -> int | None:
        gauges = self.gauges(now)
        return None if gauges is None or gauges.running is None else round(gauges.running)

    def counted(self, *, watched: bool = False) -> Totals | None:
        counters = self.history.watched if watched else self.history.total
        if counters is None:
            return None
        totals = counter_totals(counters)
        totals.period = "watched" if watched or self.history.skipped_earlier_work else "since start"
        return totals

    def take(self, time: float, counters: Counters, *, drawn_by_log: float | None) -> Counters:
        """Takes a reading, and returns what has been added since the last.

        `drawn_by_log` is what the log has put on the timeline of this launch, or None if it speaks for every request.
        """
        is_all_new = self.history.latest is None and self.history.from_zero
        if self.read_at is not None and time > self.read_at:
            self.interval = time - self.read_at
        change = self.history.read(counters)
        if is_all_new:
            since = time - self.interval if self.zero_at is None else max(self.zero_at, time - _LONGEST_INTERVAL_S)
            self._start_from_zero(since, drawn_by_log)
        self._draw(time, change, counters, drawn_by_log)
        return change

    @abstractmethod
    def lose_sight(self) -> None:
        """Forgets the last reading, because the routes have stopped answering."""

    @abstractmethod
    def _start_from_zero(self, since: float, drawn_by_log: float | None) -> None:
        """Makes the first reading count on the timeline too, since the process is younger than our last poll."""

    @abstractmethod
    def _draw(self, time: float, change: Counters, counters: Counters, drawn_by_log: float | None) -> None: ...
