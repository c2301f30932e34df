"""A widget that draws the lines it is given, and repaints only those that changed."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from rich.segment import Segment
from textual import events
from textual.geometry import Offset, Region, Size
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from llmtop_widgets.lines import Gap, Line, Span, fit, width_of
from llmtop_widgets.palette import DARK, Palette
from llmtop_widgets.selecting import highlighted

# What a border and its padding take from each side.
MARGIN_X = 2
MARGIN_Y = 1


class Frame(NamedTuple):
    """What a panel shows. With no title there is no border. `top` is how many rows are scrolled out of view above."""

    lines: Sequence[Line]
    title: Line = ()
    corner: Line = ()
    footer: Line = ()
    edge: str = "faint"
    top: int = 0


class _Row(Strip):
    """A strip that is freed as soon as it is replaced.

    Textual's keeps itself in a cache of its own when it is left whole, and so waits for the garbage collector.
    """

    __slots__ = ()

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        places = list(cuts)
        return [self] if places == [self.cell_length] else super().divide(places)


# Most borders are the same from one refresh to the next.
@functools.lru_cache(maxsize=64)
def _border(ends: str, left: Line, right: Line, width: int, edge: str) -> tuple[Span, ...]:
    def padded(line: Line) -> Line:
        return [(" ", edge), *line, (" ", edge)] if line else []

    if width_of(left) + width_of(right) + 8 > width:
        right = ()
    inner = fit([("─", edge), *padded(left), Gap(), *padded(right), ("─", edge)], width - 2, ("─", edge))
    return (ends[0], edge), *inner, (ends[1], edge)


def _rows(frame: Frame, width: int, height: int) -> list[tuple[Line, str]]:
    """Each row's line, and the role of the edges beside it, if it has any."""
    if not frame.title:
        return [(tuple(line), "") for line in [*frame.lines, *[()] * height][:height]]
    lines = [*frame.lines, *[()] * height][: max(0, height - 2 * MARGIN_Y)]
    return [
        (_border("╭╮", tuple(frame.title), tuple(frame.corner), width, frame.edge), ""),
        *((tuple(line), frame.edge) for line in lines),
        (_border("╰╯", tuple(frame.footer), (), width, frame.edge), ""),
    ]


def _segments(spans: Sequence[Span], palette: Palette) -> list[Segment]:
    """Turns spans into few segments, since each costs an escape sequence.

    Spaces, whose ink does not show, join the segment before them.
    """
    texts: list[str] = []
    roles: list[str] = []
    last = None
    for text, role in spans:
        if role == last or (last and " on " not in role and " on " not in last and not text.strip(" ")):
            texts[-1] += text
        else:
            texts.append(text)
            roles.append(role)
            last = role
    return list(map(Segment, texts, palette.styles(roles)))


def _regions(rows: Sequence[int], width: int) -> list[Region]:
    """Returns a region for each run of neighbouring rows, since Textual pays by the region."""
    runs = (list(run) for _, run in groupby(enumerate(rows), lambda pair: pair[1] - pair[0]))
    return [Region(0, run[0][1], width, len(run)) for run in runs]


def strip_of(line: Line, edge: str, width: int, palette: Palette) -> Strip:
    spans = [("│ ", edge), *fit(line, width - 2 * MARGIN_X), (" │", edge)] if edge else fit(line, width)
    return _Row(_segments(spans, palette), width)


