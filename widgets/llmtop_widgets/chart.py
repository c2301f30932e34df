"""Series stacked on one time axis. An unknown value is a gap."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, compress, repeat
from typing import NamedTuple

from llmtop_widgets.lines import Line, Span, merged

LABEL_WIDTH = 9
# The margin on the right, where the reading stands beside the newest column.
SCALE_WIDTH = 8
HATCH = "▒"

_BLOCKS = " ▁▂▃▄▅▆▇█"
_BLANK = " ", "dim"
_LIGHT_HATCH = "░"
# A line at each eighth of a row, as near as characters come.
_LINE = "▁▂▂━━━▔▔"
# In percent of the lane's colour. A body is only a background, so without colour its line stands alone.
_BODY = 12
_BLOCK = 50
_BAR = 70
# In eighths of a row. A full lane ends level with its own label, and clear of the lane above.
_HEADROOM = 3
# With this many rows to each lane, a blank one between them can be spared.
ROOMY_LANE = 3.25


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
    # Bars suit what comes in bursts. Zero and unknown are then both blank.
    bars: bool = False
    # A part of each bar, to be told from the rest.
    hatched: Sequence[float] = ()
    hatch_role: str = "warn"
    # Its values hardly differ, so it gets one row, with a level line.
    steady: bool = False
    # The value at its foot, for a figure such as a temperature, which never comes near zero.
    bottom: float = 0.0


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
    growing = [index for index in range(len(heights)) if not lanes[index].steady] or [0]
    for _ in range(rows - len(heights) if heights else 0):
        index = max(growing, key=lambda i: lanes[i].weight / (heights[i] + 0.5))
        heights[index] += 1
    return heights


# A column is two strings, top row first: its characters, and for each a code that stands for its role.
# A row of the chart is then a slice of the joined columns, and costs no loop over its cells.
_Column = tuple[str, str]
_ROLES: dict[str, str] = {}


@functools.cache
def _code(role: str) -> str:
    code = chr(ord("0") + len(_ROLES))
    _ROLES[code] = role
    return code


def _packed(cells: Sequence[Span]) -> _Column:
    """Packs a column's cells, which are given from the foot up, as its characters and their roles' codes."""
    return "".join(char for char, _ in reversed(cells)), "".join(_code(role) for _, role in reversed(cells))


def _ground(shaded: bool | None) -> str:
    return " on warn/9" if shaded else ""


@functools.lru_cache(maxsize=4096)
def _line_column(level: int | None, limit: int | None, height: int, role: str, shaded: bool | None) -> _Column:
    """A bright line over a faint body. `level` and `limit` are in eighths of a row."""
    clear = role + _ground(shaded)
    body = f"{role} on {role}/{_BODY}"
    cells = [(" ", clear)] * height
    if limit is not None and limit // 8 < height and limit // 8 > ((level or 0) - 1) // 8:
        cells[limit // 8] = "┄", "faint" + _ground(shaded)
    if level == 0:
        cells[0] = "▁", "faint" + _ground(shaded)
    elif level is not None:
        row, eighth = divmod(level - 1, 8)
        cells[:row] = [(" ", body)] * row
        # The body fills all, half or none of the line's own cell.
        under = {"▔": body, "━": f"{role} on {role}/{_BODY // 2}"}.get(_LINE[eighth], clear)
        cells[row] = _LINE[eighth], under
    return _packed(cells)


@functools.lru_cache(maxsize=512)
def _lone_cell(level: int | None, steady: bool, role: str, shaded: bool | None) -> _Column:
    """Draws a column of a one-row lane. A line has too few places there, so what changes is drawn in blocks."""
    if not level:
        return _line_column(level, None, 1, role, shaded)
    if steady:
        return _packed([("─", role + _ground(shaded))])
    return _packed([(_BLOCKS[level], f"{role}/{_BLOCK}{_ground(shaded)}")])


@functools.lru_cache(maxsize=4096)
def _bar_column(level: int, hatched: int, height: int, roles: tuple[str, str], shaded: bool | None) -> _Column:
    """A bar whose foot may be hatched. A cell goes to the part that fills more of it."""
    cells = []
    for row in range(height):
        eighths = min(8, max(0, level - 8 * row))
        hatched_eighths = min(eighths, hatched - 8 * row)
        if hatched_eighths > 0 and 2 * hatched_eighths >= eighths:
            cells.append((HATCH if eighths > 4 else _LIGHT_HATCH, roles[1] + _ground(shaded)))
        else:
            cells.append((_BLOCKS[eighths], f"{roles[0]}/{_BAR}{_ground(shaded)}"))
    return _packed(cells)


def _eighths(values: Sequence[float | None], lane: Lane, height: int) -> list[int | None]:
    if not any(values):
        return [None if value is None else 0 for value in values]
    most = 8 * height - _HEADROOM
    bottom = lane.bottom
    scale = most / (lane.top - bottom)
    levels = [None if value is None else math.ceil((value - bottom) * scale - 0.01) for value in values]
    known = list(filter(None, levels))
    if known and (max(known) > most or min(known) < 0):
        return [level and max(0, min(most, level)) for level in levels]
    return levels


def _roles(lane: Lane) -> list[str]:
    roles = [lane.role] * len(lane.values)
    for flags, role in ((lane.noted, "text"), (lane.alarms, "warn")):
        for x in compress(range(len(roles)), flags):
            roles[x] = role
    return roles


def _columns(lane: Lane, height: int, shaded: Sequence[bool]) -> list[_Column]:
    levels = _eighths(lane.values, lane, height)
    shades = chain(shaded, repeat(False))
    if lane.bars:
        hatched = chain(_eighths(lane.hatched, lane, height), repeat(0))
        roles = lane.role, lane.hatch_role
        return [
            _bar_column(level or 0, part or 0, height, roles, shade)
            for level, part, shade in zip(levels, hatched, shades, strict=False)
        ]
    if height == 1:
        return list(map(_lone_cell, levels, repeat(lane.steady), _roles(lane), shades))
    limits = chain(_eighths(lane.limits, lane, height), repeat(None))
    return list(map(_line_column, levels, limits, repeat(height), _roles(lane), shades))


def _with_rule(column: _Column, rule: str, ink: str) -> _Column:
    """A vertical rule through the cells that hold no data."""
    cells = []
    for char, code in zip(*column, strict=True):
        _, on, ground = _ROLES[code].partition(" on ")
        cells.append((rule, ink + on + ground) if char in " ┄┊" else (char, _ROLES[code]))
    return _packed(cells[::-1])


def _spans(chars: str, codes: str) -> list[Span]:
    """Returns a span for each run of one role."""
    spans = []
    while codes:
        rest = codes.lstrip(codes[0])
        length = len(codes) - len(rest)
        spans.append((chars[:length], _ROLES[codes[0]]))
        chars = chars[length:]
        codes = rest
    return spans


def _lane_rows(
    lane: Lane, height: int, shaded: Sequence[bool], cursor: int | None, dividers: Collection[int]
) -> list[Line]:
    columns = _columns(lane, height, shaded)
    for x in dividers:
        columns[x] = _with_rule(columns[x], "┊", "dim")
    if cursor is not None:
        columns[cursor] = _with_rule(columns[cursor], "│", "text")[0], _code("text") * height
    chars, codes = map("".join, zip(*columns, strict=True))
    labels = [(lane.label, "dim"), (f"{lane.bottom:g}–{lane.scale}", "dim/60")]
    lines: list[Line] = []
    for y in range(height):
        label, role = labels[y] if y < len(labels) else _BLANK
        spans = _spans(chars[y::height], codes[y::height])
        reading = lane.reading if y == 0 else ""
        lines.append(
            [(label.ljust(LABEL_WIDTH)[:LABEL_WIDTH], role), *spans, (reading.rjust(SCALE_WIDTH), f"bold {lane.role}")]
        )
    return lines


def draw_lanes(
    lanes: Sequence[Lane], rows: int, shaded: Sequence[bool], cursor: int | None, dividers: Collection[int] = ()
) -> list[Line]:
    """Draws the lanes, sharing the rows out by weight. Lanes that do not fit are dropped from the end."""
    gaps = max(0, len(lanes) - 1) if rows >= ROOMY_LANE * len(lanes) else 0
    lines: list[Line] = []
    for lane, height in zip(lanes, _heights(lanes, rows - gaps), strict=False):
        if gaps and lines:
            blank = Lane("", "", [None] * len(lane.values), 1.0, "", "dim")
            is_crossed = any(shaded) or cursor is not None or dividers
            lines += _lane_rows(blank, 1, shaded, cursor, dividers) if is_crossed else [[]]
        lines += _lane_rows(lane, height, shaded, cursor, dividers)
    return lines


def draw_axis(ticks: Sequence[tuple[int, str]], marks: Mapping[int, Span], columns: int) -> Line:
    """Draws the marks, and each label centred under its column. One that would touch a mark or label is left out."""
    cells = [_BLANK] * (LABEL_WIDTH + columns + SCALE_WIDTH)
    for x, mark in marks.items():
        if 0 <= LABEL_WIDTH + x < len(cells):
            cells[LABEL_WIDTH + x] = mark
    for x, label in ticks:
        start = max(1, min(LABEL_WIDTH + x - len(label) // 2, len(cells) - len(label)))
        if set(cells[start - 1 : start + len(label) + 1]) <= {_BLANK}:
            cells[start : start + len(label)] = zip(label, repeat("dim"))
    return merged(cells)
