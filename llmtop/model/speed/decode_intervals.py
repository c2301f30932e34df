"""Decoding that is known by the interval of time, and not by the request. Reports take these as their samples."""

from collections import deque

from llmtop.model.requests.ledger import Ledger
from llmtop.model.speed.decode_pace import Pace

_MAX_INTERVALS = 20_000
# Neighbouring seconds are too much alike to count as samples of their own.
_SHORTEST_S = 5.0


def _kind(pace: Pace) -> tuple[object, ...]:
    return (
        pace.peak_streams,
        pace.power_limit_w,
        pace.mark,
        bool(pace.stream_seconds),
        bool(pace.steps),
        bool(pace.drafted),
    )


class DecodeIntervals:
    def __init__(self, ledger: Ledger) -> None:
        self.paces: deque[Pace] = deque(maxlen=_MAX_INTERVALS)
        # When the last mark was dropped, and the one before it. Work is heard of only after it began.
        self.before_mark: tuple[float, str | None] = float("-inf"), None
        # The time that all of them took, summed over their streams.
        self.stream_seconds = 0.0
        self._ledger = ledger

    def add(self, pace: Pace) -> None:
        mark = self.before_mark[1] if pace.start < self.before_mark[0] else self._ledger.mark
        pace = pace._replace(power_limit_w=self._ledger.power_limit_w, mark=mark)
        self.stream_seconds += pace.stream_seconds or (pace.end - pace.start) * (pace.peak_streams or 1)
        last = self.paces[-1] if self.paces else None
        if last and last.end == pace.start and last.end - last.start < _SHORTEST_S and _kind(last) == _kind(pace):
            self.paces[-1] = last.plus(pace)
        else:
            self.paces.append(pace)
