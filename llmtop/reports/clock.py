"""Dates and clock times, as the JSON report holds them and as its tables show them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from llmtop.model.wall_clock import Moment

_UNKNOWN = {"started_at": None, "time_of_day": None}
# Where the parts stand in 2026-12-26T08:05:14.250+01:00.
_DATE = slice(0, 10)
_TIME = slice(11, 19)


def start_keys(moment: Moment | None) -> Mapping[str, str | None]:
    """A time whose zone is known is given in the reader's zone. Any other stays as its log printed it."""
    if moment is None:
        return _UNKNOWN
    try:
        when = datetime.fromtimestamp(moment.seconds, UTC)
        when = when.astimezone() if moment.zoned else when.replace(tzinfo=None)
    except (OverflowError, OSError, ValueError):
        return _UNKNOWN
    text = when.isoformat(timespec="milliseconds")
    return {"started_at": text if moment.dated else None, "time_of_day": text[_TIME]}


def _date_and_time(iso: str) -> str:
    return f"{iso[_DATE]} {iso[_TIME]}"


def shown(data: Mapping[str, Any]) -> str:
    """As much as is known of when something with `start_keys` began."""
    if data["started_at"]:
        return _date_and_time(data["started_at"])
    return data["time_of_day"] or ""


def shown_after(start: str, end: str) -> str:
    """An end on the day of its start needs no date."""
    return end[_TIME] if end[_DATE] == start[_DATE] else _date_and_time(end)
