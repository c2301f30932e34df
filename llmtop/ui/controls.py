"""What each key and click does to the view."""

from collections.abc import Callable
from functools import partial

from llmtop.snapshot import ServerView, Snapshot
from llmtop.ui import pages, requests_panel, timeline
from llmtop.ui.compose import Frames, room_in
from llmtop.ui.parts import PANEL_KEYS
from llmtop.ui.state import EVENT_FILTERS, ZOOMS, ViewState
from llmtop_widgets.chart import LABEL_WIDTH
from llmtop_widgets.panel import MARGIN_X, MARGIN_Y
from llmtop_widgets.table import column_at

_PAGE_ROWS, _ALL_ROWS = 10, 10**9
_SCROLLING = ("events", "findings", "detail", "help")


class Controls:
    """`snapshot` and `frames` are what is on the screen now."""

    def __init__(self, state: ViewState) -> None:
        self.state = state
        self.snapshot = Snapshot([], [], [])
        self.frames: Frames = {}
        moves = {
            "up": -1,
            "down": 1,
            "pageup": -_PAGE_ROWS,
            "pagedown": _PAGE_ROWS,
            "home": -_ALL_ROWS,
            "end": _ALL_ROWS,
        }
        cursor_moves = {"left": -1, "right": 1, "shift+left": -10, "shift+right": 10}
        pages_by_key = {"f": "findings", "e": "events", "r": "requests", "?": "help", "o": "overview"}
        pages_by_key |= {key: page for page, key in PANEL_KEYS.items()}
        self.keys: dict[str, Callable[[], None]] = {
            **{key: partial(self.toggle, page) for key, page in pages_by_key.items()},
            **{key: partial(self._move, rows) for key, rows in moves.items()},
            **{key: partial(self._move_cursor, columns) for key, columns in cursor_moves.items()},
            **{key: partial(self._zoom, steps) for key, steps in {"+": -1, "=": -1, "-": 1}.items()},
            "tab": partial(self._move_focus, 1),
            "shift+tab": partial(self._move_focus, -1),
            "n": partial(self._change_server, 1),
            "N": partial(self._change_server, -1),
            "z": lambda: self.toggle(state.page or state.focus or "timeline"),
            "s": lambda: self._sort((state.sort + 1) % len(requests_panel.COLUMNS)),
            "S": lambda: self._sort(state.sort),
            "c": self._next_filter,
            "/": self._search,
            "enter": self._open,
            "escape": self._back,
        }

    @property
    def _view(self) -> ServerView | None:
        return self.snapshot.servers[self.state.server] if self.snapshot.servers else None

    def toggle(self, page: str) -> None:
        if self._view or page == "help":
            self.state.page, self.state.scroll = None if self.state.page == page else page, 0

    def _back(self) -> None:
        state = self.state
        if state.page == "detail":
            state.page = state.back_to
        elif state.page == "events" and state.search:
            state.search = ""
        elif state.page:
            state.page = None
        elif (state.cursor, state.request, state.focus) != (None, None, None):
            state.cursor = state.request = state.focus = None
        elif len(self.snapshot.servers) > 1:
            state.page = "overview"

    def _open(self) -> None:
        state = self.state
        if state.page == "overview":
            state.page = None
        elif "requests" in self.frames:
            self._move(0)
            if state.request is not None:
                state.page, state.back_to, state.scroll = "detail", state.page, 0

    def _move(self, rows: int) -> None:
        state, view = self.state, self._view
        if state.page in _SCROLLING:
            state.scroll = max(0, state.scroll + rows)
        elif state.page == "overview":
            self._change_server(min(len(self.snapshot.servers) - 1, max(0, state.server + rows)) - state.server)
        elif view and view.requests:
            numbers = [request.number for request in requests_panel.ordered(view, state)]
            at = numbers.index(state.request) + rows if state.request in numbers else rows - 1
            state.request, state.focus = numbers[min(len(numbers) - 1, max(0, at))], "requests"

    def _window(self) -> timeline.Window | None:
        if self._view is None or "timeline" not in self.frames:
            return None
        return timeline.window_of(self._view, self.state, room_in(self.frames["timeline"][1]).width)

    def _move_cursor(self, columns: int) -> None:
        if (window := self._window()) and self._view:
            step = max(window.step, 1.0 if self._view.clock.axis == "requests" else 0.0)
            self._put_cursor((window.end if self.state.cursor is None else self.state.cursor) + columns * step)

    def _put_cursor(self, time: float) -> None:
        if self._view:
            first, last = timeline.extent(self._view)
            self.state.cursor, self.state.focus = max(first, time) if time < last else None, "timeline"

    def _zoom(self, steps: int) -> None:
        if self._view:
            first, last = timeline.extent(self._view)
            zoom = timeline.zoom_of(self._view, self.state)
            if steps < 0 and ZOOMS[zoom] is None:
                # From the whole run, go straight to the first span that shows less.
                zoom = 1 + max((i for i, span in enumerate(ZOOMS) if span and span < last - first), default=0)
            self.state.zoom = min(len(ZOOMS) - 1, max(0, zoom + steps))

    def _move_focus(self, steps: int) -> None:
        names = [name for name in self.frames if name in PANEL_KEYS or name == "events"]
        if names:
            at = names.index(self.state.focus) + steps if self.state.focus in names else min(0, steps)
            self.state.focus = names[at % len(names)]

    def _change_server(self, steps: int) -> None:
        if self.snapshot.servers:
            state = self.state
            state.server, state.request, state.cursor = (
                (state.server + steps) % len(self.snapshot.servers),
                None,
                None,
            )

    def _sort(self, column: int) -> None:
        state = self.state
        state.sort, state.descending = column, column != state.sort or not state.descending

    def _next_filter(self) -> None:
        if self.state.page == "events":
            self.state.event_filter, self.state.scroll = (self.state.event_filter + 1) % len(EVENT_FILTERS), 0

    def _search(self) -> None:
        if self._view:
            self.state.page, self.state.prompt, self.state.typed, self.state.search = ("events", "search", "", "")

    def wheel(self, panel: str, steps: int) -> None:
        if panel == "timeline":
            self._zoom(steps)
        elif panel in ("requests", "overview") or panel == self.state.page:
            self._move(steps * (3 if panel in _SCROLLING else 1))

    def click(self, panel: str, x: int, y: int, *, double: bool) -> None:
        x, y, state, view = x - MARGIN_X, y - MARGIN_Y, self.state, self._view
        if view is None or panel not in self.frames:
            return
        room = room_in(self.frames[panel][1])
        if panel == "overview":
            if 0 <= (row := pages.overview_top(self.snapshot, room, state) + y - 1) < len(self.snapshot.servers):
                self._change_server(row - state.server)
                state.page = None
        elif panel == "requests" and y == 0:
            self._sort(column_at(requests_panel.COLUMNS, room.width, x) or 0)
        elif panel == "requests" and 0 < y < room.height:
            for request in requests_panel.ordered(view, state)[state.request_top + y - 1 :][:1]:
                state.request, state.focus = request.number, panel
                if double:
                    self._open()
        elif panel == "headline":
            self.toggle("findings")
        elif state.page != "overview" and (panel in PANEL_KEYS or panel == "events"):
            state.focus = panel
            if double:
                self.toggle(panel)
            elif panel == "timeline" and y >= 0 and x >= LABEL_WIDTH and (window := self._window()):
                self._put_cursor(window.time(x - LABEL_WIDTH))
