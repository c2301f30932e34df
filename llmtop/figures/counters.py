"""A server's figures since its log began, over all its launches, as counters: none of them ever falls."""

from bisect import bisect_left
from itertools import accumulate, islice
from typing import NamedTuple

from llmtop.figures.time_account import Holdups, TimeAccount, holdups_of, time_account, with_holdups
from llmtop.model.requests.totals import Totals, sum_of, without_gaps
from llmtop.model.server import Server
from llmtop_parsers.events import Histogram

_FIRST_TOKEN_BOUNDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600, float("inf"))
_PER_TOKEN_BOUNDS = (0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.25, 1, float("inf"))


class LogCounts(NamedTuple):
    """One reading of a log's counters. All but the first three need a log that times each request."""

    totals: Totals
    time: TimeAccount
    unrecognised_lines: int
    steps: int | None = None
    reread_tokens: int | None = None
    first_token: Histogram | None = None
    per_token: Histogram | None = None


class _Buckets:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self._bounds = bounds
        self._counts = [0] * len(bounds)
        self._total = 0.0

    def observe(self, value: float | None) -> None:
        if value is not None:
            self._counts[bisect_left(self._bounds, value)] += 1
            self._total += value

    def histogram(self) -> Histogram:
        return Histogram(self._bounds, tuple(accumulate(self._counts)), self._total)


class LogCounters:
    """Counts a log's work for the exporter, including old requests and launches, which the model forgets."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._first_token = _Buckets(_FIRST_TOKEN_BOUNDS)
        self._per_token = _Buckets(_PER_TOKEN_BOUNDS)
        self._observed = 0
        self._launch_totals: dict[int, Totals] = {}
        self._new_prefill_s = 0.0
        self._holdups: dict[int, Holdups] = {}

    def observe_new_requests(self) -> None:
        server = self._server
        completed = (request for request in reversed(server.requests) if request.status == "completed")
        for request in islice(completed, server.log_totals.completed - self._observed):
            self._first_token.observe(request.prompt_seconds)
            self._per_token.observe(1 / request.decode_tps if request.decode_tps else None)
        self._observed = server.log_totals.completed

    def _interval_log_totals(self) -> Totals:
        for launch in self._server.launches:
            self._launch_totals[launch.number] = launch.readers.interval_log.counted()
        return sum_of(list(self._launch_totals.values()))

    def _with_holdups(self, time: TimeAccount) -> TimeAccount:
        launches = self._server.launches
        # A reload on demand may have been joined to the launch before it.
        self._holdups = {number: kept for number, kept in self._holdups.items() if number < launches[0].number}
        self._holdups |= {launch.number: holdups_of(launch) for launch in launches}
        return with_holdups(time, list(self._holdups.values()))

    def read(self) -> LogCounts:
        server = self._server
        log = server.log_totals
        totals = log.totals() if server.lists_requests else self._interval_log_totals()
        totals = without_gaps(totals, server.ownership.gaps)
        time = self._with_holdups(TimeAccount(decode_s=totals.decode_seconds))
        counts = LogCounts(totals, time, server.unreadable["timing"])
        if not server.lists_requests or totals.generated_tokens is None:
            return counts
        time = self._with_holdups(time_account([], totals, log.missed_seconds))
        if time.prefill_new_s is not None:
            # A later turn can show that an earlier one read its prompt again, and a counter must not fall.
            self._new_prefill_s = max(self._new_prefill_s, time.prefill_new_s)
            time = time._replace(prefill_new_s=self._new_prefill_s)
        return counts._replace(
            time=time,
            steps=log.steps,
            reread_tokens=log.missed_tokens,
            first_token=self._first_token.histogram(),
            per_token=self._per_token.histogram(),
        )
