"""A log that tells of each request. The ledger follows the requests, and this keeps their totals."""

from llmtop.model.requests.ledger import Ledger
from llmtop.model.requests.totals import LogTotals, Totals
from llmtop_parsers.events import Counters


class RequestLog:
    # A line takes up to this long to get from the server to us.
    lag = 0.5

    def __init__(self, ledger: Ledger) -> None:
        self.totals = LogTotals()
        self._ledger = ledger

    def running(self, now: float) -> int | None:
        return len(self._ledger.running)

    def gauges(self, now: float) -> Counters | None:
        return None

    def counted(self, *, watched: bool = False) -> Totals:
        return self.totals.totals()

    def flush(self) -> None:
        self._ledger.flush()
