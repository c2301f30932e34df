"""What the flow of prompt tokens shows of caching, on an engine that tells of no single request."""

from collections import deque
from typing import NamedTuple

# A shorter prompt is read in a moment, cached or not.
_LEAST_PROMPT = 4000
# A turn adds a reply and a tool's output. A benchmark's depths double, or stay the same.
_LEAST_GROWTH = 1.002
_MOST_GROWTH = 1.5
# Agents send side requests, and two turns may fall in one interval.
_MOST_STRAYS = 2
# With more requests than this in the server, an interval's prompt tokens are not one prompt's.
_MOST_PRESENT = 2
_WINDOW_S = 120.0


class Growth(NamedTuple):
    """Prompts that were read whole, each a little longer than the one before."""

    turns: int = 0
    first: float = 0.0
    last: float = 0.0
    tokens: float = 0.0


class Stretch(NamedTuple):
    seconds: float
    running: float
    processed: float
    generated: float
    # None: the source gives only a hit rate.
    cached: float | None = None


class PromptFlow:
    """Follows one source. A log and the counters have one each, so that neither hides what the other shows."""

    def __init__(self) -> None:
        self.longest_growth = Growth()
        # The last two minutes, for as long as several requests have run without a break.
        self.crowded: deque[Stretch] = deque()
        self.crowded_s = 0.0
        self._growth = Growth()
        self._strays = 0
        # The prompt tokens since a token was last generated. A long prompt may be counted in several parts.
        self._prompt = 0.0

    def add(self, stretch: Stretch, queued: float | None) -> None:
        self._prompt += stretch.processed
        if stretch.generated:
            if self._prompt >= _LEAST_PROMPT and stretch.running + (queued or 0) <= _MOST_PRESENT:
                self._add_prompt(self._prompt)
            self._prompt = 0.0
        if stretch.running < 2 or stretch.seconds > _WINDOW_S:
            self.crowded.clear()
            self.crowded_s = 0.0
            return
        if stretch.seconds > 0:
            self.crowded.append(stretch)
            self.crowded_s += stretch.seconds
        while self.crowded_s > _WINDOW_S:
            self.crowded_s -= self.crowded.popleft().seconds

    def _add_prompt(self, tokens: float) -> None:
        growth = self._growth
        if growth.last * _LEAST_GROWTH < tokens <= growth.last * _MOST_GROWTH:
            self._growth = Growth(growth.turns + 1, growth.first, tokens, growth.tokens + tokens)
        elif growth.turns > 1 and self._strays < _MOST_STRAYS:
            self._strays += 1
            return
        else:
            self._growth = Growth(1, tokens, tokens, tokens)
        self._strays = 0
        if self._growth.turns >= self.longest_growth.turns:
            self.longest_growth = self._growth
