"""A comparison of launches, as `llmtop compare` gives it."""

from collections.abc import Iterator

from llmtop.comparison.result import Comparison
from llmtop.comparison.tables import comparison_blocks
from llmtop.reports.document import Block, Sentence, Table, table_lines, with_data
from llmtop.ui.listings.text import paragraph
from llmtop.ui.parts import title
from llmtop_widgets.lines import Line
from llmtop_widgets.listing import Listing

_TONES = {"plain": "bold text", "note": "dim", "warning": "warn", "critical": "bad"}


def _table_lines(table: Table, width: int) -> Iterator[Line]:
    yield []
    yield [(table.title, "bold rate")]
    for cells, is_header in table_lines(table, width):
        yield [(cell, "dim" if is_header or x == 0 else "text") for x, cell in enumerate(cells)]


def _block_lines(block: Block, width: int) -> Iterator[Line]:
    if isinstance(block, Sentence):
        yield from paragraph(block.text, _TONES.get(block.tone, "text"), width)
    elif isinstance(block, Table):
        yield from _table_lines(block, width)


def comparison(data: Comparison, width: int) -> Listing:
    # What the launches share has no header. It goes last, so that the figures are on the first screen.
    blocks = sorted(with_data(comparison_blocks(data)), key=lambda block: isinstance(block, Table) and not block.header)
    lines = [line for block in blocks for line in _block_lines(block, width)]
    sides = " · ".join(f"{run.label} is {run.name}" for run in data.runs)
    return Listing(lines, title("", "Comparison"), [(sides, "dim")])
