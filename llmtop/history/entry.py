"""What the index keeps of one launch, and the check of a stored row: SQLite checks its pages, not what they hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.history.folder import run_of
from llmtop.history.holdings import Holdings
from llmtop.model.server import Server
from llmtop.records import BENCH_GROUP
from llmtop_parsers.text import printable

# A server's group, service and child, as the session knows it.
ServerKey = tuple[str, str, str]
SWEEP_KEY: ServerKey = (BENCH_GROUP, "", "")
# The end of the year 9998, so that a date can be made of it in any zone.
_LAST_TIME = 253_370_764_799
# What a listing cannot do without. Each is a number, a flag or None.
_TOTALS = ("completed", "generated_tokens", "is_lower_bound")
_OVERALL = ("decode_tps", "prefill_tps", "acceptance", "is_estimate")


class Entry(NamedTuple):
    """One stored launch. `started_at`, `settings`, `totals` and `overall` are as in a launch of the JSON report."""

    id: int
    # In Unix seconds: when it started or, where that is unknown, when it was first seen.
    time: float
    engine: str | None
    model: str | None
    build: str | None
    started_at: str | None
    settings: dict[str, str]
    gpus: list[str]
    totals: dict[str, Any]
    overall: dict[str, Any]
    # A `SpeedProfile` as JSON, with its `Outcome` under "outcome".
    summary: dict[str, Any]
    # The name of the file that its latest watch wrote last, and which launch of that run it is.
    recording: str
    server: ServerKey
    number: int
    # In Unix seconds: when it last worked.
    ended_at: float | None = None

    @property
    def profile(self) -> SpeedProfile | None:
        """Its summary, unless that is damaged or is a later llmtop's that this one cannot read."""
        try:
            return SpeedProfile.from_json(self.summary)
        except (KeyError, TypeError, ValueError, OverflowError):
            return None

    @property
    def bench(self) -> str | None:
        """What came of it in a few words, if it stands for a whole sweep: a run of `llmtop bench`, or a script's."""
        outcome = self.summary.get("bench")
        return printable(outcome) if isinstance(outcome, str) else None

    @property
    def known_facts(self) -> int:
        return len(self.settings) + bool(self.model) + bool(self.build)

    def pointing_to(self, other: "Entry") -> "Entry":
        return self._replace(recording=other.recording, server=other.server, number=other.number)


class Watch(NamedTuple):
    """One run's share of a launch: the file that holds its end, and which launch of that run it is."""

    recording: str
    server: ServerKey
    number: int
    holdings: Holdings
    # The launch's totals as this watch began, where those are known.
    totals_before: dict[str, Any] | None = None

    @property
    def identity(self) -> tuple[str, ServerKey, int]:
        return run_of(self.recording), self.server, self.number


class Clue(NamedTuple):
    """A sign of which launch was seen. Two sightings are of one if they share a clue's text at times that overlap."""

    kind: str
    text: str
    since: float = 0.0
    until: float = 0.0


class Sighting(NamedTuple):
    """One llmtop's view of a launch, at one time."""

    entry: Entry
    clues: list[Clue]
    # It ranks one watch's views of a launch by how much they saw.
    fullness: tuple[float, ...]
    holdings: Holdings = Holdings()
    # The texts of clues that it has passed by, too many to store. Another watch may have begun or ended at any one.
    passed: Sequence[str] = ()
    # One that saw no work may add to a stored launch, with a mark say, but makes no entry.
    has_work: bool = True
    # It is from the last parts of its run alone.
    is_partial: bool = False
    loads_on_demand: bool = False

    @property
    def watch(self) -> Watch:
        return Watch(self.entry.recording, self.entry.server, self.entry.number, self.holdings)


def is_watched(server: Server) -> bool:
    """Whether it is a live server, and not a saved log, a router, or an address that has never answered."""
    return server.engine is not None and not server.is_router and server.is_live


def _is_number(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < _LAST_TIME


def _has_figures(figures: Mapping[str, object], needed: tuple[str, ...]) -> bool:
    has_needed = all(key in figures and (figures[key] is None or _is_number(figures[key])) for key in needed)
    return has_needed and all(_is_number(value) for value in figures.values() if isinstance(value, float))


def has_sound_totals(totals: Mapping[str, object]) -> bool:
    return _has_figures(totals, _TOTALS)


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
        and has_sound_totals(entry.totals)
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
