"""The Textual application: it pulls a snapshot on a timer, and shows its frames."""

import asyncio
import itertools
import os
import signal
from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType

from llmtop.input_problems import skipped_servers
from llmtop.playback.demo import DemoPlayback
from llmtop.playback.live import LivePlayback
from llmtop.playback.protocol import Playback
from llmtop.playback.replay import ReplayPlayback
from llmtop.playback.saving import save_run
from llmtop.snapshot import snapshot_of
from llmtop.sources.hub import next_tick
from llmtop.sources.logs.file import POLL_S
from llmtop.ui.compose import NAMES, Context, compose
from llmtop.ui.controls import Controls
from llmtop.ui.state import ViewState
from llmtop.ui.themes import THEMES
from llmtop_parsers.text import printable
from llmtop_widgets.palette import DARK, LIGHT, Palette
from llmtop_widgets.panel import Panel

_FIRST_REFRESHES_S = (0.02,) * 10 + (0.1, 0.2, 0.4)
# By this far into the tick, the routes have answered and the logs have been read once more.
_AFTER_READINGS_S = POLL_S + 0.02
# With nothing at work and no news, only one tick in this many is drawn.
_RESTING_TICKS = 5
_REPLAY_REFRESH_S = 0.25
_SEEK_S = 10
_MAX_TYPED = 60


