"""Counts requests from the access lines of an engine whose log tells nothing else of them.

A failure's reason is on a line of its own, which may come before its access line or after it, twice, or not at all.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from llmtop.model.requests.totals import Totals
from llmtop_parsers.events import Refusal

# A failure's two lines are printed together, but a followed log may hand them over apart.
_PAIRING_S = 2.0
_MAX_WAITING = 256
_FIRST_ERROR = 400
_FIRST_SERVER_ERROR = 500
# The status that goes with each reason. Some versions let a prompt that is too long end as an unhandled error.
_STATUSES = {"context": (400, 500), "cache": (400, 500), "model": (404,)}
_REASON_WORDS = {
    "context": "the prompt is longer than the context",
    "cache": "the prompt is larger than the KV cache",
    "model": "no model has that name",
}
_STATUS_WORDS = {
    400: "bad request",
    401: "wrong or missing API key",
    403: "forbidden",
    404: "unknown model or route",
    413: "request too large",
    422: "invalid request",
    429: "too many requests",
    500: "error in the server",
    503: "server unavailable",
}


class Failure(NamedTuple):
    """A request that was not served."""

    status: int
    refusal: Refusal | None = None

    @property
    def is_overflow(self) -> bool:
        return self.refusal is not None and self.refusal.reason == "context"

    @property
    def error(self) -> str:
        words = _REASON_WORDS[self.refusal.reason] if self.refusal else _STATUS_WORDS.get(self.status)
        return f"HTTP {self.status} ({words})" if words else f"HTTP {self.status}"


@dataclass(slots=True)
class _Failures:
    # Those that were turned away before the engine saw them, and those that failed inside it.
    refused: int = 0
    broken: int = 0


class AccessLog:
    """One launch's answers. Each method that reads a line returns the failures that are now fully known."""

    def __init__(self) -> None:
        # The prompts that were too long for the context.
        self.overflows = 0
        # A streamed reply's line comes at its start, so this takes in those that were later cut off.
        self._answered = 0
        # Streams that were refused after their line. Each takes the place of a later answer, so that no count falls.
        self._overcounted = 0
        self._all = _Failures()
        self._watched = _Failures()
        self._has_lines = False
        self._statuses: deque[tuple[float | None, int]] = deque()
        # Each with whether it repeats the reason before it, as a chained traceback does.
        self._reasons: deque[tuple[float | None, Refusal, bool]] = deque()
        self._last_reason: tuple[float | None, Refusal] | None = None

    def read_status(self, now: float | None, status: int, *, is_watched: bool) -> list[Failure]:
        self._has_lines = True
        if status < _FIRST_ERROR:
            if self._overcounted:
                self._overcounted -= 1
            else:
                self._answered += 1
            return []
        self._count(status, is_watched=is_watched)
        for waiting in self._reasons:
            if status in _STATUSES[waiting[1].reason]:
                self._reasons.remove(waiting)
                return [Failure(status, waiting[1])]
        self._statuses.append((now, status))
        return [Failure(self._statuses.popleft()[1])] if len(self._statuses) > _MAX_WAITING else []

    def read_reason(self, now: float | None, refusal: Refusal) -> list[Failure]:
        last = self._last_reason
        is_repeat = last is not None and last[1] == refusal and (now or 0.0) - (last[0] or 0.0) < _PAIRING_S
        self._last_reason = now, refusal
        for waiting in reversed(self._statuses):
            if waiting[1] in _STATUSES[refusal.reason]:
                self._statuses.remove(waiting)
                return [Failure(waiting[1], refusal)]
        if len(self._reasons) < _MAX_WAITING:
            self._reasons.append((now, refusal, is_repeat))
        return []

    def settle(self, now: float | None, *, is_watched: bool) -> list[Failure]:
        """Gives up on the lines whose other half is overdue. With no time, all are."""
        failures = []
        while self._statuses and _is_overdue(self._statuses[0][0], now):
            failures.append(Failure(self._statuses.popleft()[1]))
        while self._reasons and _is_overdue(self._reasons[0][0], now):
            _, refusal, is_repeat = self._reasons.popleft()
            if not is_repeat:
                # Access lines are off, or its stream had begun with a 200.
                failures.append(Failure(_STATUSES[refusal.reason][0], refusal))
                self._count(failures[-1].status, is_watched=is_watched)
                self._overcounted += self._has_lines
        return failures

    def _count(self, status: int, *, is_watched: bool) -> None:
        for failures in (self._all, self._watched) if is_watched else (self._all,):
            if status < _FIRST_SERVER_ERROR:
                failures.refused += 1
            else:
                failures.broken += 1

    def fill_in(self, totals: Totals) -> Totals:
        """Adds to the totals of either source what only access lines tell.

        Counters know best what completed. They never see a refusal, and may or may not see a request that broke.
        """
        failures = self._watched if totals.period == "watched" else self._all
        if self._has_lines and totals.source == "log":
            totals.completed = self._answered
        if self._has_lines or failures.refused:
            totals.failed = failures.refused + max(failures.broken, totals.failed or 0)
        return totals


def _is_overdue(heard_at: float | None, now: float | None) -> bool:
    return now is None or heard_at is None or now - heard_at >= _PAIRING_S
