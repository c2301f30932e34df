"""Headings, tables and sentences, written for a terminal or as Markdown. Every string stays text."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, zip_longest
from typing import NamedTuple, TextIO

from rich.cells import cell_len, chop_cells

from llmtop.units import UNKNOWN

GAP = "  "
_NARROWEST_COLUMN = 3
_PIPE_WIDTH = 200
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$@#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|~|(?<=:)(?=//)|(?<=www)(?=\.)")
_STYLES = {"plain": "", "note": "dim", "info": "", "warning": "yellow", "critical": "bold red"}


class Heading(NamedTuple):
    text: str


class Sentence(NamedTuple):
    text: str
    tone: str = "plain"


class Table(NamedTuple):
    """Rows of text, with the first `text_columns` aligned left. With no header, it is a list of names and values."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


class Code(NamedTuple):
    """A command, which is never wrapped, so that it can be copied."""

    text: str


Block = Heading | Sentence | Table | Code
StyledLine = Sequence[tuple[str, str]]


def _without_empty(table: Table) -> Table | None:
    """Drops the rows and columns in which nothing is known."""
    rows = [row for row in table.rows if any(cell not in ("", UNKNOWN) for cell in row[1:])]
    if not rows:
        return None
    kept = [x for x in range(len(rows[0])) if x == 0 or any(row[x] not in ("", UNKNOWN) for row in rows)]
    header = [table.header[x] for x in kept] if table.header else ()
    text_columns = len([x for x in kept if x < table.text_columns])
    return Table(table.title, header, [[row[x] for x in kept] for row in rows], text_columns)


def with_data(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if not isinstance(block, Table):
            yield block
        elif table := _without_empty(block):
            yield table


def _escape(text: str) -> str:
    return _MARKDOWN.sub(lambda found: "\\" + found[0], text)


def write_markdown(blocks: Iterable[Block], out: TextIO) -> None:
    parts = []
    for block in with_data(blocks):
        if isinstance(block, Heading):
            parts.append(f"## {_escape(block.text)}")
        elif isinstance(block, Sentence):
            parts.append(f"*{_escape(block.text)}*" if block.tone == "note" else _escape(block.text))
        elif isinstance(block, Code):
            # An indented block has no fence that its text could close.
            parts.append(textwrap.indent(block.text, "    "))
        else:
            width = len(block.rows[0])
            rule = ["---" if x < block.text_columns or not block.header else "---:" for x in range(width)]
            rows = [map(_escape, block.header or [""] * width), rule, *(map(_escape, row) for row in block.rows)]
            table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            parts.append(f"### {_escape(block.title)}\n\n{table}" if block.title else table)
    out.write("\n\n".join(parts) + "\n")


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    width = max(2, width)
    # A wide character takes two cells, which textwrap does not know.
    return [part for line in textwrap.wrap(text, width, break_on_hyphens=False) for part in chop_cells(line, width)]


def row_lines(row: Sequence[str], widths: Sequence[int], text_columns: int) -> Iterator[list[str]]:
    """Yields the padded cells of each line that a row takes. The first `text_columns` are aligned left."""
    cells = [wrapped(text, width) for text, width in zip(row, widths, strict=True)]
    for texts in zip_longest(*cells, fillvalue=""):
        paddings = [" " * (width - cell_len(text)) for text, width in zip(texts, widths, strict=True)]
        yield [text + paddings[x] if x < text_columns else paddings[x] + text for x, text in enumerate(texts)]


def table_lines(table: Table, width: int) -> Iterator[tuple[list[str], bool]]:
    """Lays a table out, with a gap before each cell. Yields each line's cells, and whether it is the header's."""
    rows = [table.header, *table.rows] if table.header else table.rows
    widths = column_widths(rows)
    # Where there is no room, the widest column gives way, and wraps.
    while sum(widths) + len(GAP) * len(widths) > width and max(widths) > _NARROWEST_COLUMN:
        widths[widths.index(max(widths))] -= 1
    text_columns = table.text_columns if table.header else len(widths)
    for y, row in enumerate(rows):
        for cells in row_lines(row, widths, text_columns):
            yield [GAP + cell for cell in cells], bool(table.header) and y == 0


def terminal_width(out: TextIO) -> int:
    return shutil.get_terminal_size().columns if out.isatty() else _PIPE_WIDTH


def write_lines(lines: Iterable[StyledLine], out: TextIO) -> None:
    """Writes lines that are laid out already, each in spans with their styles."""
    # Loaded here, because the other formats have no use for it.
    from rich.console import Console
    from rich.text import Text

    text = Text("\n").join(Text.assemble(*line) for line in lines)
    Console(file=out, highlight=False).print(text, soft_wrap=True)


def _text_lines(block: Block, width: int) -> Iterator[tuple[str, str]]:
    if isinstance(block, Sentence):
        yield from ((GAP + line, _STYLES[block.tone]) for line in wrapped(block.text, width - len(GAP)))
        return
    if isinstance(block, Code):
        yield from ((GAP + line, "dim") for line in block.text.splitlines())
        return
    title, style = (block.text, "bold underline") if isinstance(block, Heading) else (block.title, "bold")
    if title:
        yield "", ""
        yield from ((line, style) for line in wrapped(title, width))
    if isinstance(block, Table):
        yield from (("".join(cells), "dim" if is_header else "") for cells, is_header in table_lines(block, width))


def write_text(blocks: Iterable[Block], out: TextIO) -> None:
    width = terminal_width(out)
    lines = (line for block in with_data(blocks) for line in _text_lines(block, width))
    write_lines(([(text.rstrip(), style)] for text, style in dropwhile(lambda line: not line[0], lines)), out)
