"""The sample behind every decode rate: the tokens, steps and drafts of a span of time."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from llmtop_compat import keep_old_names

# One second is too noisy for tokens/step, and a change should show within five.
_WINDOW_S = 2.5
_MAX_PACES = 4096


class Pace(NamedTuple):
    """Sums over the streams that decoded from `start` to `end`. `stream_seconds` is 0 where it is unknown."""

    start: float
    end: float
    tokens: float
    stream_seconds: float
    steps: float | None = None
    drafted: float | None = None
    accepted: float | None = None
    # The least and the most that the context depth can have been.
    depth: tuple[float, float] | None = None
    # No other request's prefill took time from these steps.
    undisturbed: bool = False
    estimated: bool = False
    # As on a request. `peak_streams` is known only where `start` and `end` are real times.
    peak_streams: int | None = None
    power_limit_w: float | None = None
    mark: str | None = None

    def plus(self, later: "Pace") -> "Pace":
        """Returns both as one. A count that this one lacks stays unknown."""
        return self._replace(
            end=later.end,
            tokens=self.tokens + later.tokens,
            stream_seconds=self.stream_seconds + later.stream_seconds,
            steps=_sum(self.steps, later.steps),
            drafted=_sum(self.drafted, later.drafted),
            accepted=_sum(self.accepted, later.accepted),
            estimated=self.estimated or later.estimated,
        )


def _sum(first: float | None, second: float | None) -> float | None:
    return None if first is None else first + (second or 0)


def counted_steps(tokens: float, accepted: float, drafts: float | None) -> float | None:
    """Returns the steps behind a server's counters, or None if these contradict one another.

    Tokens less accepted is too few where a reply's end cut off accepted tokens, and the drafts are too few where
    some steps had none.
    """
    steps = max(tokens - accepted, drafts or 0)
    return steps if 0 < steps <= tokens else None


def time_in(spans: Iterable[tuple[float, float]], start: float = -math.inf, end: float = math.inf) -> float:
    """Returns how much of the time from `start` to `end` lies in any of the spans."""
    reached = start
    seconds = 0.0
    for began, stopped in sorted(span for span in spans if span[1] > start):
        seconds += max(0.0, min(stopped, end) - max(began, reached))
        reached = max(reached, stopped)
    return seconds


def covered_seconds(paces: Iterable[Pace]) -> float:
    return time_in((pace.start, pace.end) for pace in paces)


@dataclass(slots=True)
class _Sum:
    tokens: float = 0.0
    stream_seconds: float = 0.0
    steps: float = 0.0
    drafted: float = 0.0
    accepted: float = 0.0

    def add(self, pace: Pace) -> None:
        self.tokens += pace.tokens
        self.stream_seconds += pace.stream_seconds
        self.steps += pace.steps or 0
        self.drafted += pace.drafted or 0
        self.accepted += pace.accepted or 0


class SummedPaces:
    """Any number of paces in bounded memory, as one or two that give the same rates."""

    def __init__(self) -> None:
        # Tokens whose steps are unknown must not count towards tokens/step.
        self._with_steps = _Sum()
        self._without_steps = _Sum()

    def add(self, pace: Pace) -> None:
        (self._with_steps if pace.steps else self._without_steps).add(pace)

    @property
    def paces(self) -> list[Pace]:
        sums = [one for one in (self._with_steps, self._without_steps) if one.tokens]
        return [
            Pace(0, 0, one.tokens, one.stream_seconds, one.steps or None, one.drafted, one.accepted) for one in sums
        ]


class RecentPaces:
    """The paces of the last few seconds, from which the live rates come."""

    def __init__(self) -> None:
        self.paces: deque[Pace] = deque(maxlen=_MAX_PACES)

    def add(self, pace: Pace) -> None:
        self.paces.append(pace)
        while self.paces[0].end < pace.end - _WINDOW_S:
            self.paces.popleft()

    def clear(self) -> None:
        self.paces.clear()

    @property
    def latest(self) -> Pace | None:
        return self.paces[-1] if self.paces else None


keep_old_names(__name__)
