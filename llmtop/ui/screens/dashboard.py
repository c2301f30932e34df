"""The dashboard, and one of its panels enlarged."""

from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.geometry import Size

from llmtop.playback.live import LivePlayback
from llmtop.snapshot import ServerView
from llmtop.ui import keys, layout, pages, timeline_controls
from llmtop.ui.builders import PANELS
from llmtop.ui.panels import requests
from llmtop.ui.panels.host import host_line
from llmtop.ui.panels.time_bar import time_bar
from llmtop.ui.screens.chrome import room_in
from llmtop.ui.screens.page import Page
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.group import Group
from llmtop_widgets.panel import MARGIN_X, MARGIN_Y, Frame, Panel
from llmtop_widgets.table import column_at

if TYPE_CHECKING:
    from llmtop.ui.app import MonitorApp

_WAITING_ROWS = 10
_TOP = ("decode", "draft", "gpu", "host", "cache")
_SIDE = ("slots", "low-cache", "low-host")
_BOTTOM = (*_SIDE, "requests", "events")


def _frame(name: str, view: ServerView, state: ViewState, size: Size) -> Frame:
    if name == "time_bar":
        return time_bar(view, Room(*size))
    if name == "host_line":
        return host_line(view, Room(*size))
    frame = PANELS[name](view, room_in(size), state)
    if name == "requests":
        # The table scrolls on from where it stopped, so that it holds still while the choice moves within it.
        state.request_top = frame.top
    return frame


class _PanelPage(Page, inherit_bindings=False):
    def draw_panel(self, panel: Panel, view: ServerView) -> None:
        panel.draw(partial(_frame, panel.name or "", view, self.state), self.monitor.palette)

    def draw_waiting(self, panel: Panel) -> None:
        feed = self.monitor.feed
        searching = isinstance(feed, LivePlayback) and feed.monitor.searching
        panel.draw(lambda size: pages.waiting(room_in(size), searching=searching), self.monitor.palette)

    def action_cursor(self, columns: int) -> None:
        panel = self.panels.get("timeline")
        if panel and self.view:
            timeline_controls.move_cursor(self.view, self.state, room_in(panel.outer_size).width, columns)
            self.set_focus(panel)
            self.draw()

    async def click_panel(self, click: Panel.Clicked) -> None:
        name = click.panel.name or ""
        if name == "host_line" and click.double:
            await self.action_page("host")
        elif name not in PANELS or self.view is None:
            await super().click_panel(click)
        elif click.double:
            await self.action_page(name)
        elif name == "timeline" and click.y >= MARGIN_Y:
            width = room_in(click.panel.outer_size).width
            timeline_controls.point_at(self.view, self.state, width, click.x - MARGIN_X)
            self.draw()


class Enlarged(_PanelPage, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page()]

    def compose_body(self) -> ComposeResult:
        self._panel = Panel(self.page_name or "")
        yield self._panel

    def draw_body(self) -> None:
        if not layout.has_body(self.monitor.room):
            self._panel.hide()
        elif self.view:
            self.draw_panel(self._panel, self.view)
        else:
            self.draw_waiting(self._panel)


class EnlargedTimeline(Enlarged, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page(*keys.ZOOM, *keys.CURSOR)]


