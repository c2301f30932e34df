"""A comparison of launches, as `llmtop compare` gives it."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len

from llmtop.comparison.tables import comparison_blocks
from llmtop.reports.data import Data
from llmtop.reports.document import Block, Sentence, Table, with_data
from llmtop.ui.listings.text import paragraph
from llmtop.ui.parts import title
from llmtop_widgets.lines import Line, Span
from llmtop_widgets.listing import Listing

_TONES = {"plain": "bold text", "note": "dim", "warning": "warn", "critical": "bad"}
_GAP = "  "
_NARROWEST_COLUMN = 8


def _widths(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """Where there is no room, the widest column gives way, and wraps."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    while sum(widths) + len(_GAP) * len(widths) > width and max(widths) > _NARROWEST_COLUMN:
        widths[widths.index(max(widths))] -= 1
    return widths


def _row_lines(row: Sequence[str], widths: Sequence[int], left: int, roles: Sequence[str]) -> Iterator[Line]:
    cells = [
        textwrap.wrap(text, max(1, width), break_on_hyphens=False) for text, width in zip(row, widths, strict=True)
    ]
    for texts in zip_longest(*cells, fillvalue=""):
        spans: list[Span] = []
        for x, text in enumerate(texts):
            padding = " " * (widths[x] - cell_len(text))
            spans.append((_GAP + (text + padding if x < left else padding + text), roles[x]))
        yield spans


def _table_lines(table: Table, width: int) -> Iterator[Line]:
    rows = [table.header, *table.rows] if table.header else table.rows
    widths = _widths(rows, width)
    left = table.text_columns if table.header else len(widths)
    yield []
    yield [(table.title, "bold rate")]
    if table.header:
        yield from _row_lines(table.header, widths, left, ["dim"] * len(widths))
    for row in table.rows:
        yield from _row_lines(row, widths, left, ["dim", *["text"] * (len(widths) - 1)])


def _block_lines(block: Block, width: int) -> Iterator[Line]:
    if isinstance(block, Sentence):
        yield from paragraph(block.text, _TONES.get(block.tone, "text"), width)
    elif isinstance(block, Table):
        yield from _table_lines(block, width)


def comparison(data: Data, width: int) -> Listing:
    # What the launches share has no header. It goes last, so that the figures are on the first screen.
    blocks = sorted(with_data(comparison_blocks(data)), key=lambda block: isinstance(block, Table) and not block.header)
    lines = [line for block in blocks for line in _block_lines(block, width)]
    sides = " · ".join(f"{run['label']} is {run['name']}" for run in data["runs"])
    return Listing(lines, title("", "Comparison"), [(sides, "dim")])
