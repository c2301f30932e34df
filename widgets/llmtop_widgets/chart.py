"""Series stacked on one time axis. Each starts at zero, and an unknown value is a gap."""

import functools
import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from llmtop_widgets.lines import Line, Span, merged

LABEL_WIDTH = 9
SCALE_WIDTH = 5

_BLOCKS = " ▁▂▃▄▅▆▇█"
_BLANK = " ", "dim"
# The body of an area fades towards its foot, in percent of its colour.
_BODY_TOP = 62
_BODY_FOOT = 24


class Lane(NamedTuple):
    label: str
    reading: str
    values: Sequence[float | None]
    top: float
    scale: str
    role: str
    weight: float = 1.0
    limits: Sequence[float | None] = ()
    # Columns to draw as trouble.
    alarms: Sequence[bool] = ()
    # Columns that are worth a look, and no alarm.
    noted: Sequence[bool] = ()


def plot_width(width: int) -> int:
    return max(1, width - LABEL_WIDTH - SCALE_WIDTH)


def round_top(value: float) -> float:
    """A round number a little above `value`."""
    if value <= 0:
        return 1.0
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 12) if step * unit >= value * 1.03)


def _heights(lanes: Sequence[Lane], rows: int) -> list[int]:
    heights = [1] * min(len(lanes), rows)
    for _ in range(rows - len(heights) if heights else 0):
        index = max(range(len(heights)), key=lambda i: lanes[i].weight / (heights[i] + 0.5))
        heights[index] += 1
    return heights


@functools.lru_cache(maxsize=1024)
def _column(level: int | None, limit: int | None, height: int, role: str, ground: str) -> list[Span]:
    """Top row first. `level` and `limit` are in eighths of a row."""
    cells = []
    for row in reversed(range(height)):
        eighths = min(8, max(0, (level or 0) - 8 * row))
        if eighths:
            shade = _BODY_FOOT + (_BODY_TOP - _BODY_FOOT) * (row + 1) // height
            cells.append((_BLOCKS[eighths], f"{role}/{shade}{ground}"))
        elif level == 0 and row == 0:
            cells.append(("▁", "faint" + ground))
        else:
            cells.append(("┄" if limit is not None and limit // 8 == row else " ", "dim" + ground))
    return cells


def _role(lane: Lane, *, alarm: bool | None, noted: bool | None) -> str:
    if alarm:
        return "warn"
    return "text" if noted else lane.role


def _lane_rows(lane: Lane, height: int, shaded: Sequence[bool], cursor: int | None) -> list[Line]:
    def eighths(values: Sequence[float | None]) -> list[int | None]:
        most = 8 * height
        return [None if value is None else min(most, math.ceil(value / lane.top * most - 0.01)) for value in values]

    levels = zip_longest(eighths(lane.values), eighths(lane.limits), lane.alarms, lane.noted, shaded)
    columns = [
        _column(level, limit, height, _role(lane, alarm=alarm, noted=noted), " on warn/9" if shade else "")
        for level, limit, alarm, noted, shade in levels
    ]
    if cursor is not None:
        columns[cursor] = [("│" if char in " ┄" else char, "text") for char, _ in columns[cursor]]
    labels: list[Span] = [(lane.label, "dim"), (lane.reading, f"bold {lane.role}")]
    if height == 1:
        labels = labels[1:]
    lines: list[Line] = []
    for y, cells in enumerate(zip(*columns, strict=True)):
        label, role = labels[y] if y < len(labels) else _BLANK
        scale = lane.scale.rjust(SCALE_WIDTH) if y == 0 else ""
        lines.append([(label.ljust(LABEL_WIDTH)[:LABEL_WIDTH], role), *merged(cells), (scale, "dim")])
    return lines


def draw_lanes(lanes: Sequence[Lane], rows: int, shaded: Sequence[bool], cursor: int | None) -> list[Line]:
    """Lanes that do not fit are dropped from the end."""
    heights = _heights(lanes, rows)
    return [
        line for lane, height in zip(lanes, heights, strict=False) for line in _lane_rows(lane, height, shaded, cursor)
    ]


def draw_axis(ticks: Sequence[tuple[int, str]], marks: Mapping[int, Span], columns: int) -> Line:
    """Each label is centred under its column. One that would touch a mark or its neighbour is left out."""
    cells = [marks.get(x, _BLANK) for x in range(-LABEL_WIDTH, columns + SCALE_WIDTH)]
    for x, label in ticks:
        start = max(1, min(LABEL_WIDTH + x - len(label) // 2, len(cells) - len(label)))
        if all(cell == _BLANK for cell in cells[start - 1 : start + len(label) + 1]):
            cells[start : start + len(label)] = [(char, "dim") for char in label]
    return merged(cells)
