"""A line of the screen as plain data. Text is never read as markup."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, cast

from rich.cells import cached_cell_len, cell_len, set_cell_size

# Text, and the role that the palette turns into a style.
Span = tuple[str, str]


class Part(NamedTuple):
    share: float
    role: str
    glyph: str = "━"


class Bar(NamedTuple):
    """A bar that takes the width that the line has left, unless it is given one. `marker` is a share too."""

    parts: tuple[Part, ...]
    marker: float | None = None
    width: int | None = None


class Gap(NamedTuple):
    """Takes the width that the line has left, and pushes what follows to the right."""


Line = Sequence[Span | Bar | Gap]

_ELASTIC = Bar, Gap
_TEXT = itemgetter(0)
_ROLE = itemgetter(1)
_DIGITS = {
    "0": ("╭─╮", "│ │", "╰─╯"),
    "1": ("╶╮ ", " │ ", "╶┴╴"),
    "2": ("╶─╮", "╭─╯", "╰─╴"),
    "3": ("╶─╮", " ─┤", "╶─╯"),
    "4": ("╷ ╷", "╰─┤", "  ╵"),
    "5": ("╭─╴", "╰─╮", "╶─╯"),
    "6": ("╭─╴", "├─╮", "╰─╯"),
    "7": ("╶─╮", "  │", "  ╵"),
    "8": ("╭─╮", "├─┤", "╰─╯"),
    "9": ("╭─╮", "╰─┤", "╶─╯"),
    "–": ("   ", "╶─╴", "   "),
    "~": (" ", "~", " "),
}
_HEAVY = str.maketrans("╭╮╰╯─│├┤┴╶╴╷╵", "┏┓┗┛━┃┣┫┻╺╸╻╹")


def big_text(text: str) -> list[str]:
    """Returns the text in digits three rows high, to be read from across the desk."""
    glyphs = [_DIGITS.get(char, (" ", " ", char)) for char in text]
    return ["".join(rows).translate(_HEAVY) for rows in zip(*glyphs, strict=True)]


def width_of(line: Line) -> int:
    width = 0
    for piece in line:
        if isinstance(piece, Bar):
            width += piece.width or 0
        elif piece:  # A Gap is an empty tuple.
            width += cell_len(piece[0])
    return width


def first_that_fits(width: int, *lines: Line) -> Line:
    return next((line for line in lines if width_of(line) <= width), lines[-1])


def wrapped(text: str, role: str, width: int, indent: str = "", rows: int | None = None) -> list[Line]:
    texts = textwrap.wrap(text, max(8, width - len(indent)), break_on_hyphens=False, max_lines=rows, placeholder="…")
    return [[(indent + row, role)] for row in texts]


def _draw_bar(bar: Bar, width: int) -> list[Span]:
    cells: list[Span] = []
    reached = 0.0
    for share, role, glyph in bar.parts:
        reached += max(0.0, share)
        least = 1 if share > 0 else 0  # A part that is not empty always shows.
        cells += [(glyph, role)] * max(least, round(min(1.0, reached) * width) - len(cells))
    cells = (cells + [("─", "faint")] * width)[:width]
    if bar.marker is not None and width:
        cells[min(width - 1, max(0, round(bar.marker * width)))] = "┃", "text"
    return merged(cells)


def merged(cells: Iterable[Span]) -> list[Span]:
    return [("".join(map(_TEXT, run)), role) for role, run in groupby(cells, _ROLE)]


def fit(line: Line, width: int, fill: Span = (" ", "text")) -> list[Span]:
    """Returns the line in exactly `width` cells. What is too long is cut, never wrapped."""
    if set(map(type, line)) == {tuple}:
        # Most lines are only text, and then no loop over their pieces is needed.
        plain = cast(Sequence[Span], line)
        spare = width - sum(map(cached_cell_len, map(_TEXT, plain)))
        if spare >= 0:
            return [*plain, (fill[0] * spare, fill[1])] if spare else [*plain]
    spare = width - width_of(line)
    spans = list[Span]()
    too_long = spare < 0
    spare = max(0, spare)
    flexible = sum(not piece or (isinstance(piece, Bar) and piece.width is None) for piece in line)
    for piece in line:
        if not isinstance(piece, _ELASTIC):
            spans.append(piece)
        elif isinstance(piece, Bar) and piece.width is not None:
            spans += _draw_bar(piece, piece.width)
        else:
            share = spare // flexible
            spare = spare - share
            flexible = flexible - 1
            spans += _draw_bar(piece, share) if isinstance(piece, Bar) else [(fill[0] * share, fill[1])]
    if too_long:
        return _cut(spans, width)
    return [*spans, (fill[0] * spare, fill[1])] if spare else spans


def _cut(spans: list[Span], width: int) -> list[Span]:
    kept = list[Span]()
    room = width - 1
    for text, role in spans:
        if cell_len(text) > room:
            return [*kept, (set_cell_size(text, room) + "…", role)] if width > 0 else []
        kept.append((text, role))
        room -= cell_len(text)
    return kept
