"""What the model asks of a source, whichever kind it is."""

from typing import Protocol

from llmtop.model.requests.totals import Totals
from llmtop_parsers.events import Counters


class Reader(Protocol):
    """Each answer is None where this source does not know."""

    def running(self, now: float) -> int | None: ...

    def gauges(self, now: float) -> Counters | None:
        """The queue and the use of the KV cache."""

    def counted(self, *, watched: bool = False) -> Totals | None:
        """With `watched`, work from before the first reading is left out."""


class LogReader(Reader, Protocol):
    @property
    def lag(self) -> float:
        """How long work can go on before a line tells of it."""

    def flush(self) -> None:
        """No more lines will come for now."""
