"""What every page has around its body: the header, the headline, and the footer or a prompt in its place."""

from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.geometry import Region, Size
from textual.screen import Screen
from textual.strip import Strip
from textual.widgets import Input

from llmtop.input_problems import skipped_servers
from llmtop.snapshot import ServerView
from llmtop.ui import bars, keys, layout, pages
from llmtop.ui.bench_strip import bench_strip
from llmtop.ui.headline import is_saved, offers_fix
from llmtop.ui.state import Room, ViewState
from llmtop_parsers.text import printable
from llmtop_widgets.footer import FittingFooter
from llmtop_widgets.panel import MARGIN_X, MARGIN_Y, Frame, Panel
from llmtop_widgets.prompt import Prompt

if TYPE_CHECKING:
    from llmtop.ui.app import MonitorApp
    from llmtop_widgets.listing_view import ListingView

_MAX_TYPED = 60


def room_in(size: Size) -> Room:
    return Room(max(1, size.width - 2 * MARGIN_X), max(1, size.height - 2 * MARGIN_Y))


class Chrome(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    # Its body says what to do, so the headline need not.
    HAS_ADVICE: ClassVar[bool] = False

    def __init__(self, monitor: "MonitorApp", page_name: str | None) -> None:
        super().__init__()
        self.monitor = monitor
        self.page_name = page_name
        self._header = Panel("header", id="header")
        self._headline = Panel("headline", id="headline")
        self._bench = Panel("bench", id="bench")
        self._footer = FittingFooter(kept=len(keys.ALWAYS))
        self._fitted_height = 0
        self._was_shown = False
        self._prompt: Prompt | None = None
        self._keys_offered_for: object = None

    @property
    def state(self) -> ViewState:
        return self.monitor.state

    @property
    def view(self) -> ServerView | None:
        """The server that the header and the headline are about."""
        return self.monitor.view

    @property
    def room(self) -> Size:
        """The size that the page is laid out for, less a row that it has lent to the headline."""
        width, height = self.monitor.room
        return Size(width, height - 1 if self._headline.has_class("two-rows") else height)

    @property
    def is_all_saved(self) -> bool:
        return all(map(is_saved, self.monitor.snapshot.servers))

    @property
    def panels(self) -> "dict[str, Panel | ListingView]":
        """The panels that are shown, by name."""
        return {panel.name or "": panel for panel in self.query(Panel) if panel.place is not None}

    def compose(self) -> ComposeResult:
        self._fit_height()
        yield self._header
        if self.monitor.bench:
            yield self._bench
        yield self._headline
        yield from self.compose_body()
        yield self._footer

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        # The first time, every widget has just been styled.
        event.refresh_styles = event.refresh_styles and self._was_shown
        self._was_shown = True

    @property
    def has_fix(self) -> bool:
        return self.view is not None and offers_fix(self.view)

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def draw_body(self) -> None:
        raise NotImplementedError

    def _fit_height(self) -> None:
        height = self.monitor.room.height
        if height != self._fitted_height:
            self._fitted_height = height
            self.set_class(height >= layout.ROOMY_HEIGHT, "roomy")
            self.set_class(height < layout.KEYS_HEIGHT, "tiny")

    def render_lines(self, crop: Region) -> list[Strip]:
        """A plain ground, since Textual asks for it under each row that changes."""
        return [Strip.blank(crop.width, self.monitor.palette.style("text"))] * crop.height

    def draw(self) -> None:
        if not self._header.is_attached:
            return
        self._fit_height()
        self._draw_bars()
        self.draw_body()
        offered_for = self.monitor.feed, min(2, len(self.monitor.snapshot.servers)), self.has_fix
        if offered_for != self._keys_offered_for:
            self._keys_offered_for = offered_for
            self.refresh_bindings()

    def _draw_bars(self) -> None:
        app = self.monitor
        view = self.view
        count = len(app.snapshot.servers)
        place = f"{self.state.server + 1}/{count} " if count > 1 else ""
        badges = [app.feed.badge, "PAUSED" if self.state.paused else ""]
        findings = view.findings if view else app.snapshot.findings
        notices = app.feed.notices + skipped_servers(app.feed.run.session)
        whole_run = view is None and self.is_all_saved
        self._header.draw(lambda size: bars.header(view, place, badges, Room(*size)), app.palette)
        if progress := app.bench:
            self._bench.draw(lambda size: bench_strip(progress, size.width), app.palette)

        def headline(size: Size) -> Frame:
            return bars.headline(
                view,
                findings,
                notices,
                Room(*size),
                watching=bool(count),
                whole_run=whole_run,
                with_step=not self.HAS_ADVICE,
            )

        width, height = app.room
        may_borrow = self.page_name in (None, "overview") and layout.LENDING_HEIGHT <= height < layout.ROOMY_HEIGHT
        self._headline.set_class(may_borrow and len(headline(Size(width, 2)).lines) > 1, "two-rows")
        self._headline.draw(headline, app.palette)

    def draw_all_gpus(self, panel: Panel, rows_above: int) -> None:
        snapshot = self.monitor.snapshot
        if rows := layout.gpu_rows(self.room.height, len(snapshot.gpus), rows_above):
            panel.styles.height = rows
            panel.draw(lambda size: pages.all_gpus(snapshot, room_in(size)), self.monitor.palette)
        else:
            panel.hide()

    async def ask(self, question: str) -> None:
        """Opens a prompt in place of the footer. `question` is "mark" or "search"."""
        self.state.prompt = question
        self.state.typed = ""
        self._focus_before_prompt = self.focused
        self._prompt = Prompt(f"{question}:", "enter done  esc cancel")
        self.add_class("asking")
        await self.mount(self._prompt)
        self.set_focus(self._prompt.input)

    def close_prompt(self) -> None:
        if self._prompt:
            self.state.prompt = None
            self.set_focus(self._focus_before_prompt)
            self._prompt.remove()
            self._prompt = None
            self.remove_class("asking")
            self.refresh_bindings()
            self.draw()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if self._prompt and event.widget is not self._prompt.input:
            self._prompt.input.focus()

    def on_input_changed(self, event: Input.Changed) -> None:
        # A paste may hold anything. Input's own limit would refuse all of a long one.
        self.state.typed = printable(event.input.value)[:_MAX_TYPED]
        event.input.value = self.state.typed
        if self.state.prompt == "search":
            self.state.search = self.state.typed
            self.draw()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self.state.prompt == "mark":
            feed = self.monitor.feed
            name = printable(event.value)[:_MAX_TYPED].strip()
            feed.mark(name or f"mark {len(feed.run.session.marks) + 1}")
            self.monitor.pull()
        self.close_prompt()
