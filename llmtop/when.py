"""The WHEN of `--since`: an age, a time of day or a date."""

import re
from datetime import datetime, time, timedelta

from llmtop.errors import UserError

_UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86_400),
}
_DAYS_BACK = {"today": 0, "yesterday": 1}
_AGE_PART = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNIT_SECONDS)})(?![a-z]) ?")
_AGE = re.compile(rf"(?:{_AGE_PART.pattern})+(?:ago)?")
_TIME_OF_DAY = re.compile(r"(?:(today|yesterday) )?(\d\d?):(\d\d)(?::(\d\d))?")
_MAX_LENGTH = 60


def seconds_in(text: str) -> float | None:
    """Returns the length of a span such as `90s` or `1h 30m`, or None if the text is none."""
    if len(text) > _MAX_LENGTH or not _AGE.fullmatch(text):
        return None
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _AGE_PART.findall(text))


def _moment(text: str, now: datetime) -> datetime:
    if (seconds := seconds_in(text)) is not None:
        return now.astimezone() - timedelta(seconds=seconds)
    if text in _DAYS_BACK:
        return datetime.combine(now.date() - timedelta(days=_DAYS_BACK[text]), time())
    if found := _TIME_OF_DAY.fullmatch(text):
        day, *parts = found.groups()
        hour, minute, second = (int(part or 0) for part in parts)
        moment = datetime.combine(now.date(), time(hour, minute, second))
        if day:
            return moment - timedelta(days=_DAYS_BACK[day])
        return moment if moment <= now else moment - timedelta(days=1)
    return datetime.fromisoformat(text.upper())


def parse_when(text: str, now: float) -> float:
    """Returns the moment that `text` names.

    That and `now` are Unix seconds. With no zone a time is local, and with no date it is the last such time.
    """
    try:
        if len(text) > _MAX_LENGTH:
            raise ValueError(text)
        return _moment(" ".join(text.lower().split()), datetime.fromtimestamp(now)).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UserError(
            f"--since: '{text[:_MAX_LENGTH]}' is no time; give an age (90m, 2h, 3d), a time of day (14:30), "
            "today, yesterday or a date (2026-12-01, 2026-12-01T14:30)"
        ) from None
