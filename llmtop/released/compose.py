"""Builds every frame of the screen from a snapshot."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from textual.geometry import Region, Size

from llmtop.released import layout, pages
from llmtop.released.bars import keys
from llmtop.snapshot import ServerView, Snapshot
from llmtop.ui import bars
from llmtop.ui.builders import PANELS
from llmtop.ui.layout import needs_of
from llmtop.ui.pages import all_gpus, waiting
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.panel import MARGIN_X, MARGIN_Y, Frame

_PANELS = {**PANELS, "findings": pages.findings, "detail": pages.detail, "events": pages.events}
NAMES = ("header", "headline", "keys", "overview", "help", "waiting", *_PANELS)

Frames = dict[str, tuple[Frame, Region]]


class Context(NamedTuple):
    """What the feed adds to the snapshot."""

    badge: str
    notices: Sequence[str]
    replay: bool
    searching: bool


def room_in(place: Region) -> Room:
    return Room(max(1, place.width - 2 * MARGIN_X), max(1, place.height - 2 * MARGIN_Y))


def _with_gpus(name: str, build: Callable[[Room], Frame], snapshot: Snapshot, body: Region, wanted: int) -> Frames:
    """A page that needs `wanted` rows, with the GPUs under it in the room that is left."""
    rows = min(len(snapshot.gpus) + 3, body.height - wanted - 2)
    if not snapshot.gpus or rows < 3:
        return {name: (build(room_in(body)), body)}
    upper, lower = body.split_horizontal(body.height - rows)
    return {name: (build(room_in(upper)), upper), "gpu": (all_gpus(snapshot, room_in(lower)), lower)}


def _body(
    snapshot: Snapshot, view: ServerView | None, state: ViewState, context: Context, body: Region, height: int
) -> Frames:
    if state.page == "help":
        return {"help": (pages.help_page(room_in(body), state), body)}
    if not snapshot.servers:
        return _with_gpus("waiting", lambda room: waiting(room, searching=context.searching), snapshot, body, 10)
    if view is None:
        return _with_gpus(
            "overview", lambda room: pages.overview(snapshot, room, state), snapshot, body, len(snapshot.servers) + 1
        )
    places = {state.page: body} if state.page else layout.dashboard_places(body, height, needs_of(view))
    frames = {name: (_PANELS[name](view, room_in(place), state), place) for name, place in places.items()}
    if state.focus in frames and not state.page:
        frame, place = frames[state.focus]
        frames[state.focus] = frame._replace(edge="dim"), place
    return frames


def compose(snapshot: Snapshot, state: ViewState, context: Context, size: Size) -> Frames:
    count = len(snapshot.servers)
    view = snapshot.servers[state.server] if count and state.page != "overview" else None
    places, body = layout.frame_places(*size)
    place = f"{state.server + 1}/{count} " if count > 1 else ""
    badges = [context.badge, "PAUSED" if state.paused else ""]
    keys_state = state if count or state.page else replace(state, page="waiting")
    builders: dict[str, Callable[[Room], Frame]] = {
        "header": lambda room: bars.header(view, place, badges, room),
        "headline": lambda room: bars.headline(
            view, view.findings if view else snapshot.findings, context.notices, room, watching=bool(count)
        ),
        "keys": lambda room: keys(keys_state, room, replay=context.replay, servers=count),
    }
    frames = {name: (builders[name](Room(*region.size)), region) for name, region in places.items()}
    if body.height >= 3 and body.width >= 10:
        frames |= _body(snapshot, view, state, context, body, size.height)
    return frames
