"""The Textual application: it pulls a snapshot on a timer, and has the open page draw it."""

import asyncio
import contextlib
import itertools
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.command import Provider
from textual.driver import Driver
from textual.geometry import Size
from textual.message import Message

from llmtop.errors import UserError
from llmtop.playback.bench import BenchPlayback
from llmtop.playback.live import LivePlayback
from llmtop.playback.protocol import Playback
from llmtop.playback.replay import ReplayPlayback
from llmtop.recording import Recording
from llmtop.run import Run, default_run
from llmtop.signals import on_stop_signal
from llmtop.snapshot import ServerView, Snapshot, following, snapshot_of
from llmtop.sources.hub import next_tick
from llmtop.sources.logs.file import POLL_S
from llmtop.ui import bench_strip
from llmtop.ui.builders import PANELS
from llmtop.ui.command_palette import Commands, CommandScreen
from llmtop.ui.input_queue import InputQueue, is_input, points_at_removed_widget
from llmtop.ui.screens.dashboard import Dashboard
from llmtop.ui.screens.page import Page
from llmtop.ui.state import ViewState
from llmtop.ui.themes import THEMES
from llmtop_parsers.text import printable
from llmtop_widgets.palette import DARK, LIGHT, Palette
from llmtop_widgets.panel import Panel

if TYPE_CHECKING:
    from llmtop.bench.progress import Progress
    from llmtop.comparison.result import Comparison
    from llmtop.playback.demo import DemoPlayback
    from llmtop_widgets.listing_view import ListingView

_FIRST_REFRESHES_S = (0.02,) * 10 + (0.1, 0.2, 0.4)
_FIRST_ANSWER_TRIES = 15
# By this far into the tick, the routes have answered and the logs have been read once more.
_AFTER_READINGS_S = POLL_S + 0.02
# With nothing at work and no news, only one tick in this many is drawn.
_RESTING_TICKS = 5
# The exit status that SIGHUP gives.
_HUNG_UP = 129
_REPLAY_REFRESH_S = 0.25
_NAMES = ("header", "headline", "keys", "overview", "help", "waiting", "findings", "detail", *PANELS)


