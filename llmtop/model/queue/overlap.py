"""Splits the time of an access line into loading, queueing and work, from how the lines overlap.

The times here are the server's own stamps. A line's stamp is its end, cut to a whole second.
"""

import math
from collections import deque
from itertools import takewhile
from typing import NamedTuple

from llmtop.model.launches.runner_loads import Runner

_STAMP_S = 1.0
# From a minute on, a line's duration is cut to whole seconds too.
_CUT_FROM_S = 60.0
# A client that sends as soon as it has its answer takes up to this long to do so.
_TURNAROUND_S = 0.05
# A runner starts this soon after the request that asked for it, if no other has to be unloaded first.
_RUNNER_STARTS_S = 3.0
# Ollama's queue holds as many by default.
_MAX_SPANS = 512


class Answer(NamedTuple):
    """The parts of one request's time."""

    ended: float
    load_s: float
    # Waiting for a slot, and for another model's requests to end so that its own could load.
    queued_s: float
    held_s: float
    work_s: float
    # The part of its work that no earlier answer covers. These add up to the time that the server was busy.
    busy_s: float
    # The requests that were still there a second after it came. Stamps cannot order any that left sooner.
    ahead: int


class _Span(NamedTuple):
    """A request's time in the server, once its model was loaded."""

    start: float
    end: float


def _overlap_s(span: _Span, others: list[_Span], level: int) -> float:
    """Returns the seconds of `span` in which at least `level` of the others were in the server too."""
    edges = [(max(other.start, span.start), 1) for other in others]
    edges += [(min(other.end, span.end), -1) for other in others]
    seconds = 0.0
    present = 0
    last = span.start
    for time, change in sorted(edges):
        if present >= level:
            seconds += time - last
        present += change
        last = time
    return seconds


class Overlap:
    def __init__(self) -> None:
        # When the last request that had to queue ended.
        self.last_wait_ended = 0.0
        # A sum over all requests.
        self.work_s = 0.0
        # In the order of their ends.
        self._spans: deque[_Span] = deque(maxlen=_MAX_SPANS)
        # The earliest and the latest that the last request can have ended.
        self._last_end: tuple[float, float] | None = None

    def add(self, stamp: float, seconds: float, slots: int | None, runner: Runner | None, *, is_alone: bool) -> Answer:
        """`runner` is the newest. Unless it `is_alone`, the request may be another's. Unknown `slots` give no queue."""
        if self._spans and stamp + 2 * _STAMP_S < self._spans[-1].end:
            # The clock was set back.
            self._spans.clear()
            self._last_end = None
        arrived, follows = self._arrival(stamp, seconds, runner)
        before_s = 0.0
        held_s = 0.0
        if runner and arrived < runner.ready and (is_alone or _asked_for(runner, arrived)):
            before_s = min(seconds, runner.ready - arrived)
            if is_alone and not follows:
                held_s = min(before_s, max(0.0, self._free_at(runner) - arrived))
        span = _Span(arrived + before_s, arrived + seconds)
        others = [] if follows else self._beside(span)
        # One slot serves in turn, so a request that came later and ended sooner was served elsewhere.
        rivals = [other for other in others if slots != 1 or other.start <= span.start + _STAMP_S]
        queued_s = _overlap_s(span, rivals, slots) if slots else 0.0
        work_s = max(0.0, seconds - before_s - queued_s)
        busy_s = max(0.0, seconds - before_s - _overlap_s(span, others, 1))
        ahead = sum(other.start <= span.start + _STAMP_S < other.end for other in rivals)
        self._spans.append(span)
        self.work_s += work_s
        return Answer(span.end, before_s - held_s, queued_s, held_s, work_s, busy_s, ahead)

    def _beside(self, span: _Span) -> list[_Span]:
        # The spans' ends are in order only to within a stamp.
        recent = takewhile(lambda other: other.end > span.start - _STAMP_S, reversed(self._spans))
        return [other for other in recent if other.end > span.start and other.start < span.end]

    def _arrival(self, stamp: float, seconds: float, runner: Runner | None) -> tuple[float, bool]:
        """Returns when a request came, and whether that may have been after the last one ended.

        One that may have come just then most likely did. Each of such a chain narrows what the stamps leave open.
        """
        cut_s = _STAMP_S if seconds >= _CUT_FROM_S else 0.0
        latest_end = stamp + _STAMP_S
        earliest_end = runner.ready if runner and stamp < runner.ready < latest_end else stamp
        earliest = earliest_end - seconds - cut_s
        latest = latest_end - seconds
        if runner and not runner.shown_s and earliest <= runner.began:
            latest = min(latest, runner.began)
        last_earliest, last_latest = self._last_end or (-math.inf, -math.inf)
        follows = last_earliest <= latest
        if follows and earliest <= last_latest + _TURNAROUND_S:
            earliest = max(earliest, last_earliest)
            latest = min(latest, last_latest + _TURNAROUND_S)
        self._last_end = max(earliest_end, earliest + seconds), min(latest_end, latest + seconds + cut_s)
        return (earliest + latest) / 2, follows

    def _free_at(self, runner: Runner) -> float:
        """Returns when the runner before this one had ended its requests, which is as soon as it could be unloaded."""
        ends = (span.end for span in reversed(self._spans) if span.start < runner.began)
        return min(runner.began, next(ends, -math.inf))


def _asked_for(runner: Runner, arrived: float) -> bool:
    return not runner.shown_s and runner.began - _RUNNER_STARTS_S <= arrived <= runner.began
