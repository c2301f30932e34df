"""What the model asks of a source, whichever kind it is."""

from typing import Protocol

from llmtop.model.requests.totals import Totals
from llmtop_parsers.events import Counters


class Reader(Protocol):
    """A source of the load and the totals. Each answer is None where this source does not know."""

    def running(self, now: float) -> int | None: ...

    def gauges(self, now: float) -> Counters | None:
        """Returns the queue and the use of the KV cache."""

    def counted(self, *, watched: bool = False) -> Totals | None:
        """Returns the totals. With `watched`, work from before the first reading is left out."""


class LogReader(Reader, Protocol):
    @property
    def lag(self) -> float:
        """Returns how long work can go on before a line tells of it."""

    def flush(self) -> None:
        """Settles what waits for a further line, since none will come for now."""
