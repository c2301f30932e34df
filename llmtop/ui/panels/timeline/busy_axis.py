"""The axis of a log with no times: its requests end to end, each as wide as the time that it took."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from llmtop.model.requests.request import Request, depth_of


class Spread:
    """Amounts, each spread evenly over a span. The spans come in order and do not overlap."""

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []
        self._sums = [0.0]

    def add(self, start: float, end: float, amount: float) -> None:
        if end > start:
            self._starts.append(start)
            self._ends.append(end)
            self._sums.append(self._sums[-1] + amount)

    def _before(self, place: float) -> float:
        index = bisect_right(self._ends, place)
        total = self._sums[index]
        if index < len(self._starts) and place > (start := self._starts[index]):
            total += (self._sums[index + 1] - total) * (place - start) / (self._ends[index] - start)
        return total

    def between(self, edges: Sequence[float]) -> list[float]:
        return [high - low for low, high in pairwise(map(self._before, edges))]


class Ratio:
    def __init__(self) -> None:
        self._amounts = Spread()
        self._weights = Spread()

    def add(self, start: float, end: float, amount: float, weight: float) -> None:
        self._amounts.add(start, end, amount)
        self._weights.add(start, end, weight)

    def between(self, edges: Sequence[float]) -> list[float | None]:
        pairs = zip(self._amounts.between(edges), self._weights.between(edges), strict=True)
        return [amount / weight if weight > 1e-9 else None for amount, weight in pairs]


def _seconds(request: Request) -> float:
    return (request.prompt_seconds or 0.0) + (request.decode_seconds or 0.0) or request.busy_seconds or 0.0


class BusyAxis:
    """Requests laid end to end. Its unit is the mean request, so it is as long as there are requests."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.requests = requests
        self.starts: list[float] = []
        self.rate = Ratio()
        self.acceptance = Ratio()
        self.depth = Ratio()
        self.prefill = Spread()
        self.repeated = Spread()
        self.busy_s = sum(map(_seconds, requests))
        if not self.busy_s:
            self.starts = list(map(float, range(len(requests))))
            return
        per_second = len(requests) / self.busy_s
        start = 0.0
        for request in requests:
            self.starts.append(start)
            start = self._add(request, start, per_second)

    def _add(self, request: Request, start: float, per_second: float) -> float:
        prefill = (request.prompt_seconds or 0.0) * per_second
        repeated = request.missed_seconds * per_second
        end = start + _seconds(request) * per_second
        self.prefill.add(start, start + prefill, prefill)
        self.repeated.add(start, start + repeated, repeated)
        if pace := request.pace:
            self.rate.add(start + prefill, end, pace.tokens, pace.tokens / (request.decode_tps or 1.0))
        if request.drafted:
            self.acceptance.add(start + prefill, end, request.accepted or 0, request.drafted)
        if depth := depth_of(request):
            self.depth.add(start, end, depth * (end - start), end - start)
        return end

    def request_at(self, place: float) -> Request:
        return self.requests[max(0, bisect_right(self.starts, place) - 1)]


_latest = BusyAxis([])


def busy_axis(requests: Sequence[Request]) -> BusyAxis:
    """Returns the requests' axis. It is laid out again only when they have changed, which for a saved log is never."""
    global _latest
    if _ended(_latest.requests) != _ended(requests) or len(_latest.requests) != len(requests):
        _latest = BusyAxis(requests)
    return _latest


def _ended(requests: Sequence[Request]) -> Sequence[Request]:
    """Returns the requests less the running ones, which come last, and of which each snapshot has its own copies."""
    count = len(requests)
    while count and requests[count - 1].status == "running":
        count -= 1
    return requests[:count]
