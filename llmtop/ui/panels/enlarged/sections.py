"""The pieces that an enlarged panel is made of, and how they share its room."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from llmtop.ui.state import Room
from llmtop_widgets.chart import Lane, draw_lanes, plot_width
from llmtop_widgets.lines import Bar, Line, Part, Span, first_that_fits, fit, wrapped

# Draws itself within a room. It is empty when it has nothing to tell.
Section = Callable[[Room], list[Line]]

# From this width on, text can stand beside something else.
WIDE = 110
_GUTTER = 4
_NARROWEST_COLUMN = 34
_LEAST_BAR = 8
# A note is left out rather than cut shorter than this.
_LEAST_NOTE = 20
_LABEL_WIDTH = 14
# A heading and one row.
_LEAST_ROWS = 2
_LEAST_CHART_ROWS = 4
_MOST_CHART_ROWS = 24
_SHORTEST_SPAN_S = 60
_LONGEST_SPAN_S = 600


class BarRow(NamedTuple):
    label: str
    value: float
    figure: str
    note: str = ""
    # In place of the section's own.
    role: str = ""


def heading(text: str, remark: str, width: int) -> Line:
    name = text, "bold text"
    return first_that_fits(width, [name, (f"  {remark}", "dim")], [name])


def bars(name: str, remark: str, rows: Sequence[BarRow], role: str, room: Room, top: float | None = None) -> list[Line]:
    """Draws a headed bar chart. Every bar starts at zero, and by default the longest fills the width."""
    shown = rows[: max(0, room.height - 1)]
    if not shown:
        return []
    if len(shown) < len(rows):
        remark = f"{remark} ({len(shown)} of {len(rows)})".lstrip()
    top = top or max(row.value for row in shown) or 1.0
    label_width = max(len(row.label) for row in shown)
    figure_width = max(len(row.figure) for row in shown) + 1
    longest_note = max(len(row.note) for row in shown)
    note_width = min(longest_note, room.width - label_width - figure_width - _LEAST_BAR - 3)
    has_notes = longest_note and note_width >= min(longest_note, _LEAST_NOTE)
    lines = [heading(name, remark, room.width)]
    for row in shown:
        line: list[Span | Bar] = [
            (row.label.ljust(label_width + 1), "dim"),
            Bar((Part(row.value / top, row.role or role),)),
            (row.figure.rjust(figure_width), "text"),
        ]
        lines.append([*line, *fit([(f"  {row.note}", "dim")], note_width + 2)] if has_notes else line)
    return lines


def facts(name: str, rows: Mapping[str, str], remark: str, width: int) -> list[Line]:
    lines: list[Line] = [[(name, "bold text")]]
    for label, text in rows.items():
        for number, row in enumerate(wrapped(text, "text", width - _LABEL_WIDTH)):
            lines.append([(("" if number else label).ljust(_LABEL_WIDTH), "dim"), *row])
    return lines + wrapped(remark, "dim", width)


def by_column(values: Sequence[float | None], width: int) -> list[float | None]:
    """The latest values that fit a chart, each given an even share of its columns."""
    columns = plot_width(width)
    latest = values[-columns:]
    return [latest[x * len(latest) // columns] for x in range(columns)]


def chart_span(watched_s: float) -> int:
    """Returns the seconds that a chart of the latest time covers, which grow with the run."""
    if watched_s > _LONGEST_SPAN_S / 2:
        return _LONGEST_SPAN_S
    return _SHORTEST_SPAN_S * max(1, int(watched_s // _SHORTEST_SPAN_S))


def chart(name: str, remark: str, lanes: Sequence[Lane], room: Room) -> list[Line]:
    if room.height < _LEAST_CHART_ROWS or not lanes:
        return []
    rows = min(room.height, _MOST_CHART_ROWS) - 1
    return [heading(name, remark, room.width), *draw_lanes(lanes, rows, (), None)]


def _side_by_side(sections: Sequence[Section], room: Room) -> list[Line]:
    """Draws sections in columns, without the empty ones. Where they do not fit, each takes the whole width."""
    width = (room.width - _GUTTER * (len(sections) - 1)) // len(sections)
    if len(sections) == 1:
        return sections[0](room)[: room.height]
    if width < _NARROWEST_COLUMN:
        return arranged([[section] for section in sections], room)
    columns = [section(Room(width, room.height)) for section in sections]
    if not all(columns):
        kept = [section for section, column in zip(sections, columns, strict=True) if column]
        return _side_by_side(kept, room) if kept else []
    gutter = " " * _GUTTER, "text"
    rows = islice(zip_longest(*columns, fillvalue=()), room.height)
    return [[span for line in row for span in (gutter, *fit(line, width))][1:] for row in rows]


def arranged(bands: Sequence[Sequence[Section]], room: Room) -> list[Line]:
    """Stacks bands of sections, each in the rows that it needs. Those that find no room are left out."""
    lines: list[Line] = []
    for band in bands:
        gap: list[Line] = [[]] if lines else []
        left = room.height - len(lines) - len(gap)
        if (left >= _LEAST_ROWS or not lines) and (drawn := _side_by_side(band, Room(room.width, left))):
            lines += gap + drawn
    return lines
