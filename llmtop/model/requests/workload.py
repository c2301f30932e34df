"""What a server was given to do, over time: prompts to read, the depth of their contexts, and the queue."""

from collections.abc import Collection
from typing import NamedTuple

from llmtop.model.requests.request import Request, depth_of, prefill_span
from llmtop.model.series import Series

# A longer wait between two readings is a gap. A server in a long prefill may answer this late.
_MAX_GAP_S = 60.0


class WorkloadHistory(NamedTuple):
    # Seconds of prefill, summed over the requests that have ended, and the part that read known tokens again.
    prefill: Series
    repeated: Series
    # The mean over the requests that ran.
    depth: Series
    queue: Series

    @classmethod
    def empty(cls) -> "WorkloadHistory":
        return cls(Series(), Series(), Series(), Series())

    def copy(self) -> "WorkloadHistory":
        return WorkloadHistory(*(series.copy() for series in self))


class Workload:
    """Builds the timeline's series of prefill, depth and queue."""

    def __init__(self) -> None:
        self.history = WorkloadHistory.empty()
        self._queue_read_at: float | None = None
        self._depth_read_at: float | None = None
        # The running requests whose depth is on the timeline already.
        self._followed: set[int] = set()
        # By slot, those of them that ended since the last reading. Else the mean would dip between two turns.
        self._ended_depths: dict[int | None, int] = {}

    def follow(self, time: float, running: Collection[Request]) -> None:
        since = self._depth_read_at
        self._depth_read_at = time
        depths = self._ended_depths
        self._ended_depths = {}
        if since is None or not 0 < time - since <= _MAX_GAP_S:
            return
        for request in running:
            if depth := depth_of(request):
                depths[request.slot] = depth
                self._followed.add(request.number)
        if depths:
            self.history.depth.add(since, time, sum(depths.values()) * (time - since), len(depths) * (time - since))

    def read_queue(self, time: float, queued: float | None) -> None:
        since = self._queue_read_at
        self._queue_read_at = None if queued is None else time
        if since is not None and 0 < time - since <= _MAX_GAP_S:
            self.history.queue.add_level(since, time, queued)

    def lose_sight(self) -> None:
        self._queue_read_at = None

    def lose_depth(self) -> None:
        self._depth_read_at = None

    def finish(self, request: Request) -> None:
        span = prefill_span(request, request.ended)
        if span:
            self._add_prefill(*span, sign=1)
            self._add_repeated(request, 0.0)
        start = span[0] if span else request.started
        if request.number in self._followed:
            self._followed.remove(request.number)
            if depth := depth_of(request):
                self._ended_depths[request.slot] = depth
        elif start is not None and request.ended is not None:
            self.history.depth.add_level(start, request.ended, depth_of(request))

    def take_back(self, request: Request) -> None:
        """Undoes `finish` for a request that had not ended after all."""
        if span := prefill_span(request, request.ended):
            self._add_prefill(*span, sign=-1)
        self._followed.add(request.number)

    def revise(self, original: Request, revised: Request) -> None:
        """Redraws an earlier request's re-read, which a later turn has shown to be longer or shorter."""
        self._add_repeated(revised, original.missed_seconds)

    def _add_prefill(self, start: float, end: float, sign: int) -> None:
        if not self.history.repeated:
            # A series reaches back only a little before its first entry, and a correction may go back to here.
            self.history.repeated.add(start, end, 0.0, 0.0)
        self.history.prefill.add(start, end, sign * (end - start), 0.0)

    def _add_repeated(self, request: Request, drawn_s: float) -> None:
        """Draws the time spent reading tokens again. They are the prompt's start, so it comes first."""
        missed_s = request.missed_seconds
        if missed_s != drawn_s and (span := prefill_span(request, request.ended)):
            start, end = sorted((span[0] + drawn_s, span[0] + missed_s))
            self.history.repeated.add(start, end, missed_s - drawn_s, 0.0)
