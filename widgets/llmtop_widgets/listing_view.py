"""Shows a `Listing`: a border and a header that stay in place, around rows that scroll."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.geometry import Region
from textual.message import Message
from textual.widget import Widget

from llmtop_widgets.listing import Listing
from llmtop_widgets.palette import DARK, Palette
from llmtop_widgets.panel import MARGIN_X, MARGIN_Y, Frame, Panel
from llmtop_widgets.rows import Rows


class ListingView(Widget):
    DEFAULT_CSS = """
    ListingView { width: 1fr; height: 1fr; layers: border rows; overflow: hidden hidden; }
    ListingView > Panel { layer: border; }
    ListingView > Rows { layer: rows; width: 1fr; height: 1fr; }
    """

    @dataclass
    class HeaderClicked(Message):
        """A click on the header's last line. `x` counts from the start of that line."""

        x: int

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.rows = Rows()
        self._border = Panel(name)
        self._build: Callable[[int], Listing] = lambda _: Listing([])
        self._palette = Palette(DARK)

    def compose(self) -> ComposeResult:
        yield self._border
        yield self.rows

    @property
    def line_width(self) -> int:
        # Before the first layout, keys may already need the rows.
        return max(1, (self.outer_size.width or self.app.size.width) - 2 * MARGIN_X)

    @property
    def place(self) -> Region:
        return self.region

    @property
    def text(self) -> str:
        texts = self._border.text.split("\n")
        first = MARGIN_Y + len(self.rows.listing.header)
        for y, text in zip(range(first, len(texts) - MARGIN_Y), self.rows.texts_in_view(), strict=False):
            texts[y] = f"│ {text} │"
        return "\n".join(texts)

    def draw(self, build: Callable[[int], Listing], palette: Palette) -> None:
        """Shows what `build` returns. That is given the width of a line, and is called again whenever it changes."""
        self._build = build
        self._palette = palette
        listing = build(self.line_width)
        # A tall header loses its first lines, so that the rows keep half of the room.
        room = (self.outer_size.height or self.app.size.height) - 2 * MARGIN_Y
        listing = listing._replace(header=listing.header[-max(1, room // 2) :])
        frame = Frame(listing.header, listing.title, listing.corner, listing.footer)
        self._border.draw(lambda _: frame, palette)
        # The scrollbar takes the place of the padding on the right.
        self.rows.styles.margin = (MARGIN_Y + len(listing.header), MARGIN_X - 1, MARGIN_Y, MARGIN_X)
        self.rows.show(listing, self.line_width, palette)

    def on_resize(self) -> None:
        self.draw(self._build, self._palette)

    def on_panel_clicked(self, click: Panel.Clicked) -> None:
        click.stop()
        if self.rows.listing.header and click.y == len(self.rows.listing.header):
            self.post_message(self.HeaderClicked(click.x - MARGIN_X))
