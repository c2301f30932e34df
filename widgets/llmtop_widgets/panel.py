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
MARGIN_X, MARGIN_Y = 2, 1


class Frame(NamedTuple):
    """With no title there is no border."""

    lines: Sequence[Line]
    title: Line = ()
    corner: Line = ()
    footer: Line = ()
    edge: str = "faint"


def _border(ends: str, left: Line, right: Line, width: int, edge: str) -> list[Span]:
    def padded(line: Line) -> Line:
        return [(" ", edge), *line, (" ", edge)] if line else []

    if width_of(left) + width_of(right) + 8 > width:
        right = ()
    inner = fit([("─", edge), *padded(left), Gap(), *padded(right), ("─", edge)], width - 2, ("─", edge))
    return [(ends[0], edge), *inner, (ends[1], edge)]


def draw(frame: Frame, width: int, height: int) -> list[list[Span]]:
    if not frame.title:
        return [fit(line, width) for line in [*frame.lines, *[()] * height][:height]]
    lines = [*frame.lines, *[()] * height][: max(0, height - 2 * MARGIN_Y)]
    return [
        _border("╭╮", frame.title, frame.corner, width, frame.edge),
        *([("│ ", frame.edge), *fit(line, width - 2 * MARGIN_X), (" │", frame.edge)] for line in lines),
        _border("╰╯", frame.footer, (), width, frame.edge),
    ]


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
        self._rows: list[list[Span]] = []
        self._strips: list[Strip] = []

    @property
    def text(self) -> str:
        return "\n".join("".join(text for text, _ in row) for row in self._rows)

    def hide(self) -> None:
        if self.place is not None or self.display:
            self.place, self._shown, self._rows, self.display = None, None, [], False

    def show(self, frame: Frame, place: Region, palette: Palette) -> None:
        if self._shown == (frame, place, palette):
            return
        rows = draw(frame, place.width, place.height)
        if self._shown is None or self._shown[1:] != (place, palette):
            self._rows, self._strips = [[] for _ in rows], [Strip([]) for _ in rows]
            self.place, self.display = place, True
            self.styles.offset = place.offset
            self.styles.width, self.styles.height = place.size
        changed = [y for y, row in enumerate(rows) if row != self._rows[y]]
        for y in changed:
            self._strips[y] = Strip([Segment(text, palette.style(role)) for text, role in merged(rows[y])], place.width)
        self._shown, self._rows = (frame, place, palette), rows
        if changed:
            self.refresh(*(Region(0, y, place.width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width)

    def on_click(self, event: events.Click) -> None:
        self.post_message(self.Clicked(self, event.x, event.y, event.chain > 1))

    def on_mouse_scroll_down(self) -> None:
        self.post_message(self.Scrolled(self, 1))

    def on_mouse_scroll_up(self) -> None:
        self.post_message(self.Scrolled(self, -1))
