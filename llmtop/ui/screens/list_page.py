"""A page whose body is one long list."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from llmtop.snapshot import ServerView
from llmtop.ui import keys, layout
from llmtop.ui.parts import title
from llmtop.ui.screens.page import Page
from llmtop_widgets.lines import wrapped
from llmtop_widgets.listing import Listing
from llmtop_widgets.listing_view import ListingView
from llmtop_widgets.panel import Panel
from llmtop_widgets.rows import Rows

if TYPE_CHECKING:
    from llmtop.ui.app import MonitorApp


def saying(heading: str, text: str, width: int) -> Listing:
    """A page with nothing to list."""
    return Listing(wrapped(text, "dim", width), title("", heading))


class ListPage(Page, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page()]

    def __init__(self, monitor: "MonitorApp", page_name: str) -> None:
        super().__init__(monitor, page_name)
        self.list = ListingView(page_name)
        self.rows = self.list.rows

    @property
    def panels(self) -> dict[str, Panel | ListingView]:
        panels = super().panels | {self.page_name or "": self.list}
        return {name: panel for name, panel in panels.items() if panel.display}

    def compose_body(self) -> ComposeResult:
        yield self.list

    def on_mount(self) -> None:
        self.set_focus(self.rows)

    def listing(self, width: int) -> Listing:
        view = self.monitor.view
        return self.listing_of(view, width) if view else saying("llmtop", "Reading…", width)

    def listing_of(self, view: ServerView, width: int) -> Listing:
        raise NotImplementedError

    def draw_body(self) -> None:
        self.list.display = layout.has_body(self.monitor.room)
        self.list.draw(self.listing, self.monitor.palette)

    def chosen(self) -> Hashable | None:
        """The chosen row's key. With none chosen yet, the first in view is."""
        if self.rows.chosen is None or self.rows.chosen not in self.rows.listing.keys:
            self.rows.chosen = None
            self.rows.action_move(1)
        return self.rows.chosen

    async def action_open(self) -> None:
        """Opens the chosen row, on the pages where a row leads somewhere."""

    def on_rows_clicked(self, click: Rows.Clicked) -> None:
        if click.double and not self.state.prompt:
            self.monitor.call_later(self.action_open)