class MonitorApp(App[None]):
    ENABLE_COMMAND_PALETTE = False
    CSS = "Screen { overflow: hidden; }"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]

    def __init__(
        self,
        feed: Playback,
        demo: Callable[[], DemoPlayback],
        *,
        refresh_s: float = 1.0,
        theme: str = DARK.name,
        bell: bool = False,
    ) -> None:
        self._colour = not os.environ.get("NO_COLOR")
        super().__init__(ansi_color=not self._colour)
        self.feed = feed
        self.state = ViewState()
        self.panels = {name: Panel(name) for name in NAMES}
        self._controls = Controls(self.state)
        self._demo = demo
        self._bell = bell
        self._refresh_s = _REPLAY_REFRESH_S if isinstance(feed, ReplayPlayback) else refresh_s
        self._drawn: tuple[object, ...] = ()
        self._rest: tuple[object, ...] = ()
        self._raised = 0
        # Until the user acts, the screen opens the overview by itself when there are several servers.
        self._untouched = True
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self._use_theme(theme)

    def _use_theme(self, name: str) -> None:
        self._theme_name = name
        self._palette = Palette(self.available_themes[name], colour=self._colour)
        self.theme = name if self._colour else "ansi-dark"

    def compose(self) -> ComposeResult:
        yield from self.panels.values()

    def on_mount(self) -> None:
        if not self.is_headless and os.name == "posix":
            for number in (signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, self.exit, None, 128 + number)
        self.run_worker(self.feed.play(), group="feed")
        self.run_worker(self._keep_fresh())

    async def _keep_fresh(self) -> None:
        # The first data should not wait for a whole refresh.
        for delay in _FIRST_REFRESHES_S:
            self.pull()
            await asyncio.sleep(min(delay, self._refresh_s))
        for tick in itertools.count():
            self.pull(only_news=bool(tick % _RESTING_TICKS))
            await next_tick(self._refresh_s, _AFTER_READINGS_S)

    def pull(self, *, only_news: bool = False) -> None:
        run = self.feed.run
        state = self.state
        if self._bell and run.tracker.raised > self._raised:
            self.bell()
        self._raised = run.tracker.raised
        current = run, run.version, self.feed.badge, self.feed.notices
        if current == self._drawn or state.paused:
            return
        snapshot = snapshot_of(run)
        before = self._rest
        self._rest = (snapshot.at_rest(), run, *current[2:])
        if only_news and self._rest[0] and self._rest == before:
            return
        self._drawn = current
        self._controls.snapshot = snapshot
        state.server = min(state.server, max(0, len(snapshot.servers) - 1))
        if self._untouched:
            state.page = "overview" if len(snapshot.servers) > 1 else None
        self._draw()

    def _draw(self) -> None:
        feed = self.feed
        controls = self._controls
        searching = isinstance(feed, LivePlayback) and feed.monitor.searching
        context = Context(
            feed.badge, feed.notices + skipped_servers(feed.run.session), isinstance(feed, ReplayPlayback), searching
        )
        controls.show(compose(controls.snapshot, self.state, context, self.size))
        for name, panel in self.panels.items():
            if name in controls.frames:
                panel.show(*controls.frames[name], self._palette)
            else:
                panel.hide()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def on_panel_clicked(self, click: Panel.Clicked) -> None:
        self._untouched = False
        self._controls.click(click.panel.name or "", click.x, click.y, double=click.double)
        self._draw()

    def on_panel_scrolled(self, scroll: Panel.Scrolled) -> None:
        self._controls.wheel(scroll.panel.name or "", scroll.steps)
        self._draw()

    def on_key(self, event: events.Key) -> None:
        key = event.character if event.is_printable and event.character else event.key
        self.state.flash = ""
        if self._controls.snapshot.servers or key == "?":
            self._untouched = False
        if self.state.prompt:
            self._type(key)
        elif action := self._replay_keys().get(key) or self._own_keys().get(key) or self._controls.keys.get(key):
            action()
        self._draw()

    def _own_keys(self) -> dict[str, Callable[[], object]]:
        return {
            "q": self.exit,
            " ": self._pause,
            "p": self._pause,
            "t": self._next_theme,
            "m": self._ask_mark,
            "w": self._save,
            "d": self._start_demo,
        }

    def _replay_keys(self) -> dict[str, Callable[[], object]]:
        feed = self.feed
        if not isinstance(feed, ReplayPlayback):
            return {}
        return {
            " ": feed.toggle,
            "p": feed.toggle,
            ",": lambda: feed.seek(feed.position - _SEEK_S * max(1, feed.speed)),
            ".": lambda: feed.seek(feed.position + _SEEK_S * max(1, feed.speed)),
            "<": lambda: feed.change_speed(-1),
            ">": lambda: feed.change_speed(1),
            "j": lambda: self._flash("" if feed.seek_next_finding() else "No finding is raised after this point."),
            "m": lambda: self._flash("A recording cannot be changed."),
        }

    def _flash(self, text: str) -> None:
        self.state.flash = text

    def _pause(self) -> None:
        self.pull()
        self.state.paused = not self.state.paused
        self.pull()

    def _next_theme(self) -> None:
        self._use_theme(THEMES[(THEMES.index(self._theme_name) + 1) % len(THEMES)])
        self._flash(f"Theme: {self._theme_name}")

    def _ask_mark(self) -> None:
        self.state.prompt = "mark"
        self.state.typed = ""

    def _save(self) -> None:
        async def save() -> None:
            self._flash(await save_run(self.feed))
            self._draw()

        self._flash("Saving…")
        self.run_worker(save())

    def _start_demo(self) -> None:
        if isinstance(self.feed, LivePlayback) and not self._controls.snapshot.servers:
            self.workers.cancel_group(self, "feed")
            self.feed = self._demo()
            self.run_worker(self.feed.play(), group="feed")
            self.pull()

    def _type(self, key: str) -> None:
        state = self.state
        if key == "backspace":
            state.typed = state.typed[:-1]
        elif key == "escape":
            state.typed = ""
        elif len(key) == 1:
            state.typed = (state.typed + printable(key))[:_MAX_TYPED]
        if state.prompt == "search":
            state.search = state.typed
            state.scroll = 0
        elif key == "enter":
            self.feed.mark(state.typed.strip() or f"mark {len(self.feed.run.session.marks) + 1}")
            self.pull()
        if key in ("enter", "escape"):
            state.prompt = None
