"""Decides which source speaks for a server. Nothing else needs a rule against counting twice.

The engine's log tells of    Its reader    The routes' reader    Where both are read
each request                 RequestLog    SlotPolls             the log speaks; /slots adds live progress
intervals                    IntervalLog   StepCounters          the counters speak, while they answer
"""

from collections.abc import Mapping
from dataclasses import dataclass

from llmtop.model.readers.counter_reader import CounterReader
from llmtop.model.readers.interval_log import IntervalLog
from llmtop.model.readers.protocols import LogReader, Reader
from llmtop.model.readers.request_log import RequestLog
from llmtop.model.readers.slot_polls import SlotPolls
from llmtop.model.readers.step_counters import StepCounters
from llmtop.records import Status
from llmtop_parsers.engine import Gaps


@dataclass(slots=True)
class Readers:
    """One launch's readers."""

    request_log: RequestLog
    slot_polls: SlotPolls
    interval_log: IntervalLog
    step_counters: StepCounters
    # The log has told of this launch from its first line to its last.
    log_is_whole: bool = False
    # The log has yet to reach this launch, and may be passing off this one's requests as an earlier one's.
    log_is_behind: bool = False
    # The log was overwritten, so it may not have told of this launch's last requests.
    log_lost_lines: bool = False
    # The log turned out to be shared, and was read no further.
    log_was_dropped: bool = False


class Ownership:
    def __init__(self, sources: Mapping[str, Status]) -> None:
        self.lists_requests = True
        # What no source of this server gives.
        self.gaps = Gaps()
        # From the first reading of the counters until the routes stop answering, however long the polls are apart.
        self.counters_answer = False
        self._sources = sources

    @property
    def reads_log(self) -> bool:
        return "log" in self._sources and self._sources["log"].state != "disabled"

    @property
    def log_is_followed(self) -> bool:
        return "log" in self._sources and self._sources["log"].state == "ok"

    @property
    def log_owns_requests(self) -> bool:
        return self.lists_requests and self.log_is_followed

    @property
    def counters_own_timeline(self) -> bool:
        return self.counters_answer and not self.lists_requests

    def log_draws_intervals(self, *, is_current: bool) -> bool:
        """Whether an interval log feeds the timeline. In an earlier launch, the counters have done so."""
        return is_current and not self.counters_own_timeline

    def log_reader(self, readers: Readers) -> LogReader:
        return readers.request_log if self.lists_requests else readers.interval_log

    def route_reader(self, readers: Readers) -> CounterReader:
        return readers.slot_polls if self.lists_requests else readers.step_counters

    def of_present(self, readers: Readers) -> tuple[Reader, ...]:
        """Returns the readers that may know the load now. The first that does is believed."""
        routes = self.route_reader(readers)
        if not self.reads_log:
            return (routes,)
        log = self.log_reader(readers)
        return (log, routes) if self.log_owns_requests else (routes, log)

    def of_totals(self, readers: Readers) -> Reader | None:
        """Returns the reader that gives a launch's totals. They come from one source, never from two."""
        log_counts = readers.request_log.totals.requests or readers.log_is_whole or readers.log_is_behind
        routes = self.route_reader(readers)
        has_counters = routes.history.total is not None
        if self.lists_requests and log_counts and not (readers.log_was_dropped and has_counters):
            return readers.request_log
        if has_counters or (self.lists_requests and routes.counted()):
            return routes
        return self.log_reader(readers) if self.reads_log else None

    def drawn_by_log(self, readers: Readers) -> float | None:
        """Returns the tokens that the log has put on the timeline, or None if it puts all of them there."""
        if self.log_owns_requests:
            return None
        return readers.interval_log.totals.generated_tokens_estimate or 0
