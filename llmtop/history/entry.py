"""What the index keeps of one launch."""

from typing import Any, NamedTuple

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.model.server import Server

# A server's group, service and child, as the session knows it.
ServerKey = tuple[str, str, str]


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
    # A `SpeedProfile`, as JSON.
    summary: dict[str, Any]
    # The name of the file that holds its end, and which launch of that run it is.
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


class Clue(NamedTuple):
    """A sign of which launch was seen. Two sightings are of one if they share a clue's text at times that overlap."""

    kind: str
    text: str
    since: float = 0.0
    until: float = 0.0


class Sighting(NamedTuple):
    """One llmtop's view of a launch. Of two, the one with the greater `fullness` is kept."""

    entry: Entry
    clues: list[Clue]
    fullness: tuple[float, ...]


def is_watched(server: Server) -> bool:
    """Whether it is a live server, and not a saved log, a router, or an address that has never answered."""
    return server.engine is not None and not server.is_router and server.is_live