class Panel(Widget):
    """Shows a `Frame`. It draws its own border, which costs far less than one from CSS, brighter with the focus."""

    DEFAULT_CSS = "Panel { width: 1fr; height: 1fr; }"

    @dataclass
    class Clicked(Message):
        """A click on a panel. `x` and `y` count from its corner, border included."""

        panel: "Panel"
        x: int
        y: int
        double: bool

    @dataclass
    class Scrolled(Message):
        panel: "Panel"
        steps: int

    def __init__(self, name: str, *, id: str | None = None, can_focus: bool = False) -> None:
        super().__init__(name=name, id=id)
        self.auto_links = False
        self.can_focus = can_focus
        self.frame = Frame([])
        self._build: Callable[[Size], Frame] | None = None
        self._palette = Palette(DARK)
        self._fixed_place: Region | None = None
        self._painted_size = Size(0, 0)
        self._rows: list[tuple[Line, str]] = []
        self._strips: list[Strip] = []
        self._selection: Selection | None = None

    @property
    def place(self) -> Region | None:
        """Its region on the screen, or None while it shows nothing."""
        return None if self._build is None else self._fixed_place or self.region

    @property
    def text(self) -> str:
        return "\n".join(strip.text for strip in self._current_strips())

    def draw(self, build: Callable[[Size], Frame], palette: Palette) -> None:
        """Shows what `build` returns. That is given the size, border included, and is called again on a resize."""
        if self._build is None:
            self.display = True
        if palette is not self._palette:
            self._forget()
        self._build = build
        self._palette = palette
        self._repaint()

    def show(self, frame: Frame, place: Region, palette: Palette) -> None:
        """Like `draw`, but at a fixed place, outside the layout."""
        if place != self._fixed_place:
            self._fixed_place = place
            self.styles.position = "absolute"
            self.styles.offset = place.offset
            self.styles.width, self.styles.height = place.size
        self.draw(lambda _: frame, palette)

    def hide(self) -> None:
        self._build = None
        self._forget()
        self.display = False

    def _forget(self) -> None:
        self._painted_size = Size(0, 0)
        self._rows = []
        self._strips = []

    @property
    def _wanted_size(self) -> Size:
        return self._fixed_place.size if self._fixed_place else self.outer_size

    def _paint(self) -> list[int]:
        """Paints the frame, and returns the rows that changed."""
        size = self._wanted_size
        if self._build is None or not size:
            return []
        if size != self._painted_size:
            self._forget()
        frame = self._build(size)
        if self.has_focus:
            frame = frame._replace(edge="dim")
        if self._rows and frame == self.frame:
            return []
        rows = _rows(frame, *size)
        changed = [y for y, row in enumerate(rows) if not self._rows or row != self._rows[y]]
        # A table's rows often only move.
        known = {self._rows[y]: self._strips[y] for y in changed} if self._rows else {}
        self._strips = self._strips or [Strip([])] * len(rows)
        for y in changed:
            self._strips[y] = known.get(rows[y]) or strip_of(*rows[y], size.width, self._palette)
        self._rows = rows
        self._painted_size = size
        self.frame = frame
        return changed

    def _repaint(self) -> None:
        if changed := self._paint():
            self.refresh(*_regions(changed, self._painted_size.width))

    def _current_strips(self) -> list[Strip]:
        if self._wanted_size != self._painted_size:
            self._paint()
        return self._strips

    def render_lines(self, crop: Region) -> list[Strip]:
        """Returns our rows directly, since we have no border, padding or filter for Textual to add."""
        strips = self._current_strips()[crop.y : crop.bottom]
        if self._selection:
            strips = [self._with_selection(strip, y) for y, strip in enumerate(strips, crop.y)]
        width = self._wanted_size.width
        if len(strips) < crop.height:
            strips += [Strip.blank(width, self._palette.style("text"))] * (crop.height - len(strips))
        if crop.width == width:
            return strips
        return [strip.crop(crop.x, crop.right) for strip in strips]

    def render_line(self, y: int) -> Strip:
        """Returns one row. Textual calls this only to find the character under the mouse."""
        strips = self._current_strips()
        return strips[y].apply_offsets(0, y) if y < len(strips) else Strip.blank(0)

    def _selected_span(self, selection: Selection, y: int) -> tuple[int, int] | None:
        """The selected characters of a row. The border is never among them."""
        span = selection.get_span(y)
        margin = Offset(MARGIN_X, MARGIN_Y) if self.frame.title else Offset()
        if span is None or not margin.y <= y < len(self._strips) - margin.y:
            return None
        last = len(self._strips[y].text) - margin.x
        return max(margin.x, span[0]), last if span[1] < 0 else min(last, span[1])

    def _with_selection(self, strip: Strip, y: int) -> Strip:
        return highlighted(strip, self._selection and self._selected_span(self._selection, y))

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        spans = ((strip, self._selected_span(selection, y)) for y, strip in enumerate(self._strips))
        return "\n".join(strip.text[slice(*span)].rstrip() for strip, span in spans if span), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self._selection = selection
        self.refresh()

    def watch_has_focus(self, _has_focus: bool) -> None:
        self._repaint()

    def on_click(self, event: events.Click) -> None:
        # By default, a double click would select everything.
        event.prevent_default()
        if self.text_selection is None:
            self.post_message(self.Clicked(self, event.x, event.y, event.chain > 1))

    def on_mouse_scroll_down(self) -> None:
        self.post_message(self.Scrolled(self, 1))

    def on_mouse_scroll_up(self) -> None:
        self.post_message(self.Scrolled(self, -1))
