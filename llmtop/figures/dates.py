"""Dates and clock times, as the JSON report holds them and as its tables show them."""

from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from llmtop.model.wall_clock import Moment

# Where the parts stand in 2026-12-26T08:05:14.250+01:00.
_DATE = slice(0, 10)
_TIME = slice(11, 19)


class Start(NamedTuple):
    """When something began. A log may give the time of day and no date."""

    started_at: str | None = None
    time_of_day: str | None = None


class HasStart(Protocol):
    @property
    def started_at(self) -> str | None: ...
    @property
    def time_of_day(self) -> str | None: ...


def start_of(moment: Moment | None) -> Start:
    """Writes a moment out: in the reader's zone if its own is known, and otherwise as its log printed it."""
    if moment is None:
        return Start()
    try:
        when = datetime.fromtimestamp(moment.seconds, UTC)
        when = when.astimezone() if moment.zoned else when.replace(tzinfo=None)
    except (OverflowError, OSError, ValueError):
        return Start()
    text = when.isoformat(timespec="milliseconds")
    return Start(text if moment.dated else None, text[_TIME])


def local_time(seconds: float) -> str | None:
    """Writes Unix seconds as ISO 8601, in the reader's zone."""
    return start_of(Moment(seconds)).started_at


def date_and_time(iso: str) -> str:
    return f"{iso[_DATE]} {iso[_TIME]}"


def shown_start(start: HasStart) -> str:
    """Returns as much as is known of when something began."""
    return date_and_time(start.started_at) if start.started_at else start.time_of_day or ""


def shown_end(start: str, end: str) -> str:
    """Returns the time of an end, with its date only if that is not the start's."""
    return end[_TIME] if end[_DATE] == start[_DATE] else date_and_time(end)
