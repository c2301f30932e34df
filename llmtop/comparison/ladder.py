"""A sweep's rates along a ladder of depths or of streams, for its table and its plot."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from llmtop.comparison.result import Cell, Compared, Comparison
from llmtop.figures.catalogue import AGGREGATE, DECODE, SampleFigure
from llmtop.figures.stats import Gain
from llmtop.figures.trials import Point
from llmtop.units import plural, tokens_in_k

Axis = Literal["depth", "streams"]

# Where requests come and go, every run sees 7 streams beside 8. That is no ladder.
_LEAST_SPAN = 2
_MAX_FOUND_LEVELS = 6


class Rung(NamedTuple):
    value: float | None
    gain: Gain | None


class Line(NamedTuple):
    """One setup along the ladder. In a grid, it has a line for each number of streams."""

    run: int
    name: str
    rungs: Sequence[Rung]


class Ladder(NamedTuple):
    axis: Axis
    figure: SampleFigure
    levels: Sequence[int]
    lines: Sequence[Line]

    @property
    def headings(self) -> list[str]:
        return [depth_words(level) if self.axis == "depth" else plural(level, "stream") for level in self.levels]


def unit_of(figure: SampleFigure) -> str:
    return "tok/s in all" if figure is AGGREGATE else "tok/s"


def depth_words(depth: int) -> str:
    return tokens_in_k(depth) if depth else "short"


def point_words(point: Point, grid: Sequence[Point]) -> str:
    """Words what sets a point apart from the grid's others, as in `at 8 streams and depth 16k`."""
    streams = plural(point.streams, "stream") if len({one.streams for one in grid}) > 1 else ""
    depth = f"depth {tokens_in_k(point.depth)}" if len({one.depth for one in grid}) > 1 else ""
    return "at " + " and ".join(filter(None, [streams, depth])) if streams or depth else ""


def rate_in(cell: Cell, figure: SampleFigure) -> float | None:
    return cell.aggregate_tps if figure is AGGREGATE else cell.decode_tps


def _of_cells(comparison: Comparison, grid: Sequence[Cell]) -> Ladder | None:
    figure = comparison.ranking_figure
    depths = sorted({cell.depth for cell in grid})
    streams = sorted({cell.streams for cell in grid})
    if len(grid) == 1:
        return None
    lines = []
    for index, run in enumerate(comparison.runs):
        for count in streams if len(depths) > 1 else [None]:
            cells = [cell for cell in run.cells or () if count in (None, cell.streams)]
            at = plural(count, "stream") if count and len(streams) > 1 else ""
            rungs = [Rung(rate_in(cell, figure), cell.gain) for cell in cells]
            lines.append(Line(index, ", ".join(filter(None, [run.row_name, at])), rungs))
    return Ladder("depth", figure, depths, lines) if len(depths) > 1 else Ladder("streams", figure, streams, lines)


def _of_levels(comparison: Comparison, axis: Axis, figure: SampleFigure, found: dict[int, Compared]) -> Ladder | None:
    """Takes the levels that every run was measured at, where those are a ladder."""
    shared = {level: one for level, one in found.items() if all(gain and gain.low for gain in one.gains[1:])}
    if not 1 < len(shared) <= _MAX_FOUND_LEVELS or max(shared) < _LEAST_SPAN * min(shared):
        return None
    lines = [
        Line(index, run.row_name, [Rung(one.values[index], one.gains[index]) for one in shared.values()])
        for index, run in enumerate(comparison.runs)
    ]
    return Ladder(axis, figure, list(shared), lines)


def ladder_of(comparison: Comparison) -> Ladder | None:
    if cells := comparison.runs[0].cells:
        return _of_cells(comparison, cells)
    if not comparison.is_sweep or comparison.spoiled:
        return None
    by_streams = {row.streams: row.aggregate_tps for row in comparison.by_concurrency}
    by_depth = {row.depth: row.decode_tps for row in comparison.by_depth}
    return _of_levels(comparison, "streams", AGGREGATE, by_streams) or _of_levels(comparison, "depth", DECODE, by_depth)
