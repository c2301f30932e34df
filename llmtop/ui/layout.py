"""Which panels the dashboard has room for. They are dropped in a fixed order; app.tcss places the rest."""

import math
from typing import Literal, NamedTuple

from textual.geometry import Size

from llmtop.snapshot import ServerView
from llmtop.ui.headline import is_saved
from llmtop.ui.parts import host_matters, may_draft
from llmtop_compat import keep_old_names

# From these heights on, the screen has a row of keys, a time bar, a second row of headline, and a taller top row.
KEYS_HEIGHT = 8
_TIME_BAR_HEIGHT = 12
ROOMY_HEIGHT = 30
_TALL_HEIGHT = 50
# From this height on, a headline that has a second row takes it from the panels.
LENDING_HEIGHT = 16
# Under this width, a few slots give way to the requests, whose table shows those that are running too.
_SLOTS_WIDTH = 100
_USUAL_SLOTS = 4
# These four are as in app.tcss.
_CACHE_HEIGHT = 7
_MIN_TIMELINE = 6
_MIN_BOTTOM = 5
_BOTTOM_SHARE = 0.4
_SLOT_CELL_WIDTH = 18
# A table's border and header.
_TABLE_FRAME = 3
_FEW_SLOTS = 2
_FEW_REQUESTS = 5


class Needs(NamedTuple):
    # Zero leaves a panel out, and its place goes to the others.
    gpus: int
    slots: int
    drafts: bool
    requests: bool
    host: Literal["none", "line", "panel"] = "none"


class Arrangement(NamedTuple):
    """The ids of the panels that are shown. With no `top_height`, the top row takes all the room."""

    shown: frozenset[str]
    top_height: int | None = None
    # With this, Slots is a strip of that height above Requests, and not beside it.
    slots_height: int | None = None


def needs_of(view: ServerView) -> Needs:
    gpus = len(view.gpus)
    if not gpus and view.gpu_status is not None and view.gpu_status.state in ("down", "slow"):
        gpus = 1  # The panel says what is wrong.
    # Counters alone tell of no single request, and nor do some engines' logs.
    requests = view.per_request and (bool(view.requests or view.slots) or not view.totals.generated_tokens)
    slots = len(view.slots)
    if requests and is_saved(view) and all(slot.phase == "idle" for slot in view.slots):
        slots = 0  # They would only say that the log has ended.
    elif not slots and (requests or view.latencies):
        slots = 1
    needs = Needs(gpus, slots, may_draft(view), requests)
    if view.host is None:
        return needs
    return needs._replace(host="panel" if not gpus or host_matters(view) else "line")


def body_height(screen_height: int) -> int:
    """Returns the rows that the header, the headline and the keys leave."""
    if screen_height >= ROOMY_HEIGHT:
        return screen_height - 4
    return screen_height - (3 if screen_height >= KEYS_HEIGHT else 2)


def has_body(screen: Size) -> bool:
    return body_height(screen.height) >= 3 and screen.width >= 10


def _top_row(width: int, needs: Needs) -> set[str]:
    shown = {"decode"}
    if needs.drafts and width >= 50:
        shown.add("draft")
    wanted = {"gpu": needs.gpus > 0, "host": needs.host == "panel", "cache": True}
    rest = [name for name, is_wanted in wanted.items() if is_wanted]
    if width >= (72 if "draft" in shown else 50):
        shown.add(rest[0])
    if "host" in rest and width >= (130 if needs.drafts else 100):
        shown.add("host")
    if width >= (180 if needs.drafts else 110) + (40 if len(rest) == 3 else 0):
        shown.add("cache")
    return shown


def _bottom_row(width: int, height: int, needs: Needs, above: set[str]) -> set[str]:
    shown = set()
    if needs.requests:
        shown.add("requests")
    if width >= 180 or not needs.requests:
        shown.add("events")
    if width < 72:
        return shown
    if needs.host == "panel" and "host" not in above:
        return {*shown, "low-host"}
    if width < _SLOTS_WIDTH and needs.requests and needs.slots <= _USUAL_SLOTS:
        return shown
    if needs.slots:
        shown.add("slots")
    slots_in_a_row = max(1, int(width * 0.42) // _SLOT_CELL_WIDTH)
    slots_height = 2 + max(2, math.ceil(needs.slots / slots_in_a_row))
    if "cache" not in above and (not needs.slots or height - _CACHE_HEIGHT >= slots_height):
        shown.add("low-cache")
    return shown


def _slots_strip(bottom: set[str], height: int, slots: int) -> int | None:
    """Returns the height of Slots as a strip above Requests, or None to put it beside them.

    Beside Requests, a slot or two would leave most of their panel empty.
    """
    strip = slots + _TABLE_FRAME
    fits = height - strip >= _FEW_REQUESTS + _TABLE_FRAME
    return strip if bottom == {"slots", "requests"} and slots <= _FEW_SLOTS and fits else None


def _top_height(screen_height: int) -> int:
    if screen_height >= _TALL_HEIGHT:
        return 9
    return 8 if screen_height >= ROOMY_HEIGHT else 5


def arrange(screen: Size, needs: Needs) -> Arrangement:
    if not has_body(screen):
        return Arrangement(frozenset())
    height = body_height(screen.height)
    shown = _top_row(screen.width, needs)
    if screen.height >= _TIME_BAR_HEIGHT:
        shown.add("time-bar")
        height -= 1
    top = _top_height(screen.height)
    if needs.gpus > 1:
        top = max(top, min(needs.gpus + 3, height - _MIN_TIMELINE - _MIN_BOTTOM))
    rest = height - top
    if rest < _MIN_TIMELINE:
        return Arrangement(frozenset(shown))
    shown.add("timeline")
    if rest < _MIN_TIMELINE + _MIN_BOTTOM:
        return Arrangement(frozenset(shown), top)
    if needs.host == "line" and screen.height >= ROOMY_HEIGHT and rest > _MIN_TIMELINE + _MIN_BOTTOM:
        shown.add("host-line")
        rest -= 1
    bottom_height = int(rest * _BOTTOM_SHARE)
    bottom = _bottom_row(screen.width, bottom_height, needs, shown)
    return Arrangement(frozenset(shown | bottom), top, _slots_strip(bottom, bottom_height, needs.slots))


def gpu_rows(screen_height: int, gpus: int, wanted: int) -> int:
    """The height of the table of all GPUs, under a page that wants `wanted` rows. Zero leaves it out."""
    rows = min(gpus + 3, body_height(screen_height) - wanted - 2)
    return rows if gpus and rows >= 3 else 0


keep_old_names(__name__)
