"""The scrolling part of a listing. Only the lines in view are built."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from llmtop_widgets.lines import Line, fit
from llmtop_widgets.listing import Listing
from llmtop_widgets.palette import DARK, Palette
from llmtop_widgets.panel import strip_of
from llmtop_widgets.selecting import highlighted

# More pages than any listing has.
_ALL_PAGES = 10**6


class Rows(ScrollView, can_focus=True, inherit_bindings=False):
    """A listing's scrolling rows.

    The keys move the choice, or scroll where nothing can be chosen. The choice stays on its row as rows move.
    """

    DEFAULT_CSS = "Rows { overflow: hidden auto; scrollbar-size-vertical: 1; scrollbar-gutter: stable; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False, priority=True),
        Binding("down", "move(1)", show=False, priority=True),
        Binding("pageup", "turn(-1)", show=False, priority=True),
        Binding("pagedown", "turn(1)", show=False, priority=True),
        Binding("home", f"turn({-_ALL_PAGES})", show=False, priority=True),
        Binding("end", f"turn({_ALL_PAGES})", show=False, priority=True),
    ]

    @dataclass
    class Chosen(Message):
        key: Hashable

    @dataclass
    class Clicked(Message):
        key: Hashable
        double: bool

    def __init__(self) -> None:
        super().__init__()
        self.auto_links = False
        self.listing = Listing([])
        self.chosen: Hashable | None = None
        self._palette = Palette(DARK)
        self._width = 0
        self._in_view: list[tuple[Line, bool]] = []

    @property
    def top(self) -> int:
        return round(self.scroll_y)

    def show(self, listing: Listing, width: int, palette: Palette) -> None:
        before = self._chosen_lines()
        was_in_view = bool(before) and self.top <= before[0] < self.top + self.size.height
        is_restyled = (width, palette) != (self._width, self._palette)
        self.listing = listing
        self._width = width
        self._palette = palette
        self.virtual_size = Size(width, len(listing.lines))
        if (was_in_view or not before) and self._chosen_lines() != before:
            self.call_after_refresh(self.reveal)
        in_view = [self._line(self.top + y) for y in range(self.size.height)]
        if is_restyled or in_view != self._in_view:
            self.refresh()
        self._in_view = in_view

    def choose(self, key: Hashable | None) -> None:
        if key != self.chosen:
            self.chosen = key
            self.post_message(self.Chosen(key))
            self.refresh()
        self.reveal()

    def reveal(self) -> None:
        """Scrolls just enough to show the chosen row."""
        if (lines := self._chosen_lines()) and self.size.height:
            self._scroll_to_line(min(lines[0], max(self.top, lines[-1] + 1 - self.size.height)))

    def _scroll_to_line(self, top: int) -> None:
        self.scroll_to(y=max(0, min(top, len(self.listing.lines))), animate=False, immediate=True)

    def _chosen_lines(self) -> range:
        keys = self.listing.keys
        if self.chosen is None or self.chosen not in keys:
            return range(0)
        first = keys.index(self.chosen)
        end = next((index for index in range(first, len(keys)) if keys[index] != self.chosen), len(keys))
        return range(first, end)

    def _key_from(self, index: int, direction: int) -> Hashable | None:
        """The first key at or beyond a line."""
        keys = self.listing.keys
        indices = range(index, len(keys)) if direction > 0 else range(min(index, len(keys) - 1), -1, -1)
        return next((keys[index] for index in indices if keys[index] is not None), None)

    def action_move(self, direction: int) -> None:
        lines = self._chosen_lines()
        if not lines:
            key = self._key_from(self.top, 1)
        elif direction > 0:
            is_cut = self.size.height > 0 and lines[0] < self.top + self.size.height <= lines[-1]
            key = None if is_cut else self._key_from(lines[-1] + 1, 1)
        else:
            is_cut = lines[0] < self.top <= lines[-1]
            key = None if is_cut else self._key_from(lines[0] - 1, -1)
        if key is None:
            self._scroll_to_line(self.top + direction)
        else:
            self.choose(key)

    def action_turn(self, pages: int) -> None:
        distance = pages * max(1, self.size.height)
        lines = self._chosen_lines()
        target = max(0, (lines[0] if lines else self.top) + distance)
        self._scroll_to_line(self.top + distance)
        key = self._key_from(target, pages)
        if key is None:
            key = self._key_from(target, -pages)
        self.choose(key)

    def _line(self, index: int) -> tuple[Line, bool]:
        """A line, and whether it is chosen."""
        lines = self.listing.lines
        keys = self.listing.keys
        if index >= len(lines):
            return (), False
        return lines[index], self.chosen is not None and index < len(keys) and keys[index] == self.chosen

    def _strip(self, index: int) -> Strip:
        line, is_chosen = self._line(index)
        if is_chosen:
            line = [(text, role.partition(" on ")[0] + " on selected") for text, role in fit(line, self._width)]
        return strip_of(line, "", self._width, self._palette)

    def texts_in_view(self) -> list[str]:
        return [self._strip(self.top + y).text for y in range(self.size.height)]

    def render_lines(self, crop: Region) -> list[Strip]:
        """Returns our rows directly, as `Panel` does. Textual's way would cost several times as much."""
        selection = self.text_selection
        ground = self._palette.style("text")
        strips = []
        for index in range(self.top + crop.y, self.top + crop.bottom):
            strip = highlighted(self._strip(index), selection and selection.get_span(index))
            strips.append(strip.crop_extend(crop.x, crop.right, ground))
        return strips

    def render_line(self, y: int) -> Strip:
        """Returns one row. Textual calls this only to find the character under the mouse."""
        return self._strip(self.top + y).apply_offsets(0, self.top + y)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        texts = []
        for index in range(len(self.listing.lines)):
            if span := selection.get_span(index):
                texts.append(self._strip(index).text[span[0] : None if span[1] < 0 else span[1]].rstrip())
        return "\n".join(texts), "\n"

    def on_resize(self) -> None:
        self.reveal()

    def on_click(self, event: events.Click) -> None:
        # By default, a double click would select everything.
        event.prevent_default()
        keys = self.listing.keys
        index = self.top + event.y
        if self.text_selection is None and index < len(keys) and keys[index] is not None:
            self.choose(keys[index])
            self.post_message(self.Clicked(keys[index], event.chain > 1))