class MonitorApp(App[None]):
    """Shows a feed's snapshots on the page that `state.page` names.

    The dashboard is always at the bottom of the stack, with at most one page above.
    """

    CSS_PATH = Path(__file__).with_name("app.tcss")
    COMMANDS: ClassVar[set[type[Provider] | Callable[[], type[Provider]]]] = {Commands}
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]
    NOTIFICATION_TIMEOUT = 8

    def __init__(
        self,
        feed: Playback,
        demo: Callable[[], "DemoPlayback"],
        *,
        refresh_s: float = 1.0,
        theme: str = DARK.name,
        bell: bool = False,
        new_run: Callable[[], Run] = default_run,
        compare: Callable[[Sequence[int]], "Comparison"] | None = None,
    ) -> None:
        self._colour = not os.environ.get("NO_COLOR")
        self._input = InputQueue(self, super().post_message)
        super().__init__(ansi_color=not self._colour)
        self.animation_level = "none"
        self.feed = feed
        self.state = ViewState()
        self.snapshot = Snapshot([], [], [])
        # The feed and the view to return to, while a launch of the history is replayed.
        self.set_aside: tuple[Playback, ViewState] | None = None
        # Compares launches of the history, by their ids. It blocks.
        self.compare = compare
        self._signals = contextlib.ExitStack()
        self._demo = demo
        self._new_run = new_run
        self._bell = bell
        self._refresh_s = refresh_s
        self._drawn: tuple[object, ...] = ()
        self._rest: tuple[object, ...] = ()
        self._raised = 0
        # Until the user acts, the screen opens the overview by itself when there are several servers.
        self._untouched = True
        # The user has chosen a router's model that is not the one at work.
        self._pinned = False
        self._page: Page | None = None
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.use_theme(theme)
        self.stylesheet.set_variables(self.get_css_variables())
        self._styled_theme = self.theme

    def get_driver_class(self) -> type[Driver]:
        if sys.platform == "win32":
            return super().get_driver_class()
        # Loaded here, since it needs termios, which Windows lacks.
        from llmtop.ui.terminal_driver import TerminalDriver

        return TerminalDriver

    def refresh_css(self, animate: bool = True) -> None:
        """Restyles only for another theme. Textual would parse all styles again, twice before the first frame."""
        if self.theme != self._styled_theme:
            self._styled_theme = self.theme
            super().refresh_css(animate)

    def get_default_screen(self) -> Dashboard:
        self._dashboard = Dashboard(self, None)
        self._page = self._dashboard
        return self._dashboard

    @property
    def view(self) -> ServerView | None:
        servers = self.snapshot.servers
        return servers[min(self.state.server, len(servers) - 1)] if servers else None

    @property
    def bench(self) -> "Progress | None":
        """The benchmark that is running, even while a launch of the history is replayed."""
        feed = self.set_aside[0] if self.set_aside else self.feed
        return feed.progress if isinstance(feed, BenchPlayback) else None

    @property
    def room(self) -> Size:
        """The size that the pages are laid out for."""
        return Size(self.size.width, max(0, self.size.height - bench_strip.HEIGHT)) if self.bench else self.size

    @property
    def panels(self) -> "dict[str, Panel | ListingView]":
        """Every panel, by name. Those that are not on the screen are empty."""
        shown = self._page.panels if self._page else {}
        return {name: Panel(name) for name in _NAMES if name not in shown} | shown

    def on_mount(self) -> None:
        if not self.is_headless:
            self._signals.enter_context(on_stop_signal(self._stop_on))
        self.run_worker(self.feed.play(), group="feed")
        self.run_worker(self._input.run(), group="input")
        self._restart_refreshing()

    def _stop_on(self, number: int) -> None:
        # An interrupt is the user's way to quit, as Ctrl-C is.
        self._stop(0 if number == signal.SIGINT else 128 + number)

    def leave(self) -> None:
        self._stop(0)

    def _stop(self, status: int) -> None:
        """Exits between two events, ahead of those that wait. In the middle of one, its page would be half built."""
        self._input.put_first(events.Callback(partial(self.exit, return_code=status)))

    def on_unmount(self) -> None:
        self._signals.close()

    def _restart_refreshing(self) -> None:
        self.run_worker(self._keep_fresh(), group="refresh", exclusive=True)

    async def _wait_for_first_answer(self) -> None:
        """Waits briefly for a server to answer, to save drawing a screen that would be replaced at once."""
        with self.batch_update():
            for _ in range(_FIRST_ANSWER_TRIES):
                if any(server.engine for server in self.feed.run.session.servers):
                    break
                await asyncio.sleep(_FIRST_REFRESHES_S[0])
            self.pull()

    def _after_first_frame(self) -> None:
        self._dashboard.show_keys()
        if isinstance(self.feed, LivePlayback):
            self.feed.monitor.hub.first_frame.set()

    async def _keep_fresh(self) -> None:
        refresh_s = _REPLAY_REFRESH_S if isinstance(self.feed, ReplayPlayback) else self._refresh_s
        if not self._drawn:
            await self._wait_for_first_answer()
        self.call_after_refresh(self._after_first_frame)
        # The first data should not wait for a whole refresh.
        for delay in _FIRST_REFRESHES_S:
            self.pull()
            await asyncio.sleep(min(delay, refresh_s))
        for tick in itertools.count():
            # A terminal can close with no SIGHUP, as after `disown`. Textual would then spin on its input.
            if not (self.is_headless or os.isatty(2)):
                self._stop(_HUNG_UP)
                return
            self.pull(only_news=bool(tick % _RESTING_TICKS))
            await next_tick(refresh_s, _AFTER_READINGS_S)

    def pull(self, *, only_news: bool = False) -> None:
        self._ring_for_news()
        run = self.feed.run
        current = run, run.version, self.feed.badge, self.feed.notices
        if current == self._drawn or self.state.paused:
            return
        snapshot = snapshot_of(run)
        before = self._rest
        self._rest = (snapshot.at_rest(), run, *current[2:])
        if only_news and not self.bench and self._rest[0] and self._rest == before:
            return
        self._drawn = current
        self.snapshot = snapshot
        self._follow(run)
        self.draw()

    def _ring_for_news(self) -> None:
        feed = self.set_aside[0] if self.set_aside else self.feed
        raised = feed.run.tracker.raised
        if self._bell and raised > self._raised:
            self.bell()
        self._raised = raised

    def _follow(self, run: Run) -> None:
        state = self.state
        servers = run.session.servers
        state.server = min(state.server, max(0, len(servers) - 1))
        if self._untouched:
            state.page = "overview" if following.are_several(servers) else None
        is_reading = state.page not in (None, *PANELS) or (state.request, state.cursor) != (None, None)
        if not self._pinned and not is_reading:
            state.server = following.at_work(servers, state.server)

    def draw(self) -> None:
        if self._page is None or not self.is_running:
            return
        if self._page.page_name == self.state.page:
            self._page.draw()
        else:
            self.call_later(self._show_page)

    async def open_page(self, name: str | None) -> None:
        """Opens a page or, with None, the dashboard.

        Call it from the app's own task, as actions are, since it may close the caller.
        """
        self._untouched = False
        self.state.page = name
        await self._show_page()

    async def _show_page(self) -> None:
        name = self.state.page
        if self._page is None or self.screen is not self._page:
            return  # The command palette is open.
        if name != self._page.page_name:
            # Loaded here, so that the first frame does not wait for every page.
            from llmtop.ui.screens.catalog import page_named

            self._page.close_prompt()
            is_on_dashboard = self._page is self._dashboard
            self._page = self._dashboard if name is None else page_named(self, name)
            if name is None:
                await self.pop_screen()
            elif is_on_dashboard:
                await self.push_screen(self._page)
            else:
                await self.switch_screen(self._page)
        self.draw()

    def choose_server(self, index: int) -> None:
        state = self.state
        servers = self.feed.run.session.servers
        self._untouched = False
        self._pinned = index < len(servers) and following.at_work(servers, index) != index
        if index != state.server:
            state.server = index
            state.request = None
            state.cursor = None

    async def open_server(self, index: int) -> None:
        self.choose_server(index)
        await self.open_page(None)

    def start_demo(self) -> None:
        self.workers.cancel_group(self, "feed")
        self.feed = self._demo()
        self.run_worker(self.feed.play(), group="feed")
        self.pull()

    async def start_replay(self, recording: Recording) -> None:
        """Shows a replay in place of the present feed, which goes on collecting."""
        self.set_aside = self.set_aside or (self.feed, self.state)
        replay = ReplayPlayback(recording, self._new_run)
        self.run_worker(self._play(replay), group="replay", exclusive=True)
        await self._change_feed(replay, ViewState())

    async def _play(self, replay: ReplayPlayback) -> None:
        try:
            await replay.play()
        except (UserError, OSError) as error:
            # The history may be pruned meanwhile, and that must not end the live run.
            self.tell(f"The replay has stopped: {error}")
            self.call_later(self.leave_replay)

    async def leave_replay(self) -> None:
        if self.set_aside:
            feed, state = self.set_aside
            self.set_aside = None
            self.workers.cancel_group(self, "replay")
            await self._change_feed(feed, state)

    async def _change_feed(self, feed: Playback, state: ViewState) -> None:
        self.feed = feed
        self.state = state
        state.page = None
        state.paused = False
        self.pull()
        self._restart_refreshing()
        await self.open_page(None)

    def action_command_palette(self) -> None:
        if not isinstance(self.screen, CommandScreen):
            self.push_screen(CommandScreen())

    def use_theme(self, name: str) -> None:
        self._theme_name = name
        self.palette = Palette(self.available_themes[name], colour=self._colour)
        self.theme = name if self._colour else "ansi-dark"
        self.draw()

    def next_theme(self) -> None:
        self.use_theme(THEMES[(THEMES.index(self._theme_name) + 1) % len(THEMES)])
        self.tell(f"Theme: {self._theme_name}")

    def tell(self, text: str) -> None:
        """Shows one line until the next key, or for a few seconds. It is never read as markup."""
        self.clear_notifications()
        self.state.flash = printable(text)
        self.notify(self.state.flash, markup=False)

    def post_message(self, message: Message) -> bool:
        if not is_input(message):
            return super().post_message(message)
        if isinstance(self.feed, LivePlayback) and not isinstance(message, events.MouseMove):
            self.feed.monitor.hub.note_input()
        self._input.put(message)
        return True

    def simulate_key(self, key: str) -> None:
        """A click on the footer presses its key, which must take effect before any input that came after the click."""
        self._input.put_first(events.Key(key, None))

    async def on_event(self, event: events.Event) -> None:
        if is_input(event) and points_at_removed_widget(event, self.screen):
            return
        if isinstance(event, events.Key | events.MouseDown) and not event.is_forwarded:
            if self.snapshot.servers:
                self._untouched = False
            if self.state.flash:
                self.state.flash = ""
                self.clear_notifications()
        await super().on_event(event)

    def on_key(self, event: events.Key) -> None:
        """Presses a key that a caller hands over. One from the terminal has been through the bindings already."""
        if not event.is_forwarded:
            self.simulate_key(event.key)

    def on_resize(self) -> None:
        self.call_later(self.draw)

    async def on_panel_clicked(self, click: Panel.Clicked) -> None:
        if self._page and not self.state.prompt:
            await self._page.click_panel(click)

    def on_panel_scrolled(self, scroll: Panel.Scrolled) -> None:
        if self._page:
            self._page.scroll_panel(scroll)
