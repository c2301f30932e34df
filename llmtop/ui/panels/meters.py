"""The rows that the GPU and Host panels are made of: a label, a meter and a figure."""

from collections.abc import Sequence

from llmtop import units
from llmtop_widgets.lines import Bar, Gap, Line, Part, first_that_fits, width_of

MeterRow = tuple[str, Bar | Gap, Line]


def meter(value: float | None, top: float | None, role: str, marker: float | None = None) -> Bar | Gap:
    if value is None or not top:
        return Gap()
    return Bar((Part(value / top, role),), marker / top if marker and marker < 0.99 * top else None)


def out_of(value: str, whole: str, unit: str) -> Line:
    return [(value, "text"), (unit if whole == units.UNKNOWN else f"/{whole}{unit}", "dim")]


def metered_lines(rows: Sequence[MeterRow]) -> list[Line]:
    """Draws the rows with their meters at one width."""
    widest = max(width_of(figure) for *_, figure in rows)
    label_width = max(len(label) for label, *_ in rows) + 1
    lines: list[Line] = []
    for label, bar, figure in rows:
        padding = widest + 1 - width_of(figure)
        lines.append([(label.ljust(label_width), "dim"), bar, (" " * padding, "text"), *figure])
    return lines


def joined_facts(texts: Sequence[str], width: int) -> Line:
    """Joins as many of the texts as fit, in their order."""
    kept = list(filter(None, texts))
    return first_that_fits(width, *([(" · ".join(kept[:count]), "dim")] for count in range(len(kept), 0, -1)), [])
