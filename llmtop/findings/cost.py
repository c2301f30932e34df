"""What a finding has cost in seconds, and whether that is enough to warn of."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from llmtop.findings.finding import Kind, Loss


class Bar(NamedTuple):
    """A cost matters from this share of the run's busy time, or that share of its last `window_s` busy seconds."""

    of_run: float
    of_window: float
    window_s: float


# Less than this is never worth a warning, however short the run.
_LEAST_S = 1.0
# A slower launch or a costly drafter lasts, so its cost need not pile up for long.
_USUAL = Bar(of_run=0.04, of_window=0.05, window_s=300.0)
# A drop is told only once text and load are ruled out, and its cost leaves out all that they might explain.
_DROP = Bar(of_run=0.02, of_window=0.02, window_s=300.0)
_BARS: dict[Kind, Bar] = {
    # One long prompt that is read again fills much of a few minutes, and is forgotten in an hour. Healthy agents
    # lose up to 5% to new chats and summaries, and those with a fault 15% or more.
    "prompt_reprocessing": Bar(of_run=0.08, of_window=0.25, window_s=600.0),
    "acceptance_drop": _DROP,
    "step_rate_drop": _DROP,
}


class Cost:
    """Rules see only recent samples, and see each many times. This counts each once."""

    def __init__(self, kind: Kind) -> None:
        self.total_s = 0.0
        self.episode_s = 0.0
        self._bar = _BARS.get(kind, _USUAL)
        self._counted_until = float("-inf")
        # The server's busy time at each loss, and its seconds.
        self._recent: deque[tuple[float, float]] = deque()
        self._recent_s = 0.0
        self._has_filled_window = False

    def is_news(self, losses: Iterable[Loss]) -> bool:
        return any(loss.end > self._counted_until for loss in losses)

    def add(self, losses: Iterable[Loss], busy_s: float) -> None:
        new = [loss for loss in losses if loss.end > self._counted_until]
        if new:
            seconds = sum(map(self._uncounted_part, new))
            self._counted_until = max(loss.end for loss in new)
            self.total_s += seconds
            self.episode_s += seconds
            self._recent_s += seconds
            self._recent.append((busy_s, seconds))
        while self._recent and self._recent[0][0] < busy_s - self._bar.window_s:
            self._recent_s -= self._recent.popleft()[1]
        if self._fills_window():
            self._has_filled_window = True

    def _uncounted_part(self, loss: Loss) -> float:
        if loss.start >= self._counted_until:
            return loss.seconds
        return loss.seconds * (loss.end - self._counted_until) / (loss.end - loss.start)

    def _fills_window(self) -> bool:
        return self._recent_s >= self._bar.of_window * self._bar.window_s

    def _weighs_on_run(self, busy_s: float) -> bool:
        return self.total_s >= max(_LEAST_S, self._bar.of_run * busy_s)

    def matters_now(self, busy_s: float) -> bool:
        return self._weighs_on_run(busy_s) or self._fills_window()

    def has_mattered(self, busy_s: float) -> bool:
        """A few seconds are a large share of a run's first minute, and may be nothing by its end."""
        return self._weighs_on_run(busy_s) or self._has_filled_window
