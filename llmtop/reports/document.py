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
# Before a table is cut in two, its columns wrap down to these widths. The second holds a figure with its interval.
_WRAPPED_TEXT = 16
_WRAPPED_FIGURES = 24
# A table that is still too wide by no more than this wraps further, and stays in one piece.
_SQUEEZED = 7
# A piped list keeps each entry on a line, for grep. A piped report is read in a pager, or pasted.
_PIPE_WIDTH = 200
_PAGE_WIDTH = 80
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$@#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|~|(?<=:)(?=//)|(?<=www)(?=\.)")
# A flag stays on one line with its value or its change, and a number with its unit.
_PAIR = re.compile(r"(?<!\S)(?:--?[a-z]\S* [^\s-]\S*(?: → \S+)?|\S*\d (?:m?s|min|h|tok/s|W|[GM]iB|°C)\b\S*)")
_NO_BREAK = "\N{NO-BREAK SPACE}"
_STYLES = {"plain": "", "note": "dim", "advice": "bold", "info": "", "warning": "yellow", "critical": "bold red"}


class Heading(NamedTuple):
    text: str


class Sentence(NamedTuple):
    text: str
    tone: str = "plain"
    # It stands under the last sentence that is not indented. In Markdown it is an item of a list.
    is_indented: bool = False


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
            text = f"*{_escape(block.text)}*" if block.tone == "note" else _escape(block.text)
            parts.append(f"- {text}" if block.is_indented else text)
        elif isinstance(block, Code):
            # An indented block has no fence that its text could close.
            parts.append(textwrap.indent(block.text, "    "))
        else:
            width = len(block.rows[0])
            rule = ["---" if x < block.text_columns or not block.header else "---:" for x in range(width)]
            rows = [map(_escape, block.header or [""] * width), rule, *(map(_escape, row) for row in block.rows)]
            table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            parts.append(f"### {_escape(block.title)}\n\n{table}" if block.title else table)
    out.write("\n\n".join(filter(None, parts)) + "\n")


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    width = max(2, width)
    text = _PAIR.sub(lambda found: found[0].replace(" ", _NO_BREAK) if len(found[0]) <= width else found[0], text)
    lines = (line.replace(_NO_BREAK, " ") for line in textwrap.wrap(text, width, break_on_hyphens=False))
    # A wide character takes two cells, which textwrap does not know.
    return [part for line in lines for part in chop_cells(line, width)]


def row_lines(row: Sequence[str], widths: Sequence[int], text_columns: int) -> Iterator[list[str]]:
    """Yields the padded cells of each line that a row takes. The first `text_columns` are aligned left."""
    cells = [wrapped(text, width) for text, width in zip(row, widths, strict=True)]
    for texts in zip_longest(*cells, fillvalue=""):
        paddings = [" " * (width - cell_len(text)) for text, width in zip(texts, widths, strict=True)]
        yield [text + paddings[x] if x < text_columns else paddings[x] + text for x, text in enumerate(texts)]


def _taken(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * len(widths)


def _word_widths(table: Table) -> list[int]:
    """Returns the width of each column's longest word, its heading included.

    In a row's name, a flag and its value are one word.
    """
    rows = [table.header, *table.rows] if table.header else table.rows
    words = [" ".join(column).split() for column in zip(*rows, strict=True)]
    words[0] += [pair for row in table.rows for pair in _PAIR.findall(row[0])]
    return [max(map(cell_len, column), default=0) for column in words]


def _least_widths(table: Table) -> list[int]:
    """Returns the narrowest at which each column still reads well."""
    return [
        max(word, min(whole, _WRAPPED_TEXT if x < table.text_columns else _WRAPPED_FIGURES))
        for x, (word, whole) in enumerate(zip(_word_widths(table), column_widths(table.rows), strict=True))
    ]


def _parts(table: Table, width: int) -> Iterator[Table]:
    """Cuts a table that is too wide into several, each of which begins with its first column."""
    least = _least_widths(table)
    kept = len(least)
    nearly_fits = _taken(least) <= width + _SQUEEZED and _taken(_word_widths(table)) <= width
    while table.header and not nearly_fits and kept > 2 and _taken(least[:kept]) > width:
        kept -= 1
    yield table._replace(header=table.header[:kept], rows=[row[:kept] for row in table.rows])
    if kept < len(least):
        header, *rows = ([row[0], *row[kept:]] for row in (table.header, *table.rows))
        yield from _parts(Table("", header, rows, 1 + max(0, table.text_columns - kept)), width)


def _fitted_widths(table: Table, width: int) -> list[int]:
    widths = column_widths([table.header, *table.rows] if table.header else table.rows)
    # The column with the most to spare gives way, and wraps. A word is broken only when nothing else will do.
    for least in (_least_widths(table), _word_widths(table), [_NARROWEST_COLUMN] * len(widths)):
        while _taken(widths) > width:
            spare = [now - narrowest for now, narrowest in zip(widths, least, strict=True)]
            if max(spare) <= 0:
                break
            widths[spare.index(max(spare))] -= 1
    return widths


def table_lines(table: Table, width: int) -> Iterator[tuple[list[str], bool]]:
    """Lays a table out, with a gap before each cell. Yields each line's cells, and whether it is the header's."""
    for number, part in enumerate(_parts(table, width)):
        if number:
            yield [], False
        widths = _fitted_widths(part, width)
        text_columns = part.text_columns if part.header else len(widths)
        for y, row in enumerate([part.header, *part.rows] if part.header else part.rows):
            for cells in row_lines(row, widths, text_columns):
                yield [GAP + cell for cell in cells], bool(part.header) and y == 0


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
        indent = GAP * 2 if block.is_indented else GAP
        yield from ((indent + line, _STYLES[block.tone]) for line in wrapped(block.text, width - len(indent)))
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


def write_text(blocks: Iterable[Block], out: TextIO, *, is_list: bool = False) -> None:
    width = terminal_width(out) if is_list or out.isatty() else _PAGE_WIDTH
    lines = (line for block in with_data(blocks) for line in _text_lines(block, width))
    write_lines(([(text.rstrip(), style)] for text, style in dropwhile(lambda line: not line[0], lines)), out)
