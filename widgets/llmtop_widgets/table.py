"""A table that draws only the rows in view, and drops columns to fit."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from llmtop_widgets.lines import Bar, Gap, Line, Span, fit

Cell = Span | Bar


class Column(NamedTuple):
    """A table's column. One of text is aligned left. The highest `drop` goes first when there is no room.

    One with no width is left out.
    """

    title: str
    width: int
    drop: int = 0
    text: bool = False
    grows: bool = False


@functools.lru_cache(maxsize=32)
def lay_out(columns: tuple[Column, ...], width: int) -> dict[int, int]:
    """The width of each column that is kept, by its index."""
    kept = {index: column for index, column in enumerate(columns) if column.width}
    while len(kept) > 1 and sum(column.width + 1 for column in kept.values()) - 1 > width:
        del kept[max(kept, key=lambda index: (kept[index].drop, index))]
    spare = max(0, width + 1 - sum(column.width + 1 for column in kept.values()))
    padding = min(2, spare // (len(kept) + 2))
    growing = [index for index, column in kept.items() if column.grows]
    widths = {index: column.width for index, column in kept.items()}
    for index in list(kept)[1:]:
        widths[index] += padding
    for index in growing:
        widths[index] += (spare - padding * (len(kept) - 1)) // len(growing)
    return widths


def column_at(columns: tuple[Column, ...], width: int, x: int) -> int | None:
    for index, taken in lay_out(columns, width).items():
        if (x := x - taken - 1) < 0:
            return index
    return None


def first_in_view(top: int, cursor: int | None, rows: int, count: int) -> int:
    if cursor is not None:
        top = min(cursor, max(top, cursor - rows + 1))
    return max(0, min(top, count - rows))


def draw_table(
    columns: tuple[Column, ...],
    rows: Sequence[Sequence[Cell]],
    width: int,
    *,
    selected: int | None = None,
    sorted_by: tuple[int, bool] | None = None,
) -> list[Line]:
    """The header, then `rows`. `sorted_by` is a column's index, and whether the order descends."""
    header: list[Cell] = [(column.title, "dim") for column in columns]
    if sorted_by:
        header[sorted_by[0]] = ("↓" if sorted_by[1] else "↑") + columns[sorted_by[0]].title, "bold text"
    lines: list[Line] = [draw_row(columns, tuple(row), width) for row in (header, *rows)]
    if selected is not None and 0 <= selected < len(rows):
        lines[selected + 1] = [(text, f"{role} on selected") for text, role in fit(lines[selected + 1], width)]
    return lines


# Most rows are the same from one refresh to the next, though they may have moved.
@functools.lru_cache(maxsize=256)
def draw_row(columns: tuple[Column, ...], row: tuple[Cell, ...], width: int) -> Line:
    spans: list[Span] = []
    for index, taken in lay_out(columns, width).items():
        # Text that follows a number needs a space on its left, which a number gets by being aligned right.
        indent = [(" ", "text")] if spans and taken > columns[index].width else []
        if spans:
            spans.append((" ", "text"))
        spans += fit([*indent, row[index]] if columns[index].text else [Gap(), row[index]], taken)
    return spans
