"""What the user has chosen to look at."""

from dataclasses import dataclass
from typing import NamedTuple

# The seconds that the timeline spans. None is the whole run.
ZOOMS = (60, 120, 300, 900, 3600, None)
EVENT_FILTERS = ("notable", "all", "error", "cache", "server", "finding")


class Room(NamedTuple):
    """The size inside a panel's border."""

    width: int
    height: int


@dataclass
class ViewState:
    # The one panel or page that fills the screen, if any.
    page: str | None = None
    back_to: str | None = None
    focus: str | None = None
    server: int = 0
    paused: bool = False
    # Until the user zooms, a live timeline widens with the run.
    zoom: int | None = None
    cursor: float | None = None
    # The selected request's number, so that the selection stays on it as rows move.
    request: int | None = None
    request_top: int = 0
    sort: int = 0
    descending: bool = True
    scroll: int = 0
    event_filter: int = 0
    search: str = ""
    # What is being typed, and for what: "search" or "mark".
    prompt: str | None = None
    typed: str = ""
    flash: str = ""
    # The ids of the history's launches that are to be compared.
    marked: tuple[int, ...] = ()
