"""The one widget: it draws the lines it is given, and repaints only those that changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.segment import Segment
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from llmtop_widgets.lines import Gap, Line, Span, fit, merged, width_of
from llmtop_widgets.palette import Palette

# What a border and its padding take from each side.
MARGIN_X = 2
MARGIN_Y = 1


class Frame(NamedTuple):
    """With no title there is no border. `top` is how many rows of a longer list are scrolled out of view above."""

    lines: Sequence[Line]
    title: Line = ()
    corner: Line = ()
    footer: Line = ()
    edge: str = "faint"
    top: int = 0


def _border(ends: str, left: Line, right: Line, width: int, edge: str) -> list[Span]:
    def padded(line: Line) -> Line:
        return [(" ", edge), *line, (" ", edge)] if line else []

    if width_of(left) + width_of(right) + 8 > width:
        right = ()
    inner = fit([("─", edge), *padded(left), Gap(), *padded(right), ("─", edge)], width - 2, ("─", edge))
    return [(ends[0], edge), *inner, (ends[1], edge)]


def _rows(frame: Frame, width: int, height: int) -> list[tuple[Line, str]]:
    """Each row's line, and the role of the edges beside it, if it has any."""
    if not frame.title:
        return [(tuple(line), "") for line in [*frame.lines, *[()] * height][:height]]
    lines = [*frame.lines, *[()] * height][: max(0, height - 2 * MARGIN_Y)]
    return [
        (tuple(_border("╭╮", frame.title, frame.corner, width, frame.edge)), ""),
        *((tuple(line), frame.edge) for line in lines),
        (tuple(_border("╰╯", frame.footer, (), width, frame.edge)), ""),
    ]


def _strip(line: Line, edge: str, width: int, palette: Palette) -> Strip:
    spans = [("│ ", edge), *fit(line, width - 2 * MARGIN_X), (" │", edge)] if edge else fit(line, width)
    return Strip([Segment(text, palette.style(role)) for text, role in merged(spans)], width)


class Panel(Widget):
    DEFAULT_CSS = "Panel { position: absolute; }"
    ALLOW_SELECT = False

    @dataclass
    class Clicked(Message):
        """`x` and `y` count from the corner of the panel, border included."""

        panel: "Panel"
        x: int
        y: int
        double: bool

    @dataclass
    class Scrolled(Message):
        panel: "Panel"
        steps: int

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.auto_links = False
        self.place: Region | None = None
        self._shown: tuple[Frame, Region, Palette] | None = None
        self._rows: list[tuple[Line, str]] = []
        self._strips: list[Strip] = []

    @property
    def text(self) -> str:
        return "\n".join(strip.text for strip in self._strips)

    def hide(self) -> None:
        if self.place is not None or self.display:
            self.place = None
            self._shown = None
            self._rows = []
            self._strips = []
            self.display = False

    def show(self, frame: Frame, place: Region, palette: Palette) -> None:
        if self._shown == (frame, place, palette):
            return
        if self._shown is None or self._shown[1:] != (place, palette):
            self._rows = []
            self._strips = []
            self.place = place
            self.display = True
            self.styles.offset = place.offset
            self.styles.width, self.styles.height = place.size
        rows = _rows(frame, place.width, place.height)
        known = dict(zip(self._rows, self._strips, strict=True))
        changed = [y for y, row in enumerate(rows) if not self._rows or row != self._rows[y]]
        self._strips = [known.get(row) or _strip(*row, place.width, palette) for row in rows]
        self._shown = (frame, place, palette)
        self._rows = rows
        if changed:
            self.refresh(*(Region(0, y, place.width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        """In place of `render_line`, since we have no border, padding or filter for Textual to add."""
        strips = self._strips[crop.y : crop.bottom]
        strips += [Strip.blank(self.size.width)] * (crop.height - len(strips))
        return [strip.crop(crop.x, crop.right) for strip in strips]

    def on_click(self, event: events.Click) -> None:
        self.post_message(self.Clicked(self, event.x, event.y, event.chain > 1))

    def on_mouse_scroll_down(self) -> None:
        self.post_message(self.Scrolled(self, 1))

    def on_mouse_scroll_up(self) -> None:
        self.post_message(self.Scrolled(self, -1))
