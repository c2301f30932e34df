"""How fast decoding went over a stretch of time, and the live figures of the last few seconds."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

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


class Rates(NamedTuple):
    """`per_stream` = `steps_per_s` × `tokens_per_step`. `total` is over all streams."""

    total: float | None
    per_stream: float | None
    steps_per_s: float | None
    tokens_per_step: float | None
    acceptance: float | None
    estimated: bool


def covered_seconds(paces: Iterable[Pace]) -> float:
    seconds = 0.0
    reached = float("-inf")
    for pace in sorted(paces, key=lambda pace: pace.start):
        seconds += max(0.0, pace.end - max(pace.start, reached))
        reached = max(reached, pace.end)
    return seconds


def rates_of(paces: Sequence[Pace]) -> Rates:
    tokens = sum(p.tokens for p in paces)
    stream_seconds = sum(p.stream_seconds for p in paces)
    covered = covered_seconds(paces)
    per_stream = sum(p.tokens for p in paces if p.stream_seconds) / stream_seconds if stream_seconds else None
    stepped = [pace for pace in paces if pace.steps]
    per_step = sum(p.tokens for p in stepped) / sum(p.steps or 0 for p in stepped) if stepped else None
    per_step = per_step and max(1.0, per_step)
    drafted = sum(pace.drafted or 0 for pace in paces)
    accepted = sum(pace.accepted or 0 for pace in paces if pace.drafted)
    return Rates(
        total=tokens / covered if covered else None,
        per_stream=per_stream,
        steps_per_s=per_stream / per_step if per_stream and per_step else None,
        tokens_per_step=per_step,
        acceptance=min(1.0, max(0.0, accepted / drafted)) if drafted else None,
        estimated=any(pace.estimated for pace in paces),
    )


class RecentPaces:
    def __init__(self) -> None:
        self._paces: deque[Pace] = deque(maxlen=_MAX_PACES)

    def add(self, pace: Pace) -> None:
        self._paces.append(pace)
        while self._paces[0].end < pace.end - _WINDOW_S:
            self._paces.popleft()

    def clear(self) -> None:
        self._paces.clear()

    @property
    def latest(self) -> Pace | None:
        return self._paces[-1] if self._paces else None

    def rates(self) -> Rates | None:
        return rates_of(self._paces) if self._paces else None