class Dashboard(_PanelPage, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.DASHBOARD]

    def __init__(self, monitor: "MonitorApp", page_name: str | None) -> None:
        super().__init__(monitor, page_name)
        # The cache and the host have two places each, and are shown in at most one.
        self._by_id = {
            id: Panel(id.removeprefix("low-"), id=id, can_focus=True) for id in (*_TOP, "timeline", *_BOTTOM)
        }
        self._by_id["time-bar"] = Panel("time_bar", id="time-bar")
        self._by_id["host-line"] = Panel("host_line", id="host-line")
        self._waiting = Panel("waiting")
        self._all_gpus = Panel("gpu")
        self._arranged: tuple[layout.Arrangement, layout.Needs | None] | None = None

    def compose_body(self) -> ComposeResult:
        panels = self._by_id
        self._top = Group(*(panels[id] for id in _TOP), id="top")
        self._side = Group(*(panels[id] for id in _SIDE), id="side")
        self._bottom = Group(self._side, panels["requests"], panels["events"], id="bottom")
        yield from (panels["time-bar"], self._top, panels["host-line"], panels["timeline"], self._bottom)
        yield from (self._waiting, self._all_gpus)

    def on_mount(self) -> None:
        if not self.monitor.feed.run.session.servers:
            # The keys change once a server answers, and building them twice would delay its first figures.
            self._footer.wait()
        self.draw()

    def show_keys(self) -> None:
        self._footer.stop_waiting()

    def draw_body(self) -> None:
        view = self.view
        needs = layout.needs_of(view) if view else None
        arrangement = layout.arrange(self.room, needs) if needs else layout.Arrangement(frozenset())
        if (arrangement, needs) != self._arranged:
            self._arranged = arrangement, needs
            self._arrange_panels(arrangement, needs.gpus if needs else 0)
        if view is None:
            self.draw_waiting(self._waiting)
            self.draw_all_gpus(self._all_gpus, _WAITING_ROWS)
            return
        for id in arrangement.shown:
            self.draw_panel(self._by_id[id], view)

    def _arrange_panels(self, arrangement: layout.Arrangement, gpus: int) -> None:
        shown = arrangement.shown
        for panel in (self._waiting, self._all_gpus, *self._by_id.values()):
            if panel.id not in shown:
                panel.hide()
        for row, ids in ((self._top, _TOP), (self._side, _SIDE), (self._bottom, _BOTTOM)):
            row.display = not shown.isdisjoint(ids)
        self._top.styles.height = arrangement.top_height
        self._side.styles.height = arrangement.slots_height
        self._bottom.set_class(arrangement.slots_height is not None, "stacked")
        self._by_id["gpu"].set_class(gpus > 1, "several")
        self._by_id["host"].set_class("gpu" not in shown, "wide")
        self._by_id["cache"].set_class(shown.isdisjoint(("gpu", "host")), "wide")
        self._by_id["low-cache"].set_class("slots" in shown, "under-slots")

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if isinstance(event.widget, Panel):
            self.state.focus = event.widget.name

    def action_focus_panel(self, direction: int) -> None:
        if direction > 0:
            self.focus_next()
        else:
            self.focus_previous()

    async def action_enlarge(self) -> None:
        await self.monitor.open_page(self.focused.name if self.focused else "timeline")

    async def action_leave_replay(self) -> None:
        if not self._clear_choice():
            await self.monitor.leave_replay()

    async def go_back(self) -> None:
        if not self._clear_choice() and len(self.monitor.snapshot.servers) > 1:
            await self.monitor.open_page("overview")

    def _clear_choice(self) -> bool:
        """Clears the choice, and returns whether anything was chosen."""
        state = self.state
        was_chosen = (state.cursor, state.request, self.focused) != (None, None, None)
        state.cursor = None
        state.request = None
        state.focus = None
        self.set_focus(None)
        self.draw()
        return was_chosen

    def action_choose(self, rows: int) -> None:
        state = self.state
        if self.view and self.view.requests:
            numbers = [request.number for request in requests.ordered(self.view, state)]
            index = numbers.index(state.request) + rows if state.request in numbers else rows - 1
            state.request = numbers[min(len(numbers) - 1, max(0, index))]
            self.set_focus(self.panels.get("requests"))
            self.draw()

    async def action_open(self) -> None:
        if "requests" in self.panels:
            self.action_choose(0)
            await self.open_request()

    async def click_panel(self, click: Panel.Clicked) -> None:
        room = room_in(click.panel.outer_size)
        row = click.y - MARGIN_Y
        if click.panel.name != "requests" or self.view is None or not 0 <= row < room.height:
            await super().click_panel(click)
        elif row == 0:
            self.sort_by(column_at(requests.columns_for(self.view, self.state), room.width, click.x - MARGIN_X) or 0)
        elif request := requests.request_at(self.view, self.state, self.state.request_top + row - 1):
            self.state.request = request.number
            self.draw()
            if click.double:
                await self.open_request()

    def scroll_panel(self, scroll: Panel.Scrolled) -> None:
        if scroll.panel.name == "requests":
            self.action_choose(scroll.steps)
        else:
            super().scroll_panel(scroll)
