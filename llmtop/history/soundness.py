"""Checks a stored row before it is used, since SQLite checks its pages and not what they hold."""

import math
from collections.abc import Mapping

from llmtop.history.entry import Entry
from llmtop_parsers.text import printable

# The end of the year 9998, so that a date can be made of it in any zone.
_LAST_TIME = 253_370_764_799
# What a listing cannot do without. Each is a number, a flag or None.
_TOTALS = ("completed", "generated_tokens", "is_lower_bound")
_OVERALL = ("decode_tps", "prefill_tps", "acceptance", "is_estimate")


def _is_number(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < _LAST_TIME


def _has_figures(figures: Mapping[str, object], needed: tuple[str, ...]) -> bool:
    has_needed = all(key in figures and (figures[key] is None or _is_number(figures[key])) for key in needed)
    return has_needed and all(_is_number(value) for value in figures.values() if isinstance(value, float))


def is_sound(entry: Entry) -> bool:
    names = (entry.engine, entry.model, entry.build, entry.started_at)
    texts = (entry.recording, *entry.server, *entry.gpus, *entry.settings.values())
    return (
        all(isinstance(name, str | None) for name in names)
        and all(isinstance(text, str) for text in texts)
        and entry.recording.isprintable()
        and isinstance(entry.number, int)
        and _is_time(entry.time)
        and (entry.ended_at is None or _is_time(entry.ended_at))
        and _has_figures(entry.totals, _TOTALS)
        and _has_figures(entry.overall, _OVERALL)
    )


def made_printable(entry: Entry) -> Entry:
    return entry._replace(
        engine=entry.engine and printable(entry.engine),
        model=entry.model and printable(entry.model),
        build=entry.build and printable(entry.build),
        started_at=entry.started_at and printable(entry.started_at),
        settings={printable(flag): printable(value) for flag, value in entry.settings.items()},
        gpus=list(map(printable, entry.gpus)),
        overall={key: printable(value) if isinstance(value, str) else value for key, value in entry.overall.items()},
    )
