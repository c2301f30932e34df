"""Turns a server's times into dates and times of day, where those can be known."""

from datetime import UTC, datetime
from typing import NamedTuple

from llmtop.records import LogAxis
from llmtop_parsers.wrappers import ANY_YEAR

# A stamp with no year is given one, and may run on into the next.
_NO_YEAR_FROM = datetime(ANY_YEAR, 1, 1, tzinfo=UTC).timestamp()
_NO_YEAR_UNTIL = datetime(ANY_YEAR + 2, 1, 1, tzinfo=UTC).timestamp()


class Moment(NamedTuple):
    """A point in time, in Unix seconds.

    Without `zoned`, it is a log's own clock read as UTC. Without `dated`, the day is unknown.
    """

    seconds: float
    zoned: bool = True
    dated: bool = True


class WallClock:
    def __init__(self) -> None:
        self.axis: LogAxis | None = None
        # From here on, times were stamped by our own clock as things happened.
        self.live_since: float | None = None

    @property
    def has_times(self) -> bool:
        """False for a log with no stamps, whose requests stand end to end."""
        return self.axis is None or self.axis.axis != "requests"

    def moment(self, time: float, offset: float | None = None) -> Moment | None:
        """Returns the date and time of a server's `time`, or None if nothing ties it to a clock.

        `offset` is what must be added to a log's uptime, going by the start of the server's process.
        """
        if self.live_since is not None and time >= self.live_since:
            return Moment(time)
        if self.axis is not None and self.axis.axis == "wall":
            seconds = time - self.axis.shift
            return Moment(seconds, self.axis.zoned, not _NO_YEAR_FROM <= seconds < _NO_YEAR_UNTIL)
        return None if offset is None else Moment(time + offset)
