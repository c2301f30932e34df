"""What a finding has cost in seconds, whether that is enough to warn of, and the time that it is a part of."""

from collections import deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

from llmtop.figures.time_account import TimeAccount
from llmtop.findings.finding import Loss
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server

# The part of a launch's time account in which a cost arises. One that is measured on the "clock" takes in the requests
# that still run, which the account does not.
CostPart = Literal["busy", "decode", "queued", "clock"]

# Less than this is never worth a warning, however short the launch.
_LEAST_S = 1.0
# Two sums of the same seconds may differ by this much.
_ROUNDING_S = 1e-6


class CostThreshold(NamedTuple):
    """A cost matters from this share of the launch's busy time, or that share of its last `window_s` busy seconds."""

    of_launch: float
    of_window: float
    window_s: float


def busy_seconds(server: Server, launch: Launch) -> float:
    """Returns the time that a launch has spent on requests, the running ones included. A cost is weighed against it."""
    ended = launch.log_totals.busy_seconds or launch.intervals.stream_seconds or launch.logged_queue.served_s
    if launch is not server.launch:
        return ended
    return ended + server.ledger.running_seconds(server.now or 0.0)


def seconds_waited_on(server: Server) -> float:
    """Returns the time that all launches have spent on requests and loads. A cost that spans them is weighed on it."""
    return max(server.log_totals.busy_seconds, server.overlap.work_s) + server.lifecycle.loads.waited_s


def seconds_of(account: TimeAccount, part: CostPart) -> float | None:
    """Returns the most that a cost in this part can be. A log that cannot tell decode from prefill gives their sum."""
    if part == "clock":
        return None
    if part == "queued":
        return account.queued_s
    return account.decode_s if part == "decode" and account.decode_s is not None else account.busy_s


def within(cost_s: float | None, most_s: float | None) -> float | None:
    """Returns a cost, or None where it is more than the time in which it arose."""
    if cost_s is None or most_s is None:
        return cost_s
    return min(cost_s, most_s) if cost_s <= most_s + _ROUNDING_S else None


class LossTally:
    """Sums the losses of one finding. Rules see each recent sample many times, and this counts it once."""

    def __init__(self, threshold: CostThreshold) -> None:
        self.total_s = 0.0
        self.episode_s = 0.0
        self._threshold = threshold
        self._counted_until = float("-inf")
        # The launch's busy time at each loss, and its seconds.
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
        while self._recent and self._recent[0][0] < busy_s - self._threshold.window_s:
            self._recent_s -= self._recent.popleft()[1]
        if self._fills_window():
            self._has_filled_window = True

    def _uncounted_part(self, loss: Loss) -> float:
        if loss.start >= self._counted_until:
            return loss.seconds
        return loss.seconds * (loss.end - self._counted_until) / (loss.end - loss.start)

    def _fills_window(self) -> bool:
        return self._recent_s >= self._threshold.of_window * self._threshold.window_s

    def _weighs_on_launch(self, busy_s: float) -> bool:
        return self.total_s >= max(_LEAST_S, self._threshold.of_launch * busy_s)

    def matters_now(self, busy_s: float) -> bool:
        return self._weighs_on_launch(busy_s) or self._fills_window()

    def has_mattered(self, busy_s: float) -> bool:
        """Whether it matters looking back. A few seconds are much of a first minute, and nothing by the end."""
        return self._weighs_on_launch(busy_s) or self._has_filled_window
