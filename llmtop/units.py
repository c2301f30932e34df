"""Figures as text. Unknown is a dash, and an estimate starts with a tilde."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

UNKNOWN = "–"
LATENCY_NAMES = {"first_token": "TTFT", "between_tokens": "per token", "between_steps": "per step"}
_MIB = 1 << 20
_GIB = 1 << 30


def _mark(estimated: bool) -> str:
    return "~" if estimated else ""


def rate(value: float | None, estimated: bool = False) -> str:
    if value is None:
        return UNKNOWN
    if value >= 99.95:
        return f"{_mark(estimated)}{value:,.0f}"
    places = 1 if value >= 1 else 2
    return f"{_mark(estimated)}{value:.{places}f}"


def fixed(value: float | None, places: int = 0, unit: str = "", estimated: bool = False) -> str:
    return UNKNOWN if value is None else f"{_mark(estimated)}{value:,.{places}f}{unit}"


def percent(share: float | None, estimated: bool = False, places: int = 0) -> str:
    return UNKNOWN if share is None else f"{_mark(estimated)}{share:.{places}%}"


def count(value: float | None, estimated: bool = False) -> str:
    """Writes a count in five characters at most."""
    if value is None:
        return UNKNOWN
    for limit, unit, suffix, places in (
        (1e4, 1, "", 0),
        (99950, 1e3, "k", 1),
        (999500, 1e3, "k", 0),
        (9.995e7, 1e6, "M", 1),
    ):
        if value < limit:
            return f"{_mark(estimated)}{value / unit:.{places}f}{suffix}"
    return f"{_mark(estimated)}{value / 1e6:.0f}M"


def tokens_in_k(tokens: int) -> str:
    """Writes a size of context as people ask for it, where 16k is 16,384."""
    return f"{tokens // 1024}k" if tokens and not tokens % 1024 else f"{tokens:,}"


def duration(seconds: float | None, estimated: bool = False) -> str:
    if seconds is None:
        return UNKNOWN
    for limit, unit, suffix, places in (
        (0.00995, 1e-3, "ms", 1),
        (0.9995, 1e-3, "ms", 0),
        (99.95, 1, "s", 1),
        (5970, 60, "min", 1),
    ):
        if seconds < limit:
            return f"{_mark(estimated)}{seconds / unit:.{places}f} {suffix}"
    return f"{_mark(estimated)}{seconds / 3600:.1f} h"


def gib(size: float | None) -> str:
    return fixed(None if size is None else size / _GIB, 1)


def size(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value >= _GIB:
        return f"{gib(value)} GiB"
    places = 0 if value >= 10 * _MIB else 1
    return f"{value / _MIB:.{places}f} MiB"


def elapsed(seconds: float) -> str:
    minutes, second = divmod(max(0, round(seconds)), 60)
    return f"{minutes}:{second:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def time_of_day(time: float, *, local: bool) -> str:
    try:
        return datetime.fromtimestamp(time, None if local else UTC).strftime("%H:%M:%S")
    except (OverflowError, OSError, ValueError):
        return UNKNOWN


def cores(number: float | None) -> str:
    """Writes a number of CPU cores, which may be a part of one."""
    if number is None:
        return UNKNOWN
    text = f"{round(number, 1 if number >= 0.95 else 2):g}"
    return "1 core" if text == "1" else f"{text} cores"


def cores_by_name(programs: Iterable[tuple[str, float, bool]]) -> str:
    """Writes each program's use of the CPU, and says of those that do not share the server's cores that they do not."""
    return ", ".join(f"{name} ({cores(used)}{'' if shares else ', elsewhere'})" for name, used, shares in programs)


def listed(names: Sequence[str]) -> str:
    """Joins names as in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def plural(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{ending}"
