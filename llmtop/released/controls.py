"""What each key and click does to the view."""

from collections.abc import Callable
from functools import partial

from llmtop.released import pages
from llmtop.released.compose import Frames, room_in
from llmtop.snapshot import ServerView, Snapshot
from llmtop.ui.panels import requests as requests_panel
from llmtop.ui.panels import timeline
from llmtop.ui.parts import PANEL_KEYS, urgent
from llmtop.ui.state import EVENT_FILTERS, ZOOMS, ViewState
from llmtop_widgets.chart import LABEL_WIDTH
from llmtop_widgets.panel import MARGIN_X, MARGIN_Y
from llmtop_widgets.table import column_at

_PAGE_ROWS = 10
_ALL_ROWS = 10**9
_SCROLLING = ("events", "findings", "detail", "help")


class Controls:
    """Applies keys and clicks to the view's state. `snapshot` and `frames` are what is on the screen now."""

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
        pages_by_key = {"e": "events", "r": "requests", "?": "help", "o": "overview"}
        pages_by_key |= {key: page for page, key in PANEL_KEYS.items()}
        self.keys: dict[str, Callable[[], None]] = {
            **{key: partial(self.toggle, page) for key, page in pages_by_key.items()},
            **{key: partial(self._move, rows) for key, rows in moves.items()},
            **{key: partial(self._move_cursor, columns) for key, columns in cursor_moves.items()},
            **{key: partial(self._zoom, steps) for key, steps in {"+": -1, "=": -1, "-": 1}.items()},
            "f": self._toggle_findings,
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

    def show(self, frames: Frames) -> None:
        """Takes the frames that go on the screen. Scrolling stops where they did, so a key back moves at once."""
        self.frames = frames
        page = self.state.page
        if page in _SCROLLING and page in frames:
            self.state.scroll = frames[page][0].top
        if "requests" in frames:
            self.state.request_top = frames["requests"][0].top

    def _select_headline_server(self) -> None:
        """Selects the server that the overview's headline is about, since the Findings page shows only one."""
        findings = urgent(self.snapshot.findings) or self.snapshot.findings
        owners = [
            index for index, view in enumerate(self.snapshot.servers) if findings and findings[0] in view.findings
        ]
        if owners and self.state.server not in owners:
            self._change_server(owners[0] - self.state.server)

    def _toggle_findings(self) -> None:
        if self.state.page == "overview" and self._view and not urgent(self._view.findings):
            self._select_headline_server()
        self.toggle("findings")

    def toggle(self, page: str) -> None:
        if self._view or page == "help":
            self.state.page = None if self.state.page == page else page
            self.state.scroll = 0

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
                state.back_to = state.page
                state.page = "detail"
                state.scroll = 0

    def _move(self, rows: int) -> None:
        state = self.state
        view = self._view
        if state.page in _SCROLLING:
            state.scroll = max(0, state.scroll + rows)
        elif state.page == "overview":
            self._change_server(min(len(self.snapshot.servers) - 1, max(0, state.server + rows)) - state.server)
        elif view and view.requests:
            numbers = [request.number for request in requests_panel.ordered(view, state)]
            at = numbers.index(state.request) + rows if state.request in numbers else rows - 1
            state.request = numbers[min(len(numbers) - 1, max(0, at))]
            state.focus = "requests"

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
            self.state.cursor = max(first, time) if time < last else None
            self.state.focus = "timeline"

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
            state.server = (state.server + steps) % len(self.snapshot.servers)
            state.request = None
            state.cursor = None

    def _sort(self, column: int) -> None:
        state = self.state
        state.descending = column != state.sort or not state.descending
        state.sort = column

    def _next_filter(self) -> None:
        if self.state.page == "events":
            self.state.event_filter = (self.state.event_filter + 1) % len(EVENT_FILTERS)
            self.state.scroll = 0

    def _search(self) -> None:
        if self._view:
            self.state.page = "events"
            self.state.prompt = "search"
            self.state.typed = ""
            self.state.search = ""

    def wheel(self, panel: str, steps: int) -> None:
        if panel == "timeline":
            self._zoom(steps)
        elif panel in ("requests", "overview") or panel == self.state.page:
            self._move(steps * (3 if panel in _SCROLLING else 1))

    def click(self, panel: str, x: int, y: int, *, double: bool) -> None:
        x = x - MARGIN_X
        y = y - MARGIN_Y
        state = self.state
        view = self._view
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
                state.request = request.number
                state.focus = panel
                if double:
                    self._open()
        elif panel == "headline":
            if state.page == "overview":
                self._select_headline_server()
            self.toggle("findings")
        elif state.page != "overview" and (panel in PANEL_KEYS or panel == "events"):
            state.focus = panel
            if double:
                self.toggle(panel)
            elif panel == "timeline" and y >= 0 and x >= LABEL_WIDTH and (window := self._window()):
                self._put_cursor(window.time(x - LABEL_WIDTH))
