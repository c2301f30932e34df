"""The pages that list something of the servers being watched."""

from collections.abc import Hashable
from typing import ClassVar, cast

from textual.app import ComposeResult
from textual.binding import BindingType

from llmtop.snapshot import ServerView
from llmtop.ui import keys
from llmtop.ui.headline import warnings_of
from llmtop.ui.listings import conversations, events, findings, request, requests, servers
from llmtop.ui.screens.list_page import ListPage
from llmtop.ui.state import EVENT_FILTERS
from llmtop_widgets.listing import Listing
from llmtop_widgets.listing_view import ListingView
from llmtop_widgets.panel import Panel
from llmtop_widgets.rows import Rows


class Findings(ListPage, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page(keys.COPY)]
    HAS_ADVICE = True

    def listing_of(self, view: ServerView, width: int) -> Listing:
        return findings.findings(view, width, self.state)

    def finding_to_copy(self) -> Hashable | None:
        return self.rows.chosen


class Events(ListPage, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page(keys.SEARCH, keys.FILTER)]

    def listing_of(self, view: ServerView, width: int) -> Listing:
        return events.events(view, width, self.state)

    def action_filter(self) -> None:
        self.state.event_filter = (self.state.event_filter + 1) % len(EVENT_FILTERS)
        self.rows.scroll_home(animate=False)
        self.draw()

    async def go_back(self) -> None:
        if self.state.search:
            self.state.search = ""
            self.draw()
        else:
            await super().go_back()


class _OfRequests(ListPage, inherit_bindings=False):
    """A page whose rows are requests. The choice is shared with the dashboard."""

    def on_mount(self) -> None:
        self.rows.chosen = self.state.request

    def on_rows_chosen(self, chosen: Rows.Chosen) -> None:
        self.state.request = cast(int | None, chosen.key)

    def action_server(self, steps: int) -> None:
        self.rows.chosen = None
        super().action_server(steps)

    async def action_open(self) -> None:
        self.state.request = cast(int | None, self.chosen())
        await self.open_request()


class Requests(_OfRequests, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page(keys.OPEN, *keys.SORT)]

    def listing_of(self, view: ServerView, width: int) -> Listing:
        return requests.requests(view, width, self.state)

    def on_listing_view_header_clicked(self, click: ListingView.HeaderClicked) -> None:
        column = requests.sort_column_at(self.view, self.state, self.list.line_width, click.x) if self.view else None
        if column is not None:
            self.sort_by(column)


class Conversations(_OfRequests, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page(keys.OPEN)]
    HAS_ADVICE = True

    def listing_of(self, view: ServerView, width: int) -> Listing:
        return conversations.conversations(view, width, self.state)


class Detail(ListPage, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page()]

    def listing_of(self, view: ServerView, width: int) -> Listing:
        return request.request(view, width, self.state)

    async def go_back(self) -> None:
        await self.monitor.open_page(self.state.back_to)


class Overview(ListPage, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page(keys.OPEN, *keys.PAGES)]

    @property
    def view(self) -> None:
        """No one server, since the header and the headline are about all of them."""

    def compose_body(self) -> ComposeResult:
        self._all_gpus = Panel("gpu")
        yield self.list
        yield self._all_gpus

    def on_mount(self) -> None:
        self.rows.chosen = self.state.server

    def listing(self, width: int) -> Listing:
        return servers.servers(self.monitor.snapshot, width, self.state)

    def draw_body(self) -> None:
        super().draw_body()
        self.draw_all_gpus(self._all_gpus, len(self.monitor.snapshot.servers) + 1)

    def on_rows_chosen(self, chosen: Rows.Chosen) -> None:
        if isinstance(chosen.key, int):
            self.monitor.choose_server(chosen.key)

    def on_rows_clicked(self, click: Rows.Clicked) -> None:
        if not click.double and not self.state.prompt:
            self.monitor.call_later(self.action_open)

    def action_server(self, steps: int) -> None:
        super().action_server(steps)
        self.rows.choose(self.state.server)

    def finding_to_copy(self) -> None:
        self.choose_headline_server()
        self.rows.choose(self.state.server)

    async def action_open(self) -> None:
        if isinstance(index := self.chosen(), int):
            await self.monitor.open_server(index)

    async def action_page(self, name: str) -> None:
        view = self.monitor.view
        if name == "findings" and view and not warnings_of(view):
            self.choose_headline_server()
        await super().action_page(name)
